"""Estimates how long each split would take with more or fewer parts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from dockerlanes.model.file_times import FileTimes
from dockerlanes.model.jobs import Job
from dockerlanes.model.results import LaneResult, Summary
from dockerlanes.planning.part_counts import Work, divided
from dockerlanes.store.file_times import after_lanes


@dataclass(frozen=True)
class SplitWork:
    name: str
    # The parts that ran, and how many the split has. A shard has only some.
    lanes: Sequence[str]
    parts: int
    auto: bool
    work: Work
    # Empty for a split whose runner divides the tests itself.
    files: Collection[str]
    longest_file: str | None

    def jobs_with(self, jobs: Sequence[Job], times: int, work: Work | None = None) -> list[Job]:
        """Replace its parts among `jobs` by balanced ones, `times` as many."""
        count = min(times * len(self.lanes), len(self.files) or times * len(self.lanes))
        first, *others = self.lanes
        kept = [
            replace(job, needs=tuple(first if need in others else need for need in job.needs))
            for job in jobs
            if job.name not in others
        ]
        return divided(kept, {first: (work or self.work).part_seconds(count)})


def split_works(summary: Summary) -> list[SplitWork]:
    parts: dict[str, list[LaneResult]] = {}
    for lane in summary.lanes:
        if lane.split and not lane.focused:
            parts.setdefault(lane.split, []).append(lane)
    found = []
    for name, split in (summary.splits or {}).items():
        if lanes := parts.get(name):
            files = [path for lane in lanes for path in lane.files or ()]
            times = after_lanes(FileTimes(), lanes, files, "") if files else FileTimes()
            costs = times.costs(times.seconds)
            longest = max(costs, key=costs.__getitem__, default=None)
            fixed = times.overhead.fixed
            total = max(sum(lane.elapsed_seconds - fixed for lane in lanes), 0)
            work = Work(fixed, total, min(costs.get(longest or "", 0), total))
            names = [lane.name for lane in lanes]
            found.append(SplitWork(name, names, split.parts, bool(split.auto), work, files, longest))
    return found
