"""One frame of the live view: progress, pools, what runs and what waits."""

from collections import Counter
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from dockerlanes.durations import format_duration
from dockerlanes.reports.forecast import Forecast
from dockerlanes.reports.verdict import Tone, tone_of
from dockerlanes.store import events
from dockerlanes.store.record import Record
from dockerlanes.store.results import now
from dockerlanes.text import one_line

if TYPE_CHECKING:
    from dockerlanes.reports.display import RunView

STYLES: dict[Tone, str] = {"good": "green", "warn": "yellow", "bad": "bold red", "quiet": "dim", "normal": ""}
_TALLIED: dict[Tone, str] = {"good": "passed", "warn": "flaky", "bad": "failed", "quiet": "stopped"}
_GAUGE_CELLS = 8
_WAITING_ROWS = 3


class Dashboard:
    def __init__(self, record: Record, view: "RunView") -> None:
        self._record = record
        self._view = view
        self._forecast = Forecast(record.start)
        self._tally: Counter[Tone] = Counter()
        self._backing_off: dict[str, events.AttemptEnded] = {}
        claimed = {pool for job in record.start.jobs for pool, _ in job.claims}
        self._pools = {pool: limit for pool, limit in record.start.limits.items() if pool in claimed}

    def note(self, event: events.Event) -> None:
        match event:
            case events.PhaseStarted():
                self._forecast.strike(event.name)
            case events.PhaseEnded():
                self._forecast.strike(event.phase.name)
            case events.AttemptEnded(again_in=float()):
                self._backing_off[event.lane] = event
            case events.AttemptStarted() | events.AttemptEnded() | events.LaneAbandoned():
                self._forecast.strike(event.lane)
                self._backing_off.pop(event.lane, None)
                if lane := self._record.results.get(event.lane):
                    self._tally[tone_of(lane.outcome)] += 1

    def render(self, width: int, height: int) -> RenderableType:
        record, at = self._record, now()
        began = record.building | {lane: start.at for lane, start in record.running.items()}
        elapsed = {name: max((at - moment).total_seconds(), 0) for name, moment in began.items()}
        head = [self._progress(elapsed, width), *self._gauges(width, max(height // 6, 1))]
        waiting = self._waiting(min(_WAITING_ROWS, height // 5))
        room = max(height - len(head) - len(waiting), 1)
        shown = list(elapsed)[: room if len(elapsed) <= room else room - 1]
        more = (
            [_row((f"  and {len(elapsed) - len(shown)} more running", "dim"))] if shown != [*elapsed] else []
        )
        active = [self._active({name: elapsed[name] for name in shown}, width)] if shown else []
        return Group(*head, *active, *more, *waiting)

    def _progress(self, elapsed: dict[str, float], width: int) -> Text:
        record = self._record
        ended, total = len(record.results) + len(record.not_run), len(record.selected)
        left = self._forecast.seconds_left(elapsed, halted=record.halt is not None)
        if record.halt and record.halt.cancel:
            outlook = ", stopping"
        else:
            outlook = f", ~{_clock(left)} left" if left and left >= 1 else ""
        facts = _row((f" {ended}/{total}", "bold"))
        for tone, word in _TALLIED.items():
            if self._tally[tone]:
                facts.append(f" {self._tally[tone]} {word}", STYLES[tone])
        facts.append(f"  {_clock((now() - record.start.at).total_seconds())}{outlook}")
        cells = min(max(width - facts.cell_len, 0), width // 4)
        return _row(_bar(ended / max(total, 1), cells, "red" if self._tally["bad"] else "green"), facts)

    def _gauges(self, width: int, most_rows: int) -> list[Text]:
        used, pools = self._view.in_use, self._pools
        rows = self._gauge_rows(list(pools), width)
        if len(rows) > most_rows:
            fullest = sorted(pools, key=lambda pool: -used.get(pool, 0) / pools[pool])
            rows = self._gauge_rows(fullest, width)
        return rows[:most_rows]

    def _gauge_rows(self, pools: list[str], width: int) -> list[Text]:
        rows: list[Text] = []
        in_use = self._view.in_use
        for pool in pools:
            used, limit = in_use.get(pool, 0), self._pools[pool]
            bar = _bar(used / limit, min(limit, _GAUGE_CELLS), "yellow" if used >= limit else "cyan")
            gauge = _row((f"{pool} ", "dim"), bar, f" {used:>{len(str(limit))}}/{limit}")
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
            job, start = self._forecast.jobs.get(name), record.running.get(name)
            job = None if job and job.guessed else job
            attempt = f" #{start.attempt}" if start and start.attempt > 1 else ""
            wait = record.waiting.get(name)
            table.add_row(
                _row((f"  {name}", "bold" if start else "cyan"), (attempt, "yellow")),
                _row((_clock(seconds), "yellow" if job and seconds > job.estimate + 1 else "")),
                _row((f"/ {_clock(max(job.estimate, 1))}" if job else "", "dim")),
                _row((one_line(wait or self._view.last_line(name))[:width], "yellow" if wait else "dim")),
            )
        return table

    def _waiting(self, most_rows: int) -> list[Text]:
        record = self._record
        if record.halt:
            return [_row((f"  halted: {one_line(record.halt.reason)}", "yellow"))]
        reasons = {lane: reason for lane, reason in record.waiting.items() if lane not in record.running}
        for lane, ended in self._backing_off.items():
            if (pause := (ended.again_in or 0) - (now() - ended.at).total_seconds()) > 0:
                reasons[lane] = f"tries again in {_clock(pause + 0.5)}"
        for job, reason in self._view.blocked(most_rows):
            reasons.setdefault(job.name, reason)
        return [
            _row(("  next ", "dim"), name, (f": {one_line(reasons[name])}", "dim"))
            for name in list(reasons)[:most_rows]
        ]


def _row(*parts: str | Text | tuple[str, str]) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def _bar(share: float, cells: int, style: str) -> Text:
    """Full and empty cells differ in shape, so that it reads without colour."""
    full = min(max(int(share * cells), share > 0), cells)
    return _row(("█" * full, style), ("░" * (cells - full), "dim"))


def _clock(seconds: float) -> str:
    return format_duration(round(seconds)) if seconds > 0.5 else "0s"
