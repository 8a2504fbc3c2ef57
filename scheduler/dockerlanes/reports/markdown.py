"""Renders a run as Markdown, small enough for a GitHub step summary."""

import re
from collections.abc import Iterator
from pathlib import Path

from dockerlanes.model.results import Summary
from dockerlanes.reports import measurement_text, summary_text
from dockerlanes.reports.summary_text import Problem
from dockerlanes.util.durations import format_duration
from dockerlanes.util.text import name_list, one_line, plural

MOST_BYTES = 1024 * 1024
_MOST_NAMES = 50
_TRUNCATED = "\n_Cut to fit. The run's report.html has the rest._\n"
_TABLE_HEAD = "\n### Slowest first\n\n| Lane | Outcome | Time | Attempts |\n| --- | --- | ---: | ---: |\n"
_ICONS = {"good": "✅", "warn": "⚠️", "bad": "❌", "quiet": "⚪"}
_BACKTICKS = re.compile("`+")


def render(summary: Summary, folder: Path, *, most_bytes: int = MOST_BYTES) -> str:
    """Render the most important blocks first, and stop before the first that does not fit."""
    page: list[str] = []
    room = most_bytes - len(_TRUNCATED)
    for block in _blocks(summary, folder):
        room -= len(block.encode())
        if room < 0:
            return "".join([*page, _TRUNCATED]) if page else ""
        page.append(block)
    return "".join(page)


def _blocks(summary: Summary, folder: Path) -> Iterator[str]:
    yield f"## {_ICONS[summary_text.run_tone(summary)]} {summary_text.headline(summary)}\n"
    for label, fact in (("Run", summary.run_id), ("Shard", summary.shard), ("Reason", summary.reason)):
        if fact:
            yield f"\n{label}: {_code(fact)}\n"
    if summary.leftovers:
        yield f"\n**Could not remove:** {_code(name_list(summary.leftovers, _MOST_NAMES))}\n"
    problems, flaky = summary_text.problems(summary), summary_text.flaky_lanes(summary)
    most_cases = summary_text.cases_each(len(problems) + len(flaky))
    for problem in problems:
        ending = f"{summary_text.words(problem.outcome)} after {format_duration(problem.seconds)}"
        block = f"\n### {_icon(problem.outcome)} {_code(problem.name)} {ending}\n\n{_code(problem.reason)}\n"
        if problem.rerun_command:
            block += _fenced(problem.rerun_command, "sh")
        yield block
        yield from _cases(problem, most_cases)
        if tail := problem.tail(folder, summary_text.tail_lines_each(len(problems))):
            yield f"\n<details><summary>End of the log</summary>\n{_fenced(tail, 'text')}\n</details>\n"
    for each in flaky:
        yield f"\n{_icon('flaky')} **Flaky:** {_code(each.name)} {_code(each.reason)}\n"
        yield from _cases(each, most_cases)
    for note in summary_text.notes(summary):
        yield f"\n{_icon('flaky')} {_code(note)}\n"
    for outcome, reason, names in summary_text.omitted_groups(summary):
        label = summary_text.words(outcome).capitalize()
        yield f"\n{_icon(outcome)} **{label}** ({_code(reason)}): {_code(name_list(names, _MOST_NAMES))}\n"
    if measured := measurement_text.rows(summary):
        header = [title.capitalize() for title in measurement_text.HEADER]
        yield f"\n### Measurements\n\n| {' | '.join(header)} |\n{'| --- ' * len(header)}|\n"
    for row in measured:
        yield "| " + " | ".join(_code(cell).replace("|", r"\|") for cell in row) + " |\n"
    if summary.lanes:
        yield _TABLE_HEAD
    for lane in sorted(summary.lanes, key=lambda lane: -lane.elapsed_seconds):
        name, outcome = _code(lane.name).replace("|", r"\|"), summary_text.outcome_of(lane)
        time, attempts = format_duration(lane.elapsed_seconds), str(len(lane.attempts) or 1)
        if reused := _code(summary_text.reuse_text(lane)).replace("|", r"\|"):
            attempts = reused if lane.reused else f"{attempts}; {reused}"
        yield f"| {name} | {_icon(outcome)} {summary_text.words(outcome)} | {time} | {attempts} |\n"


def _cases(problem: Problem, most: int) -> Iterator[str]:
    shown = problem.cases[:most]
    for case in shown:
        block = f"\n#### {_icon(case.outcome)} {_code(case.title)}"
        block += f" in {_code(case.place)}\n" if case.place else "\n"
        block += _fenced("\n".join(case.message), "text") if case.message else ""
        yield block + (_fenced(case.rerun_command, "sh") if case.rerun_command else "")
    if more := problem.case_count - len(shown):
        yield f"\nAnd {plural(more, 'more case')} in report.html.\n"


def _icon(outcome: str) -> str:
    return _ICONS[summary_text.tone_of(outcome)]


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in _BACKTICKS.findall(text))])


def _code(text: str) -> str:
    """Put the text in a code span, where nothing is markup, a link or a mention."""
    if not (text := one_line(text)):
        return ""
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _fenced(text: str, language: str) -> str:
    fence = _fence(text, 3)
    return f"\n{fence}{language}\n{text}\n{fence}\n"
