"""A run as Markdown, small enough for a GitHub step summary."""

import re
from collections.abc import Iterator
from pathlib import Path

from dockerlanes.durations import format_duration
from dockerlanes.reports import verdict
from dockerlanes.store.results import Summary
from dockerlanes.text import one_line, some

MOST_BYTES = 1024 * 1024
_MOST_NAMES = 50
_CUT = "\n_Cut to fit. The run's report.html has the rest._\n"
_TABLE_HEAD = "\n### Slowest first\n\n| Lane | Outcome | Time | Attempts |\n| --- | --- | ---: | ---: |\n"
_MARKS = {"good": "✅", "warn": "⚠️", "bad": "❌", "quiet": "⚪"}
_BACKTICKS = re.compile("`+")


def render(summary: Summary, folder: Path, *, most_bytes: int = MOST_BYTES) -> str:
    """Blocks come most important first, and the page ends before the first that does not fit."""
    page: list[str] = []
    room = most_bytes - len(_CUT)
    for block in _blocks(summary, folder):
        room -= len(block.encode())
        if room < 0:
            return "".join([*page, _CUT]) if page else ""
        page.append(block)
    return "".join(page)


def _blocks(summary: Summary, folder: Path) -> Iterator[str]:
    yield f"## {_MARKS[verdict.run_tone(summary)]} {verdict.headline(summary)}\n"
    for label, fact in (("Run", summary.run_id), ("Shard", summary.shard), ("Reason", summary.reason)):
        if fact:
            yield f"\n{label}: {_code(fact)}\n"
    if summary.leftovers:
        yield f"\n**Could not remove:** {_code(some(summary.leftovers, _MOST_NAMES))}\n"
    problems = verdict.problems(summary)
    for problem in problems:
        ending = f"{verdict.words(problem.outcome)} after {format_duration(problem.seconds)}"
        block = f"\n### {_mark(problem.outcome)} {_code(problem.name)} {ending}\n\n{_code(problem.reason)}\n"
        if problem.rerun_command:
            block += _fenced(problem.rerun_command, "sh")
        yield block
        if tail := problem.tail(folder, verdict.tail_share(len(problems))):
            yield f"\n<details><summary>End of the log</summary>\n{_fenced(tail, 'text')}\n</details>\n"
    for lane in verdict.flaky_lanes(summary):
        yield f"\n{_mark('flaky')} **Flaky:** {_code(lane.name)} {_code(verdict.reason_of(lane))}\n"
    for outcome, reason, names in verdict.absence_groups(summary):
        label = verdict.words(outcome).capitalize()
        yield f"\n{_mark(outcome)} **{label}** ({_code(reason)}): {_code(some(names, _MOST_NAMES))}\n"
    if summary.lanes:
        yield _TABLE_HEAD
    for lane in sorted(summary.lanes, key=lambda lane: -lane.elapsed_seconds):
        name, outcome = _code(lane.name).replace("|", r"\|"), verdict.outcome_of(lane)
        time, attempts = format_duration(lane.elapsed_seconds), len(lane.attempts) or 1
        yield f"| {name} | {_mark(outcome)} {verdict.words(outcome)} | {time} | {attempts} |\n"


def _mark(outcome: str) -> str:
    return _MARKS[verdict.tone_of(outcome)]


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in _BACKTICKS.findall(text))])


def _code(text: str) -> str:
    """In a code span nothing is markup, a link or a mention."""
    if not (text := one_line(text)):
        return ""
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _fenced(text: str, language: str) -> str:
    fence = _fence(text, 3)
    return f"\n{fence}{language}\n{text}\n{fence}\n"
