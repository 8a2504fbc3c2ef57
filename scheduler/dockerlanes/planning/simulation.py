"""Simulates a run: the real dispatcher, with a clock that jumps from one job's end to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from operator import itemgetter

from dockerlanes.dispatch.dispatcher import Dispatcher, Stagger
from dockerlanes.model.jobs import Job, Limits


@dataclass(frozen=True, slots=True)
class Schedule:
    makespan: float
    # Seconds from the start of the run, in start order.
    starts: dict[str, float]


def simulate(
    jobs: Sequence[Job], limits: Limits, *, stagger: float = 0, durations: Mapping[str, float] | None = None
) -> Schedule:
    """Run `jobs`, which are in priority order. A job that `durations` lacks takes its estimate."""
    dispatcher = Dispatcher(jobs, limits)
    durations = durations or {}
    starts: dict[str, float] = {}
    running: list[tuple[float, int, str]] = []
    gaps, now = Stagger(stagger), 0.0
    while True:
        while job := dispatcher.take():
            start = gaps.reserve(now) if stagger and job.is_lane else now
            starts[job.name] = start
            heappush(running, (start + durations.get(job.name, job.estimate), len(starts), job.name))
        if not running:
            return Schedule(now, dict(sorted(starts.items(), key=itemgetter(1))))
        # One at a time even when several are due together, as in a real run.
        now, _, name = heappop(running)
        dispatcher.finish(name)
