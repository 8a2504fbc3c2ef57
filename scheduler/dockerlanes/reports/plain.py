"""The display for pipes and CI logs: lines that are only ever added. The other displays build on it."""

from typing import TYPE_CHECKING

from dockerlanes.durations import format_duration
from dockerlanes.reports import narration
from dockerlanes.reports.echo import Echo, marked
from dockerlanes.reports.narration import Line
from dockerlanes.reports.outlet import STREAM_BACKLOG, Outlet
from dockerlanes.reports.verdict import Problem
from dockerlanes.store import events
from dockerlanes.store.record import Record
from dockerlanes.store.results import Summary, now
from dockerlanes.text import one_line, plain

if TYPE_CHECKING:
    from dockerlanes.reports.display import RunView

_IDLE_INTERVAL = 3600.0
_STATUS_ROWS = 30
_STATUS_LAST_LINE = 120


class PlainDisplay:
    def __init__(
        self,
        record: Record,
        view: "RunView",
        outlet: Outlet,
        tail_lines: int,
        status_interval: float,
        verbose: bool,
    ) -> None:
        self.interval = status_interval or _IDLE_INTERVAL
        self._record = record
        self._view = view
        self._outlet = outlet
        self._tail_lines = tail_lines
        self._tells_status = status_interval > 0
        self._echo = Echo() if verbose else None
        # Notices with commands in them, which will have scrolled away by the end.
        self._reminders: list[events.Notice] = []

    def show(self, event: events.Event) -> None:
        if self._echo and isinstance(event, events.AttemptEnded | events.PhaseEnded):
            name = event.lane if isinstance(event, events.AttemptEnded) else event.phase.name
            self._stream(self._echo.finish(name))
        if line := narration.line_for(self._record, event):
            problem = narration.problem_in(self._record, event)
            details = narration.details(event)
            if details and isinstance(event, events.Notice):
                self._reminders.append(event)
            self._outlet.write(self._render([line, *details]) + (self._explain(problem) if problem else ""))

    def tick(self) -> None:
        record, at = self._record, now()
        if not self._tells_status or record.end:
            return
        active = [*record.building.items(), *((lane, start.at) for lane, start in record.running.items())]
        ended = len(record.results) + len(record.not_run)
        waiting = len(record.selected) - ended - len(record.running)
        status = f"{ended}/{len(record.selected)} ended, {len(record.running)} running, {waiting} waiting"
        status += f", {len(record.building)} building" if record.building else ""
        lines = [narration.stamped(record, at, "status", status)]
        for name, began in active[:_STATUS_ROWS]:
            doing = one_line(record.waiting.get(name) or self._view.last_line(name))[:_STATUS_LAST_LINE]
            elapsed = format_duration((at - began).total_seconds())
            lines.append(Line(f"      running   {name} for {elapsed}" + (f" | {doing}" if doing else "")))
        for job, reason in self._view.blocked(1):
            lines.append(Line(f"      next      {job.name}: {one_line(reason)}"))
        self._outlet.write(self._render(lines))

    def echo(self, lane: str, chunk: bytes) -> None:
        if self._echo:
            self._stream(self._echo.feed(lane, chunk))

    def close(self, summary: Summary | None) -> None:
        halt = self._record.halt
        # Whoever stopped the run wants it gone, even if nobody reads.
        patient = summary is not None and summary.status != "interrupted" and not (halt and halt.cancel)
        self._outlet.close(self._closing(summary) if summary else "", patient=patient)

    def _closing(self, summary: Summary) -> str:
        folder, arguments = self._record.folder, self._record.start.registry_arguments
        return self._render(narration.closing_lines(summary, folder, arguments, self._reminders))

    def _explain(self, problem: Problem) -> str:
        rerun = [Line(f"      rerun: {problem.rerun_command}")] if problem.rerun_command else []
        tail = problem.tail(self._record.folder, self._tail_lines)
        return (self._quote(problem, marked("     ", tail)) if tail else "") + self._render(rerun)

    def _quote(self, problem: Problem, tail: str) -> str:
        return tail

    def _render(self, lines: list[Line]) -> str:
        return "".join(f"{plain(line.text)}\n" for line in lines)

    def _stream(self, output: str) -> None:
        if output:
            self._outlet.write(output, STREAM_BACKLOG)
