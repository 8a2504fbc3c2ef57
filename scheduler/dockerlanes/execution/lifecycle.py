"""Takes one attempt from `prepare` to its result, whatever its runner."""

import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import anyio

from dockerlanes.backends import artifacts, pipelines
from dockerlanes.backends.connections import Backends
from dockerlanes.backends.docker.script_logs import publish_container_logs
from dockerlanes.backends.host.processes import ProcessGroup
from dockerlanes.backends.host.workspace import HostWorkspace, read_lane_env
from dockerlanes.backends.protocol import PASSED, NotStartedError, Runner, Teardown, Verdict, cancelled, error
from dockerlanes.backends.runners import open_runner
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.cleanup.attempt_record import AttemptRecord
from dockerlanes.execution import rules
from dockerlanes.execution.attempt import Attempt
from dockerlanes.execution.attempt_evidence import AttemptEvidence
from dockerlanes.model.costs import working_seconds
from dockerlanes.model.results import AttemptResult, Focus, Step, Usage, now
from dockerlanes.util.errors import DockerlanesError, SetupError

if TYPE_CHECKING:
    from dockerlanes.builds.snapshots import Snapshots


@dataclass(frozen=True)
class AttemptOutcome:
    spec: AttemptSpec
    result: AttemptResult
    verdict: Verdict
    # The last output of a failed `run`, by which a retry is judged.
    tail: str
    # Its containers stay for inspection, and these commands lead into them.
    kept: bool
    kept_commands: str | None
    # The files that failed or did not finish, if the reports tie every failure to one.
    unfinished_files: list[str] | None = None


@dataclass(frozen=True)
class Hold:
    """Keeps a lane's first attempt waiting, with all but its command started."""

    wait: Callable[[], Awaitable[None]]
    # The lane's test files and its focus, which are final once `wait` has returned.
    scope: Callable[[], tuple[Sequence[str], Focus | None]]
    # Closed after the verdict has been shown. It takes the attempt's report lock and its removal.
    later: AsyncExitStack


