"""Paths through the graph of builds."""

from collections.abc import Sequence
from graphlib import TopologicalSorter

from dockerlanes.dispatch.jobs import Job


def builds_in_order(jobs: Sequence[Job]) -> list[Job]:
    """The builds, each after those that it needs."""
    builds = {job.name: job for job in jobs if job.stage is None}
    sorter = TopologicalSorter({name: build.needs for name, build in builds.items()})
    return [builds[name] for name in sorter.static_order()]


def earliest_starts(jobs: Sequence[Job]) -> list[float]:
    """For each job, the time that its longest chain of builds takes."""
    ends: dict[str, float] = {}
    for build in builds_in_order(jobs):
        ends[build.name] = build.estimate + max((ends[need] for need in build.needs), default=0.0)
    return [max(map(ends.__getitem__, job.needs)) if job.needs else 0.0 for job in jobs]


def needed_builds(jobs: Sequence[Job]) -> dict[str, frozenset[str]]:
    """For each job, the builds that it needs, directly or not."""
    by_needs: dict[tuple[str, ...], frozenset[str]] = {}
    needed: dict[str, frozenset[str]] = {}
    for job in (*builds_in_order(jobs), *jobs):
        if job.needs not in by_needs:
            by_needs[job.needs] = frozenset(job.needs).union(*(needed[need] for need in job.needs))
        needed[job.name] = by_needs[job.needs]
    return needed


def critical_paths(jobs: Sequence[Job]) -> dict[str, float]:
    """For each build, the longest chain from its start to the end of a lane."""
    builds = builds_in_order(jobs)
    after = {build.name: 0.0 for build in builds}
    for job in (*(job for job in jobs if job.stage), *reversed(builds)):
        for need in job.needs:
            after[need] = max(after[need], job.estimate + after.get(job.name, 0.0))
    return {build.name: build.estimate + after[build.name] for build in builds}
