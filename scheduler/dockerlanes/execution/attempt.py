"""The state of an attempt while it lasts: its slot and its clock. Runners see it as AttemptControl."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from dockerlanes.backends.activity import Activity
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.protocol import NotStartedError, Verdict
from dockerlanes.execution.reservation import Reservation
from dockerlanes.model.events import AttemptStarted, LaneWaiting
from dockerlanes.model.results import TASKS, Task, now
from dockerlanes.secrets.masking.log import MaskedLog
from dockerlanes.store.run_lock import LANE_LABEL


class Stopwatch:
    """Charges each moment to one task. Time before the first task, or within any wait, counts as waiting."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._since = clock()
        self._seconds: defaultdict[Task, float] = defaultdict(float)
        self._task: Task = "starting"
        # The first ends with `begin`. Services start together, so waits can overlap.
        self._waits = 1

    def begin(self) -> None:
        self._charge()
        self._waits -= 1

    def switch(self, task: Task) -> None:
        self._charge()
        self._task = task

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._charge()
        self._waits += 1
        try:
            yield
        finally:
            self._charge()
            self._waits -= 1

    def read(self) -> dict[str, float]:
        """Return the seconds of each task that took a millisecond or more, and of a command that ran."""
        self._charge()
        # A pod's command can be over by the time that its start is reported.
        ran = {"command"} & self._seconds.keys()
        spent = {task: round(self._seconds.get(task, 0), 3) for task in TASKS}
        return {task: seconds for task, seconds in spent.items() if seconds or task in ran}

    def _charge(self) -> None:
        now = self._clock()
        self._seconds["waiting" if self._waits else self._task] += now - self._since
        self._since = now


class Attempt(Activity):
    def __init__(
        self,
        run: RunEnvironment,
        output: MaskedLog,
        reservation: Reservation,
        lane: str,
        number: int,
        image_id: str | None,
    ) -> None:
        super().__init__(run, output, lane)
        self.labels[LANE_LABEL] = lane
        # None until it begins.
        self.slot: int | None = None
        self._on_begin: Callable[[], None] = lambda: None
        self.started_at = now()
        # The first error. Unlike `aborted`, it is not hidden by an earlier signal.
        self.error: Verdict | None = None
        self.stopwatch = Stopwatch()
        self._reservation = reservation
        self._lane = lane
        self._number = number
        self._image_id = image_id
        self._began = 0.0
        self._secrets_at_start = len(run.masker)

    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def abort(self, verdict: Verdict) -> None:
        super().abort(verdict)
        if verdict.outcome == "error":
            self.error = self.error or verdict

    def begin(self, *, even_if_halted: bool = False) -> int:
        """Start the clock and return the slot. Until the first call, the lane counts as not run."""
        if self.slot is None:
            if self.run.stop_scheduling.reason and not even_if_halted:
                raise NotStartedError
            self.slot, self.started_at, self._began = self._reservation.take_slot(), now(), time.monotonic()
            self.stopwatch.begin()
            self.output.begin_attempt()
            if self._number > 1:
                self.output.note(f"attempt {self._number}")
            self.run.emit(AttemptStarted(lane=self._lane, attempt=self._number, image=self._image_id))
            self._on_begin()
        return self.slot

    def once_begun(self, action: Callable[[], None]) -> None:
        """Do this when the attempt begins, or now if it has."""
        self._on_begin = action
        if self.slot is not None:
            action()

    def restart_clock(self) -> None:
        """Count the time of an attempt that was made ready ahead only from now on."""
        self.started_at, self._began, self.stopwatch = now(), time.monotonic(), Stopwatch()
        self.stopwatch.begin()

    def spend_on(self, task: Task) -> None:
        self.stopwatch.switch(task)

    @contextmanager
    def waiting(self, reason: str) -> Iterator[None]:
        since = time.monotonic()
        self.run.emit(LaneWaiting(lane=self._lane, reason=reason or None))
        try:
            with self.stopwatch.waiting():
                yield
        finally:
            if self.slot is not None:
                self._began += time.monotonic() - max(since, self._began)
            self.run.emit(LaneWaiting(lane=self._lane))

    @asynccontextmanager
    async def release_pools_while(self, reason: str) -> AsyncIterator[None]:
        with self.waiting(reason):
            async with self._reservation.vacated():
                yield

    def add_secrets(self, secrets: list[str]) -> None:
        self.run.masker.add_all(secrets)
        # Another lane may have added the same secret after this one printed it.
        if secrets and len(self.run.masker) > self._secrets_at_start:
            self.output.mask_again()
