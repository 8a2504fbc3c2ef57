"""Seeded suites of many shapes. Run it to compare `auto` with `longest-first` by simulation."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random
from statistics import mean

from dockerlanes.model.jobs import BUILD_SLOTS, LANE_SLOTS, WEIGHT_POOL, Job, Order
from dockerlanes.planning.bounds import lower_bound
from dockerlanes.planning.order import prioritise
from dockerlanes.planning.simulation import simulate

LIMITS = {LANE_SLOTS: 10, WEIGHT_POOL: 10, BUILD_SLOTS: 2, "service": 7, "db": 3, "npm": 10, "a": 4, "b": 4}
# How far a real duration is from its estimate.
NOISE = 0.15


@dataclass(frozen=True)
class Suite:
    jobs: list[Job]
    limits: dict[str, int]
    # The seconds that each job really takes.
    durations: dict[str, float]


def _seconds(rng: Random, spread: float = 0.8) -> float:
    return round(2 * rng.lognormvariate(0, spread), 3)


def _lane(seconds: float, weight: int = 1, *pools: str) -> Job:
    claims = ((pool, min(weight, LIMITS[pool])) for pool in (WEIGHT_POOL, *pools))
    return Job("", ((LANE_SLOTS, 1), *claims), seconds, "main")


def _plain(rng: Random) -> Job:
    return _lane(_seconds(rng))


def _one_pool(rng: Random) -> Job:
    return _lane(_seconds(rng), 1, *(["db"] if rng.random() < 0.35 else []))


def _mixed_weights(rng: Random) -> Job:
    return _lane(_seconds(rng), rng.choice([1, 1, 1, 2, 2, 3, 4, 6]))


def _many_pools(rng: Random) -> Job:
    chances = {"service": 0.3, "npm": 0.5, "a": 0.15, "b": 0.15}
    pools = [pool for pool, chance in chances.items() if rng.random() < chance]
    return _lane(_seconds(rng), rng.choice([1, 1, 2, 3, 3, 3, 4, 6]), *pools)


def _few_long(rng: Random) -> Job:
    seconds = rng.uniform(15, 35) if rng.random() < 0.05 else _seconds(rng, 0.5)
    return _lane(round(seconds, 3), rng.choice([1, 1, 2, 3]))


def _some_exclusive(rng: Random) -> Job:
    if rng.random() < 0.05:
        slots = tuple((pool, LIMITS[pool]) for pool in (LANE_SLOTS, BUILD_SLOTS))
        return Job("", slots, _seconds(rng), "main", exclusive=True)
    return _lane(_seconds(rng), rng.choice([1, 1, 2]))


def _after_builds(lane: Callable[[Random], Job]) -> Callable[[Random], Job]:
    needs = [(), (), ("image:bare",), ("image:full",), ("image:full",), ("image:bare", "image:tools")]
    return lambda rng: replace(lane(rng), needs=rng.choice(needs))


_BUILDS = {"package:app": (), "image:bare": (), "image:tools": (), "image:full": ("package:app",)}
SHAPES: dict[str, Callable[[Random], Job]] = {
    "plain": _plain,
    "one-pool": _one_pool,
    "mixed-weights": _mixed_weights,
    "many-pools": _many_pools,
    "few-long": _few_long,
    "no-estimates": _many_pools,
    "exclusive": _some_exclusive,
    "builds": _after_builds(_mixed_weights),
    "builds-exclusive": _after_builds(_some_exclusive),
}


def generate(shape: str, seed: int, lanes: int = 68) -> Suite:
    rng = Random(f"{shape} {seed}")
    jobs = [replace(SHAPES[shape](rng), name=f"lane-{index:02}") for index in range(lanes)]
    if any(job.needs for job in jobs):
        jobs += [
            Job(name, ((BUILD_SLOTS, 1),), round(rng.uniform(1, 6), 3), needs=needs, kind="image")
            for name, needs in _BUILDS.items()
        ]
    durations = {job.name: round(job.estimate * rng.lognormvariate(0, NOISE), 3) for job in jobs}
    if shape == "no-estimates":
        jobs = [replace(job, estimate=2.0) for job in jobs]
    return Suite(jobs, dict(LIMITS), durations)


def over_bound(suite: Suite, order: Order) -> float:
    """Makespan over the lower bound, when the estimates set the order and the durations the time."""
    ordered, _ = prioritise(suite.jobs, suite.limits, order)
    real = [replace(job, estimate=suite.durations[job.name]) for job in suite.jobs]
    makespan = simulate(ordered, suite.limits, durations=suite.durations).makespan
    return makespan / lower_bound(real, suite.limits).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--lanes", type=int, default=68)
    options = parser.parse_args()
    print(f"{'mean makespan over bound':26}{'auto':>7}{'longest-first':>15}")
    for shape in SHAPES:
        suites = [generate(shape, seed, options.lanes) for seed in range(options.seeds)]
        auto = mean(over_bound(suite, "auto") for suite in suites)
        longest = mean(over_bound(suite, "longest-first") for suite in suites)
        print(f"{shape:26}{auto:7.3f}{longest:15.3f}")


if __name__ == "__main__":
    main()
