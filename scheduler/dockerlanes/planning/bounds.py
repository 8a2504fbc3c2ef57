"""The time that no order of the jobs can beat, and the lane or limit that sets it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import fsum
from typing import Literal

from dockerlanes.model.jobs import Job, Limits
from dockerlanes.planning.critical_path import earliest_starts

# Sums of the same seconds in another order differ by less than this factor.
ROUNDING = 1 + 1e-9


@dataclass(frozen=True, slots=True)
class Bound:
    seconds: float
    kind: Literal["lane", "pool", "stagger"]
    name: str


def lower_bound(jobs: Sequence[Job], limits: Limits, *, stagger: float = 0, machines: int = 1) -> Bound:
    """Return the largest of the bounds. `machines` is the number of shards, each with these limits to itself."""
    if not jobs:
        return Bound(0.0, "lane", "")
    starts = earliest_starts(jobs)
    start, last = max(zip(starts, jobs, strict=True), key=lambda pair: pair[0] + pair[1].estimate)
    best = Bound(start + last.estimate, "lane", last.name)
    staggered = [_stagger_bound(jobs, starts, stagger, machines)] if stagger else []
    for bound in (*_pool_bounds(jobs, starts, limits, machines), *staggered):
        if bound.seconds > best.seconds * ROUNDING:
            best = bound
    return best


def pool_seconds(jobs: Sequence[Job], limits: Limits) -> dict[str, float]:
    """Return for each pool in use the least time in which it can serve its jobs."""
    by_claims: defaultdict[tuple[tuple[str, int], ...], float] = defaultdict(float)
    for job in jobs:
        by_claims[job.claims] += job.estimate
    of_exclusive_lanes = {job.claims for job in jobs if job.exclusive}
    by_pool: defaultdict[str, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
    # No pool serves anyone else while an exclusive lane runs.
    alone = 0.0
    for claims, seconds in by_claims.items():
        if exclusive := claims in of_exclusive_lanes:
            alone += seconds
        for pool, amount in claims:
            by_pool[pool][amount] += 0 if exclusive else seconds
    return {pool: alone + _least_time(by_amount, limits[pool]) for pool, by_amount in by_pool.items()}


def _least_time(seconds_by_amount: dict[int, float], limit: int) -> float:
    # Unlike sum, fsum rounds alike in every version of Python, and shards must agree.
    least = fsum(amount * seconds for amount, seconds in seconds_by_amount.items()) / limit
    this_wide = 0.0
    for amount in sorted(seconds_by_amount, reverse=True):
        this_wide += seconds_by_amount[amount]
        least = max(least, this_wide / (limit // amount))
    return least


def _pool_bounds(
    jobs: Sequence[Job], starts: Sequence[float], limits: Limits, machines: int
) -> Iterator[Bound]:
    """Bound by pools: the jobs that cannot start before some time still need their pools after it."""
    times = sorted(set(starts))
    # Any of the times gives a true bound; a few keep the cost linear when there are many builds.
    for time in times[:: 1 + len(times) // 8]:
        later = [job for job, start in zip(jobs, starts, strict=True) if start >= time]
        for pool, seconds in pool_seconds(later, limits).items():
            yield Bound(time + seconds / machines, "pool", pool)


def _stagger_bound(jobs: Sequence[Job], starts: Sequence[float], stagger: float, machines: int) -> Bound:
    """Bound by the stagger: at best the lanes start longest first, one gap apart."""
    first = min((start for job, start in zip(jobs, starts, strict=True) if job.is_lane), default=0.0)
    longest_first = sorted((job.estimate for job in jobs if job.is_lane), reverse=True)
    ends = (first + place // machines * stagger + estimate for place, estimate in enumerate(longest_first))
    return Bound(max(ends, default=0.0), "stagger", "stagger")