class Lifecycle:
    def __init__(
        self,
        spec: AttemptSpec,
        attempt: Attempt,
        backends: Backends,
        snapshots: "Snapshots | None",
        files: Sequence[str],
        hold: Hold | None = None,
    ) -> None:
        """`files` are all of the lane's test files. A retry's `spec` may have fewer."""
        self._spec = spec
        self._files = files
        self._hold = hold
        self._attempt = attempt
        self._backends = backends
        self._snapshots = snapshots
        self._record = AttemptRecord(spec, attempt.elapsed)
        self._processes = ProcessGroup(
            attempt,
            backends,
            self._record.save,
            spec.run.open_log,
            attempt.add_secrets,
            has_stack=bool(spec.lane.compose),
        )
        self._processes.inherited = spec.inherited
        self._workspace = HostWorkspace(spec, attempt)
        self._steps: list[Step] = []
        self._prepare_seconds = 0.0
        self._addresses: dict[str, str] | None = None
        # How the command of `run` ended.
        self._command: Verdict | None = None
        self._usage: Usage | None = None
        self._evidence = AttemptEvidence()
        self._kept_commands: str | None = None

    async def run(
        self,
        report_lock: AbstractAsyncContextManager[None],
        credentials: AbstractAsyncContextManager[dict[str, str]],
    ) -> AttemptOutcome:
        """Raise NotStartedError if the run halted before anything of the attempt had started."""
        attempt = self._attempt
        if self._spec.lane.prepare or self._spec.login_places:
            # A token that the attempt makes must not be shown before it is known.
            attempt.output.pause_echo()
        if self._hold:
            self._spec = replace(self._spec, hold=partial(self._await_release, self._hold, report_lock))
            report_lock = nullcontext()

        async def run_steps() -> Verdict:
            async with report_lock, credentials as variables:
                self._spec = replace(self._spec, credentials=variables)
                return await self._run_steps()

        with self._spec.run.meter.measuring(attempt.key, self._spec.lane.name) as account:
            verdict = await self._verdict_of(run_steps)
        self._usage = account.usage(working_seconds(attempt.stopwatch.read()))
        if verdict.outcome == "cancelled" and attempt.slot is None:
            self._record.close()
            await attempt.output.resume_echo()
            raise NotStartedError
        if self._is_left_up():
            await attempt.output.resume_echo()
            return self._outcome(verdict)
        attempt.begin(even_if_halted=True)
        attempt.spend_on("collecting")
        try:
            try:
                verdict = await self._evidence.judge(self._spec, self._files, verdict)
                verdict = await self._evidence.read_measurements(self._spec, verdict)
            finally:
                await self._deliver_artifacts()
                self._record.close()
                failed = not verdict.passed and verdict.outcome != "cancelled"
                await publish_container_logs(self._spec, attempt.output, failed=failed)
                await self._spec.run.outputs.settle(
                    self._spec.lane.name, self._spec.serial, passed=verdict.passed
                )
        except (DockerlanesError, OSError) as problem:
            fault = attempt.fault(problem)
            verdict = fault if verdict.passed else verdict
        await attempt.output.resume_echo()
        return self._outcome(verdict)

    async def _await_release(
        self, hold: Hold, report_lock: AbstractAsyncContextManager[None], spec: AttemptSpec
    ) -> AttemptSpec:
        """`spec` is the runner's, which may start from a snapshot."""
        await hold.wait()
        self._attempt.restart_clock()
        spec.run.meter.accounts[self._attempt.key].restart_clock()
        await hold.later.enter_async_context(report_lock)
        self._files, focus = hold.scope()
        self._spec = replace(self._spec, files=self._files, focus=focus, hold=None)
        self._record_container()
        return replace(spec, files=self._files, focus=focus, hold=None)

    async def _verdict_of(self, work: Callable[[], Awaitable[Verdict]]) -> Verdict:
        try:
            return await work()
        except NotStartedError:
            return cancelled(str(self._spec.run.stop_scheduling.reason))
        except (DockerlanesError, OSError) as problem:
            return self._attempt.fault(problem)

    async def _run_steps(self) -> Verdict:
        attempt, lane = self._attempt, self._spec.lane
        try:
            await self._protect_volumes()
            verdict = await self._step("prepare", self._prepare) if lane.prepare else PASSED
            if verdict.passed:
                verdict = await self._step("run", self._run)
                await self._learn_dotenv_secrets()
            if not verdict.passed or lane.junit or lane.cleanup:
                self._evidence.tail = attempt.output.tail()
            if lane.cleanup and attempt.slot is not None and not self._is_left_up():
                cleaned = await self._step("cleanup", self._clean_up)
                self._record.cleaned()
                if not cleaned.passed and verdict.passed:
                    verdict = cleaned
                elif not cleaned.passed:
                    attempt.output.note(str(cleaned.reason))
                    self._evidence.has_second_fault = True
            return verdict
        finally:
            attempt.spend_on("removal")
            with anyio.CancelScope(shield=True):
                await (self._leave() if self._is_left_up() else self._close_host())

    async def _close_host(self) -> None:
        kept_commands = await self._processes.close(self._teardown())
        self._kept_commands = kept_commands or self._kept_commands
        await self._processes.take_back(self._workspace.folders())
        await self._workspace.close()
        await self._workspace.collect("cleanup")

    def _is_left_up(self) -> bool:
        return self._spec.stays_up and self._spec.run.run_lock.is_up

    async def _leave(self) -> None:
        """Leave the attempt unfinished, with the record by which `down` runs its `cleanup`."""
        self._record.save(self._host_variables())
        await self._processes.leave()

    async def _protect_volumes(self) -> None:
        """Keep `clean --caches` from removing, while the run lasts, a volume that `mounts` names."""
        lane = self._spec.lane
        for options in (lane, *lane.services.values()):
            for mount in options.all_mounts:
                if not mount.is_path:
                    await anyio.to_thread.run_sync(self._spec.run.run_lock.use, mount.source)

    async def _step(self, name: rules.StepName, work: Callable[[], Awaitable[Verdict]]) -> Verdict:
        began = time.monotonic()
        verdict = await self._verdict_of(work)
        elapsed = round(min(time.monotonic() - began, self._attempt.elapsed()), 3)
        self._steps.append(
            Step(name=name, outcome=verdict.outcome, status=verdict.status, elapsed_seconds=elapsed)
        )
        return rules.step_verdict(name, verdict)

    async def _prepare(self) -> Verdict:
        attempt, spec, workspace = self._attempt, self._spec, self._workspace
        assert spec.lane.prepare
        attempt.spend_on("prepare")
        attempt.begin()
        await workspace.open()
        await workspace.watch()
        began = time.monotonic()
        lane_env = workspace.private_folder() / "env"
        lane_env.touch()
        variables = self._host_variables() | {"LANE_ENV": str(lane_env)}
        verdict = await self._processes.run(
            spec.lane.prepare, variables, spec.timeout, idle=spec.lane.idle_timeout
        )
        self._prepare_seconds = time.monotonic() - began
        # Even a `prepare` that failed may have named something for `cleanup` to remove.
        prepared, malformed = await anyio.to_thread.run_sync(read_lane_env, lane_env)
        self._spec = replace(spec, prepared=prepared)
        attempt.add_secrets(spec.run.access.secrets_among(prepared))
        await self._learn_dotenv_secrets()
        if not spec.login_places:
            await attempt.output.resume_echo()
        await workspace.collect("prepare")
        if malformed and verdict.passed:
            raise SetupError(f"line {malformed} of $LANE_ENV is not KEY=value")
        return verdict

    async def _learn_dotenv_secrets(self) -> None:
        """Mask what a step has written into a dotenv file, before `cleanup` may remove that."""
        if (access := self._spec.run.access).has_dotenv_files():
            self._attempt.add_secrets(await anyio.to_thread.run_sync(access.dotenv_secrets))

    async def _run(self) -> Verdict:
        attempt, spec = self._attempt, self._spec
        attempt.spend_on("starting")
        if spec.lane.image and spec.lane.cleanup:
            await self._workspace.open()
        if self._snapshots and spec.lane.snapshot:
            with attempt.stopping.scope():
                spec = await self._snapshots.for_attempt(spec, attempt, self._processes, self._workspace)
            if attempt.aborted:
                return attempt.aborted
        if sources := await self._processes.proxied_mounts(spec.lane):
            spec, self._spec = (replace(each, mount_sources=sources) for each in (spec, self._spec))
        runner = await open_runner(spec, attempt, self._backends, self._processes, self._workspace)
        try:
            async with attempt.background_tasks():
                with attempt.abort_on_error():
                    await self._run_command(runner)
                with anyio.CancelScope(shield=True):
                    await self._collect(runner)
        finally:
            attempt.spend_on("removal")
            if self._hold and self._command:
                self._hold.later.push_async_callback(self._close, runner)
            else:
                await self._close(runner)
        verdict = self._run_verdict()
        assert verdict
        if verdict.status == pipelines.REFUSED_STATUS and pipelines.NO_PIPEFAIL in attempt.output.tail():
            return error(pipelines.NO_PIPEFAIL)
        return verdict

    async def _close(self, runner: Runner) -> None:
        with anyio.CancelScope(shield=True), self._attempt.abort_on_error():
            self._kept_commands = await runner.close(self._teardown())

    async def _run_command(self, runner: Runner) -> None:
        attempt, lane = self._attempt, self._spec.lane
        with attempt.stopping.scope() as starting:
            # The command runs before `start` returns, and we may be killed in between.
            if not self._spec.hold:
                attempt.once_begun(self._record_container)
            self._addresses = await runner.start()
            self._record_container()
        if not starting.cancelled_caught:
            attempt.spend_on("command")
            self._command = await attempt.supervise(
                runner, self._spec.timeout, idle=lane.idle_timeout, spent=self._prepare_seconds
            )

    def _record_container(self) -> None:
        if self._spec.lane.image:
            self._record.save(self._host_variables() if self._spec.lane.cleanup else {})

    async def _collect(self, runner: Runner) -> None:
        attempt = self._attempt
        attempt.spend_on("collecting")
        if self._command and self._command is not attempt.aborted:
            with attempt.abort_on_error():
                await runner.check_services()
        output = await runner.collect()
        verdict = self._run_verdict()
        self._evidence.has_second_fault = bool(output.problem_if_passed)
        if problem := output.problem or (output.problem_if_passed if verdict and verdict.passed else None):
            attempt.fault(problem)

    def _run_verdict(self) -> Verdict | None:
        attempt = self._attempt
        return rules.run_verdict(self._command, attempt.error) if self._command else attempt.aborted

    def _teardown(self) -> Teardown:
        return rules.teardown_after(self._run_verdict(), keep_failed=self._spec.run.options.keep)

    async def _clean_up(self) -> Verdict:
        command, timeout = self._spec.lane.cleanup, self._spec.run.options.cleanup_timeout
        assert command
        self._attempt.spend_on("cleanup")
        await self._workspace.open()
        await self._workspace.watch()
        return await self._processes.run(command, self._host_variables(), timeout, cleaning=True)

    def _host_variables(self) -> dict[str, str]:
        workspace = self._workspace
        return self._spec.environment(workspace.place(), self._addresses) | workspace.compose_variables

    async def _deliver_artifacts(self) -> None:
        spec = self._spec
        # Most lanes leave nothing, and then this is all that it takes.
        with suppress(OSError):
            spec.inbox("artifacts").rmdir()
        sources = artifacts.SOURCES if spec.lane.image or spec.lane.artifacts else artifacts.SOURCES[:1]
        if any(os.path.lexists(spec.inbox(source)) for source in sources):
            await anyio.to_thread.run_sync(
                artifacts.deliver_all,
                spec.inbox,
                spec.folder,
                spec.run.masker,
                self._attempt.output.note,
                spec.has_secrets,
            )

    def _outcome(self, verdict: Verdict) -> AttemptOutcome:
        attempt, given, by_file = self._attempt, list(self._spec.files), self._evidence.by_file
        # With any other end, the reports may lack cases and not show it.
        if by_file and not (verdict.passed or (by_file.failed and rules.is_test_failure(verdict))):
            by_file = None
        if verdict.reason:
            attempt.output.flush()
            attempt.output.note(f"{verdict.outcome}: {verdict.reason}")
        result = AttemptResult(
            attempt=self._spec.number,
            status=verdict.status,
            recorded_outcome=verdict.outcome,
            reason=verdict.reason,
            started_at=attempt.started_at,
            finished_at=now(),
            elapsed_seconds=round(attempt.elapsed(), 3),
            timed_out=verdict.outcome == "timed-out",
            no_output_timed_out=verdict.silent,
            steps=self._steps,
            time_spent=attempt.stopwatch.read(),
            cases=self._evidence.cases,
            usage=self._usage,
            measurements=self._evidence.measured or None,
            files=given if len(given) < len(self._files) else None,
            file_seconds=(by_file and by_file.seconds) or None,
            failed_files=(by_file and by_file.failed) or None,
        )
        tail = "" if verdict.passed else self._evidence.tail if self._steps else attempt.output.tail()
        kept, unfinished = self._teardown().keep, by_file.unfinished if by_file else None
        return AttemptOutcome(self._spec, result, verdict, tail, kept, self._kept_commands, unfinished)
