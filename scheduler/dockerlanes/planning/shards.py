"""Splitting a run over machines, each with the whole limits and its own builds."""

from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum
from random import Random

from dockerlanes.dispatch.jobs import LANE_SLOTS, WEIGHT_POOL, Job, Limits
from dockerlanes.planning.bounds import is_exclusive, lower_bound
from dockerlanes.planning.order import Order, prioritise
from dockerlanes.planning.paths import earliest_starts, needed_builds

# The search counts work, not seconds, so that every machine finds the same split.
SEARCHED_JOBS = 25_000
# The search stops this near the bound.
GOOD_ENOUGH = 1.01
# How many of the emptiest shards are offered each lane.
OFFERS = 8
BISECTIONS = 6

# Each shard's lanes, as indices of the jobs.
Parts = list[list[int]]


@dataclass(frozen=True, slots=True)
class Shard:
    # From 1.
    index: int
    lanes: list[str]
    builds: list[str]
    estimate: float


def shard_bound(jobs: Sequence[Job], limits: Limits, count: int, *, stagger: float = 0) -> float:
    """The time that the slowest of `count` shards cannot beat."""
    return lower_bound(jobs, limits, stagger=stagger, machines=count).seconds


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
    timed = [(parts, [suite.predict(part) for part in parts]) for parts in _first_deals(suite, count)]
    parts, times = min(timed, key=lambda deal: max(deal[1]))
    _improve(suite, parts, times, shard_bound(jobs, limits, count, stagger=stagger) * GOOD_ENOUGH, effort)
    shards = []
    for index, (part, time) in enumerate(zip(parts, times, strict=True), 1):
        members = suite.with_builds(part)
        lanes = [job.name for job in members if job.stage]
        shards.append(Shard(index, lanes, [job.name for job in members if not job.stage], time))
    return shards


class _Suite:
    """The jobs, and what any part of them would take on one machine."""

    def __init__(self, jobs: Sequence[Job], limits: Limits, stagger: float, order: Order) -> None:
        self.jobs = jobs
        self.stagger = stagger
        self._limits = limits
        self._order = order
        index = {job.name: at for at, job in enumerate(jobs)}
        needed = needed_builds(jobs)
        indices = {names: frozenset(index[name] for name in names) for names in set(needed.values())}
        self.builds = [indices[needed[job.name]] for job in jobs]
        # The seconds of each whole pool that a job uses up.
        self.loads = [
            [(pool, job.estimate * amount / limits[pool]) for pool, amount in job.claims] for job in jobs
        ]
        for job, loads in zip(jobs, self.loads, strict=True):
            if is_exclusive(job):
                loads[:] = [(LANE_SLOTS, job.estimate), (WEIGHT_POOL, job.estimate)]
        self.earliest = earliest_starts(jobs)

    def with_builds(self, part: list[int]) -> list[Job]:
        return [self.jobs[at] for at in sorted(set(part).union(*{self.builds[at] for at in part}))]

    def predict(self, part: list[int]) -> float:
        jobs = self.with_builds(part)
        # A dispatcher copies its limits, and there may be thousands.
        limits = {pool: self._limits[pool] for job in jobs for pool, _ in job.claims}
        return prioritise(jobs, limits, self._order, stagger=self.stagger)[1].makespan

    def bound(self, part: list[int]) -> float:
        return lower_bound(self.with_builds(part), self._limits, stagger=self.stagger).seconds

    def build_load(self, builds: frozenset[int]) -> float:
        return fsum(load for build in builds for _, load in self.loads[build])


class _Pile:
    """A shard being dealt, with a rough time: its builds, then its busiest pool."""

    def __init__(self, suite: _Suite) -> None:
        self._suite = suite
        self.lanes: list[int] = []
        self.builds: set[int] = set()
        self.seconds = 0.0
        self._build_load = self._build_chain = 0.0
        self._loads: defaultdict[str, float] = defaultdict(float)

    def seconds_with(self, lane: int) -> float:
        suite = self._suite
        busiest = max(self._loads[pool] + load for pool, load in suite.loads[lane])
        building = max(self._build_load_with(lane), self._build_chain, suite.earliest[lane])
        return building + max(busiest, len(self.lanes) * suite.stagger)

    def _build_load_with(self, lane: int) -> float:
        new = self._suite.builds[lane] - self.builds
        return self._build_load + (self._suite.build_load(new) if new else 0)

    def add(self, lane: int) -> None:
        self.seconds = max(self.seconds, self.seconds_with(lane))
        self.lanes.append(lane)
        self._build_load = self._build_load_with(lane)
        self._build_chain = max(self._build_chain, self._suite.earliest[lane])
        self.builds |= self._suite.builds[lane]
        for pool, load in self._suite.loads[lane]:
            self._loads[pool] += load


def _first_deals(suite: _Suite, count: int) -> list[Parts]:
    """One deal that balances the pools, and one that keeps lanes with the same builds together."""
    lanes = [at for at, job in enumerate(suite.jobs) if job.stage]
    lanes.sort(key=lambda at: -max(load for _, load in suite.loads[at]))
    deals = [_deal(suite, lanes, count, capacity=0)]
    if len(families := dict.fromkeys(suite.builds[at] for at in lanes)) > 1:
        ranked = sorted(families, key=lambda builds: (-suite.build_load(builds), sorted(builds)))
        rank = {builds: place for place, builds in enumerate(ranked)}
        lanes.sort(key=lambda at: rank[suite.builds[at]])
        low, high = 0.0, max(pile.seconds for pile in deals[0])
        for _ in range(BISECTIONS):
            capacity = (low + high) / 2
            piles = _deal(suite, lanes, count, capacity)
            if max(pile.seconds for pile in piles) <= capacity:
                high, deals[1:] = capacity, [piles]
            else:
                low = capacity
    return [[pile.lanes for pile in piles] for piles in deals]


def _deal(suite: _Suite, lanes: list[int], count: int, capacity: float) -> list[_Pile]:
    """A lane joins the lane before it if they share builds and stay within `capacity`; else the emptiest."""
    piles = [_Pile(suite) for _ in range(count)]
    emptiest = list(piles)
    pile = piles[0]
    for lane in lanes:
        if pile.builds.isdisjoint(suite.builds[lane]) or pile.seconds_with(lane) > capacity:
            pile = min(emptiest[:OFFERS], key=lambda offer: offer.seconds_with(lane))
        emptiest.remove(pile)
        pile.add(lane)
        insort(emptiest, pile, key=lambda offer: offer.seconds)
    return piles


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
        size = len(suite.with_builds(giver)) + len(suite.with_builds(taker))
        # A bound costs about a tenth of a prediction.
        effort -= 1 + size // 10
        if suite.bound(taker) > slowest or suite.bound(giver) > slowest:
            continue
        effort -= size
        if (given := suite.predict(giver)) <= slowest and (taken := suite.predict(taker)) <= slowest:
            parts[slow], parts[other], times[slow], times[other] = giver, taker, given, taken
