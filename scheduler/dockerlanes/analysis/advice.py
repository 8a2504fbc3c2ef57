"""What held a run back, and what each of a few changes would save."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from heapq import nlargest
from math import ceil

from dockerlanes.analysis.split_work import SplitWork
from dockerlanes.model.jobs import (
    LANE_SLOTS,
    MACHINE_POOLS,
    SLOT_POOLS,
    TAIL_SLOTS,
    WEIGHT_POOL,
    Job,
    Limits,
    Order,
)
from dockerlanes.planning.bounds import Bound, lower_bound, pool_seconds
from dockerlanes.planning.order import prioritise
from dockerlanes.planning.part_counts import Work, divided
from dockerlanes.planning.shards import SEARCHED_JOBS, split

# A smaller share of the run is lost in the noise.
LEAST_SAVING = 0.02
# A limit is raised only as far as it takes to get this share of what doubling it saves.
ENOUGH_OF_THE_SAVING = 0.95
# A second machine costs more than a flag, so it goes first only where it clearly saves more.
SHARDS_DISCOUNT = 0.85
POOLS_TRIED = 4
STEPS_TRIED = 10


@dataclass(frozen=True, slots=True)
class RaiseLimit:
    pool: str
    old: int
    new: int
    saves: float
    # The limits that default to this one and rise with it: `-j` raises the weight limit too.
    also: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class UseShards:
    count: int
    saves: float


@dataclass(frozen=True, slots=True)
class SplitLane:
    lane: str
    parts: int
    saves: float


@dataclass(frozen=True, slots=True)
class MoreParts:
    split: str
    parts: int
    saves: float


@dataclass(frozen=True, slots=True)
class Rebalance:
    """The parts were uneven. The next run deals the files by the times of this one."""

    split: str
    saves: float


@dataclass(frozen=True, slots=True)
class DivideFile:
    """One file takes longer than a part should."""

    split: str
    file: str
    saves: float


Change = RaiseLimit | UseShards | SplitLane | MoreParts | Rebalance | DivideFile


@dataclass(frozen=True, slots=True)
class Advice:
    bound: Bound
    # The simulated time with no change, from which each saving is taken.
    makespan: float
    # Best first. Each at most doubles something, so they compare fairly.
    changes: list[Change]


def advise(
    jobs: Sequence[Job],
    limits: Limits,
    durations: Mapping[str, float],
    *,
    stagger: float = 0,
    order: Order = "auto",
    fixed: Collection[str] = (),
    splits: Sequence[SplitWork] = (),
) -> Advice:
    """Simulate each change with the measured `durations`, or else the estimates. Never raise a `fixed` pool."""
    measured = [replace(job, estimate=durations.get(job.name, job.estimate), urgent=False) for job in jobs]
    base = _Baseline(measured, limits, stagger, order, splits)
    changes: list[Change] = []
    if any(job.is_lane for job in jobs):
        # What dividing the automatic splits anew saves by itself is not owed to more room.
        anyway = max(base.saving(base.with_room, limits), 0) if base.with_room is not base.jobs else 0
        room: list[Change] = [*_raised_limits(base, fixed), _two_shards(base)]
        changes += (each for each in room if each.saves > anyway + base.least_saving)
        changes += _split_longest(base)
    worthwhile = [change for change in changes if change.saves > base.least_saving]
    worthwhile.sort(key=lambda change: -round(worth(change), 6))
    return Advice(lower_bound(measured, limits, stagger=stagger), base.makespan, worthwhile)


def worth(change: Change) -> float:
    """Return the saving by which a change is ranked."""
    return change.saves * (SHARDS_DISCOUNT if isinstance(change, UseShards) else 1)


class _Baseline:
    """The run as it was, to compare changed ones with."""

    def __init__(
        self, jobs: Sequence[Job], limits: Limits, stagger: float, order: Order, splits: Sequence[SplitWork]
    ) -> None:
        self.jobs = jobs
        self.splits = splits
        # With more room, automatic splits get more parts.
        self.with_room = jobs
        for each in splits:
            self.with_room = each.jobs_with(self.with_room, 2) if each.auto else self.with_room
        self.limits = limits
        self.stagger = stagger
        self.order = order
        self.makespan = self._predict(jobs, limits)
        self.least_saving = self.makespan * LEAST_SAVING

    def _predict(self, jobs: Sequence[Job], limits: Limits) -> float:
        return prioritise(jobs, limits, self.order, stagger=self.stagger)[1].makespan

    def saving(self, jobs: Sequence[Job], limits: Limits, wanted: float = 0) -> float:
        """Return the seconds saved: zero, with no simulation, where the bound rules out saving `wanted`."""
        at_most = self.makespan - lower_bound(jobs, limits, stagger=self.stagger).seconds
        if at_most < max(wanted, self.least_saving):
            return 0.0
        return self.makespan - self._predict(jobs, limits)


def _raised_limits(base: _Baseline, fixed: Collection[str]) -> Iterator[RaiseLimit]:
    limits = base.limits
    followers = tuple(pool for pool in (WEIGHT_POOL, TAIL_SLOTS) if limits.get(pool) == limits[LANE_SLOTS])
    busy = pool_seconds(base.jobs, limits)
    busiest = nlargest(POOLS_TRIED, (pool for pool in busy if pool not in fixed), key=busy.__getitem__)
    for pool in dict.fromkeys(LANE_SLOTS if pool in followers else pool for pool in busiest):
        yield _raise_limit(base, pool, followers if pool == LANE_SLOTS else ())


def _raise_limit(base: _Baseline, pool: str, also: tuple[str, ...]) -> RaiseLimit:
    old = base.limits[pool]

    @cache
    def saving(new: int, wanted: float) -> float:
        raised = dict.fromkeys((pool, *also), new)
        choices = [base.jobs] if base.with_room is base.jobs else [base.jobs, base.with_room]
        limits = {**base.limits, **raised}
        return max(
            base.saving([_under_limits(job, raised) for job in jobs], limits, wanted) for jobs in choices
        )

    if (most := saving(2 * old, 0)) > base.least_saving:
        wanted = most * ENOUGH_OF_THE_SAVING
        steps = range(old, 2 * old, ceil(old / STEPS_TRIED))[1:]
        step = bisect_left(steps, True, key=lambda new: saving(new, wanted) >= wanted)
        if step < len(steps):
            return RaiseLimit(pool, old, steps[step], saving(steps[step], wanted), also)
    return RaiseLimit(pool, old, 2 * old, most, also)


def _under_limits(job: Job, raised: Limits) -> Job:
    """Return the job under raised limits: an amount that was cut down to the old limit grows again."""
    weight = max((amount for pool, amount in job.claims if pool not in SLOT_POOLS + MACHINE_POOLS), default=1)
    claims = dict(job.claims)
    for pool, limit in raised.items():
        if pool in claims and pool not in SLOT_POOLS:
            claims[pool] = min(weight, limit)
        elif pool in claims and pool != TAIL_SLOTS and job.exclusive:
            claims[pool] = limit
    return job if claims == dict(job.claims) else replace(job, claims=tuple(claims.items()))


def _split_longest(base: _Baseline) -> Sequence[Change]:
    longest = max((job for job in base.jobs if job.is_lane), key=lambda lane: lane.estimate)
    if own := next((each for each in base.splits if longest.name in each.lanes), None):
        return _change_split(base, own)
    jobs = divided(base.jobs, {longest.name: [longest.estimate / 2] * 2})
    return [SplitLane(longest.name, 2, base.saving(jobs, base.limits))]


def _change_split(base: _Baseline, own: SplitWork) -> list[Change]:
    """Offer more parts, or a divided file, only where that saves more than the balance that comes by itself."""

    # The next run balances the other splits too.
    jobs = base.jobs
    for each in base.splits:
        jobs = each.jobs_with(jobs, 1) if each.files and each is not own else jobs

    def saving(times: int, work: Work | None = None) -> float:
        return base.saving(own.jobs_with(jobs, times, work), base.limits)

    balanced = max(saving(1), 0) if own.files else 0
    changes: list[Change] = []
    if not own.auto:
        parts = min(2 * len(own.lanes), len(own.files) or 2 * len(own.lanes)) * own.parts // len(own.lanes)
        changes.append(MoreParts(own.name, parts, saving(2)))
    if own.longest_file and own.work.longest >= own.work.total / len(own.lanes) / (2 if own.auto else 1):
        halved = replace(own.work, longest=own.work.longest / 2)
        best = max(saving(1, halved), saving(2, halved) if own.auto else 0)
        changes.append(DivideFile(own.name, own.longest_file, best))
    better = [change for change in changes if change.saves > balanced + base.least_saving]
    return [Rebalance(own.name, balanced), *better]


def _two_shards(base: _Baseline) -> UseShards:
    effort = SEARCHED_JOBS // 10
    shards = split(base.with_room, base.limits, 2, stagger=base.stagger, order=base.order, effort=effort)
    return UseShards(len(shards), base.makespan - max(shard.estimate for shard in shards))
