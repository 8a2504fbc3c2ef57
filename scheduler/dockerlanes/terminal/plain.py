"""Shows a run as plain lines, for pipes and CI logs. The other displays extend it."""

from collections.abc import Callable

from dockerlanes.model import events
from dockerlanes.model.results import Summary, now
from dockerlanes.registry.settings import Options
from dockerlanes.reports.summary_text import Problem
from dockerlanes.store.record import RunRecord
from dockerlanes.terminal import messages
from dockerlanes.terminal.messages import Line
from dockerlanes.terminal.stderr_writer import STREAM_BACKLOG, StderrWriter
from dockerlanes.terminal.verbose_output import LineBuffer, prefix_lines
from dockerlanes.terminal.waiting import WaitingJobs
from dockerlanes.util.durations import format_duration
from dockerlanes.util.text import one_line, plain

# Returns the latest line of output of a running job.
LastLine = Callable[[str], str]

_IDLE_INTERVAL = 3600.0
_CASES_SHOWN = 5
_STATUS_ROWS = 30
_STATUS_LAST_LINE = 120


class PlainDisplay:
    def __init__(self, record: RunRecord, options: Options, last_line: LastLine) -> None:
        self.interval = options.status_interval or _IDLE_INTERVAL
        self._record = record
        self._last_line = last_line
        self._waiting = WaitingJobs(record)
        self._stderr = StderrWriter()
        self._tail_lines = options.failure_tail_lines
        self._shows_status = options.status_interval > 0
        self._lines = LineBuffer() if options.verbose else None
        # Notices with commands in them, which will have scrolled away by the end.
        self._repeated_notices: list[events.Notice] = []

    def show(self, event: events.Event) -> None:
        self._waiting.apply(event)
        if self._lines and isinstance(event, events.AttemptEnded | events.PhaseEnded):
            name = event.lane if isinstance(event, events.AttemptEnded) else event.phase.name
            self._stream(self._lines.finish(name))
        if line := messages.line_for(self._record, event):
            problem = messages.problem_in(self._record, event)
            details = messages.details(event)
            if details and isinstance(event, events.Notice):
                self._repeated_notices.append(event)
            failure = self._failure_details(problem) if problem else ""
            self._stderr.write(self._render([line, *details]) + failure)

    def tick(self) -> None:
        record, at = self._record, now()
        if not self._shows_status or record.end:
            return
        active = [*record.building.items(), *((lane, start.at) for lane, start in record.running.items())]
        ended = len(record.results) + len(record.not_run)
        waiting = len(record.selected) - ended - len(record.running)
        status = f"{ended}/{len(record.selected)} ended, {len(record.running)} running, {waiting} waiting"
        status += f", {len(record.building)} building" if record.building else ""
        lines = [messages.timed_line(record, at, "status", status)]
        for name, began in active[:_STATUS_ROWS]:
            doing = one_line(record.waiting.get(name) or self._last_line(name))[:_STATUS_LAST_LINE]
            elapsed = format_duration((at - began).total_seconds())
            lines.append(Line(f"      running   {name} for {elapsed}" + (f" | {doing}" if doing else "")))
        for name, reason in self._waiting.first(1):
            lines.append(Line(f"      next      {name}: {one_line(reason)}"))
        self._stderr.write(self._render(lines))

    def echo(self, job: str, chunk: bytes) -> None:
        if self._lines:
            self._stream(self._lines.feed(job, chunk))

    def close(self, summary: Summary | None) -> None:
        halt = self._record.halt
        # A cancelled run exits at once, even if its output has not been read.
        wait = summary is not None and summary.status != "interrupted" and not (halt and halt.cancel)
        self._stderr.close(self._closing_text(summary) if summary else "", wait_for_reader=wait)

    def _closing_text(self, summary: Summary) -> str:
        folder, arguments = self._record.folder, self._record.start.registry_arguments
        return self._render(messages.closing_lines(summary, folder, arguments, self._repeated_notices))

    def _failure_details(self, problem: Problem) -> str:
        rerun = [Line(f"      rerun: {problem.rerun_command}")] if problem.rerun_command else []
        tail = problem.tail(self._record.folder, self._tail_lines)
        log = self._format_tail(problem, prefix_lines("     ", tail)) if tail else ""
        return log + self._render([*messages.case_lines(problem, _CASES_SHOWN), *rerun])

    def _format_tail(self, problem: Problem, tail: str) -> str:
        return tail

    def _render(self, lines: list[Line]) -> str:
        return "".join(f"{plain(line.text)}\n" for line in lines)

    def _stream(self, output: str) -> None:
        if output:
            self._stderr.write(output, STREAM_BACKLOG)
