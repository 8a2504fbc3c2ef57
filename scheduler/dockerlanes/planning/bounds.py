"""The time that no order of the jobs can beat, and the lane or limit that sets it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import fsum
from typing import Literal

from dockerlanes.dispatch.jobs import BUILD_SLOTS, LANE_SLOTS, Job, Limits
from dockerlanes.planning.paths import earliest_starts

# Sums of the same seconds in another order differ by less than this factor.
ROUNDING = 1 + 1e-9


@dataclass(frozen=True, slots=True)
class Bound:
    seconds: float
    kind: Literal["lane", "pool", "stagger"]
    name: str


def lower_bound(jobs: Sequence[Job], limits: Limits, *, stagger: float = 0, machines: int = 1) -> Bound:
    """`machines` is the number of shards, each with these limits to itself."""
    if not jobs:
        return Bound(0.0, "lane", "")
    starts = earliest_starts(jobs)
    start, last = max(zip(starts, jobs, strict=True), key=lambda pair: pair[0] + pair[1].estimate)
    best = Bound(start + last.estimate, "lane", last.name)
    pools = _pool_bounds(jobs, starts, limits, machines)
    for bound in (*pools, _stagger_bound(jobs, starts, stagger, machines)):
        if bound.seconds > best.seconds * ROUNDING:
            best = bound
    return best


def is_exclusive(job: Job) -> bool:
    """Only an exclusive lane takes both lane slots and build slots."""
    return _spans_slots(job.claims)


def _spans_slots(claims: tuple[tuple[str, int], ...]) -> bool:
    return {LANE_SLOTS, BUILD_SLOTS} <= dict(claims).keys()


def pool_seconds(jobs: Sequence[Job], limits: Limits) -> dict[str, float]:
    """For each pool in use, the least time in which it can serve its jobs."""
    by_claims: defaultdict[tuple[tuple[str, int], ...], float] = defaultdict(float)
    for job in jobs:
        by_claims[job.claims] += job.estimate
    by_pool: defaultdict[str, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
    # No pool serves anyone else while an exclusive lane runs.
    alone = 0.0
    for claims, seconds in by_claims.items():
        if exclusive := _spans_slots(claims):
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
    """The jobs that cannot start before some time still have to pass through their pools after it."""
    times = sorted(set(starts))
    # Any of the times gives a true bound; a few keep the cost linear when there are many builds.
    for time in times[:: 1 + len(times) // 8]:
        later = [job for job, start in zip(jobs, starts, strict=True) if start >= time]
        for pool, seconds in pool_seconds(later, limits).items():
            yield Bound(time + seconds / machines, "pool", pool)


def _stagger_bound(jobs: Sequence[Job], starts: Sequence[float], stagger: float, machines: int) -> Bound:
    """At best the lanes start longest first, one gap apart."""
    first = min((start for job, start in zip(jobs, starts, strict=True) if job.stage), default=0.0)
    longest_first = sorted((job.estimate for job in jobs if job.stage), reverse=True)
    ends = (first + place // machines * stagger + estimate for place, estimate in enumerate(longest_first))
    return Bound(max(ends, default=0.0), "stagger", "stagger")
