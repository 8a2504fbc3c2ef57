"""The priority order of a run's jobs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from dockerlanes.dispatch.jobs import WEIGHT_POOL, Job, Limits
from dockerlanes.planning.bounds import ROUNDING, lower_bound, pool_seconds
from dockerlanes.planning.paths import critical_paths, needed_builds
from dockerlanes.planning.simulation import Schedule, simulate

Order = Literal["auto", "longest-first", "declared"]
Rule = Callable[[Job], float]


def prioritise(
    jobs: Sequence[Job], limits: Limits, order: Order, *, stagger: float = 0
) -> tuple[list[Job], Schedule]:
    """Put `jobs`, which are in declared order, in priority order, and predict their run."""
    paths = critical_paths(jobs)
    builds = sorted((job for job in jobs if job.stage is None), key=lambda build: -paths[build.name])
    lanes = [job for job in jobs if job.stage]
    if order != "declared":
        lanes.sort(key=lambda lane: -lane.estimate)
    if order != "auto":
        return builds + lanes, simulate(builds + lanes, limits, stagger=stagger)

    needed = needed_builds(jobs)
    urgent = {name for lane in lanes if lane.urgent for name in (lane.name, *needed[lane.name])}
    bound = lower_bound(jobs, limits, stagger=stagger).seconds
    tried: list[tuple[list[Job], Schedule]] = []
    for rule in _rules(lanes, limits):
        ordered = builds + sorted(lanes, key=rule, reverse=True)
        ordered.sort(key=lambda job: job.name not in urgent)
        if all(ordered != earlier for earlier, _ in tried):
            tried.append((ordered, simulate(ordered, limits, stagger=stagger)))
            if tried[-1][1].makespan <= bound * ROUNDING:
                break
    return min(tried, key=lambda trial: trial[1].makespan)


def _rules(lanes: Sequence[Job], limits: Limits) -> Iterator[Rule]:
    busy = pool_seconds(lanes, limits)
    yield lambda lane: sum(busy[pool] * amount / limits[pool] for pool, amount in lane.claims)
    yield lambda lane: max(amount / limits[pool] for pool, amount in lane.claims)
    yield lambda lane: dict(lane.claims)[WEIGHT_POOL]
    yield lambda lane: dict(lane.claims)[WEIGHT_POOL] * lane.estimate
    yield lambda lane: lane.estimate
