"""The lines that tell a run as it happens, and its end."""

import shlex
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from dockerlanes.durations import format_duration
from dockerlanes.reports import verdict
from dockerlanes.reports.verdict import Problem, Tone
from dockerlanes.store import events
from dockerlanes.store.record import Record
from dockerlanes.store.results import Phase, Summary
from dockerlanes.text import counted, one_line, some

_MOST_LISTED = 50
_MOST_NAMES = 8


class Line(NamedTuple):
    text: str
    tone: Tone = "normal"


def stamped(record: Record, at: datetime, label: str, text: str, tone: Tone = "normal") -> Line:
    minutes, seconds = divmod(max(int((at - record.start.at).total_seconds()), 0), 60)
    label = label.upper() if tone == "bad" else label
    return Line(f"{minutes:02}:{seconds:02} {label:<9} {one_line(text)}", tone)


def line_for(record: Record, event: events.Event) -> Line | None:
    if told := _told(record, event):
        return stamped(record, event.at, *told)
    return None


def details(event: events.Event) -> list[Line]:
    """The further lines of a notice, such as commands to copy."""
    rest = event.message.splitlines()[1:] if isinstance(event, events.Notice) else []
    return [Line(f"      {one_line(line)}") for line in rest]


def problem_in(record: Record, event: events.Event) -> Problem | None:
    """The failure that this event makes final."""
    match event:
        case events.AttemptEnded() | events.LaneAbandoned():
            lane = record.results.get(event.lane)
            if lane and not lane.passed and lane.outcome != "cancelled":
                return Problem.of_lane(lane)
        case events.PhaseEnded() if event.phase.status == "failed":
            return Problem.of_phase(event.phase)
    return None


def _told(record: Record, event: events.Event) -> tuple[str, str, Tone] | None:
    match event:
        case events.AttemptStarted():
            return "start", event.lane + (f" (attempt {event.attempt})" if event.attempt > 1 else ""), "quiet"
        case events.AttemptEnded(again_in=float(delay)):
            result = event.result
            ended = f"{event.lane} attempt {result.attempt} {verdict.words(result.outcome)}"
            if result.passed:
                return "repeat", f"{ended} in {format_duration(result.elapsed_seconds)}", "normal"
            return "retry", f"{ended}: {verdict.reason_of(result)}; again in {format_duration(delay)}", "warn"
        case events.AttemptEnded() | events.LaneAbandoned() if lane := record.results.get(event.lane):
            place = f"[{len(record.results)}/{len(record.selected)}]"
            text = f"{lane.name} in {format_duration(lane.elapsed_seconds)} {place} {verdict.reason_of(lane)}"
            return lane.outcome, text, verdict.tone_of(lane.outcome)
        case events.LaneWaiting(reason=str(reason)):
            return "waiting", f"{event.lane}: {reason}", "normal"
        case events.PhaseStarted():
            return "start", event.name, "quiet"
        case events.PhaseEnded():
            return _phase_end(event.phase)
        case events.Notice():
            return "note", event.message.partition("\n")[0], "warn"
        case events.RunHalted():
            sequel = "stopping what runs" if event.cancel else "nothing new starts"
            return "halt", f"{event.reason}; {sequel}", "warn"
        case events.RunStarted():
            size = counted(len(event.lanes), "lane") + (f" of shard {event.shard}" if event.shard else "")
            if not any(job.guessed for job in event.jobs):
                size += f", about {format_duration(event.estimate_seconds)}"
            return "run", f"{event.run_id}: {size}", "normal"
    return None


def _phase_end(phase: Phase) -> tuple[str, str, Tone]:
    text = f"{phase.name} in {format_duration(phase.elapsed_seconds)}"
    if phase.status == "passed":
        return "reused" if phase.reused else "done", text, "normal"
    return phase.status, f"{text}: {phase.reason}" if phase.reason else text, verdict.tone_of(phase.status)


def closing_lines(
    summary: Summary, folder: Path, arguments: Sequence[str], reminders: Sequence[events.Notice] = ()
) -> list[Line]:
    lines = [Line(""), Line(verdict.headline(summary), verdict.run_tone(summary))]
    if summary.reason:
        lines.append(Line(f"  reason: {one_line(summary.reason)}"))
    everything = verdict.problems(summary)
    problems = [problem for problem in everything if problem.outcome != "cancelled"]
    for problem in problems[:_MOST_LISTED]:
        lines.append(Line(f"  {problem.title} ({problem.reason})", verdict.tone_of(problem.outcome)))
        if problem.rerun_command:
            lines.append(Line(f"      {problem.rerun_command}"))
    lines += _rest(len(problems))
    flaky = verdict.flaky_lanes(summary)
    lines += [
        Line(f"  {one_line(lane.name)}: flaky ({verdict.reason_of(lane)})", "warn")
        for lane in flaky[:_MOST_LISTED]
    ]
    lines += _rest(len(flaky))
    cancelled = [problem for problem in everything if problem.outcome == "cancelled"]
    groups = verdict.by_reason("cancelled", cancelled) + verdict.absence_groups(summary)
    lines += [
        Line(f"  {verdict.words(outcome)} ({reason}): {some(names, _MOST_NAMES)}")
        for outcome, reason, names in groups[:_MOST_LISTED]
    ]
    lines += _rest(len(groups))
    lines += [Line(f"  could not remove: {one_line(leftover)}", "bad") for leftover in summary.leftovers]
    for notice in reminders[:_MOST_LISTED]:
        lines += [Line("  " + one_line(notice.message.partition("\n")[0]), "warn"), *details(notice)]
    lines.append(Line(f"Results: {folder}"))
    if summary.failures or summary.not_run:
        command = ["dockerlanes", "rerun", summary.run_id, *arguments]
        lines.append(Line(f"Rerun:   {shlex.join(command)}"))
    return lines


def _rest(count: int) -> list[Line]:
    return [Line(f"  and {count - _MOST_LISTED:,} more in report.html")] if count > _MOST_LISTED else []
