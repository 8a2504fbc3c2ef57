"""The priority order of a run's jobs."""

from collections.abc import Callable, Sequence
from math import fsum
from typing import Literal

from dockerlanes.dispatch.jobs import WEIGHT_POOL, Job, Limits
from dockerlanes.planning.bounds import is_exclusive, lower_bound, pool_seconds
from dockerlanes.planning.paths import critical_paths, needed_builds
from dockerlanes.planning.simulation import Schedule, simulate

Order = Literal["auto", "longest-first", "declared"]
# The highest score goes first. No score falls as the estimate grows, so alike lanes go longest first.
Rule = Callable[[Job], float]

# The jobs that `auto` may simulate in all. The rules differ little on large suites, so those try fewer.
SIMULATED_JOBS = 40_000
# No further rule is tried after one comes this near the bound.
NEAR_ENOUGH = 1.001


def prioritise(
    jobs: Sequence[Job], limits: Limits, order: Order, *, stagger: float = 0
) -> tuple[list[Job], Schedule]:
    """Put `jobs`, which are in declared order, in priority order, and predict their run."""
    paths = critical_paths(jobs)
    builds = sorted((job for job in jobs if job.stage is None), key=lambda build: -paths[build.name])
    lanes = [job for job in jobs if job.stage]
    if order != "declared":
        lanes.sort(key=lambda lane: -lane.estimate)
    if order != "auto" or not lanes:
        return builds + lanes, simulate(builds + lanes, limits, stagger=stagger)

    bound = lower_bound(jobs, limits, stagger=stagger).seconds
    tiers = _tiers(jobs)
    tried: list[tuple[list[Job], Schedule]] = []
    for rule in _rules(lanes, limits, bound)[: max(2, SIMULATED_JOBS // len(jobs))]:
        ordered = builds + sorted(lanes, key=rule, reverse=True)
        ordered.sort(key=lambda job: tiers[job.name])
        if all(ordered != earlier for earlier, _ in tried):
            tried.append((ordered, simulate(ordered, limits, stagger=stagger)))
            if tried[-1][1].makespan <= bound * NEAR_ENOUGH:
                break
    # Rounded, so that a tie goes to the earlier rule and not to the order of a sum.
    return min(tried, key=lambda trial: round(trial[1].makespan, 6))


def _tiers(jobs: Sequence[Job]) -> dict[str, tuple[bool, bool]]:
    """What outranks every rule: urgency, then exclusive lanes, which waste nothing while nothing runs."""
    needed = needed_builds(jobs)
    urgent = {name for job in jobs if job.urgent for name in (job.name, *needed[job.name])}
    exclusive = {job.name for job in jobs if not job.needs and is_exclusive(job)}
    return {job.name: (job.name not in urgent, job.name not in exclusive) for job in jobs}


def _rules(lanes: Sequence[Job], limits: Limits, bound: float) -> list[Rule]:
    """Ways to trade a lane's length against its width, those that most often win first."""
    busy = pool_seconds(lanes, limits)
    busiest = max(busy.values()) or 1
    shapes = {lane.claims for lane in lanes}
    # A share of a pool counts for as much as that pool is in demand.
    load, peak, weight = {}, {}, {}
    for claims in shapes:
        shares = [(busy[pool] / busiest, amount / limits[pool]) for pool, amount in claims]
        load[claims] = fsum(demand**3 * share for demand, share in shares)
        peak[claims] = max(demand * share for demand, share in shares)
        weight[claims] = dict(claims).get(WEIGHT_POOL, 1)
    return [
        lambda lane: load[lane.claims] * bound + lane.estimate,
        lambda lane: lane.estimate,
        lambda lane: 1 + lane.estimate if lane.estimate > bound / 2 else peak[lane.claims],
        lambda lane: weight[lane.claims] * lane.estimate,
        lambda lane: load[lane.claims] ** 2 * lane.estimate,
        lambda lane: load[lane.claims] ** 0.5 * lane.estimate,
        lambda lane: load[lane.claims],
        lambda lane: weight[lane.claims],
    ]
