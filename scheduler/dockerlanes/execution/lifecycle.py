"""One attempt from `prepare` to its result. Every runner's lanes pass through here."""

import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import anyio

from dockerlanes.errors import DockerlanesError, SetupError
from dockerlanes.execution.lending import Lender
from dockerlanes.runners import artifacts
from dockerlanes.runners.attempt import Attempt, WithdrawnError
from dockerlanes.runners.attended import Attended
from dockerlanes.runners.host import LaneHost, host_lane
from dockerlanes.runners.protocol import PASSED, Verdict, Workload, cancelled
from dockerlanes.store.layout import remove_tree
from dockerlanes.store.results import AttemptResult, Case, Step, now


@dataclass(frozen=True)
class Tried:
    result: AttemptResult
    verdict: Verdict
    # The last output of `run`, by which a retry is judged.
    tail: str


class Lifecycle:
    def __init__(self, attempt: Attempt, lender: Lender) -> None:
        self._attempt = attempt
        self._lender = lender
        self._host = LaneHost(attempt)
        self._steps: list[Step] = []
        self._cases: list[Case] | None = None
        self._tail: str | None = None
        self._spent = 0.0

    async def run(self, limited_keys: Sequence[str]) -> Tried | None:
        """None where the run halted before anything of the attempt had started."""
        attempt, lane = self._attempt, self._attempt.lane
        try:
            async with self._lender.lend(attempt, limited_keys) if lane.providers else nullcontext():
                verdict = await self._steps_in_order()
        except WithdrawnError:
            verdict = cancelled(str(attempt.run.halted.reason))
        except (DockerlanesError, OSError) as problem:
            verdict = attempt.fault(problem)
        if verdict.outcome == "cancelled" and not attempt.begun:
            return None
        attempt.begin(even_if_halted=True)
        try:
            try:
                verdict = await self._weigh_evidence(verdict)
            finally:
                await self._deliver_artifacts()
        except (DockerlanesError, OSError) as problem:
            fault = attempt.fault(problem)
            verdict = fault if verdict.passed else verdict
        return self._conclude(verdict)

    async def _steps_in_order(self) -> Verdict:
        attempt, lane = self._attempt, self._attempt.lane
        try:
            verdict = await self._step("prepare") if lane.prepare else PASSED
            if verdict.passed:
                verdict = await self._step("run")
            if not verdict.passed:
                self._tail = attempt.output.tail()
            if lane.cleanup and attempt.begun:
                cleaned = await self._step("cleanup")
                if not cleaned.passed and verdict.passed:
                    verdict = cleaned
                elif not cleaned.passed:
                    attempt.output.note(str(cleaned.reason))
            return verdict
        finally:
            with anyio.CancelScope(shield=True):
                await self._host.close()

    async def _step(self, name: Literal["prepare", "run", "cleanup"]) -> Verdict:
        attempt, began = self._attempt, time.monotonic()
        try:
            verdict = await {"prepare": self._prepare, "run": self._run, "cleanup": self._clean_up}[name]()
        except WithdrawnError:
            verdict = cancelled(str(attempt.run.halted.reason))
        except (DockerlanesError, OSError) as problem:
            verdict = attempt.fault(problem)
        elapsed = round(min(time.monotonic() - began, attempt.elapsed), 3)
        self._steps.append(
            Step(name=name, outcome=verdict.outcome, status=verdict.status, elapsed_seconds=elapsed)
        )
        if name == "run" or verdict.passed or (name == "prepare" and verdict.outcome == "cancelled"):
            return verdict
        return Verdict("error", verdict.status, f"{name} failed: {verdict.reason}")

    async def _prepare(self) -> Verdict:
        attempt, began = self._attempt, time.monotonic()
        assert attempt.lane.prepare
        attempt.begin()
        handed_on = self._host.private_folder() / "env"
        handed_on.touch()
        variables = self._host.variables() | {"LANE_ENV": str(handed_on)}
        verdict = await self._host.run(
            attempt.lane.prepare, variables, attempt.timeout, idle=attempt.lane.idle_timeout
        )
        self._spent = time.monotonic() - began
        # Even a `prepare` that failed may have named something for `cleanup` to remove.
        attempt.prepared, malformed = _read_assignments(handed_on)
        attempt.conceal(attempt.run.access.secrets_among(attempt.prepared))
        if malformed and verdict.passed:
            raise SetupError(f"line {malformed} of $LANE_ENV is not KEY=value")
        return verdict

    async def _run(self) -> Verdict:
        attempt = self._attempt
        async with self._runner() as workload:
            # Nothing may be raised through a runner, whose task group would wrap it.
            try:
                with attempt.stopping.scope() as starting:
                    await workload.start()
                if not starting.cancelled_caught:
                    attempt.verdict = await attempt.supervise(
                        workload, attempt.timeout, idle=attempt.lane.idle_timeout, spent=self._spent
                    )
            except WithdrawnError:
                attempt.verdict = cancelled(str(attempt.run.halted.reason))
            except (DockerlanesError, OSError) as problem:
                attempt.verdict = attempt.fault(problem)
        verdict, aborted = attempt.verdict, attempt.aborted
        # A dead service explains a failure and spoils a pass. A signal that came after the exit changes nothing.
        if aborted and (not verdict or (aborted.outcome == "error" and verdict.outcome != "timed-out")):
            return aborted
        assert verdict
        return verdict

    def _runner(self) -> AbstractAsyncContextManager[Workload]:
        if not self._attempt.lane.image:
            return host_lane(self._host)
        if isinstance(self._attempt.lane.run, Attended):
            from dockerlanes.runners.terminal import entered_container

            return entered_container(self._host)
        if self._attempt.run.options.runner == "kubernetes":
            from dockerlanes.runners.pods.lane import pod_lane

            return pod_lane(self._attempt)
        from dockerlanes.runners.container import container_lane

        return container_lane(self._attempt)

    async def _clean_up(self) -> Verdict:
        attempt = self._attempt
        assert attempt.lane.cleanup
        allowance = attempt.run.options.cleanup_timeout
        return await self._host.run(attempt.lane.cleanup, self._host.variables(), allowance, cleaning=True)

    def _collected(self) -> list[Path]:
        attempt = self._attempt
        collected = attempt.inbox if attempt.lane.image or attempt.lane.artifacts else None
        return [folder for folder in (self._host.artifacts, collected) if folder]

    async def _deliver_artifacts(self) -> None:
        attempt = self._attempt
        for source in self._collected():
            try:
                # Most lanes leave nothing, and then this is all that it takes.
                source.rmdir()
            except FileNotFoundError:
                continue
            except OSError:
                await anyio.to_thread.run_sync(
                    artifacts.deliver, source, attempt.folder, attempt.run.masker, attempt.output.note
                )
                await anyio.to_thread.run_sync(remove_tree, source)

    async def _weigh_evidence(self, verdict: Verdict) -> Verdict:
        attempt, lane = self._attempt, self._attempt.lane
        if not lane.junit:
            return verdict
        from dockerlanes.execution.evidence import find_reports, judge

        reports = find_reports(self._collected(), lane.junit)
        evidence = await anyio.to_thread.run_sync(
            judge, reports, lane.expect_cases, lane.allow_skips, attempt.run.masker.text
        )
        self._cases = evidence.cases
        if verdict.passed and evidence.problem:
            return Verdict("failed", 1, evidence.problem)
        if verdict.passed and evidence.flaky:
            return Verdict("flaky", 0, evidence.flaky)
        return verdict

    def _conclude(self, verdict: Verdict) -> Tried:
        attempt = self._attempt
        reason = verdict.reason and attempt.run.masker.text(verdict.reason)
        if reason:
            attempt.output.note(f"{verdict.outcome}: {reason}")
        result = AttemptResult(
            attempt=attempt.number,
            status=verdict.status,
            recorded_outcome=verdict.outcome,
            reason=reason,
            started_at=attempt.started_at,
            finished_at=now(),
            elapsed_seconds=round(attempt.elapsed, 3),
            timed_out=verdict.outcome == "timed-out",
            no_output_timed_out=verdict.silent,
            steps=self._steps,
            cases=self._cases,
            usage=attempt.usage,
        )
        if self._tail is None:
            self._tail = "" if verdict.passed else attempt.output.tail()
        return Tried(result, verdict, self._tail)


def _read_assignments(path: Path) -> tuple[dict[str, str], int | None]:
    """KEY=value lines, with values as they stand, and the number of the first line that is not one."""
    variables, malformed = {}, None
    for number, line in enumerate(path.read_text("utf-8-sig", "surrogateescape").split("\n"), 1):
        name, equals, value = line.partition("=")
        if equals and name.isidentifier() and "\0" not in value:
            variables[name] = value
        elif line.strip() and not line.startswith("#"):
            malformed = malformed or number
    return variables, malformed
