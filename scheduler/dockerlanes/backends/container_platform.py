"""What a run needs to know, before it connects, of where its container lanes run."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field

from dockerlanes.model.prebuilt import Prebuilt
from dockerlanes.planning.plan import Plan
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.settings import Options


def runs_in_pod(lane: Lane, options: Options) -> bool:
    return options.runner == "kubernetes" and bool(lane.image)


@dataclass(frozen=True)
class RemoteImages:
    """The images that lanes use away from this machine's engine."""

    # Those that containers run there. Any that has no reference must be pushed.
    wanted: Set[str] = frozenset()
    # Those that can be pulled there as they are, each with its reference.
    references: Mapping[str, str] = field(default_factory=dict)
    # Of those references, the ones that nothing on this machine uses.
    remote_only: Set[str] = frozenset()
    # Of those references, the ones that a snapshot is made with. Both places must run what the registry has now.
    pinned: Set[str] = frozenset()


@dataclass(frozen=True)
class ContainerPlatform:
    """This machine's Docker engine, which needs nothing more. A remote platform overrides each method."""

    options: Options
    # It pulls images itself.
    is_remote = False

    def check(self, plan: Plan, prebuilt: Prebuilt) -> None:
        """Raise InputError for what the plan asks and the platform cannot do."""

    def remote_images(self, plan: Plan, prebuilt: Prebuilt) -> RemoteImages:
        return RemoteImages()

    async def describe(self) -> str | None:
        """Check that a remote platform answers and allows a run, and describe it in a line."""
        return None

    async def sweep_dead_runs(self, warn: Callable[[str], None], *, dry_run: bool = False) -> list[str]:
        """Remove what this machine's dead runs left in a remote platform. Return what could not be removed."""
        return []
