"""What all the builds and attempts of one run share."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from dockerlanes.credentials.access import Access
from dockerlanes.errors import DockerlanesError, StoreError
from dockerlanes.registry.fields import as_variable
from dockerlanes.registry.models import Registry
from dockerlanes.registry.settings import Options
from dockerlanes.store.claims import Claim
from dockerlanes.store.events import Event, Notice
from dockerlanes.store.logs import Output

if TYPE_CHECKING:
    from dockerlanes.runners.dock import Dock
    from dockerlanes.runners.pods.fleet import Fleet


class Trigger:
    """Fires once, and from then on cancels every block that runs under `scope`."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._scopes: set[anyio.CancelScope] = set()

    def fire(self, reason: str) -> None:
        self.reason = self.reason or reason
        for scope in self._scopes:
            scope.cancel()

    def spare(self, scope: anyio.CancelScope) -> None:
        """The rest of that block is not to be cancelled."""
        self._scopes.discard(scope)

    @contextmanager
    def scope(self) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as scope:
            if self.reason:
                scope.cancel()
            self._scopes.add(scope)
            try:
                yield scope
            finally:
                self._scopes.discard(scope)


@dataclass(frozen=True)
class ResolvedImage:
    id: str
    # A name for that id, since a Dockerfile's FROM cannot take an id.
    tag: str


@dataclass(frozen=True)
class PodImage:
    # What the cluster pulls.
    reference: str
    # Known only for an image that has been through this machine's engine.
    config: dict[str, Any] = field(default_factory=dict)


def cluster_mark(claim: Claim) -> Path:
    """Exists once the run may have created something in a cluster, and says where."""
    return claim.folder / "cluster"


@dataclass
class RunContext:
    registry: Registry
    options: Options
    run_id: str
    folder: Path
    claim: Claim
    access: Access
    emit: Callable[[Event], None]
    # Reports a broken environment, which stops the run with exit 3. Any thread may call it.
    break_down: Callable[[DockerlanesError], None]
    # Nothing new starts; the grace is skipped; even cleanup commands are stopped.
    halted: Trigger = field(default_factory=Trigger)
    hurried: Trigger = field(default_factory=Trigger)
    abandoned: Trigger = field(default_factory=Trigger)
    images: dict[str, ResolvedImage] = field(default_factory=dict)
    packages: dict[str, Path] = field(default_factory=dict)
    # A hash of the files of each package.
    package_contents: dict[str, str] = field(default_factory=dict)
    pod_images: dict[str, PodImage] = field(default_factory=dict)
    open_dock: "Dock | None" = None
    open_fleet: "Fleet | None" = None

    def __post_init__(self) -> None:
        self.labels = self.claim.labels(self.run_id)
        self.masker = self.access.masker
        self.inherited = self.access.inherited()
        self.serials = itertools.count(1)
        self._connecting = anyio.Lock()

    async def dock(self) -> "Dock":
        """The Docker engine, reached on first use: a run of host lanes may never need it."""
        if not self.open_dock:
            async with self._connecting:
                from dockerlanes.runners.dock import Dock

                self.open_dock = self.open_dock or await Dock.open(self)
        return self.open_dock

    async def fleet(self) -> "Fleet":
        """The cluster, reached on first use."""
        if not self.open_fleet:
            async with self._connecting:
                from dockerlanes.runners.pods.fleet import Fleet

                self.open_fleet = self.open_fleet or await Fleet.open(self)
        return self.open_fleet

    def results_in(self, folder: Path) -> list[Path]:
        """Our own folders that lie inside it."""
        return [each for each in (self.claim.store.folder, self.folder) if folder in each.parents]

    def notice(self, message: str) -> None:
        self.emit(Notice(message=self.masker.text(message)))

    def open_log(self, path: Path, echo: Callable[[bytes], None] | None = None) -> Output:
        def explained(error: OSError) -> StoreError:
            return StoreError(f"cannot write {path}: {error.strerror}")

        try:
            return Output(
                path,
                self.masker,
                self.options.max_log_size,
                lambda error: self.break_down(explained(error)),
                echo,
            )
        except OSError as error:
            raise explained(error) from error

    def variable_names(self, names: tuple[str, ...]) -> dict[str, str]:
        """How each needed image or package is spelled in variables. A matrix image also has its plain name."""
        declared = [name for name in names if name in self.registry.images or name in self.registry.packages]
        families = [
            self.registry.images[name].family if name in self.registry.images else name for name in declared
        ]
        plain = {
            family: name
            for family, name in zip(families, declared, strict=True)
            if families.count(family) == 1
        }
        return {
            as_variable(spelling): name
            for spelling, name in [*plain.items(), *zip(declared, declared, strict=True)]
        }

    def build_variables(
        self, names: tuple[str, ...], package_path: Callable[[str], str] | None = None
    ) -> dict[str, str]:
        """LANE_IMAGE_<NAME> and LANE_PACKAGE_<NAME>."""
        variables = {}
        for spelling, name in self.variable_names(names).items():
            if name in self.packages:
                variables[f"LANE_PACKAGE_{spelling}"] = (
                    package_path(name) if package_path else str(self.packages[name])
                )
            elif package_path and name in self.pod_images:
                variables[f"LANE_IMAGE_{spelling}"] = self.pod_images[name].reference
            else:
                variables[f"LANE_IMAGE_{spelling}"] = self.images[name].tag
        return variables
