"""Runs a lane's attempts: its repeats, and the retries of each."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import anyio

from dockerlanes.backends.built import Built
from dockerlanes.backends.connections import Backends
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.protocol import NotStartedError, Verdict
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.evidence.completeness import reveals_a_stop
from dockerlanes.execution.attempt import Attempt
from dockerlanes.execution.credentials import CredentialProvider
from dockerlanes.execution.lifecycle import AttemptOutcome, Hold, Lifecycle
from dockerlanes.execution.report_locks import ReportLocks
from dockerlanes.execution.reservation import Reservation
from dockerlanes.execution.rules import Retry, retry_delay, retry_rule
from dockerlanes.execution.transient_errors import TransientError, find_transient_error
from dockerlanes.model.events import AttemptEnded, LaneAbandoned
from dockerlanes.model.results import AttemptResult, Focus
from dockerlanes.registry.lanes import Lane
from dockerlanes.secrets.masking.log import MaskedLog
from dockerlanes.util import user_patterns
from dockerlanes.util.text import name_list

if TYPE_CHECKING:
    from dockerlanes.builds.snapshots import Snapshots


@dataclass
class _LaneRun:
    lane: Lane
    built: Built
    files: Sequence[str]
    reservation: Reservation
    output: MaskedLog
    focus: Focus | None
    hold: Hold | None
    attempts: int = 0
    free_retries: int = 0
    warming_up: bool = False
    # The keys that have rate-limited it.
    limited_keys: list[str] = field(default_factory=list)


class LaneAttempts:
    def __init__(
        self,
        run: RunEnvironment,
        backends: Backends,
        snapshots: "Snapshots | None",
    ) -> None:
        self._run = run
        self._snapshots = snapshots
        self._backends = backends
        self._credentials = CredentialProvider(run)
        self._locks = ReportLocks(run, backends)

    async def run(
        self,
        lane: Lane,
        built: Built,
        files: Sequence[str],
        reservation: Reservation,
        output: MaskedLog,
        focus: Focus | None,
        hold: Hold | None,
    ) -> bool:
        """Run all of a lane's attempts. Return whether it passed."""
        run, state = self._run, _LaneRun(lane, built, files, reservation, output, focus, hold)
        try:
            for repeats_left in reversed(range(run.options.warmup + run.options.repeat)):
                state.warming_up = repeats_left >= run.options.repeat
                outcome = await self._attempt_with_retries(state)
                again = outcome.verdict.passed and repeats_left
                run.emit(AttemptEnded(lane=lane.name, result=outcome.result, again_in=0 if again else None))
                if outcome.kept_commands:
                    run.notice(f"{lane.name}: kept until `dockerlanes clean`\n{outcome.kept_commands}")
                if not outcome.verdict.passed:
                    return False
        except NotStartedError:
            run.emit(LaneAbandoned(lane=lane.name, reason=str(run.stop_scheduling.reason)))
            return False
        return True

    async def _attempt_with_retries(self, state: _LaneRun) -> AttemptOutcome:
        run, lane, failures, retries = self._run, state.lane, 0, 0
        files, stops_early = state.files, False
        before: AttemptResult | None = None
        while True:
            outcome = await self._attempt(state, files)
            revealed = before is not None and await anyio.to_thread.run_sync(
                reveals_a_stop, before, outcome.result
            )
            if revealed:
                stops_early = True
                outcome = _not_enough(outcome) if outcome.verdict.passed else outcome
            before = outcome.result
            if state.hold:
                state.files, state.focus = state.hold.scope()
            rule = retry_rule(
                lane,
                outcome.verdict,
                live_retries=run.options.live_retries,
                retried=retries,
                retried_free=state.free_retries,
            )
            if not await self._applies(rule, lane, outcome.tail) or run.stop_scheduling.reason:
                return outcome
            failures += 1
            if rule == "free":
                state.free_retries += 1
            else:
                retries += 1
            delay = retry_delay(lane, failures, random.random())
            run.emit(AttemptEnded(lane=lane.name, result=outcome.result, again_in=delay))
            if outcome.kept and (docker := self._backends.open_docker):
                from dockerlanes.backends.docker.job_removal import remove_kept

                await remove_kept(docker, outcome.spec.key)
            # Only a split has declared that its files can run apart, and an output must cover them all.
            in_part = lane.part and lane.name not in run.outputs.wanted and not stops_early
            files = (in_part and outcome.unfinished_files) or state.files
            if len(files) < len(state.files):
                state.output.note(f"retrying {len(files)} of {len(state.files)} files: {name_list(files, 3)}")
            await state.reservation.rest(delay)

    async def _applies(self, rule: Retry, lane: Lane, tail: str) -> bool:
        if rule == "if-transient":
            return await _transient_error(tail) is not None
        if rule != "if-matched" or self._run.stop_scheduling.reason:
            return rule != "no"
        found = await user_patterns.matches(lane.retry_on, user_patterns.as_shown(tail))
        if found is None:
            self._run.notice(
                f"{lane.name}: not retried, since `retry-on` took too long to match; simplify it"
            )
        return bool(found)

    async def _attempt(self, state: _LaneRun, files: Sequence[str]) -> AttemptOutcome:
        run, lane, reservation = self._run, state.lane, state.reservation
        if state.hold and state.attempts:
            await state.hold.later.aclose()
            state.hold = None
        await reservation.await_turn()
        state.attempts += 1
        image = state.built.images.get(lane.image or "")
        attempt = Attempt(
            run, state.output, reservation, lane.name, state.attempts, image.id if image else None
        )
        spec = AttemptSpec(
            run,
            state.built,
            lane,
            files,
            state.attempts,
            attempt.serial,
            attempt.key,
            attempt.labels,
            focus=state.focus,
        )
        reservation.occupy(attempt)
        try:
            outcome = await Lifecycle(
                spec, attempt, self._backends, self._snapshots, state.files, state.hold
            ).run(
                self._locks.hold(spec, attempt), self._credentials.provide(lane, attempt, state.limited_keys)
            )
        finally:
            reservation.occupy(None)
        outcome.result.warmup = state.warming_up or None
        if outcome.spec.credentials and await _transient_error(outcome.tail) == "rate-limit":
            state.limited_keys += outcome.spec.credentials.values()
        return outcome


def _not_enough(retry: AttemptOutcome) -> AttemptOutcome:
    """Withhold the pass of a retry of some files, at no cost to the lane's `retries`."""
    reason = "it ran cases that the attempt before never reached, so all files must run again"
    result = retry.result.model_copy(update={"status": 1, "recorded_outcome": "failed", "reason": reason})
    return replace(retry, result=result, verdict=Verdict("failed", 1, reason, blameless=True))


async def _transient_error(tail: str) -> TransientError | None:
    return await anyio.to_thread.run_sync(find_transient_error, tail) if tail else None
