"""Formats a line for each event of a run, and the run's closing lines."""

import shlex
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from dockerlanes.model import events
from dockerlanes.model.results import Phase, Summary
from dockerlanes.reports import measurement_text, summary_text
from dockerlanes.reports.summary_text import Problem, Tone, reason_of, tone_of, words
from dockerlanes.store.record import RunRecord
from dockerlanes.terminal.tables import table
from dockerlanes.util.durations import format_duration
from dockerlanes.util.text import name_list, one_line, plural

_MOST_LISTED = 50


class Line(NamedTuple):
    text: str
    tone: Tone = "normal"


def timed_line(record: RunRecord, at: datetime, label: str, text: str, tone: Tone = "normal") -> Line:
    minutes, seconds = divmod(max(int((at - record.start.at).total_seconds()), 0), 60)
    label = label.upper() if tone == "bad" else label
    return Line(f"{minutes:02}:{seconds:02} {label:<9} {one_line(text)}", tone)


def line_for(record: RunRecord, event: events.Event) -> Line | None:
    parts = _describe(record, event)
    return timed_line(record, event.at, *parts) if parts else None


def details(event: events.Event) -> list[Line]:
    """Return the lines of a notice after its first, such as commands to copy."""
    rest = event.message.splitlines()[1:] if isinstance(event, events.Notice) else []
    return [Line(f"      {one_line(line)}") for line in rest]


def case_lines(problem: Problem, most: int) -> list[Line]:
    tone = tone_of(problem.cases[0].outcome) if problem.cases else "normal"
    return [Line(f"      {line}", "normal" if line[0] == " " else tone) for line in problem.case_lines(most)]


def problem_in(record: RunRecord, event: events.Event) -> Problem | None:
    """Return the failure that this event makes final, if any."""
    match event:
        case events.AttemptEnded() | events.LaneAbandoned():
            lane = record.results.get(event.lane)
            if lane and not lane.passed and lane.outcome != "cancelled":
                return Problem.of_lane(lane)
        case events.PhaseEnded() if event.phase.status == "failed":
            return Problem.of_phase(event.phase)
    return None


def _describe(record: RunRecord, event: events.Event) -> tuple[str, str, Tone] | None:
    """Return the label, text and tone of an event's line, or None if it has no line."""
    match event:
        case events.AttemptStarted():
            return "start", event.lane + (f" (attempt {event.attempt})" if event.attempt > 1 else ""), "quiet"
        case events.AttemptEnded(again_in=float(delay)):
            result = event.result
            ended = f"{event.lane} attempt {result.attempt} {words(result.outcome)}"
            if result.passed:
                return "repeat", f"{ended} in {format_duration(result.elapsed_seconds)}", "normal"
            return "retry", f"{ended}: {reason_of(result)}; again in {format_duration(delay)}", "warn"
        case events.AttemptEnded() | events.LaneAbandoned() if lane := record.results.get(event.lane):
            progress = f"[{len(record.results)}/{len(record.selected)}]"
            if lane.reused and lane.passed:
                return "reused", f"{lane.name} {progress} {summary_text.origin_text(lane.reused)}", "good"
            text = f"{lane.name} in {format_duration(lane.elapsed_seconds)} {progress} {reason_of(lane)}"
            return lane.outcome, text, tone_of(lane.outcome)
        case events.LaneWaiting(reason=str(reason)):
            return "waiting", f"{event.lane}: {reason}", "normal"
        # Most images are there already.
        case events.PhaseStarted(name=name) | events.PhaseEnded(phase=Phase(name=name, reused=True)) if (
            name.startswith("pull:")
        ):
            return None
        case events.PhaseStarted():
            return "start", event.name, "quiet"
        case events.PhaseEnded():
            return _phase_end(event.phase)
        case events.Notice():
            return "note", event.message.partition("\n")[0], "warn"
        case events.RunHalted():
            effect = "stopping what runs" if event.cancel else "nothing new starts"
            hint = " (--no-fail-fast goes on)" if event.reason.startswith("fail-fast") else ""
            return "halt", f"{event.reason}; {effect}{hint}", "warn"
        case events.RunStarted():
            size = plural(len(event.lanes), "lane") + (f" of shard {event.shard}" if event.shard else "")
            if not any(job.guessed for job in event.jobs):
                size += f", about {format_duration(event.estimate_seconds)}"
            return "run", f"{event.run_id}: {size}", "normal"
    return None


def _phase_end(phase: Phase) -> tuple[str, str, Tone]:
    text = f"{phase.name} in {format_duration(phase.elapsed_seconds)}"
    if phase.status == "passed":
        return "reused" if phase.reused else "done", text, "normal"
    return phase.status, f"{text}: {phase.reason}" if phase.reason else text, tone_of(phase.status)


def closing_lines(
    summary: Summary, folder: Path, arguments: Sequence[str], notices: Sequence[events.Notice] = ()
) -> list[Line]:
    lines = [Line(""), Line(summary_text.headline(summary), summary_text.run_tone(summary))]
    if summary.reason:
        lines.append(Line(f"  reason: {one_line(summary.reason)}"))
    everything = summary_text.problems(summary)
    problems = [problem for problem in everything if problem.outcome != "cancelled"]
    flaky = summary_text.flaky_lanes(summary)
    most_cases = summary_text.cases_each(len(problems) + len(flaky))
    for problem in problems[:_MOST_LISTED]:
        lines.append(Line(f"  {problem.title} ({problem.reason})", tone_of(problem.outcome)))
        lines += case_lines(problem, most_cases)
        if problem.rerun_command:
            lines.append(Line(f"      {problem.rerun_command}"))
    lines += _overflow(len(problems))
    for lane in flaky[:_MOST_LISTED]:
        lines += [Line(f"  {lane.name}: flaky ({lane.reason})", "warn"), *case_lines(lane, most_cases)]
    lines += _overflow(len(flaky))
    lines += _listed(summary_text.notes(summary), "warn")
    cancelled = [problem for problem in everything if problem.outcome == "cancelled"]
    groups = summary_text.group_by_reason("cancelled", cancelled) + summary_text.omitted_groups(summary)
    lines += _listed([f"{words(kind)} ({why}): {name_list(who)}" for kind, why, who in groups])
    lines += [Line(f"  could not remove: {one_line(leftover)}", "bad") for leftover in summary.leftovers]
    for notice in notices[:_MOST_LISTED]:
        lines += [Line("  " + one_line(notice.message.partition("\n")[0]), "warn"), *details(notice)]
    if measured := measurement_text.rows(summary):
        shown = table(measurement_text.HEADER, measured[:_MOST_LISTED])
        lines += [Line(f"  {row}") for row in shown.splitlines()] + _overflow(len(measured))
    lines.append(Line(f"Results: {folder}"))
    if summary.failures or summary.not_run:
        command = ["dockerlanes", "rerun", summary.run_id, *arguments]
        lines.append(Line(f"Rerun:   {shlex.join(command)}"))
    return lines


def _listed(texts: list[str], tone: Tone = "normal") -> list[Line]:
    return [Line(f"  {text}", tone) for text in texts[:_MOST_LISTED]] + _overflow(len(texts))


def _overflow(count: int) -> list[Line]:
    return [Line(f"  and {count - _MOST_LISTED:,} more in report.html")] if count > _MOST_LISTED else []
