"""Jobs for the tests of dispatch and planning: single ones, and seeded suites."""

import tomllib
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from dockerlanes.model.jobs import BUILD_SLOTS, LANE_SLOTS, TAIL_SLOTS, WEIGHT_POOL, Job

WORKLOADS = Path(__file__).parents[3] / "shared" / "workloads"


def limits_of(slots, **pools):
    return {LANE_SLOTS: slots, WEIGHT_POOL: slots, TAIL_SLOTS: slots, BUILD_SLOTS: 2, **pools}


def lane(name, seconds=1.0, weight=1, pools=(), stage="main", **fields):
    claims = [(LANE_SLOTS, 1), *((pool, weight) for pool in (WEIGHT_POOL, *pools))]
    if stage == "tail":
        claims.append((TAIL_SLOTS, 1))
    return Job(name, tuple(claims), seconds, stage, **fields)


def lanes(count, seconds=1.0, prefix="lane", **fields):
    return [lane(f"{prefix}-{index}", seconds, **fields) for index in range(count)]


def exclusive(job, limits):
    whole = {pool: limits[pool] for pool in (LANE_SLOTS, BUILD_SLOTS)}
    return replace(job, claims=tuple({**dict(job.claims), **whole}.items()), exclusive=True)


def clamped(job, limits):
    return replace(job, claims=tuple((pool, min(amount, limits[pool])) for pool, amount in job.claims))


def build(name, seconds=1.0, needs=()):
    return Job(
        name, ((BUILD_SLOTS, 1),), seconds, needs=needs, kind="image", subject=name.removeprefix("image:")
    )


def names(jobs):
    return [job.name for job in jobs]


def random_suite(seed, most_lanes=30):
    """Jobs of every kind, shuffled, and their limits."""
    rng = Random(seed)
    pools = {f"pool{index}": rng.randint(1, 5) for index in range(4)}
    limits = limits_of(rng.randint(1, 6), **pools)
    limits |= {pool: rng.randint(1, 6) for pool in (WEIGHT_POOL, TAIL_SLOTS, BUILD_SLOTS)}
    builds = []

    def name_list(items):
        return tuple(item for item in items if rng.random() < 0.25)

    for index in range(rng.randint(0, 4)):
        builds.append(build(f"image:{index}", rng.uniform(0.1, 5), name_list(names(builds))))
    jobs = []
    for index in range(rng.randint(1, most_lanes)):
        stage = rng.choices(["main", "tail", "final"], [8, 2, 1])[0]
        job = lane(f"lane-{index}", rng.uniform(0.1, 9), rng.choice([1, 1, 2, 3, 7]), name_list(pools), stage)
        job = replace(clamped(job, limits), needs=name_list(names(builds)), urgent=rng.random() < 0.05)
        jobs.append(exclusive(job, limits) if rng.random() < 0.05 else job)
    needed = {need for job in jobs for need in job.needs}
    for job in reversed(builds):
        if job.name in needed:
            needed.update(job.needs)
            jobs.append(job)
    rng.shuffle(jobs)
    return jobs, limits


def workloads(live):
    """Each packing workload as its jobs, default limits and real durations."""
    paths = sorted(WORKLOADS.glob("*.toml"))
    if not paths:
        pytest.skip("the packing workloads are absent")
    for path in paths:
        registry = tomllib.loads(path.read_text())
        providers = {f"live:{name}": entry["limit"] for name, entry in registry["providers"].items()}
        limits = limits_of(10, service=7, live=9, **registry["pools"], **providers)
        jobs, durations = [], {}
        for name, entry in registry["lanes"].items():
            live_pools = [f"live:{provider}" for provider in entry.get("providers", [])]
            if live or not live_pools:
                pools = entry.get("pools", []) + (["live", *live_pools] if live_pools else [])
                seconds = int(entry["estimate"].removesuffix("ms")) / 1000
                jobs.append(clamped(lane(name, seconds, entry["weight"], pools), limits))
                durations[name] = float(entry["run"].removeprefix("sleep "))
        yield jobs, limits, durations
