"""What held a run back, and what each of a few changes would save."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from heapq import nlargest
from math import ceil

from dockerlanes.dispatch.jobs import BUILD_SLOTS, LANE_SLOTS, TAIL_SLOTS, WEIGHT_POOL, Job, Limits
from dockerlanes.planning.bounds import Bound, is_exclusive, lower_bound, pool_seconds
from dockerlanes.planning.order import Order, prioritise
from dockerlanes.planning.shards import SEARCHED_JOBS, split

# A smaller share of the run is lost in the noise.
LEAST_SAVING = 0.02
# A limit is raised only as far as it takes to get this share of what doubling it saves.
MOST_OF_IT = 0.95
# A second machine costs more than a flag, so it goes first only where it clearly saves more.
SHARDS_DISCOUNT = 0.85
POOLS_TRIED = 4
STEPS_TRIED = 10
_SLOTS = (LANE_SLOTS, TAIL_SLOTS, BUILD_SLOTS)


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


Change = RaiseLimit | UseShards | SplitLane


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
) -> Advice:
    """A job that `durations` lacks takes its estimate. The pools in `fixed` are never raised."""
    measured = [replace(job, estimate=durations.get(job.name, job.estimate), urgent=False) for job in jobs]
    trial = _Trial(measured, limits, stagger, order)
    changes: list[Change] = []
    if any(job.stage for job in jobs):
        changes += (*_raised_limits(trial, fixed), _split_longest(trial), _two_shards(trial))
    worthwhile = [change for change in changes if change.saves > trial.least_saving]
    worthwhile.sort(key=lambda change: -round(worth(change), 6))
    return Advice(lower_bound(measured, limits, stagger=stagger), trial.makespan, worthwhile)


def worth(change: Change) -> float:
    return change.saves * (SHARDS_DISCOUNT if isinstance(change, UseShards) else 1)


class _Trial:
    """The run as it was, to set changed ones against."""

    def __init__(self, jobs: Sequence[Job], limits: Limits, stagger: float, order: Order) -> None:
        self.jobs = jobs
        self.limits = limits
        self.stagger = stagger
        self.order = order
        self.makespan = self._predict(jobs, limits)
        self.least_saving = self.makespan * LEAST_SAVING

    def _predict(self, jobs: Sequence[Job], limits: Limits) -> float:
        return prioritise(jobs, limits, self.order, stagger=self.stagger)[1].makespan

    def saving(self, jobs: Sequence[Job], limits: Limits, wanted: float = 0) -> float:
        """Zero, with no simulation, where the bound already rules out a saving of `wanted`."""
        at_most = self.makespan - lower_bound(jobs, limits, stagger=self.stagger).seconds
        return (
            0.0 if at_most < max(wanted, self.least_saving) else self.makespan - self._predict(jobs, limits)
        )


def _raised_limits(trial: _Trial, fixed: Collection[str]) -> Iterator[RaiseLimit]:
    limits = trial.limits
    followers = tuple(pool for pool in (WEIGHT_POOL, TAIL_SLOTS) if limits.get(pool) == limits[LANE_SLOTS])
    busy = pool_seconds(trial.jobs, limits)
    busiest = nlargest(POOLS_TRIED, (pool for pool in busy if pool not in fixed), key=busy.__getitem__)
    for pool in dict.fromkeys(LANE_SLOTS if pool in followers else pool for pool in busiest):
        yield _raise_limit(trial, pool, followers if pool == LANE_SLOTS else ())


def _raise_limit(trial: _Trial, pool: str, also: tuple[str, ...]) -> RaiseLimit:
    old = trial.limits[pool]

    @cache
    def saving(new: int, wanted: float) -> float:
        raised = dict.fromkeys((pool, *also), new)
        return trial.saving([_reclaim(job, raised) for job in trial.jobs], {**trial.limits, **raised}, wanted)

    most = saving(2 * old, 0)
    if most <= trial.least_saving:
        return RaiseLimit(pool, old, 2 * old, most, also)
    wanted = most * MOST_OF_IT
    steps = range(old, 2 * old, ceil(old / STEPS_TRIED))[1:]
    step = bisect_left(steps, True, key=lambda new: saving(new, wanted) >= wanted)
    if step == len(steps):
        return RaiseLimit(pool, old, 2 * old, most, also)
    return RaiseLimit(pool, old, steps[step], saving(steps[step], wanted), also)


def _reclaim(job: Job, raised: Limits) -> Job:
    """The job under raised limits: a claim that was cut down to the old limit grows again."""
    weight = max((amount for pool, amount in job.claims if pool not in _SLOTS), default=1)
    claims = dict(job.claims)
    for pool, limit in raised.items():
        if pool in claims and pool not in _SLOTS:
            claims[pool] = min(weight, limit)
        elif pool in (LANE_SLOTS, BUILD_SLOTS) and is_exclusive(job):
            claims[pool] = limit
    return job if claims == dict(job.claims) else replace(job, claims=tuple(claims.items()))


def _split_longest(trial: _Trial) -> SplitLane:
    longest = max((job for job in trial.jobs if job.stage), key=lambda lane: lane.estimate)
    # No real name has a space.
    halves = [
        replace(longest, name=f"{longest.name} {half}", estimate=longest.estimate / 2) for half in (1, 2)
    ]
    jobs = [part for job in trial.jobs for part in (halves if job is longest else [job])]
    return SplitLane(longest.name, len(halves), trial.saving(jobs, trial.limits))


def _two_shards(trial: _Trial) -> UseShards:
    effort = SEARCHED_JOBS // 10
    shards = split(trial.jobs, trial.limits, 2, stagger=trial.stagger, order=trial.order, effort=effort)
    return UseShards(len(shards), trial.makespan - max(shard.estimate for shard in shards))
