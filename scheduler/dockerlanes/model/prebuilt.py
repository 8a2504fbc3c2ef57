"""Images and packages that the user supplies."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Archive:
    """An exported image or package, and what its receipt says of it."""

    path: Path
    sha256: str
    platform: str
    image_id: str | None
    # Its key for reuse, if that was measured when it was built.
    key: str | None = None


@dataclass(frozen=True)
class Prebuilt:
    """What `--image`, `--package` and `--import` supply, by its name in the registry."""

    images: Mapping[str, str] = field(default_factory=dict)
    packages: Mapping[str, Path] = field(default_factory=dict)
    archives: Mapping[str, Archive] = field(default_factory=dict)
    # By their fingerprints.
    snapshots: Mapping[str, Archive] = field(default_factory=dict)

    @property
    def names(self) -> set[str]:
        return {*self.images, *self.packages, *self.archives}
