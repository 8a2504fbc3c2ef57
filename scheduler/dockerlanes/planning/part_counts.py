"""Chooses the number of parts for `split = "auto"`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, fsum, inf

from dockerlanes.model.file_times import FileTimes
from dockerlanes.model.jobs import Job, Limits
from dockerlanes.planning.deal import LONGEST_LIST_BYTES, list_bytes
from dockerlanes.planning.graph import SHORTEST_SECONDS
from dockerlanes.planning.order import prioritise

# Each part costs its set-up again, so more parts must shorten the run by this factor.
_WORTHWHILE = 1.03
# Parts are planned to use at most this share of their timeout, and of $LANE_FILES.
_HEADROOM = 0.5
# Tests with no history may compute, and then each part beyond the CPUs only adds its set-up. Or they may wait.
_UNTIMED_PARTS_PER_CPU = 2


@dataclass(frozen=True)
class AutoSplit:
    files: Sequence[str]
    times: FileTimes
    timeout: float
    # Its parts start from a snapshot. Each then starts a database and an application, so set-up is dear.
    starts_slowly: bool = False


@dataclass(frozen=True, slots=True)
class Work:
    """The seconds of a split: what each part costs, what the parts divide, and the file that none can divide."""

    fixed: float
    total: float
    longest: float

    def part_seconds(self, parts: int) -> list[float]:
        first = max(self.total / parts, self.longest)
        others = [(self.total - first) / (parts - 1) for _ in range(parts - 1)]
        return [max(self.fixed + seconds, SHORTEST_SECONDS) for seconds in (first, *others)]


def part_counts(
    splits: Mapping[str, AutoSplit],
    jobs: Sequence[Job],
    limits: Limits,
    *,
    shards: int = 1,
    stagger: float = 0,
    cpus: float = inf,
) -> dict[str, int]:
    """Return the fewest parts with which the run is about as short as it can be. Each split is one of `jobs`."""
    slots = {job.name: shards * _at_once(job, limits) for job in jobs if job.name in splits}
    works = {name: _work(split) for name, split in splits.items() if split.times.seconds}
    least = {name: _least_parts(split, works.get(name)) for name, split in splits.items()}

    def within_limits(name: str, wanted: int) -> int:
        return max(1, min(max(wanted, least[name]), len(splits[name].files)))

    def without_times(name: str) -> int:
        most = shards * cpus * (1 if splits[name].starts_slowly else _UNTIMED_PARTS_PER_CPU)
        return within_limits(name, ceil(min(slots[name], most) / len(splits)))

    untimed = {name: without_times(name) for name in splits if name not in works}
    if not works:
        return untimed
    # Parts of about one length pack best, so the count of the longest split decides those of the others.
    longest = max(works, key=lambda name: works[name].total)
    all_shards = {pool: limit * shards for pool, limit in limits.items()}
    # Builds may come from a cache, and a guess is no reason to leave slots idle.
    lanes = {job.name for job in jobs if job.is_lane}
    guess = works[longest].total / slots[longest]
    jobs = [
        replace(
            job,
            needs=tuple(need for need in job.needs if need in lanes),
            estimate=min(job.estimate, guess) if job.guessed else job.estimate,
        )
        for job in jobs
        if job.is_lane
    ]
    predicted: list[tuple[dict[str, int], float]] = []
    for count in _candidates(slots[longest]):
        length = works[longest].total / count or 1
        counts = {name: within_limits(name, round(work.total / length)) for name, work in works.items()}
        if not predicted or counts != predicted[-1][0]:
            seconds = {name: works[name].part_seconds(parts) for name, parts in counts.items()}
            schedule = prioritise(
                divided(jobs, seconds), all_shards, "longest-first", stagger=stagger / shards
            )[1]
            predicted.append((counts, schedule.makespan))
    best = min(makespan for _, makespan in predicted)
    return untimed | next(counts for counts, makespan in predicted if makespan <= best * _WORTHWHILE)


def divided(jobs: Sequence[Job], seconds: Mapping[str, Sequence[float]]) -> list[Job]:
    """Replace each job in `seconds` by parts of those lengths."""
    # No real name has a space.
    names = {name: [f"{name} {number}" for number in range(len(each))] for name, each in seconds.items()}
    found = []
    for whole in jobs:
        job = whole
        if not names.keys().isdisjoint(job.needs):
            job = replace(job, needs=tuple(part for need in job.needs for part in names.get(need, [need])))
        parts = zip(names.get(job.name, ()), seconds.get(job.name, ()), strict=True)
        found += [replace(job, name=name, estimate=estimate) for name, estimate in parts] or [job]
    return found


def _at_once(job: Job, limits: Limits) -> int:
    return min(limits[pool] // amount for pool, amount in job.claims)


def _work(split: AutoSplit) -> Work:
    costs = split.times.costs(split.files).values()
    return Work(split.times.overhead.fixed, fsum(costs), max(costs, default=0))


def _least_parts(split: AutoSplit, work: Work | None) -> int:
    for_list = ceil(list_bytes(split.files) / (LONGEST_LIST_BYTES * _HEADROOM))
    if not work or not work.longest:
        return for_list
    return max(for_list, ceil(work.total / max(split.timeout * _HEADROOM - work.fixed, work.longest)))


def _candidates(slots: int) -> list[int]:
    """List counts up to the slots, ever further apart. Multiples of them fill the gaps between other lanes."""
    counts = [1]
    while counts[-1] < slots:
        counts.append(min(counts[-1] + 1 + counts[-1] // 5, slots))
    return [*counts, 2 * slots, 3 * slots]
