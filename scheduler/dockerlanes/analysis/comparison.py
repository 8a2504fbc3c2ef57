"""Compares two runs, lane by lane."""

from collections import defaultdict
from dataclasses import dataclass

from dockerlanes.model.results import Summary


@dataclass(frozen=True, slots=True)
class Difference:
    """A lane or a phase. A run that did not have it gives None."""

    name: str
    before: float | None
    after: float | None
    outcome_before: str | None
    outcome_after: str | None

    @property
    def change(self) -> float | None:
        return None if self.before is None or self.after is None else round(self.after - self.before, 3)


def compare(before: Summary, after: Summary) -> list[Difference]:
    """List changed outcomes first, then the largest changes of time, then what only one run had."""
    old, new = _measures(before), _measures(after)
    found = [Difference(name, old[name][0], new[name][0], old[name][1], new[name][1]) for name in new | old]
    return sorted(found, key=_rank)


def _rank(each: Difference) -> tuple[bool, bool, float]:
    return each.change is None, each.outcome_before == each.outcome_after, -abs(each.change or 0)


def _measures(summary: Summary) -> dict[str, tuple[float | None, str | None]]:
    measures: dict[str, tuple[float | None, str | None]] = defaultdict(lambda: (None, None))
    measures |= {phase.name: (phase.elapsed_seconds, phase.status) for phase in summary.phases}
    measures |= {lane.name: (lane.elapsed_seconds, lane.outcome) for lane in summary.lanes}
    return measures
