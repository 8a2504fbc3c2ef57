"""The run loop: it alone talks to the dispatcher, and starts what that chooses."""

import heapq
import itertools
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from functools import partial

import anyio

from dockerlanes.dispatch.dispatcher import Dispatcher
from dockerlanes.dispatch.jobs import Job
from dockerlanes.execution.crashes import contain, contained
from dockerlanes.execution.lending import Lender
from dockerlanes.execution.phases import Phases
from dockerlanes.execution.retries import LaneRun
from dockerlanes.planning.plan import Plan
from dockerlanes.reports.display import Display
from dockerlanes.runners.attempt import Attempt, WithdrawnError
from dockerlanes.runners.context import RunContext
from dockerlanes.runners.protocol import cancelled
from dockerlanes.store.events import LaneAbandoned, RunHalted
from dockerlanes.store.layout import lane_log


class Loop:
    def __init__(self, run: RunContext, plan: Plan, phases: Phases, files: Mapping[str, list[str]]) -> None:
        self.run = run
        self.dispatcher = Dispatcher(plan.jobs, plan.graph.limits)
        self.dispatching = True
        self.cancel_reason: str | None = None
        self.starting = anyio.Lock()
        self.next_start = 0.0
        self.free_slots: list[int] = []
        self.new_slots = itertools.count()
        self._phases = phases
        self._files = files
        self._lender = Lender(run)
        self._seats: dict[str, _Seat] = {}
        self._failures = 0
        self._changed = anyio.Event()

    @property
    def in_use(self) -> Mapping[str, int]:
        return self.dispatcher.in_use

    def blocked(self, count: int) -> list[tuple[Job, str]]:
        return self.dispatcher.blocked(count)

    def last_line(self, lane: str) -> str:
        seat = self._seats.get(lane)
        activity = seat.attempt if seat else self._phases.active.get(lane)
        return activity.output.last_line() if activity else ""

    async def drive(self, display: Display) -> None:
        async with anyio.create_task_group() as tasks:
            with contained(self.run):
                while not self.dispatcher.done and not self.run.halted.reason:
                    self._changed = anyio.Event()
                    while self.dispatching and (job := self.dispatcher.take()):
                        if seat := self._seats.get(job.name):
                            seat.readmitted.set()
                        elif job.stage:
                            self._seats[job.name] = _Seat(self, job.name)
                            tasks.start_soon(contain, self.run, partial(self._lane, job.name, display))
                        else:
                            tasks.start_soon(contain, self.run, partial(self._build, job.name))
                    await self._changed.wait()

    def wake(self) -> None:
        self._changed.set()

    def halt(self, reason: str) -> None:
        """Nothing new starts. No lane is left to use a build, so builds stop too."""
        if self.run.halted.reason:
            return
        self.run.halted.fire(reason)
        self._phases.cancel(reason)
        self.wake()
        waiting = [job for job in self.dispatcher.halt() if job.stage]
        if not self.cancel_reason and (waiting or self._seats):
            self.run.emit(RunHalted(reason=reason))
        for job in waiting:
            if job.name not in self._seats:
                self.run.emit(LaneAbandoned(lane=job.name, reason=reason))

    def cancel(self, reason: str) -> None:
        """What runs is stopped as well."""
        if self.cancel_reason:
            return
        self.cancel_reason = reason
        self.run.emit(RunHalted(reason=reason, cancel=True))
        for seat in self._seats.values():
            if seat.attempt:
                seat.attempt.abort(cancelled(reason))
        self.halt(reason)

    async def _lane(self, name: str, display: Display) -> None:
        """A lane that an exception cuts short has no last event, so the record counts it as not passed."""
        run = self.run
        echo = partial(display.echo, name) if run.options.verbose else None
        with closing(run.open_log(lane_log(run.folder, name), echo)) as output:
            lane, files = run.registry.lanes[name], self._files.get(name, [])
            passed = await LaneRun(run, lane, self._seats[name], self._lender, output, files).run()
        del self._seats[name]
        self.dispatcher.finish(name, passed)
        self._ended(name, passed)

    async def _build(self, name: str) -> None:
        phase = await self._phases.build(name)
        passed = phase.status == "passed"
        for job in self.dispatcher.finish(name, passed):
            if job.stage:
                self.run.emit(LaneAbandoned(lane=job.name, reason=f"{name}: {phase.reason}"))
        self._ended(name, passed)

    def _ended(self, name: str, passed: bool) -> None:
        self._failures += not passed
        allowed = self.run.options.failures_allowed
        if not passed and allowed and self._failures >= allowed:
            self.halt(f"fail-fast after {name}" if allowed == 1 else f"{allowed} failures, the last {name}")
        self.wake()


class _Seat:
    """One lane's dealings with the loop."""

    def __init__(self, loop: Loop, name: str) -> None:
        self.attempt: Attempt | None = None
        self.readmitted = anyio.Event()
        self._loop = loop
        self._name = name
        self._holds_pools = True

    def take_slot(self) -> int:
        loop = self._loop
        return heapq.heappop(loop.free_slots) if loop.free_slots else next(loop.new_slots)

    def occupy(self, attempt: Attempt | None) -> None:
        if self.attempt and self.attempt.slot is not None:
            heapq.heappush(self._loop.free_slots, self.attempt.slot)
        self.attempt = attempt

    async def await_turn(self) -> None:
        loop, run = self._loop, self._loop.run
        if run.options.start_gap:
            with run.halted.scope():
                async with loop.starting:
                    await anyio.sleep_until(loop.next_start)
                    loop.next_start = anyio.current_time() + run.options.start_gap
        if run.halted.reason:
            raise WithdrawnError

    async def rest(self, seconds: float) -> None:
        async with self.vacated():
            await anyio.sleep(seconds)

    @asynccontextmanager
    async def vacated(self) -> AsyncIterator[None]:
        loop = self._loop
        if self._holds_pools:
            self._holds_pools = False
            loop.dispatcher.pause(self._name)
            loop.wake()
        with loop.run.halted.scope():
            yield
            self.readmitted = anyio.Event()
            loop.dispatcher.resume(self._name)
            loop.wake()
            await self.readmitted.wait()
            self._holds_pools = True
        if loop.run.halted.reason:
            raise WithdrawnError
