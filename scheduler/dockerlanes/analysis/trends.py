"""Lanes that are flaky or getting slower, from the learned timings."""

from dataclasses import dataclass
from itertools import groupby
from statistics import median

from dockerlanes.model.results import PASSING
from dockerlanes.model.timings import Timings, passes

_RECENT = 3
_LEAST_EARLIER = 2
_SLOWER_BY = 1.2
_LEAST_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Flaky:
    name: str
    # The runs in which it did not pass at the first attempt.
    bad_runs: int
    # Oldest first.
    outcomes: list[str]


@dataclass(frozen=True, slots=True)
class Slowing:
    name: str
    before: float
    now: float


def flaky(timings: Timings) -> list[Flaky]:
    """List the lanes that passed on a retry, or failed, passed and failed again. One streak is a real failure."""
    found = []
    for name, entry in timings.lanes.items():
        outcomes = [str(outcome) for outcome in entry.get("outcomes", ())]
        streaks = sum(not passed for passed, _ in groupby(outcomes, PASSING.__contains__))
        if "flaky" in outcomes or streaks > 1:
            found.append(Flaky(name, len(outcomes) - outcomes.count("passed"), outcomes))
    return sorted(found, key=lambda lane: (-lane.bad_runs / len(lane.outcomes), lane.name))


def slowing(timings: Timings) -> list[Slowing]:
    """List the lanes whose last few passes were all clearly slower than before. One slow run does not count."""
    found = []
    for name, entry in timings.lanes.items():
        samples = passes(entry)
        earlier, recent = samples[:-_RECENT], samples[-_RECENT:]
        if len(earlier) >= _LEAST_EARLIER:
            before = median(earlier)
            if min(recent) >= max(before * _SLOWER_BY, before + _LEAST_SECONDS):
                found.append(Slowing(name, before, median(recent)))
    return sorted(found, key=lambda lane: (lane.before - lane.now, lane.name))


def usual(timings: Timings) -> list[tuple[str, float]]:
    """List each lane's usual seconds, slowest first. For one that never passed, take its last failure."""
    lanes = [(name, timings.usual_seconds(name) or timings.failed_after(name) or 0) for name in timings.lanes]
    return sorted(lanes, key=lambda lane: -lane[1])
