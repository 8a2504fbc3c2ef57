"""Images and packages that the user supplies."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Prebuilt:
    """What `--image`, `--package` and `--import` supply, by its name in the registry."""

    images: Mapping[str, str] = field(default_factory=dict)
    packages: Mapping[str, Path] = field(default_factory=dict)

    @property
    def names(self) -> set[str]:
        return {*self.images, *self.packages}
