"""Delays new starts while the machine is overloaded, which the pools cannot know. One lane may always run."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from dockerlanes.backends.container_platform import runs_in_pod
from dockerlanes.backends.metering.meter import Meter
from dockerlanes.dispatch.dispatcher import Dispatcher
from dockerlanes.model.costs import BRIEF_CPU_SECONDS, MEBIBYTE, PER_CPU, Cost
from dockerlanes.model.events import AttemptEnded, Event, PoolsFreed, PoolsTaken, StartsHeld
from dockerlanes.model.jobs import CPU_POOL, HOST_POOLS, MACHINE_POOLS, MEMORY_POOL
from dockerlanes.planning.machine_pools import cpu_amount
from dockerlanes.planning.plan import Plan
from dockerlanes.util import machine_load

# A lane has no history, is known to compute, or is known to wait.
Kind = Literal["new lanes", "busy lanes", "light lanes"]
_KINDS: tuple[Kind, ...] = ("new lanes", "busy lanes", "light lanes")
# Pressure is high from this many runnable threads for each CPU, in each of the last few readings.
_THREADS_PER_CPU = 2
_READINGS = 3
_SHORT_MEMORY_SHARE = 0.05
_MOST_SHORT_MEMORY = 1024 * MEBIBYTE
_MEMORY_READ_SECONDS = 0.25
# Until it has been measured, or for this long, a new lane counts like those that have been, or else as one CPU.
_UNSEEN_SECONDS = 2.0
# Running lanes that have done nothing for this long may be waiting for one that has not started.
_IDLE_SECONDS = 10.0
_IDLE_CPUS = 0.2
# So may lanes that have taken this much longer than twice their usual time.
_OVERDUE_SECONDS = 30.0
_OVERDUE_WITHOUT_HISTORY_SECONDS = 600.0
# A shorter hold is not worth an event.
_TOLD_SECONDS = 0.3
_SOURCE = "stalled lanes"


@dataclass(frozen=True)
class Pressure:
    """How to read the load of this machine."""

    cpus: float
    memory: int
    runnable_threads: Callable[[], int] = machine_load.runnable_threads
    available_memory: Callable[[], int] = machine_load.available_memory


def _kinds_of(plan: Plan) -> dict[str, Kind]:
    """Say which lanes can be held, and as what. A cluster places its pods itself."""
    if plan.graph.limits.keys().isdisjoint(MACHINE_POOLS):
        return {}
    lanes = (lane for lane in plan.selection.lanes if not runs_in_pod(lane, plan.options))
    return {lane.name: _kind(plan.graph.costs.get(lane.name)) for lane in lanes}


def _kind(cost: Cost | None) -> Kind:
    if not cost:
        return "new lanes"
    return "busy lanes" if cpu_amount(cost.host_cpus + cost.container_cpus) else "light lanes"


class LoadThrottle:
    def __init__(
        self,
        plan: Plan,
        dispatcher: Dispatcher,
        meter: Meter,
        pressure: Pressure,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._jobs = {job.name: job for job in plan.jobs}
        self._kinds = _kinds_of(plan)
        if self._kinds:
            dispatcher.group(self._kinds)
        self._dispatcher = dispatcher
        self._meter = meter
        self._pressure = pressure
        self._clock = clock
        self._cpus = plan.graph.limits.get(CPU_POOL, 0) / PER_CPU
        self._most_load = _THREADS_PER_CPU * max(self._cpus, 1)
        self._watches_memory = MEMORY_POOL in plan.graph.limits
        # When each running lane started, and the CPUs that it wants now.
        self._started: dict[str, float] = {}
        self._load: dict[str, float] = {}
        self._presumed = 1.0
        # How many lanes without history have, one after another, ended up using next to no CPU.
        self._light_in_a_row = 0
        self._threads = deque([0] * _READINGS, _READINGS)
        self._memory_is_short = False
        self._memory_read = self._moved = self._active = self._held_since = float("-inf")
        self._lent: dict[str, int] | None = None
        self._held: tuple[Kind, ...] = ()
        self._reason: str | None = None

    def apply(self, event: Event) -> None:
        """Follow the run. The loop emits these between two starts, so each start sees the one before."""
        if isinstance(event, PoolsTaken) and event.job in self._kinds:
            self._started[event.job] = self._moved = self._clock()
            presumed = {"new lanes": self._presumed, "busy lanes": 1, "light lanes": 0}
            self._load[event.job] = presumed[self._kinds[event.job]]
            if self._lent is not None:
                self._lent = None
                self._dispatcher.withhold(_SOURCE, {})
            self._decide()
        elif isinstance(event, PoolsFreed) and self._started.pop(event.job, None) is not None:
            self._moved = self._clock()
            del self._load[event.job]
            self._decide()
        elif isinstance(event, AttemptEnded) and self._kinds.get(event.lane) == "new lanes":
            usage = event.result.usage
            is_busy = usage and (usage.cpu_seconds or 0) >= BRIEF_CPU_SECONDS and cpu_amount(usage.cpus or 0)
            self._light_in_a_row = 0 if is_busy else self._light_in_a_row + 1

    async def watch(
        self,
        emit: Callable[[Event], None],
        withhold: Callable[[str, Mapping[str, int]], None],
        runs_here: Callable[[], bool],
    ) -> None:
        """Keep deciding. This machine's load counts only if the work `runs_here`."""
        told = None
        while self._kinds:
            before = self._held, self._lent
            self.look(here=runs_here())
            if before != (self._held, self._lent):
                # What is lent has reached the dispatcher already, so this only wakes the loop.
                withhold("held starts", {})
            reason = self._reason if self._clock() - self._held_since >= _TOLD_SECONDS else None
            if reason != told:
                emit(StartsHeld(reason=(told := reason)))
            await self._meter.next_round()

    def look(self, *, here: bool = True) -> None:
        """Read the load, and decide anew."""
        now, pressure = self._clock(), self._pressure
        self._threads.append(pressure.runnable_threads() if here else 0)
        if self._watches_memory and now - self._memory_read >= _MEMORY_READ_SECONDS:
            least = min(pressure.memory * _SHORT_MEMORY_SHARE, _MOST_SHORT_MEMORY)
            self._memory_read, self._memory_is_short = now, here and pressure.available_memory() < least
        measured = {account.lane: account.busy() for account in self._meter.accounts.values()}
        for lane, started in self._started.items():
            if (busy := measured.get(lane)) is not None:
                self._load[lane] = busy
                if (
                    busy * (now - started) > 2 * BRIEF_CPU_SECONDS
                    and busy > 0.5
                    and self._kinds[lane] == "new lanes"
                ):
                    self._light_in_a_row = 0
            elif now - started > _UNSEEN_SECONDS:
                self._load[lane] = 0
        seen = [
            busy
            for lane, busy in measured.items()
            if busy is not None and self._kinds.get(lane) == "new lanes"
        ]
        self._presumed = min((1 + sum(seen)) / (1 + len(seen)), 1)
        if any(load >= _IDLE_CPUS for load in self._load.values()):
            self._active = now
        self._lent = self._lend(now)
        self._dispatcher.withhold(_SOURCE, self._lent or {})
        self._decide()

    def _lend(self, now: float) -> dict[str, int] | None:
        """Return what one more lane may take beyond the limits, if the running ones may be waiting for it."""
        if not self._started or now - self._moved < _IDLE_SECONDS:
            return None
        if all(now - started > self._overdue_after(lane) for lane, started in self._started.items()):
            pools: tuple[str, ...] = MACHINE_POOLS
        elif now - self._active >= _IDLE_SECONDS:
            pools = (CPU_POOL, HOST_POOLS[CPU_POOL])
        else:
            return None
        claims = [claim for lane in self._started for claim in self._jobs[lane].claims]
        return {pool: -sum(amount for name, amount in claims if name == pool) for pool in pools}

    def _overdue_after(self, lane: str) -> float:
        job = self._jobs[lane]
        return _OVERDUE_WITHOUT_HISTORY_SECONDS if job.guessed else 2 * job.estimate + _OVERDUE_SECONDS

    def _decide(self) -> None:
        held: tuple[Kind, ...] = ()
        reason = None
        if not self._started or MEMORY_POOL in (self._lent or ()):
            pass
        elif self._memory_is_short:
            held, reason = _KINDS, "memory is short"
        elif self._cpus and self._lent is None:
            # After many light lanes the next are likely to be so too, and to hold them would only cost time.
            new: tuple[Kind, ...] = () if self._light_in_a_row >= self._most_load else ("new lanes",)
            if min(self._threads) >= _THREADS_PER_CPU * max(self._cpus, self._pressure.cpus):
                held, reason = (*new, "busy lanes"), "CPU pressure is high"
            elif new and sum(self._load.values()) + 0.75 * self._presumed > self._most_load:
                held, reason = new, "CPU pressure is high"
        if held != self._held:
            self._held_since = self._held_since if self._held else self._clock()
            for kind in _KINDS:
                self._dispatcher.hold(kind, held=kind in held)
        self._held, self._reason = held, reason
