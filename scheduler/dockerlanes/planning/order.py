"""The priority order of a run's jobs."""

from collections.abc import Callable, Mapping, Sequence
from math import fsum

from dockerlanes.model.jobs import WEIGHT_POOL, Job, Limits, Order
from dockerlanes.planning.bounds import lower_bound, pool_seconds
from dockerlanes.planning.critical_path import all_needs, critical_paths
from dockerlanes.planning.simulation import Schedule, simulate

# The highest score goes first. No score falls as the estimate grows, so similar lanes go longest first.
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
    builds = sorted((job for job in jobs if not job.is_lane), key=lambda build: -paths[build.name])
    lanes = [job for job in jobs if job.is_lane]
    if order != "declared":
        lanes.sort(key=lambda lane: -paths[lane.name])
    if order != "auto" or not lanes:
        return builds + lanes, simulate(builds + lanes, limits, stagger=stagger)

    bound = lower_bound(jobs, limits, stagger=stagger).seconds
    tiers = _tiers(jobs)
    tried: list[tuple[list[Job], Schedule]] = []
    for rule in _rules(lanes, paths, limits, bound)[: max(2, SIMULATED_JOBS // len(jobs))]:
        ordered = builds + sorted(lanes, key=rule, reverse=True)
        ordered.sort(key=lambda job: tiers[job.name])
        if all(ordered != earlier for earlier, _ in tried):
            tried.append((ordered, simulate(ordered, limits, stagger=stagger)))
            if tried[-1][1].makespan <= bound * NEAR_ENOUGH:
                break
    # Rounded, so that a tie goes to the earlier rule and not to the order of a sum.
    return min(tried, key=lambda trial: round(trial[1].makespan, 6))


def _tiers(jobs: Sequence[Job]) -> dict[str, tuple[bool, bool]]:
    """Rank by what comes before any rule: urgency, then exclusive lanes, which waste nothing at the start."""
    needed = all_needs(jobs)
    urgent = {name for job in jobs if job.urgent for name in (job.name, *needed[job.name])}
    exclusive = {job.name for job in jobs if not job.needs and job.exclusive}
    return {job.name: (job.name not in urgent, job.name not in exclusive) for job in jobs}


def _rules(lanes: Sequence[Job], paths: Mapping[str, float], limits: Limits, bound: float) -> list[Rule]:
    """List ways to trade a lane's critical path against its use of pools. Those that most often win come first."""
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
        lambda lane: load[lane.claims] * bound + paths[lane.name],
        lambda lane: paths[lane.name],
        lambda lane: 1 + paths[lane.name] if paths[lane.name] > bound / 2 else peak[lane.claims],
        lambda lane: weight[lane.claims] * paths[lane.name],
        lambda lane: load[lane.claims] ** 2 * paths[lane.name],
        lambda lane: load[lane.claims] ** 0.5 * paths[lane.name],
        lambda lane: load[lane.claims],
        lambda lane: weight[lane.claims],
    ]
