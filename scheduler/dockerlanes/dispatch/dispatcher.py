"""The choice of what starts next, for real runs and simulated ones. No clock, no I/O."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from dockerlanes.dispatch.jobs import LANE_SLOTS, Job, Limits, Stage
from dockerlanes.dispatch.queue import NOBODY, ReadyQueue

# A waiting job is overtaken this many times for each lane slot before room is kept for it.
PATIENCE = 4


class Dispatcher:
    """Starts the first job that fits. `jobs` are in priority order."""

    def __init__(self, jobs: Sequence[Job], limits: Limits) -> None:
        self._jobs = jobs[::-1]
        self._priority = {job.name: priority for priority, job in enumerate(self._jobs)}
        self._limits = limits
        self._free = dict(limits)
        self._ready = ReadyQueue(self._jobs)
        self._halted = False

        self._unended = set(range(len(jobs)))
        self._waiting = set(self._unended)
        self._unended_in = dict(Counter(job.stage for job in jobs))
        self._main_waiting = self._unended_in.get("main", 0)
        # When each running job should end, on a clock that only the estimates of ended jobs advance.
        self._running: dict[int, float] = {}
        self._progress = 0.0

        self._patience = PATIENCE * limits.get(LANE_SLOTS, 1)
        self._overtaken = [0] * len(jobs)
        self._urgent = {priority for priority, job in enumerate(self._jobs) if job.urgent}
        # Room is kept for one job at a time, for a number of starts: it may be waiting for a long lane.
        self._starved = NOBODY
        self._turn_left = 0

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
        return not self._unended

    @property
    def in_use(self) -> Mapping[str, int]:
        return {pool: limit - self._free[pool] for pool, limit in self._limits.items()}

    def take(self) -> Job | None:
        """The next job to start, with its pools now held."""
        stages = self._open_stages()
        passed: list[int] = []
        chosen = self._ready.first_fit(stages, self._free, passed)
        if chosen == NOBODY:
            return None
        if self._urgent and not self._jobs[chosen].urgent:
            self._favour_urgent(passed, chosen)
        if self._starved > chosen and self._jobs[self._starved].stage in stages:
            chosen = self._leave_room(chosen, stages)
            if chosen == NOBODY:
                return None
        job = self._jobs[chosen]
        self._stop_waiting(chosen)
        self._note_overtaken(passed, chosen)
        self._running[chosen] = self._progress + job.estimate
        for pool, amount in job.claims:
            self._free[pool] -= amount
        return job

    def finish(self, name: str, passed: bool = True) -> list[Job]:
        """End a job. Returns the jobs dropped because it was a build that failed."""
        priority = self._priority[name]
        if priority not in self._unended:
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
        if priority not in self._unended:
            return
        self._waiting.add(priority)
        self._main_waiting += self._jobs[priority].stage == "main"
        self._ready.add(priority)

    def halt(self) -> list[Job]:
        """Start nothing more. Returns the waiting jobs, which are dropped."""
        self._halted = True
        dropped = sorted(self._waiting, reverse=True)
        for priority in dropped:
            self._end(priority)
        return [self._jobs[priority] for priority in dropped]

    def blocked(self, count: int) -> list[tuple[Job, str]]:
        """The next few waiting jobs, and why each waits."""
        jobs = [self._jobs[priority] for priority in sorted(self._waiting, reverse=True)[:count]]
        return [(job, self._reason(job)) for job in jobs]

    def _reason(self, job: Job) -> str:
        if needs := [need for need in dict.fromkeys(job.needs) if self._priority[need] in self._unended]:
            return f"needs {', '.join(needs)}"
        if job.stage not in self._open_stages():
            return f"stage {job.stage}"
        for pool, amount in job.claims:
            if not self._free[pool]:
                return f"pool {pool} is full"
            if amount > self._free[pool]:
                return f"pool {pool} has {self._free[pool]} of the {amount} it takes"
        if self._starved > self._priority[job.name]:
            return f"room is kept for {self._jobs[self._starved].name}"
        return "about to start"

    def _open_stages(self) -> tuple[Stage | None, ...]:
        if self._halted:
            return ()
        if self._main_waiting:
            return (None, "main")
        if self._unended_in.get("main") or self._unended_in.get("tail"):
            return (None, "tail")
        return (None, "final")

    def _favour_urgent(self, passed: list[int], chosen: int) -> None:
        urgent = max(self._urgent.intersection(passed), default=NOBODY)
        if urgent > max(chosen, self._starved):
            self._keep_room_for(urgent)

    def _note_overtaken(self, passed: list[int], chosen: int) -> None:
        overtaken = [priority for priority in passed if priority > chosen]
        for priority in overtaken:
            self._overtaken[priority] += 1
        self._turn_left -= 1
        if overtaken and (self._starved == NOBODY or self._turn_left < 0):
            worst = max(overtaken, key=self._overtaken.__getitem__)
            if self._overtaken[worst] > self._patience:
                self._keep_room_for(worst)

    def _keep_room_for(self, priority: int) -> None:
        self._starved = priority
        self._overtaken[priority] = 0
        self._turn_left = self._patience

    def _leave_room(self, chosen: int, stages: Sequence[Stage | None]) -> int:
        """`chosen`, or another job, or NOBODY: whichever should not delay the starved job."""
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
            self._starved = NOBODY

    def _release(self, priority: int) -> None:
        if self._running.pop(priority, None) is not None:
            for pool, amount in self._jobs[priority].claims:
                self._free[pool] += amount

    def _end(self, priority: int) -> None:
        if priority in self._waiting:
            self._stop_waiting(priority)
        self._release(priority)
        self._unended.remove(priority)
        self._unended_in[self._jobs[priority].stage] -= 1

    def _drop_dependants(self, name: str) -> list[Job]:
        dropped = []
        causes = [name]
        while causes:
            for priority in self._dependants.pop(causes.pop(), ()):
                if priority in self._unended:
                    self._end(priority)
                    dropped.append(self._jobs[priority])
                    causes.append(self._jobs[priority].name)
        return dropped
