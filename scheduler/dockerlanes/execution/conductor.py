"""Conducts a run that has been set up: its jobs, its signals, its end and its exit code."""

import asyncio
import signal
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import anyio
import anyio.lowlevel

from dockerlanes.builds.prebuilt import Prebuilt
from dockerlanes.credentials.access import Access
from dockerlanes.dispatch.jobs import built_by
from dockerlanes.durations import format_duration
from dockerlanes.errors import DockerlanesError, StoreError
from dockerlanes.execution import clustered, recovery
from dockerlanes.execution.crashes import contain, contained, contained_in_callbacks
from dockerlanes.execution.loop import Loop
from dockerlanes.execution.phases import Phases
from dockerlanes.planning.plan import Plan
from dockerlanes.reports.display import open_display
from dockerlanes.reports.files import write_results
from dockerlanes.runners import shim
from dockerlanes.runners.context import ResolvedImage, RunContext
from dockerlanes.store.claims import Claim
from dockerlanes.store.events import Event, RunEnded, RunStarted
from dockerlanes.store.journal import JOURNAL, Journal
from dockerlanes.store.record import STOPPED, Record
from dockerlanes.store.results import RerunOptions, RunStatus, Summary
from dockerlanes.store.timings import learn


@dataclass(frozen=True)
class Request:
    plan: Plan
    access: Access
    prebuilt: Prebuilt = field(default_factory=Prebuilt)
    carried: RerunOptions = field(default_factory=RerunOptions)
    registry_arguments: list[str] = field(default_factory=list)
    # It is for `shell`, and so no result: its folder is private and goes with its claim.
    visit: bool = False


@dataclass(frozen=True)
class Finished:
    exit_code: int
    summary: Summary
    images: Mapping[str, ResolvedImage]
    packages: Mapping[str, Path]


async def _let_signals_in() -> None:
    """One that came while the event loop was busy takes a few of its turns to reach its reader."""
    for _ in range(5):
        await anyio.lowlevel.checkpoint()


