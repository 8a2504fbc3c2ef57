"""A lane's hold on its pools, and the requests that it sends to the run loop."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio

from dockerlanes.backends.activity import Activity
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.protocol import NotStartedError


@dataclass(frozen=True)
class FreePools:
    lane: str
    # An attempt that has begun keeps its LANE_SLOT while it waits.
    keep_slot: bool


@dataclass(frozen=True)
class TakePools:
    lane: str
    # Answered once the lane has its pools again.
    slot: asyncio.Future[int] = field(default_factory=asyncio.Future)


@dataclass(frozen=True)
class TakeTurn:
    start_time: asyncio.Future[float] = field(default_factory=asyncio.Future)


LaneRequest = FreePools | TakePools | TakeTurn


class Reservation:
    """Each wait raises NotStartedError if the run stops scheduling meanwhile."""

    def __init__(
        self, run: RunEnvironment, lane: str, slot: int, send: Callable[[LaneRequest], None]
    ) -> None:
        self.attempt: Activity | None = None
        self._run = run
        self._lane = lane
        self._slot = slot
        self._slot_in_use = False
        self._send = send

    def take_slot(self) -> int:
        self._slot_in_use = True
        return self._slot

    def occupy(self, attempt: Activity | None) -> None:
        """Name the attempt that cancelling the run must abort, or None once it has ended."""
        self.attempt, self._slot_in_use = attempt, False

    async def await_turn(self) -> None:
        """Wait for the stagger."""
        if self._run.options.start_gap:
            with self._run.stop_scheduling.scope():
                self._send(request := TakeTurn())
                await anyio.sleep_until(await request.start_time)
        if self._run.stop_scheduling.reason:
            raise NotStartedError

    async def rest(self, seconds: float) -> None:
        async with self.vacated():
            await anyio.sleep(seconds)

    @asynccontextmanager
    async def vacated(self) -> AsyncIterator[None]:
        """Free the lane's pools for the block, and then wait to have them again."""
        self._send(FreePools(self._lane, keep_slot=self._slot_in_use))
        with self._run.stop_scheduling.scope():
            yield
            self._send(request := TakePools(self._lane))
            self._slot = await request.slot
        if self._run.stop_scheduling.reason:
            raise NotStartedError
