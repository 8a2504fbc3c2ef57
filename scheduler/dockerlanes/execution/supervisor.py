"""Supervises a run that has been set up: its jobs, its events, its signals, its results and its exit code."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import anyio.lowlevel

from dockerlanes.backends.built import Built
from dockerlanes.backends.connections import Backends
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.outputs import Outputs
from dockerlanes.cleanup import recovery
from dockerlanes.execution.build_jobs import BuildJobs
from dockerlanes.execution.crashes import run_or_stop, stop_run_on_callback_crash, stop_run_on_crash
from dockerlanes.execution.input_tracker import InputTracker
from dockerlanes.execution.lane import LaneAttempts
from dockerlanes.execution.lifecycle import Hold
from dockerlanes.execution.load_throttle import LoadThrottle, Pressure
from dockerlanes.execution.loop import RunLoop
from dockerlanes.execution.request import RunRequest, RunResult
from dockerlanes.execution.reservation import Reservation
from dockerlanes.execution.run_share import shared_pools
from dockerlanes.inputs.checkout import Checkout
from dockerlanes.inputs.copies import Copies
from dockerlanes.model.events import AttemptEnded, Event, PhaseEnded, RunEnded, RunStarted
from dockerlanes.model.results import DEADLINE_REASON, Summary
from dockerlanes.reports.result_files import write_results
from dockerlanes.secrets.masking.events import mask_event
from dockerlanes.store.journal import JOURNAL, Journal
from dockerlanes.store.layout import MOVE_THE_STORE, lane_log
from dockerlanes.store.open_failures import record_failures
from dockerlanes.store.record import STOPPED, RunRecord
from dockerlanes.store.run_lock import RunLock
from dockerlanes.store.timings import learn
from dockerlanes.util.durations import format_duration
from dockerlanes.util.errors import DockerlanesError, StoreError
from dockerlanes.util.machine_load import own_size, whole_size

if TYPE_CHECKING:
    from dockerlanes.store.passes import EarlyFailures


@dataclass(frozen=True)
class Opening:
    """The beginning of a run's record: its first event, which the journal has, and what that was made from."""

    request: RunRequest
    start: RunStarted
    journal: Journal
    files: Mapping[str, list[str]]
    checkout: Checkout