class Conductor:
    def __init__(
        self,
        request: Request,
        claim: Claim,
        start: RunStarted,
        journal: Journal,
        files: Mapping[str, list[str]],
    ) -> None:
        plan, options = request.plan, request.plan.options
        self.left_nothing = False
        self._journal = journal
        self._record = Record(start)
        self._signal: signal.Signals | None = None
        self._breakdown: DockerlanesError | None = None
        self._event_loop = asyncio.get_running_loop()
        self._run = RunContext(
            plan.registry,
            options,
            start.run_id,
            Path(start.folder),
            claim,
            request.access,
            self._emit,
            self._break_down,
        )
        self._phases = Phases(self._run, plan, request.prebuilt)
        self._loop = Loop(self._run, plan, self._phases, files)
        self._display = open_display(
            self._record,
            self._loop,
            tail_lines=options.failure_tail_lines,
            status_interval=options.status_interval,
            verbose=options.verbose,
            visit=request.visit,
        )

    async def conduct(self, signals: AsyncIterator[signal.Signals]) -> Finished:
        run, summary = self._run, None
        try:
            with contained_in_callbacks(run):
                async with anyio.create_task_group() as background:
                    background.start_soon(contain, self._run, partial(self._heed, signals))
                    background.start_soon(contain, self._run, self._tick)
                    await contain(run, self._run_jobs)
                    summary = self._conclude(await self._clear())
                    await _let_signals_in()
                    background.cancel_scope.cancel()
            assert summary
            return Finished(self._exit_code(summary), summary, run.images, run.packages)
        finally:
            self._display.close(summary)

    async def _run_jobs(self) -> None:
        self._display.show(self._record.start)
        await _let_signals_in()
        async with anyio.create_task_group() as background:
            if self._run.options.deadline:
                background.start_soon(self._keep_deadline, self._run.options.deadline)
            try:
                preflight = await self._phases.preflight()
                if preflight.status != "passed":
                    self._loop.halt(str(preflight.reason))
            except StoreError as problem:
                self._stop_for(problem)
            if self._run.open_dock:
                background.start_soon(contain, self._run, self._run.open_dock.meter.sample_forever)
                background.start_soon(contain, self._run, self._mind_engine)
            await self._loop.drive(self._display)
            background.cancel_scope.cancel()

    def _emit(self, event: Event) -> None:
        self._record.apply(event)
        try:
            self._journal.append(event)
        except OSError as error:
            self._break_down(StoreError(f"cannot write {self._run.folder / JOURNAL}: {error.strerror}"))
        with contained(self._run):
            self._display.show(event)

    def _break_down(self, problem: DockerlanesError) -> None:
        if self._breakdown:
            return
        self._breakdown = problem
        # The stop may come a turn later, but nothing may start in between.
        self._loop.dispatching = False
        self._event_loop.call_soon_threadsafe(self._stop_for, problem)

    def _stop_for(self, problem: DockerlanesError) -> None:
        self._breakdown = self._breakdown or problem
        if self._record.end or self._loop.cancel_reason:
            self._run.notice(f"exit {problem.exit_code}, whatever the lanes did:\n{problem}")
        else:
            self._loop.cancel(self._run.masker.text(str(problem)))

    async def _heed(self, signals: AsyncIterator[signal.Signals]) -> None:
        run = self._run
        async for number in signals:
            reason = f"interrupted by {number.name}"
            first, self._signal = not self._signal, self._signal or number
            if self._record.end:
                return
            if first:
                self._loop.cancel(reason)
            elif not run.hurried.reason:
                run.notice("skipping the grace; still removing what was started")
                run.hurried.fire(reason)
                if run.open_dock:
                    run.open_dock.engine.hurry()
            else:
                run.abandoned.fire(reason)

    async def _keep_deadline(self, seconds: float) -> None:
        await anyio.sleep(seconds)
        self._loop.cancel(f"the deadline of {format_duration(seconds)} passed")

    async def _mind_engine(self) -> None:
        """`docker build` and `docker pull` would wait for a hung engine until their own timeouts."""
        while dock := self._run.open_dock:
            await anyio.sleep(self._run.options.engine_timeout / 2)
            if any(built_by(name)[0] != "package" for name in self._phases.active):
                await dock.engine.ping()

    async def _tick(self) -> None:
        while True:
            await anyio.sleep(self._display.interval)
            self._display.tick()

    async def _clear(self) -> list[str]:
        """Each job has removed its own. This finds what they could not, and what arrived late."""
        run, options = self._run, self._run.options
        leftovers = await recovery.end_processes(run.claim) + await clustered.clear_run(run)
        if not shim.may_have_used_docker(run.claim) and not run.open_dock:
            return leftovers
        engine = run.open_dock.engine if run.open_dock else None
        with contained(run), run.abandoned.scope(), anyio.move_on_after(options.cleanup_timeout):
            return leftovers + await recovery.clear_docker(run.claim, engine, options.engine_timeout)
        return [*leftovers, recovery.unreachable(run.claim, "the cleanup did not finish")]

    def _conclude(self, leftovers: list[str]) -> Summary:
        run = self._run
        self._emit(self._end_event([run.masker.text(each) for each in leftovers]))
        summary = self._record.close()
        with contained(run):
            self._store(summary)
        # The engine goes on with a create whose client gave up, or was stopped with its lane.
        stopped = any(lane.status == STOPPED for lane in summary.lanes) and any(
            run.claim.folder.glob(f"{run.claim.docker_mark.name}-*")
        )
        late_arrivals = stopped or (run.open_dock and run.open_dock.engine.unanswered)
        # Once the store has been wiped, only the watchdog's search finds the private files.
        self.left_nothing = not leftovers and not late_arrivals and run.claim.lock.exists()
        # With leftovers the claim stays, and the watchdog and later runs try again.
        for stuck in recovery.discard(run.claim, retry_later=bool(leftovers)):
            self._break_down(StoreError(f"cannot remove the {stuck}"))
        return summary

    def _end_event(self, leftovers: list[str]) -> RunEnded:
        status: RunStatus | None = None
        reason = self._loop.cancel_reason
        if self._breakdown and not self._signal:
            status, reason = "failed", self._run.masker.text(str(self._breakdown))
        elif reason:
            status = "interrupted"
        return RunEnded(status=status, reason=reason, leftovers=leftovers)

    def _store(self, summary: Summary) -> None:
        run = self._run
        write_results(run.folder, summary)
        if run.options.timings:
            learn(run.claim.store.timings(run.options.timings_file), summary, run.notice)

    def _exit_code(self, summary: Summary) -> int:
        if self._signal:
            return 128 + self._signal
        if self._breakdown:
            return self._breakdown.exit_code
        return summary.exit_code(allow_failures=self._run.options.allow_failures)
