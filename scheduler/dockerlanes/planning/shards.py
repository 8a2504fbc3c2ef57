"""Splits a run over machines, each with the whole limits, its own builds and its lanes' prerequisites."""

from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum
from random import Random

from dockerlanes.model.jobs import LANE_SLOTS, WEIGHT_POOL, Job, Limits, Order
from dockerlanes.planning.bounds import lower_bound
from dockerlanes.planning.critical_path import all_needs, earliest_starts
from dockerlanes.planning.order import prioritise

# The search counts work, not seconds, so that every machine finds the same split.
SEARCHED_JOBS = 25_000
# The search stops this near the bound.
GOOD_ENOUGH = 1.01
# How many of the emptiest shards are tried for each lane.
CANDIDATES = 8
BISECTIONS = 6

# Each shard's lanes, as indices of the jobs.
Parts = list[list[int]]


@dataclass(frozen=True, slots=True)
class Shard:
    # From 1.
    index: int
    lanes: list[str]
    builds: list[Job]
    estimate: float


def split(
    jobs: Sequence[Job],
    limits: Limits,
    count: int,
    *,
    stagger: float = 0,
    order: Order = "auto",
    effort: int = SEARCHED_JOBS,
) -> list[Shard]:
    """Share out the lanes so that the slowest shard ends soonest. Names keep the order of `jobs`.

    `effort` is how many jobs the search for a better split may simulate.
    """
    suite = _Suite(jobs, limits, stagger, order)
    timed = [(parts, [suite.predict(part) for part in parts]) for parts in _first_assignments(suite, count)]
    parts, times = min(timed, key=lambda assignment: max(assignment[1]))
    if suite.movable:
        bound = lower_bound(jobs, limits, stagger=stagger, machines=count).seconds
        _improve(suite, parts, times, bound * GOOD_ENOUGH, effort)
    shards = []
    # Empty shards come last.
    filled = sorted(zip(parts, times, strict=True), key=lambda shard: not shard[0])
    for index, (part, time) in enumerate(filled, 1):
        members = suite.with_needs(part)
        lanes = [job.name for job in members if job.is_lane]
        shards.append(Shard(index, lanes, [job for job in members if not job.is_lane], time))
    return shards


class _Suite:
    """The jobs, and what any part of them would take on one machine."""

    def __init__(self, jobs: Sequence[Job], limits: Limits, stagger: float, order: Order) -> None:
        self.jobs = jobs
        self.stagger = stagger
        self._limits = limits
        self._order = order
        index = {job.name: at for at, job in enumerate(jobs)}
        needed = all_needs(jobs)
        indices = {names: frozenset(index[name] for name in names) for names in set(needed.values())}
        self.needs = [indices[needed[job.name]] for job in jobs]
        # The seconds of each whole pool that a job uses up.
        self.loads = [
            [(pool, job.estimate * amount / limits[pool]) for pool, amount in job.claims] for job in jobs
        ]
        for job, loads in zip(jobs, self.loads, strict=True):
            if job.exclusive:
                loads[:] = [(LANE_SLOTS, job.estimate), (WEIGHT_POOL, job.estimate)]
        self.earliest = earliest_starts(jobs)
        # A final lane checks what the others left on their machine, so every shard with lanes has it.
        self._finals = [at for at, job in enumerate(jobs) if job.stage == "final"]
        # A prerequisite goes wherever a lane that needs it goes, so that no shard waits for another.
        bound = {*self._finals}.union(*indices.values())
        self.movable = [at for at, job in enumerate(jobs) if job.is_lane and at not in bound]

    def with_needs(self, part: list[int]) -> list[Job]:
        part = part and [*part, *self._finals]
        return [self.jobs[at] for at in sorted(set(part).union(*{self.needs[at] for at in part}))]

    def predict(self, part: list[int]) -> float:
        jobs = self.with_needs(part)
        # A dispatcher copies its limits, and there may be thousands.
        limits = {pool: self._limits[pool] for job in jobs for pool, _ in job.claims}
        return prioritise(jobs, limits, self._order, stagger=self.stagger)[1].makespan

    def bound(self, part: list[int]) -> float:
        return lower_bound(self.with_needs(part), self._limits, stagger=self.stagger).seconds

    def build_load(self, builds: frozenset[int]) -> float:
        return fsum(max(load for _, load in self.loads[build]) for build in builds)


