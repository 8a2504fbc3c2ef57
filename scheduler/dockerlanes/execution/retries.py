"""One lane: its attempts, and the rules for having another."""

import random
import re
from typing import Protocol

from tenacity import AsyncRetrying, RetryCallState, retry_if_result

from dockerlanes.credentials.transient import transient_fault
from dockerlanes.execution.lending import Lender
from dockerlanes.execution.lifecycle import Lifecycle, Tried
from dockerlanes.registry.lanes import Lane
from dockerlanes.runners.attempt import Attempt, Seat, WithdrawnError
from dockerlanes.runners.context import RunContext
from dockerlanes.store.events import AttemptEnded, LaneAbandoned
from dockerlanes.store.logs import Output

_FIRST_DELAY_SECONDS = 1.0
_FIRST_LIVE_DELAY_SECONDS = 3.0
_LONGEST_DELAY_SECONDS = 60.0
_BLAMELESS_RETRIES = 2


class LaneSeat(Seat, Protocol):
    async def await_turn(self) -> None:
        """Waits out the stagger."""

    def occupy(self, attempt: Attempt | None) -> None:
        """Names the attempt that a signal must stop. None frees its slot."""

    async def rest(self, seconds: float) -> None:
        """Sleeps without its pools."""


def wants_retry(lane: Lane, tried: Tried) -> bool:
    if tried.verdict.passed or tried.verdict.outcome == "cancelled":
        return False
    if lane.retry_on:
        return any(re.search(pattern, tried.tail, re.MULTILINE) for pattern in lane.retry_on)
    return not lane.is_live or transient_fault(tried.tail) is not None


def retry_delay(lane: Lane, failures: int) -> float:
    first = lane.retry_delay
    if first is None:
        first = _FIRST_LIVE_DELAY_SECONDS if lane.is_live else _FIRST_DELAY_SECONDS
    delay = min(first * 2.0 ** min(failures - 1, 30), max(first, _LONGEST_DELAY_SECONDS))
    # Lanes that hit one rate limit together must not come back together.
    return round(delay * (random.uniform(1, 1.5) if lane.is_live else 1), 3)


class LaneRun:
    def __init__(
        self, run: RunContext, lane: Lane, seat: LaneSeat, lender: Lender, output: Output, files: list[str]
    ) -> None:
        self._run = run
        self._lane = lane
        self._seat = seat
        self._lender = lender
        self._output = output
        self._files = files
        self._retries = lane.retries if lane.retries is not None else run.options.live_retries * lane.is_live
        self._attempts = 0
        self._blameless = 0
        self._limited_keys: list[str] = []

    async def run(self) -> bool:
        """Whether the lane passed."""
        try:
            for rounds_left in reversed(range(self._run.options.repeat)):
                tried = await self._attempt()
                if not tried.verdict.passed:
                    tried = await self._retry(tried)
                again = tried.verdict.passed and rounds_left
                self._run.emit(
                    AttemptEnded(lane=self._lane.name, result=tried.result, again_in=0 if again else None)
                )
                if not tried.verdict.passed:
                    return False
        except WithdrawnError:
            self._run.emit(LaneAbandoned(lane=self._lane.name, reason=str(self._run.halted.reason)))
            return False
        return True

    async def _retry(self, first: Tried) -> Tried:
        results = [first]
        used = 0

        async def next_try() -> Tried:
            return results.pop() if results else await self._attempt()

        def deserves_retry(tried: Tried) -> bool:
            nonlocal used
            if self._run.halted.reason:
                return False
            if tried.verdict.blameless and self._blameless < _BLAMELESS_RETRIES:
                self._blameless += 1
                return True
            used += 1
            return used <= self._retries and wants_retry(self._lane, tried)

        def announce(state: RetryCallState) -> None:
            assert state.outcome
            result = state.outcome.result().result
            self._run.emit(AttemptEnded(lane=self._lane.name, result=result, again_in=state.upcoming_sleep))

        retrying = AsyncRetrying(
            retry=retry_if_result(deserves_retry),
            wait=lambda state: retry_delay(self._lane, state.attempt_number),
            before_sleep=announce,
            sleep=self._seat.rest,
        )
        return await retrying(next_try)

    async def _attempt(self) -> Tried:
        await self._seat.await_turn()
        self._attempts += 1
        attempt = Attempt(self._run, self._lane, self._attempts, self._seat, self._output, self._files)
        self._seat.occupy(attempt)
        try:
            tried = await Lifecycle(attempt, self._lender).run(self._limited_keys)
        finally:
            self._seat.occupy(None)
        if not tried:
            raise WithdrawnError
        if attempt.credentials and transient_fault(tried.tail) == "rate-limit":
            self._limited_keys += attempt.credentials.values()
        return tried
