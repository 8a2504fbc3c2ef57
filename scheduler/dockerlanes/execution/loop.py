"""The run loop: it starts what the dispatcher chooses, and alone owns the pools, the slots and what was built.

The task of a job changes none of that. It sends requests, which the loop handles in order.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import anyio
from anyio.abc import TaskGroup

from dockerlanes.backends.built import Built
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.protocol import cancelled
from dockerlanes.dispatch.dispatcher import Stagger
from dockerlanes.execution.build_jobs import BuildJobs, BuildOutcome
from dockerlanes.execution.crashes import run_or_stop, stop_run_on_crash
from dockerlanes.execution.reservation import FreePools, LaneRequest, Reservation, TakePools, TakeTurn
from dockerlanes.execution.shared_pools import SharedPools
from dockerlanes.model.events import LaneAbandoned, PoolsFreed, PoolsTaken, RunHalted
from dockerlanes.model.jobs import Job
from dockerlanes.util.concurrency import Broadcast


@dataclass(frozen=True)
class _JobEnded:
    job: Job
    passed: bool
    build: BuildOutcome | None = None


@dataclass(frozen=True)
class _Withhold:
    source: str
    amounts: Mapping[str, int]


class _NextRound:
    pass


_Request = LaneRequest | _JobEnded | _Withhold | _NextRound


class RunLoop:
    def __init__(
        self,
        run: RunEnvironment,
        pools: SharedPools,
        builds: BuildJobs,
        run_lane: Callable[[str, Built, Reservation], Awaitable[bool]],
        after_lane: Callable[[str, Built], Awaitable[None]],
    ) -> None:
        """`run_lane` returns whether the lane passed. `after_lane` runs once its pools are free."""
        self.built = Built(run.registry)
        self.cancel_reason: str | None = None
        self._run = run
        self._shared = pools
        self._dispatcher = pools.dispatcher
        self._next_round: asyncio.TimerHandle | None = None
        self._builds = builds
        self._run_lane = run_lane
        self._after_lane = after_lane
        self._stagger = Stagger(run.options.start_gap)
        self._dispatching = True
        self._failures = 0
        self._reservations: dict[str, Reservation] = {}
        self._resuming: dict[str, asyncio.Future[int]] = {}
        self._requests: deque[_Request] = deque()
        self._changes = Broadcast()

    async def run(self) -> None:
        """Run the jobs until each has ended or been dropped."""
        async with anyio.create_task_group() as tasks:
            with stop_run_on_crash(self._run), closing(self._shared):
                self._shared.join()
                while not self._dispatcher.done:
                    self._shared.refresh()
                    while (
                        self._dispatching and (job := self._dispatcher.take()) and self._shared.confirm(job)
                    ):
                        self._start(job, tasks)
                    self._wake_within(self._shared.settle())
                    await self._changes.until(lambda: self._requests or self._dispatcher.done)
                    while self._requests:
                        self._handle(self._requests.popleft())

    def last_line(self, job: str) -> str:
        """Return the latest line that a running job printed."""
        reservation = self._reservations.get(job)
        activity = reservation.attempt if reservation else self._builds.active.get(job)
        return activity.output.last_line() if activity else ""

    def withhold(self, source: str, amounts: Mapping[str, int]) -> None:
        """Say how much of each pool `source` takes from outside the run now, and look again for jobs to start."""
        self._send(_Withhold(source, amounts))

    def stop_dispatching(self) -> None:
        """Start nothing until `cancel` follows. Any thread may call it."""
        self._dispatching = False

    def halt(self, reason: str) -> None:
        """Drop the jobs that have not started. No lane is left to use a build, so stop the builds too."""
        if self._run.stop_scheduling.reason:
            return
        self._run.stop_scheduling.fire(reason)
        self._builds.cancel(reason)
        self._changes.notify()
        waiting = [job for job in self._dispatcher.halt() if job.is_lane]
        if not self.cancel_reason and (waiting or self._reservations):
            self._run.emit(RunHalted(reason=reason))
        self._abandon(waiting, reason)

    def cancel(self, reason: str) -> None:
        """Halt, and stop the running lanes as well."""
        if self.cancel_reason:
            return
        self.cancel_reason = reason
        self._run.emit(RunHalted(reason=reason, cancel=True))
        for reservation in self._reservations.values():
            if reservation.attempt:
                reservation.attempt.abort(cancelled(reason))
        self.halt(reason)

    def _wake_within(self, seconds: float) -> None:
        """Have another round by then, since nothing tells the loop when other runs free their pools."""
        loop, timer = asyncio.get_running_loop(), self._next_round
        if not timer or timer.when() > loop.time() + seconds:
            if timer:
                timer.cancel()
            self._next_round = loop.call_later(seconds, self._send, _NextRound())

    def _start(self, job: Job, tasks: TaskGroup) -> None:
        self._run.emit(PoolsTaken(job=job.name))
        slot = self._shared.slots.get(job.name, 0)
        if not job.is_lane:
            tasks.start_soon(self._build_task, job, self.built, slot)
        elif answer := self._resuming.pop(job.name, None):
            if not answer.cancelled():
                answer.set_result(slot)
        else:
            reservation = self._reservations[job.name] = Reservation(self._run, job.name, slot, self._send)
            tasks.start_soon(self._lane_task, job, self.built, reservation)

    def _handle(self, request: _Request) -> None:
        match request:
            case _JobEnded(job, passed, build):
                self._finish(job, passed, build)
            case _NextRound():
                self._next_round = None
            case _Withhold(source, amounts):
                self._dispatcher.withhold(source, amounts)
            case FreePools(lane, keep_slot):
                self._dispatcher.pause(lane)
                self._freed(lane, keep_slot=keep_slot)
            case TakePools(lane, answer):
                self._resuming[lane] = answer
                self._dispatcher.resume(lane)
            case TakeTurn(start_time) if not start_time.cancelled():
                start_time.set_result(self._stagger.reserve(anyio.current_time()))

    def _finish(self, job: Job, passed: bool, build: BuildOutcome | None) -> None:
        self._reservations.pop(job.name, None)
        dropped = self._dispatcher.finish(job.name, passed)
        self._freed(job.name)
        if build and build.product:
            self.built = self.built.including(job.subject, build.product)
        elif build:
            self._abandon(dropped, f"{job.name}: {build.phase.reason}")
        else:
            self._abandon(dropped, f"it needs {job.name}, which did not pass")
        self._failures += not passed
        allowed = self._run.options.failure_limit
        if not passed and allowed and self._failures >= allowed:
            self.halt(
                f"fail-fast after {job.name}" if allowed == 1 else f"{allowed} failures, the last {job.name}"
            )

    def _freed(self, job: str, *, keep_slot: bool = False) -> None:
        self._shared.release(job, keep_slot=keep_slot)
        self._run.emit(PoolsFreed(job=job))

    def _abandon(self, dropped: list[Job], reason: str) -> None:
        for job in dropped:
            # A lane that has a task reports its own end.
            if job.is_lane and job.name not in self._reservations:
                self._run.emit(LaneAbandoned(lane=job.name, reason=reason))

    def _send(self, request: _Request) -> None:
        self._requests.append(request)
        self._changes.notify()

    async def _lane_task(self, job: Job, built: Built, reservation: Reservation) -> None:
        # A lane that an exception cuts short has no last event, so the record counts it as not passed.
        passed = False
        with stop_run_on_crash(self._run):
            passed = await self._run_lane(job.name, built, reservation)
        self._send(_JobEnded(job, passed))
        await run_or_stop(self._run, partial(self._after_lane, job.name, built))

    async def _build_task(self, job: Job, built: Built, slot: int) -> None:
        outcome = None
        with stop_run_on_crash(self._run):
            outcome = await self._builds.build(job, built, slot)
        self._send(_JobEnded(job, bool(outcome and outcome.product), outcome))
