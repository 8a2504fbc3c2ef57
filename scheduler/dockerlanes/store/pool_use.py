"""Which jobs hold their pools and when, folded from a run's events."""

from collections import Counter
from datetime import datetime

from dockerlanes.model.events import PoolsFreed, PoolsTaken, RunStarted


class PoolUse:
    def __init__(self, start: RunStarted) -> None:
        self._start = start
        self._claims = {job.name: job.claims for job in start.jobs}
        self._finished: list[tuple[str, datetime, datetime]] = []
        # The jobs that hold their pools now, and since when.
        self.holders: dict[str, datetime] = {}

    def apply(self, event: PoolsTaken | PoolsFreed) -> None:
        if isinstance(event, PoolsTaken):
            self.holders[event.job] = event.at
        elif since := self.holders.pop(event.job, None):
            self._finished.append((event.job, since, event.at))

    def in_use(self) -> Counter[str]:
        used: Counter[str] = Counter()
        for job in self.holders:
            used.update(dict(self._claims[job]))
        return used

    def spans(self, end: datetime) -> dict[str, list[tuple[float, float]]]:
        """List when each job held its pools, in seconds since the run began. Open spans last until `end`."""
        spans: dict[str, list[tuple[float, float]]] = {}
        unfinished = [(job, since, end) for job, since in self.holders.items()]
        for job, since, until in self._finished + unfinished:
            spans.setdefault(job, []).append((self._offset(since), self._offset(until)))
        return spans

    def _offset(self, moment: datetime) -> float:
        return round(max((moment - self._start.at).total_seconds(), 0), 3)
