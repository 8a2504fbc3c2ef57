"""The run environment: what all builds and attempts of one run share, and none of them changes."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from dockerlanes.backends.metering.meter import Meter
from dockerlanes.backends.outputs import Outputs
from dockerlanes.inputs.copies import Copies
from dockerlanes.model.costs import Cost
from dockerlanes.model.events import Event, Notice, StaleBuildUsed
from dockerlanes.model.results import Source
from dockerlanes.registry.models import Registry
from dockerlanes.registry.settings import Options
from dockerlanes.secrets.access import Access
from dockerlanes.secrets.masking.log import MaskedLog
from dockerlanes.secrets.masking.masker import Masker
from dockerlanes.store.run_lock import RunLock
from dockerlanes.store.up_lanes import UpLane
from dockerlanes.util.concurrency import Trigger
from dockerlanes.util.errors import DockerlanesError, StoreError


@dataclass(frozen=True)
class UpRequest:
    """The lane that a run is to leave up, and the parts of its fingerprint."""

    lane: str
    inputs: dict[str, str]


@dataclass(frozen=True)
class RunEnvironment:
    registry: Registry
    options: Options
    run_id: str
    folder: Path
    run_lock: RunLock
    access: Access
    copies: Copies
    outputs: Outputs
    emit: Callable[[Event], None]
    # Reports a broken environment, which stops the run with exit 3. Any thread may call it.
    fail_run: Callable[[DockerlanesError], None]
    source: Source = field(default_factory=Source)
    # The run is for `shell`: the lane that no other needs has the terminal.
    interactive: bool = False
    # What lanes were measured to use in earlier runs, and what measures them in this one.
    costs: Mapping[str, Cost] = field(default_factory=dict)
    meter: Meter = field(default_factory=Meter)
    up: UpRequest | None = None
    # The lanes that run against what an earlier run left up.
    attached: Mapping[str, UpLane] = field(default_factory=dict)
    # The three stages of stopping, which the first, second and third signal reach.
    stop_scheduling: Trigger = field(default_factory=Trigger)
    skip_grace: Trigger = field(default_factory=Trigger)
    abort_cleanup: Trigger = field(default_factory=Trigger)
    # Numbers that make names unique within the run.
    serials: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    @cached_property
    def labels(self) -> dict[str, str]:
        return self.run_lock.labels(self.run_id)

    @cached_property
    def masker(self) -> Masker:
        return self.access.masker

    @cached_property
    def inherited(self) -> dict[str, str]:
        """The variables that every host command gets."""
        return self.access.inherited()

    def is_secret(self, value: str) -> bool:
        return self.masker.text(value) != value

    def results_in(self, folder: Path) -> list[Path]:
        """List which of the store and the run's folder lie inside `folder`."""
        return [each for each in (self.run_lock.store.folder, self.folder) if folder in each.parents]

    def notice(self, message: str) -> None:
        self.emit(Notice(message=message))

    def note_not_built(self, name: str, source: str) -> None:
        """Record it if `--no-build` takes a build that was made from another source than the run's."""
        if source != str(self.source):
            self.emit(StaleBuildUsed(name=name))

    def open_log(self, path: Path, echo: Callable[[bytes], None] | None = None) -> MaskedLog:
        """Open a log that masks secrets, and that fails the run if it cannot be written."""

        def explained(error: OSError) -> StoreError:
            return StoreError(f"cannot write {path}: {error.strerror}")

        limit = self.options.max_log_size
        try:
            return MaskedLog(path, self.masker, limit, lambda error: self.fail_run(explained(error)), echo)
        except OSError as error:
            raise explained(error) from error
