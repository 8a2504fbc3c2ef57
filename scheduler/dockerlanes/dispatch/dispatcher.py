"""Chooses what starts next, for real runs and simulated ones. No clock, no I/O."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dockerlanes.dispatch.queue import NO_JOB, ReadyQueue
from dockerlanes.model.jobs import LANE_SLOTS, Job, Limits, Stage

# A waiting job is overtaken this many times for each lane slot before room is kept for it.
OVERTAKES_PER_SLOT = 4
_HELD_BACK_JOBS = 4


class Dispatcher:
    """Starts the first job that fits. `jobs` are in priority order."""

    def __init__(self, jobs: Sequence[Job], limits: Limits) -> None:
        self._jobs = jobs[::-1]
        self._priority = {job.name: priority for priority, job in enumerate(self._jobs)}
        self._free = dict(limits)
        self._withheld: dict[str, Mapping[str, int]] = {}
        self._ready = ReadyQueue(self._jobs)
        self._halted = False

        self._unfinished = set(range(len(jobs)))
        self._waiting = set(self._unfinished)
        self._unfinished_in = dict(Counter(job.stage for job in jobs))
        self._main_waiting = self._unfinished_in.get("main", 0)
        # When each running job should end, on a clock that only the estimates of ended jobs advance.
        self._running: dict[int, float] = {}
        self._progress = 0.0

        self._max_overtakes = OVERTAKES_PER_SLOT * limits.get(LANE_SLOTS, 1)
        self._overtaken = [0] * len(jobs)
        self._urgent = {priority for priority, job in enumerate(self._jobs) if job.urgent}
        # Room is kept for one job at a time, for a number of starts: it may be waiting for a long lane.
        self._starved = NO_JOB
        self._starts_left = 0

        self._unmet = [len(job.needs) for job in self._jobs]
        self._dependants: defaultdict[str, list[int]] = defaultdict(list)
        for priority in reversed(range(len(jobs))):
            for need in self._jobs[priority].needs:
                self._dependants[need].append(priority)
        for priority, unmet in enumerate(self._unmet):
            if not unmet:
                self._ready.add(priority)

    @property
    def done(self) -> bool:
        return not self._unfinished

    def take(self) -> Job | None:
        """Return the next job to start, with its pools now held."""
        stages = self._open_stages()
        skipped: list[int] = []
        chosen = self._ready.first_fit(stages, self._free, skipped)
        if chosen == NO_JOB:
            return None
        if self._urgent and not self._jobs[chosen].urgent:
            self._keep_room_for_urgent(skipped, chosen)
        if self._starved > chosen and self._jobs[self._starved].stage in stages:
            chosen = self._leave_room(chosen, stages)
            if chosen == NO_JOB:
                return None
        job = self._jobs[chosen]
        self._stop_waiting(chosen)
        self._note_overtaken(skipped, chosen)
        self._running[chosen] = self._progress + job.estimate
        for pool, amount in job.claims:
            self._free[pool] -= amount
        return job

    def finish(self, name: str, passed: bool = True) -> list[Job]:
        """End a job. If it failed, drop the jobs that need it and return them."""
        priority = self._priority[name]
        if priority not in self._unfinished:
            return []
        if passed:
            self._progress = max(self._progress, self._running.get(priority, 0.0))
        self._end(priority)
        if not passed:
            return self._drop_dependants(name)
        for dependant in self._dependants.pop(name, ()):
            self._unmet[dependant] -= 1
            if not self._unmet[dependant] and dependant in self._waiting:
                self._ready.add(dependant)
        return []

    def pause(self, name: str) -> None:
        """Give back a running job's pools without ending it."""
        self._release(self._priority[name])

    def resume(self, name: str) -> None:
        """Let a paused job wait again at its old priority, unless it has ended since."""
        priority = self._priority[name]
        if priority not in self._unfinished:
            return
        self._waiting.add(priority)
        self._main_waiting += self._jobs[priority].stage == "main"
        self._ready.add(priority)

    def withhold(self, source: str, amounts: Mapping[str, int]) -> None:
        """Count these amounts as taken by something outside the run, in place of what `source` withheld before.

        They may exceed what is free: running jobs go on, and nothing more draws on that pool.
        """
        known = {pool: amount for pool, amount in amounts.items() if pool in self._free}
        for pool, amount in self._withheld.get(source, {}).items():
            self._free[pool] += amount
        for pool, amount in known.items():
            self._free[pool] -= amount
        self._withheld[source] = known

    def lent(self, pool: str) -> int:
        """Return how far a pool may be exceeded now. A source lends by withholding a negative amount."""
        return -sum(min(amounts.get(pool, 0), 0) for amounts in self._withheld.values())

    def held_back_by(self, source: str) -> list[Job]:
        """List the best few jobs that would fit but for what `source` withholds, each waiting for another pool."""
        withheld, jobs = self._withheld.get(source, {}), list[Job]()
        free = {pool: amount + withheld.get(pool, 0) for pool, amount in self._free.items()}
        while len(jobs) < _HELD_BACK_JOBS:
            best = self._ready.first_fit(self._open_stages(), free, [])
            claims = self._jobs[best].claims if best != NO_JOB else ()
            if not (short := [pool for pool, amount in claims if amount > self._free[pool]]):
                break
            jobs.append(self._jobs[best])
            # Claims go from the pools of all lanes to those of a few.
            free[short[-1]] = self._free[short[-1]]
        return jobs

    def group(self, groups: Mapping[str, str]) -> None:
        """Put jobs, by name, in groups that can be held. Call it before any job is taken."""
        self._ready = ReadyQueue(self._jobs, groups)
        self._free |= dict.fromkeys(groups.values(), 1)
        for priority, unmet in enumerate(self._unmet):
            if not unmet:
                self._ready.add(priority)

    def hold(self, group: str, *, held: bool) -> None:
        """Stop, or let go on, the starts of a group's jobs."""
        self._free[group] = int(not held)

    def halt(self) -> list[Job]:
        """Start nothing more. Drop the waiting jobs and return them."""
        self._halted = True
        dropped = sorted(self._waiting, reverse=True)
        for priority in dropped:
            self._end(priority)
        return [self._jobs[priority] for priority in dropped]

    def _open_stages(self) -> tuple[Stage | None, ...]:
        if self._halted:
            return ()
        if self._main_waiting:
            return (None, "main")
        if self._unfinished_in.get("main") or self._unfinished_in.get("tail"):
            return (None, "tail")
        return (None, "final")

    def _keep_room_for_urgent(self, skipped: list[int], chosen: int) -> None:
        urgent = max(self._urgent.intersection(skipped), default=NO_JOB)
        if urgent > max(chosen, self._starved):
            self._keep_room_for(urgent)

    def _note_overtaken(self, skipped: list[int], chosen: int) -> None:
        overtaken = [priority for priority in skipped if priority > chosen]
        for priority in overtaken:
            self._overtaken[priority] += 1
        self._starts_left -= 1
        if overtaken and (self._starved == NO_JOB or self._starts_left < 0):
            worst = max(overtaken, key=self._overtaken.__getitem__)
            if self._overtaken[worst] > self._max_overtakes:
                self._keep_room_for(worst)

    def _keep_room_for(self, priority: int) -> None:
        self._starved = priority
        self._overtaken[priority] = 0
        self._starts_left = self._max_overtakes

    def _leave_room(self, chosen: int, stages: Sequence[Stage | None]) -> int:
        """Return a job that should not delay the starved one: `chosen`, another, or NO_JOB."""
        spare = {pool: self._free[pool] - amount for pool, amount in self._jobs[self._starved].claims}
        wait = 0.0
        # An overdue job is expected to last as long again, so one that hangs does not idle the rest.
        for left, priority in sorted((abs(end - self._progress), job) for job, end in self._running.items()):
            if min(spare.values()) >= 0:
                break
            wait = left
            for pool, amount in self._jobs[priority].claims:
                if pool in spare:
                    spare[pool] += amount
        if self._jobs[chosen].estimate < wait:
            return chosen
        free = {pool: self._free[pool] for pool in spare}
        self._free.update({pool: min(free[pool], spare[pool]) for pool in spare})
        chosen = self._ready.first_fit(stages, self._free, [])
        self._free.update(free)
        return chosen

    def _stop_waiting(self, priority: int) -> None:
        self._waiting.remove(priority)
        self._main_waiting -= self._jobs[priority].stage == "main"
        if not self._unmet[priority]:
            self._ready.remove(priority)
        if priority == self._starved:
            self._starved = NO_JOB

    def _release(self, priority: int) -> None:
        if self._running.pop(priority, None) is not None:
            for pool, amount in self._jobs[priority].claims:
                self._free[pool] += amount

    def _end(self, priority: int) -> None:
        if priority in self._waiting:
            self._stop_waiting(priority)
        self._release(priority)
        self._unfinished.remove(priority)
        self._unfinished_in[self._jobs[priority].stage] -= 1

    def _drop_dependants(self, name: str) -> list[Job]:
        dropped = []
        causes = [name]
        while causes:
            for priority in self._dependants.pop(causes.pop(), ()):
                if priority in self._unfinished:
                    self._end(priority)
                    dropped.append(self._jobs[priority])
                    causes.append(self._jobs[priority].name)
        return dropped


@dataclass(slots=True)
class Stagger:
    """Keeps the least time between the starts of two lanes."""

    gap: float
    next_start: float = 0.0

    def reserve(self, now: float) -> float:
        """Return when a lane that is ready `now` may start, and keep the gap after that free."""
        start = max(now, self.next_start)
        self.next_start = start + self.gap
        return start
