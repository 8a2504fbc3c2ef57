"""Draws one frame of the live view: progress, the time left, pool use, running jobs and waiting jobs."""

from collections import Counter
from collections.abc import Mapping

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from dockerlanes.model import events
from dockerlanes.model.costs import amount_text
from dockerlanes.model.events import RunStarted
from dockerlanes.model.results import now
from dockerlanes.reports.summary_text import Tone, tone_of
from dockerlanes.store.record import RunRecord
from dockerlanes.terminal.plain import LastLine
from dockerlanes.terminal.waiting import WaitingJobs
from dockerlanes.util.durations import format_duration
from dockerlanes.util.text import one_line

STYLES: dict[Tone, str] = {"good": "green", "warn": "yellow", "bad": "bold red", "quiet": "dim", "normal": ""}
_COUNT_LABELS: dict[Tone, str] = {"good": "passed", "warn": "flaky", "bad": "failed", "quiet": "stopped"}
_GAUGE_CELLS = 8
_WAITING_ROWS = 3


class Dashboard:
    def __init__(self, record: RunRecord, waiting: WaitingJobs, last_line: LastLine) -> None:
        self._record = record
        self._waiting = waiting
        self._last_line = last_line
        self._time_left = TimeLeft(record.start)
        self._counts: Counter[Tone] = Counter()
        claimed = {pool for job in record.start.jobs for pool, _ in job.claims}
        self._pools = {pool: limit for pool, limit in record.start.limits.items() if pool in claimed}

    def apply(self, event: events.Event) -> None:
        match event:
            case events.PhaseStarted():
                self._time_left.remove(event.name)
            case events.PhaseEnded():
                self._time_left.remove(event.phase.name)
            case events.AttemptStarted() | events.AttemptEnded() | events.LaneAbandoned():
                self._time_left.remove(event.lane)
                if lane := self._record.results.get(event.lane):
                    self._counts[tone_of(lane.outcome)] += 1

    def render(self, width: int, height: int) -> RenderableType:
        record, at = self._record, now()
        began = record.building | {lane: start.at for lane, start in record.running.items()}
        elapsed = {name: max((at - moment).total_seconds(), 0) for name, moment in began.items()}
        head = [self._progress(elapsed, width), *self._gauges(width, max(height // 6, 1))]
        waiting = self._waiting_rows(min(_WAITING_ROWS, height // 5))
        room = max(height - len(head) - len(waiting), 1)
        shown = list(elapsed)[: room if len(elapsed) <= room else room - 1]
        hidden = len(elapsed) - len(shown)
        more = [_row((f"  and {hidden} more running", "dim"))] if hidden else []
        active = [self._active({name: elapsed[name] for name in shown}, width)] if shown else []
        return Group(*head, *active, *more, *waiting)

    def _progress(self, elapsed: dict[str, float], width: int) -> Text:
        record = self._record
        ended, total = len(record.results) + len(record.not_run), len(record.selected)
        left = self._time_left.seconds_left(elapsed, halted=record.halt is not None)
        if record.halt and record.halt.cancel:
            remaining = ", stopping"
        else:
            remaining = f", ~{_clock(left)} left" if left and left >= 1 else ""
        facts = _row((f" {ended}/{total}", "bold"))
        for tone, word in _COUNT_LABELS.items():
            if self._counts[tone]:
                facts.append(f" {self._counts[tone]} {word}", STYLES[tone])
        facts.append(f"  {_clock((now() - record.start.at).total_seconds())}{remaining}")
        cells = min(max(width - facts.cell_len, 0), width // 4)
        return _row(_bar(ended / max(total, 1), cells, "red" if self._counts["bad"] else "green"), facts)

    def _gauges(self, width: int, most_rows: int) -> list[Text]:
        used, pools = self._record.pools.in_use(), self._pools
        rows = self._gauge_rows(list(pools), width)
        if len(rows) > most_rows:
            fullest = sorted(pools, key=lambda pool: -used[pool] / pools[pool])
            rows = self._gauge_rows(fullest, width)
        return rows[:most_rows]

    def _gauge_rows(self, pools: list[str], width: int) -> list[Text]:
        rows: list[Text] = []
        in_use = self._record.pools.in_use()
        for pool in pools:
            used, limit = in_use[pool], self._pools[pool]
            bar = _bar(min(used / limit, 1), min(limit, _GAUGE_CELLS), "yellow" if used >= limit else "cyan")
            most = amount_text(pool, limit)
            gauge = _row((f"{pool} ", "dim"), bar, f" {amount_text(pool, used):>{len(most)}}/{most}")
            if rows and rows[-1].cell_len + 2 + gauge.cell_len <= width:
                rows[-1].append("  ").append(gauge)
            else:
                rows.append(gauge)
        return rows

    def _active(self, elapsed: dict[str, float], width: int) -> Table:
        record = self._record
        table = Table.grid(
            Column(no_wrap=True, max_width=width * 2 // 5),
            Column(no_wrap=True, justify="right", min_width=6),
            Column(no_wrap=True, min_width=8),
            Column(no_wrap=True, ratio=1),
            padding=(0, 1),
            expand=True,
        )
        for name, seconds in elapsed.items():
            job, start = self._time_left.jobs.get(name), record.running.get(name)
            job = None if job and job.guessed else job
            attempt = f" #{start.attempt}" if start and start.attempt > 1 else ""
            wait = record.waiting.get(name)
            table.add_row(
                _row((f"  {name}", "bold" if start else "cyan"), (attempt, "yellow")),
                _row((_clock(seconds), "yellow" if job and seconds > job.estimate + 1 else "")),
                _row((f"/ {_clock(max(job.estimate, 1))}" if job else "", "dim")),
                _row((one_line(wait or self._last_line(name))[:width], "yellow" if wait else "dim")),
            )
        return table

    def _waiting_rows(self, most_rows: int) -> list[Text]:
        if halt := self._record.halt:
            return [_row((f"  halted: {one_line(halt.reason)}", "yellow"))]
        return [
            _row(("  next ", "dim"), name, (f": {one_line(reason)}", "dim"))
            for name, reason in self._waiting.first(most_rows)
        ]


def _row(*parts: str | Text | tuple[str, str]) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def _bar(share: float, cells: int, style: str) -> Text:
    """Draw a bar whose full and empty cells differ in shape, so that it reads without colour."""
    full = min(max(int(share * cells), share > 0), cells)
    return _row(("█" * full, style), ("░" * (cells - full), "dim"))


def _clock(seconds: float) -> str:
    return format_duration(round(seconds)) if seconds > 0.5 else "0s"


class TimeLeft:
    """Estimates the time that a run has left, cheaply enough for every frame."""

    def __init__(self, start: RunStarted) -> None:
        self.jobs = {job.name: job for job in start.jobs}
        self._limits = start.limits
        self._unstarted = set(self.jobs)
        self._guessed = {job.name for job in start.jobs if job.guessed}
        self._by_length = sorted(start.jobs, key=lambda job: job.estimate)
        self._load: dict[str, float] = {}
        for job in start.jobs:
            for pool, amount in job.claims:
                self._load[pool] = self._load.get(pool, 0) + amount * job.estimate
        # What the plan's simulation added to the bound: stages, builds and imperfect packing.
        self._slack = max(start.estimate_seconds - self._bound({}), 0)

    def remove(self, name: str) -> None:
        """Remove a job that has started, or never will, from the work to come."""
        if name in self._unstarted:
            self._unstarted.remove(name)
            for pool, amount in self.jobs[name].claims:
                self._load[pool] -= amount * self.jobs[name].estimate

    def seconds_left(self, elapsed: Mapping[str, float], *, halted: bool) -> float | None:
        """Estimate from the seconds that each running job has taken. Return None if a duration is unknown."""
        if not self._guessed.isdisjoint(elapsed) or not (halted or self._guessed.isdisjoint(self._unstarted)):
            return None
        rest = {
            name: max(job.estimate - elapsed[name], 0) for name in elapsed if (job := self.jobs.get(name))
        }
        if halted or not self._unstarted:
            return max(rest.values(), default=0)
        return self._bound(rest) + self._slack * len(self._unstarted) / len(self.jobs)

    def _bound(self, rest: Mapping[str, float]) -> float:
        while self._by_length and self._by_length[-1].name not in self._unstarted:
            self._by_length.pop()
        load = dict(self._load)
        for name, seconds in rest.items():
            for pool, amount in self.jobs[name].claims:
                load[pool] += amount * seconds
        drains = [load.get(pool, 0) / limit for pool, limit in self._limits.items()]
        return max([0, *drains, *rest.values(), *(job.estimate for job in self._by_length[-1:])])