class RunSupervisor:
    def __init__(self, opening: Opening, run_lock: RunLock) -> None:
        request, plan, start = opening.request, opening.request.plan, opening.start
        self._signal: signal.Signals | None = None
        self._fatal: DockerlanesError | None = None
        self._early_failures: EarlyFailures | None = None
        self._event_loop = asyncio.get_running_loop()
        self._background = anyio.create_task_group()
        run = self._run = RunEnvironment(
            plan.registry,
            plan.options,
            start.run_id,
            Path(start.folder),
            run_lock,
            request.access,
            Copies(plan.registry, plan.selection.to_run),
            Outputs(plan.registry, plan.selection.to_run, run_lock),
            self._emit,
            self._fail_run,
            source=start.source,
            interactive=request.interactive,
            costs=plan.graph.costs,
            up=request.up,
            attached=request.attached,
        )
        self._backends = Backends(run, self._start_task)
        self._builds = BuildJobs(run, self._backends, plan, request.prebuilt, self._echo)
        self._lanes = LaneAttempts(run, self._backends, self._builds.snapshots)
        pools = shared_pools(plan, run)
        self._throttle = LoadThrottle(
            plan, pools.dispatcher, run.meter, Pressure(whole_size()[0], own_size()[1])
        )
        self._loop = RunLoop(run, pools, self._builds, self._run_lane, self._measure)
        self._open_record(opening)

    def _open_record(self, opening: Opening) -> None:
        request, plan = opening.request, opening.request.plan
        self._journal, self._files, self._focus = opening.journal, opening.files, plan.selection.focus
        self._request, self._record = request, RunRecord(opening.start)
        self._tracker = InputTracker(
            self._run, plan, self._record, opening.checkout, opening.files, request.prebuilt.names
        )
        self._display = request.open_display(self._record, plan.options, self._loop.last_line)

    async def run(self, signals: AsyncIterator[signal.Signals]) -> RunResult:
        summary = None
        try:
            with stop_run_on_callback_crash(self._run):
                async with self._background:
                    self._start_task(partial(self._handle_signals, signals))
                    self._start_task(self._tick)
                    await run_or_stop(self._run, self._run_jobs)
                    leftovers = await self._remove_leftovers()
                    summary = self._close_record(leftovers)
                    await run_or_stop(self._run, partial(self._store_results, summary))
                    left_nothing = await self._release_run_lock(summary)
                    self._background.cancel_scope.cancel()
            assert summary
            return RunResult(self._exit_code(summary), summary, self._loop.built, left_nothing)
        finally:
            self._display.close(summary)

    def cancel(self, reason: str) -> None:
        """Stop the run in order, unless all its lanes have ended."""
        record = self._record
        if not record.end and len(record.results) + len(record.not_run) < len(record.selected):
            self._loop.cancel(reason)

    def _start_task(self, work: Callable[[], Awaitable[None]]) -> None:
        self._background.start_soon(run_or_stop, self._run, work)

    async def _run_jobs(self) -> None:
        self._display.show(self._record.start)
        # A signal that came during the setup needs a few turns of the event loop to reach its handler.
        for _ in range(5):
            await anyio.lowlevel.checkpoint()
        async with anyio.create_task_group() as watchers:
            if self._run.options.deadline:
                watchers.start_soon(self._cancel_after, self._run.options.deadline)
            watchers.start_soon(run_or_stop, self._run, self._tracker.watch)
            await self._preflight()
            watchers.start_soon(run_or_stop, self._run, self._builds.ping_engine)
            watchers.start_soon(run_or_stop, self._run, self._sample)
            watchers.start_soon(run_or_stop, self._run, self._throttle_starts)
            await self._loop.run()
            watchers.cancel_scope.cancel()
        await self._tracker.scan()

    async def _sample(self) -> None:
        await self._run.meter.sample_forever()

    async def _throttle_starts(self) -> None:
        def runs_here() -> bool:
            return not self._backends.open_docker or self._backends.open_docker.meter.is_this_machine

        await self._throttle.watch(self._emit, self._loop.withhold, runs_here)

    async def _preflight(self) -> None:
        try:
            if (phase := await self._builds.preflight()).status != "passed":
                self._loop.halt(str(phase.reason))
            elif self._run.copies:
                # From here on, an edit is known to have come after the copies were taken.
                await self._tracker.scan()
        except StoreError as problem:
            self._stop_for(problem)

    async def _run_lane(
        self, name: str, built: Built, reservation: Reservation, hold: Hold | None = None
    ) -> bool:
        run, files, focus = self._run, self._files.get(name, []), self._focus.get(name)
        echo = partial(self._echo, name) if run.options.verbose else None
        async with aclosing(run.open_log(lane_log(run.folder, name), echo)) as output:
            lane, left = run.registry.lanes[name], files or None
            if lookup := self._request.lookup:
                from dockerlanes.reuse.replay import replay

                left = await replay(lookup, run, lane, output)
            passed = (bool(lookup) and left is None) or await self._lanes.run(
                lane, built, left or [], reservation, output, focus, hold
            )
        # The record also judges the cases of a whole split and of a rerun.
        return passed and self._record.results[name].passed

    async def _measure(self, name: str, built: Built) -> None:
        await self._tracker.measure(name, built)

    def _echo(self, job: str, chunk: bytes) -> None:
        self._display.echo(job, chunk)

    def _emit(self, event: Event) -> None:
        event = mask_event(event, self._run.masker)
        self._record.apply(event)
        self._throttle.apply(event)
        if isinstance(event, AttemptEnded) and event.has_failed:
            self._overturn_passes(event)
        try:
            self._journal.append(event)
        except OSError as error:
            self._fail_run(StoreError(f"cannot write {self._run.folder / JOURNAL}: {error.strerror}"))
        with stop_run_on_crash(self._run):
            self._display.show(event)
        if isinstance(event, AttemptEnded | PhaseEnded):
            self._check_store()

    def _overturn_passes(self, failed: AttemptEnded) -> None:
        """Store a failure before anyone sees it, since a run that is killed stores nothing at its end."""
        from dockerlanes.store.passes import EarlyFailures

        run, request = self._run, self._request
        if (request.lookup or request.new_lookup) and not (run.interactive or run.up or run.attached):
            self._early_failures = self._early_failures or EarlyFailures(request.store, run.options.reuse_dir)
            self._early_failures.add(run.registry.lanes[failed.lane].split_name or failed.lane, failed.at)

    def _check_store(self) -> None:
        """Stop the run if something deleted the store, and make a folder for its summary again."""
        run = self._run
        with suppress(OSError, StoreError):
            if run.run_lock.restore() and not run.folder.exists():
                problem = StoreError(
                    f"the store {run.run_lock.store.folder} was deleted during the run, as `git clean` does, "
                    f"and with it the logs and artifacts so far; {MOVE_THE_STORE}"
                )
                run.folder.mkdir(mode=0o700, parents=True)
                self._fail_run(problem)
                # Whatever broke first, this is its cause.
                self._fatal = problem

    def _fail_run(self, problem: DockerlanesError) -> None:
        if not self._fatal:
            self._fatal = problem
            # The stop comes a turn of the event loop later, and nothing may start in between.
            self._loop.stop_dispatching()
            self._event_loop.call_soon_threadsafe(self._stop_for, problem)

    def _stop_for(self, problem: DockerlanesError) -> None:
        self._fatal = self._fatal or problem
        if self._record.end or self._loop.cancel_reason:
            self._run.notice(f"exit {problem.exit_code}, whatever the lanes did:\n{problem}")
        else:
            self._loop.cancel(str(problem))

    async def _handle_signals(self, signals: AsyncIterator[signal.Signals]) -> None:
        """Cancel the run on the first signal, skip the grace on the second, and abort cleanup on the third."""
        run = self._run
        async for number in signals:
            reason = f"interrupted by {number.name}"
            first, self._signal = not self._signal, self._signal or number
            if self._record.end:
                return
            if first:
                self._loop.cancel(reason)
            elif not run.skip_grace.reason:
                run.notice("skipping the grace; still removing what was started")
                run.skip_grace.fire(reason)
                for backend in self._backends.opened:
                    backend.hurry()
            else:
                run.abort_cleanup.fire(reason)

    async def _cancel_after(self, seconds: float) -> None:
        await anyio.sleep(seconds)
        self._loop.cancel(f"{DEADLINE_REASON} {format_duration(seconds)} passed")

    async def _tick(self) -> None:
        await anyio.sleep(self._display.interval)
        while not self._record.end:
            self._display.tick()
            await anyio.sleep(self._display.interval)

    async def _remove_leftovers(self) -> list[str]:
        """Remove what the jobs could not, and what arrived late. Return what still remains."""
        if self._run.run_lock.is_up:
            return []
        survivors = await recovery.end_processes(self._run.run_lock)
        with stop_run_on_crash(self._run):
            return survivors + await self._backends.remove_leftovers()
        return [*survivors, "the run's containers: the cleanup did not finish"]

    def _close_record(self, leftovers: list[str]) -> Summary:
        self._check_store()
        reason = self._loop.cancel_reason
        if self._fatal and not self._signal:
            self._emit(RunEnded(status="failed", reason=str(self._fatal), leftovers=leftovers))
        else:
            self._emit(RunEnded(status="interrupted" if reason else None, reason=reason, leftovers=leftovers))
        return self._record.close()

    async def _store_results(self, summary: Summary) -> None:
        run, store = self._run, self._run.run_lock.store

        docker = self._backends.open_docker

        def notice(message: str) -> None:
            anyio.from_thread.run_sync(run.notice, message)

        def write() -> None:
            write_results(run.folder, summary)
            if not (run.interactive or run.up or run.attached):
                record_failures(store, summary)
                self._save_passes(summary, notice)
            if run.options.timings:
                timings = store.timings(run.options.timings_file)
                learn(timings, summary, notice, docker.meter.size if docker else None)

        await anyio.to_thread.run_sync(write)

    def _save_passes(self, summary: Summary, notice: Callable[[str], None]) -> None:
        request, lookup = self._request, self._request.lookup
        if not lookup and request.new_lookup and any(lane.has_failed for lane in summary.lanes):
            from dockerlanes.store.passes import passes_folder

            if (
                request.store.passes.exists()
                or passes_folder(request.store, self._run.options.reuse_dir).exists()
            ):
                lookup = request.new_lookup(summary.started_at.timestamp())
        if lookup:
            from dockerlanes.reuse.saving import save

            try:
                save(lookup, self._run, summary, notice)
            except OSError as error:
                raise StoreError(
                    f"cannot store results for reuse in {request.store.passes}: {error.strerror}"
                ) from error
        if self._early_failures:
            self._early_failures.withdraw()

    async def _release_run_lock(self, summary: Summary) -> bool:
        """Remove the run's private files. Return whether the run has certainly left nothing."""
        run_lock, leftovers = self._run.run_lock, bool(summary.leftovers)
        if run_lock.is_up:
            return True
        stopped = any(lane.status == STOPPED for lane in summary.lanes)
        pending = self._backends.creates_may_be_pending(lanes_were_stopped=stopped)
        # Once the store has been wiped, only the watchdog's search finds the private files.
        left_nothing = not leftovers and not pending and run_lock.lock.exists()
        # With leftovers the run lock stays, and the watchdog and later runs try again.
        for stuck in await anyio.to_thread.run_sync(
            partial(recovery.discard, run_lock, retry_later=leftovers)
        ):
            self._fail_run(StoreError(f"cannot remove the {stuck}"))
        return left_nothing

    def _exit_code(self, summary: Summary) -> int:
        if self._signal:
            return 128 + self._signal
        if self._fatal:
            return self._fatal.exit_code
        return summary.exit_code(allow_failures=self._run.options.allow_failures)
