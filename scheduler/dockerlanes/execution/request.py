"""What a command asks of a run, and what it gets back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from dockerlanes.backends.built import Built
from dockerlanes.backends.environment import UpRequest
from dockerlanes.model.events import Event
from dockerlanes.model.prebuilt import Prebuilt
from dockerlanes.model.results import RerunOptions, Summary
from dockerlanes.planning.plan import Plan
from dockerlanes.registry.settings import Options
from dockerlanes.secrets.access import Access
from dockerlanes.store.layout import Store
from dockerlanes.store.record import RunRecord
from dockerlanes.store.up_lanes import UpLane

if TYPE_CHECKING:
    from dockerlanes.reuse.lookup import Lookup


class Display(Protocol):
    """Shows a run's progress. No method blocks or raises because of whoever reads standard error."""

    # Seconds between calls of `tick`, above zero.
    interval: float

    def show(self, event: Event) -> None:
        """Show an event that the record has applied."""

    def tick(self) -> None: ...

    def echo(self, job: str, chunk: bytes) -> None:
        """Show masked output. Any thread may call it."""

    def close(self, summary: Summary | None) -> None: ...


# The last argument gives a running job's latest line of output.
OpenDisplay = Callable[[RunRecord, Options, Callable[[str], str]], Display]


@dataclass(frozen=True)
class RunRequest:
    plan: Plan
    access: Access
    store: Store
    open_display: OpenDisplay
    prebuilt: Prebuilt = field(default_factory=Prebuilt)
    carried: RerunOptions = field(default_factory=RerunOptions)
    registry_arguments: list[str] = field(default_factory=list)
    # It is for `shell`, and so no result: its folder is private, and is removed with the run lock.
    interactive: bool = False
    # Nor is `up` a result, but its folder stays until `down`.
    up: UpRequest | None = None
    attached: Mapping[str, UpLane] = field(default_factory=dict)
    # The passes that it reuses. Without `reuse`, a failure is still stored against them, by a lookup from that time.
    lookup: "Lookup | None" = None
    new_lookup: "Callable[[float], Lookup] | None" = None


@dataclass(frozen=True)
class RunResult:
    exit_code: int
    summary: Summary
    built: Built
    # The watchdog has nothing to do.
    left_nothing: bool