class _Bin:
    """A shard that is being filled, with a rough time: its builds, then its busiest pool."""

    def __init__(self, suite: _Suite) -> None:
        self._suite = suite
        self.lanes: list[int] = []
        self.needs: set[int] = set()
        self.seconds = 0.0
        self._build_load = self._build_chain = 0.0
        self._loads: defaultdict[str, float] = defaultdict(float)

    def seconds_with(self, lane: int) -> float:
        suite = self._suite
        busiest = max(self._loads[pool] + load for pool, load in suite.loads[lane])
        building = max(self._build_load_with(lane), self._build_chain, suite.earliest[lane])
        return building + max(busiest, len(self.lanes) * suite.stagger)

    def _build_load_with(self, lane: int) -> float:
        new = self._suite.needs[lane] - self.needs
        return self._build_load + (self._suite.build_load(new) if new else 0)

    def add(self, lane: int) -> None:
        self.seconds = max(self.seconds, self.seconds_with(lane))
        self.lanes.append(lane)
        self._build_load = self._build_load_with(lane)
        self._build_chain = max(self._build_chain, self._suite.earliest[lane])
        self.needs |= self._suite.needs[lane]
        for pool, load in self._suite.loads[lane]:
            self._loads[pool] += load


def _first_assignments(suite: _Suite, count: int) -> list[Parts]:
    """Return one assignment that balances the pools, and one that keeps lanes with the same builds together."""
    if not (lanes := list(suite.movable)):
        return [[[at for at, job in enumerate(suite.jobs) if job.is_lane], *([] for _ in range(count - 1))]]
    lanes.sort(key=lambda at: -max(load for _, load in suite.loads[at]))
    assignments = [_assign(suite, lanes, count, capacity=0)]
    if len(groups := dict.fromkeys(suite.needs[at] for at in lanes)) > 1:
        ranked = sorted(groups, key=lambda builds: (-suite.build_load(builds), sorted(builds)))
        rank = {builds: place for place, builds in enumerate(ranked)}
        lanes.sort(key=lambda at: rank[suite.needs[at]])
        low, high = 0.0, max(each.seconds for each in assignments[0])
        for _ in range(BISECTIONS):
            capacity = (low + high) / 2
            bins = _assign(suite, lanes, count, capacity)
            if max(each.seconds for each in bins) <= capacity:
                high, assignments[1:] = capacity, [bins]
            else:
                low = capacity
    return [[each.lanes for each in bins] for bins in assignments]


def _assign(suite: _Suite, lanes: list[int], count: int, capacity: float) -> list[_Bin]:
    """Put each lane with the one before it if they share builds and fit `capacity`, else in the emptiest bin."""
    bins = [_Bin(suite) for _ in range(count)]
    emptiest = list(bins)
    target = bins[0]
    for lane in lanes:
        if target.needs.isdisjoint(suite.needs[lane]) or target.seconds_with(lane) > capacity:
            target = min(emptiest[:CANDIDATES], key=lambda candidate: candidate.seconds_with(lane))
        emptiest.remove(target)
        target.add(lane)
        insort(emptiest, target, key=lambda candidate: candidate.seconds)
    return bins


def _improve(suite: _Suite, parts: Parts, times: list[float], target: float, effort: int) -> None:
    """Trade lanes between the slowest shard and another, in place, while that makes it no slower."""
    # Only random() gives the same numbers in every version of Python.
    random = Random(0).random
    while effort > 0 and len(parts) > 1 and (slowest := max(times)) > target:
        slow = times.index(slowest)
        other = (slow + 1 + int(random() * (len(parts) - 1))) % len(parts)
        giver, taker = list(parts[slow]), list(parts[other])
        taker.append(giver.pop(int(random() * len(giver))))
        for _ in range(min(int(random() * 3), len(parts[other]))):
            giver.append(taker.pop(int(random() * (len(taker) - 1))))
        size = len(suite.with_needs(giver)) + len(suite.with_needs(taker))
        # A bound costs about a tenth of a prediction.
        effort -= 1 + size // 10
        if suite.bound(taker) > slowest or suite.bound(giver) > slowest:
            continue
        effort -= size
        if (given := suite.predict(giver)) <= slowest and (taken := suite.predict(taker)) <= slowest:
            parts[slow], parts[other], times[slow], times[other] = giver, taker, given, taken
