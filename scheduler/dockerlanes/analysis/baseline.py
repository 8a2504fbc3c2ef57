"""Compares a run's measurements with those of a baseline."""

from collections import Counter
from dataclasses import dataclass

from dockerlanes.evidence.measurements import LANE_TIME, PEAK_MEMORY, statistics_of
from dockerlanes.model.results import Statistic, StoredModel, Summary

# A smaller rise is noise, whatever its percentage. In seconds and MiB.
_NOISE = {LANE_TIME: 0.1, PEAK_MEMORY: 16}


class Figure(Statistic):
    lane: str


class Baseline(StoredModel):
    """What a comparison needs of the output of `timings --json`."""

    measurements: list[Figure]


@dataclass(frozen=True)
class Change:
    before: Figure
    after: float | None

    def exceeds(self, percent: float) -> bool:
        before, noise = self.before.median, _NOISE.get(self.before.name, 0)
        if self.after is None:
            # A small lane can end before its memory is sampled.
            return self.before.name != PEAK_MEMORY or before > noise
        rise = self.after - before
        return rise > noise and round(rise * 100, 9) >= round(abs(before) * percent, 9)


def figures_of(summary: Summary) -> list[Figure]:
    """List the measurements of the lanes that ran whole and passed.

    Files move between parts, so a split counts as one lane: with their total time, and else their highest figure.
    """
    found: dict[tuple[str, str, str | None], Figure] = {}
    unfinished = {lane.split for lane in summary.not_run} | {
        lane.split
        for lane in summary.lanes
        if not lane.passed or lane.focused or lane.reused or lane.reused_files
    }
    parts = Counter(lane.split for lane in summary.lanes)
    unfinished |= {name for name, split in (summary.splits or {}).items() if parts[name] < split.parts}
    for lane in summary.lanes:
        if not lane.passed or lane.focused or (lane.split and lane.split in unfinished):
            continue
        for each in statistics_of(lane.attempts, with_usage=True):
            figure = Figure(lane=lane.split or lane.name, **dict(each))
            other = found.get(key := (figure.lane, each.name, each.unit))
            if other and each.name == LANE_TIME:
                times = ("mean", "median", "p95", "min", "max")
                figure = figure.model_copy(
                    update={name: round(getattr(each, name) + getattr(other, name), 4) for name in times}
                )
            found[key] = other if other and other.median > figure.median else figure
    return sorted(found.values(), key=lambda each: (each.lane, each.name))


def changes_from(baseline: list[Figure], summary: Summary) -> list[Change]:
    """Pair each figure of the baseline with the run's median. One with a value in a new unit counts as missing."""
    medians = {(each.lane, each.name, each.unit): each.median for each in figures_of(summary)}
    rescaled = {key[:2] for key in medians.keys() - {(each.lane, each.name, each.unit) for each in baseline}}
    medians = {key: median for key, median in medians.items() if key[:2] not in rescaled}
    return [Change(each, medians.get((each.lane, each.name, each.unit))) for each in baseline]
