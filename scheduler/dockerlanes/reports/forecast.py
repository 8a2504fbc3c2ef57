"""The time that a run has left, cheap enough to ask for on every frame."""

from collections.abc import Mapping

from dockerlanes.store.events import RunStarted


class Forecast:
    def __init__(self, start: RunStarted) -> None:
        self.jobs = {job.name: job for job in start.jobs}
        self._limits = start.limits
        self._unstarted = set(self.jobs)
        self._guessed = {job.name for job in start.jobs if job.guessed}
        self._by_length = sorted(start.jobs, key=lambda job: job.estimate)
        self._load: dict[str, float] = {}
        for job in start.jobs:
            for pool, amount in job.claims:
                self._load[pool] = self._load.get(pool, 0) + amount * job.estimate
        # What the plan's simulation added to the bound: stages, builds and imperfect packing.
        self._slack = max(start.estimate_seconds - self._bound({}), 0)

    def strike(self, name: str) -> None:
        """The job has started, or never will."""
        if name in self._unstarted:
            self._unstarted.remove(name)
            for pool, amount in self.jobs[name].claims:
                self._load[pool] -= amount * self.jobs[name].estimate

    def seconds_left(self, elapsed: Mapping[str, float], *, halted: bool) -> float | None:
        """`elapsed` has the seconds that each active job has run. None while it would rest on a guess."""
        if not self._guessed.isdisjoint(elapsed) or not (halted or self._guessed.isdisjoint(self._unstarted)):
            return None
        rest = {
            name: max(job.estimate - elapsed[name], 0) for name in elapsed if (job := self.jobs.get(name))
        }
        if halted or not self._unstarted:
            return max(rest.values(), default=0)
        return self._bound(rest) + self._slack * len(self._unstarted) / len(self.jobs)

    def _bound(self, rest: Mapping[str, float]) -> float:
        while self._by_length and self._by_length[-1].name not in self._unstarted:
            self._by_length.pop()
        load = dict(self._load)
        for name, seconds in rest.items():
            for pool, amount in self.jobs[name].claims:
                load[pool] += amount * seconds
        drains = [load.get(pool, 0) / limit for pool, limit in self._limits.items()]
        return max([0, *drains, *rest.values(), *(job.estimate for job in self._by_length[-1:])])
