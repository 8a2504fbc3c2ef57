"""Paths through the graph that the jobs' needs form."""

from collections.abc import Sequence
from graphlib import TopologicalSorter

from dockerlanes.model.jobs import Job


def _prerequisites(jobs: Sequence[Job]) -> list[Job]:
    """List the jobs that others need, each after its own needs. Most jobs are not among them."""
    needed = {need for job in jobs for need in job.needs}
    by_name = {job.name: job for job in jobs if job.name in needed}
    sorter = TopologicalSorter({name: job.needs for name, job in by_name.items()})
    return [by_name[name] for name in sorter.static_order()]


def earliest_starts(jobs: Sequence[Job]) -> list[float]:
    """Return for each job the time that its longest chain of needs takes."""
    ends: dict[str, float] = {}
    for job in _prerequisites(jobs):
        ends[job.name] = job.estimate + max((ends[need] for need in job.needs), default=0.0)
    return [max(map(ends.__getitem__, job.needs)) if job.needs else 0.0 for job in jobs]


def all_needs(jobs: Sequence[Job]) -> dict[str, frozenset[str]]:
    """Return for each job all that it needs, directly or not."""
    by_needs: dict[tuple[str, ...], frozenset[str]] = {}
    needed: dict[str, frozenset[str]] = {}
    for job in (*_prerequisites(jobs), *jobs):
        if job.needs not in by_needs:
            by_needs[job.needs] = frozenset(job.needs).union(*(needed[need] for need in job.needs))
        needed[job.name] = by_needs[job.needs]
    return needed


def critical_paths(jobs: Sequence[Job]) -> dict[str, float]:
    """Return for each job the longest chain from its start to the end of a job that waits for it."""
    paths = {job.name: job.estimate for job in jobs}
    estimates = dict(paths)
    for job in (*jobs, *reversed(_prerequisites(jobs))):
        for need in job.needs:
            paths[need] = max(paths[need], estimates[need] + paths[job.name])
    return paths
