"""The images and packages that a run has built, as values that later jobs are given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from dockerlanes.backends.snapshot import Snapshot
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.registry.variables import spellings
from dockerlanes.secrets.masking.log import MaskedLog
from dockerlanes.store.run_lock import checkout
from dockerlanes.util.concurrency import Trigger


def repository_prefix(root: Path) -> str:
    """Return how the names of the images that this checkout builds begin."""
    return f"dockerlanes-{checkout(root)}/"


@dataclass(frozen=True)
class PodImage:
    # What the cluster pulls.
    reference: str
    # Known only for an image that has been through this machine's engine.
    config: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class BuiltImage:
    id: str
    # A name for that id, since a Dockerfile's FROM cannot take an id.
    tag: str
    # Set where pods run it.
    pod: PodImage | None = None
    # It was there before the run.
    reused: bool = False


@dataclass(frozen=True)
class BuiltPackage:
    folder: Path
    # A hash of its files.
    content: str
    reused: bool = False


@dataclass(frozen=True)
class BuiltSnapshots:
    """Of a lane's services and of its Compose project, as far as a job can know them."""

    snapshots: tuple[Snapshot, ...]
    reused: bool


class ComposeImageSource(Protocol):
    async def __call__(
        self,
        lane: Lane,
        variables: Mapping[str, str],
        model: dict[str, Any],
        project: str,
        output: MaskedLog,
        stopping: Trigger,
    ) -> dict[str, str]:
        """Pull and build what an attempt's Compose files need. Return the id of each service's built image."""


BuildProduct = BuiltImage | BuiltPackage | BuiltSnapshots | ComposeImageSource


@dataclass(frozen=True)
class Built:
    """All that was built before a job started, which includes all that the job needs."""

    registry: Registry
    images: Mapping[str, BuiltImage] = field(default_factory=dict)
    packages: Mapping[str, BuiltPackage] = field(default_factory=dict)
    compose: ComposeImageSource | None = None
    snapshots: Mapping[str, BuiltSnapshots] = field(default_factory=dict)

    def including(self, name: str, product: BuildProduct) -> "Built":
        if isinstance(product, BuiltImage):
            return replace(self, images={**self.images, name: product})
        if isinstance(product, BuiltPackage):
            return replace(self, packages={**self.packages, name: product})
        if isinstance(product, BuiltSnapshots):
            return replace(self, snapshots={**self.snapshots, name: product})
        return replace(self, compose=product)

    def pod_image(self, name: str) -> PodImage:
        image = self.images[name].pod
        assert image
        return image

    def identities(self, names: Sequence[str]) -> dict[str, str]:
        """Return the id of each named image and the hash of each named package, for a fingerprint."""
        images = {f"the image {name}": self.images[name].id for name in names if name in self.images}
        return images | {
            f"the package {name}": self.packages[name].content for name in names if name in self.packages
        }

    def variables(
        self, names: Sequence[str], package_path: Callable[[str], str] | None = None
    ) -> dict[str, str]:
        """Return LANE_IMAGE_<NAME> and LANE_PACKAGE_<NAME>. `package_path` locates a job's copy of a package."""
        variables = {}
        for spelling, name in spellings(names, self.registry.families).items():
            if package := self.packages.get(name):
                path = package_path(name) if package_path else str(package.folder)
                variables[f"LANE_PACKAGE_{spelling}"] = path
            else:
                image = self.images[name]
                variables[f"LANE_IMAGE_{spelling}"] = (
                    image.pod.reference if package_path and image.pod else image.tag
                )
        return variables
