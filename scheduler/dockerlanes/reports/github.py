"""The display on GitHub Actions: folded logs, annotations and the step summary."""

import os
import re
from pathlib import Path

from dockerlanes.reports import markdown, verdict
from dockerlanes.reports.narration import Line
from dockerlanes.reports.plain import PlainDisplay
from dockerlanes.reports.verdict import Problem
from dockerlanes.store.results import Summary
from dockerlanes.text import one_line

# GitHub keeps this many annotations of each level from a step.
_MOST_ANNOTATIONS = 10
_ANNOTATION_TAIL_LINES = 10

_COMMAND_START = re.compile(r"^([^\S\n]*):(?=:)", re.MULTILINE)
_DATA = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY = _DATA | str.maketrans({":": "%3A", ",": "%2C"})


class GitHubDisplay(PlainDisplay):
    def _render(self, lines: list[Line]) -> str:
        return inert(super()._render(lines))

    def _stream(self, output: str) -> None:
        super()._stream(inert(output))

    def _quote(self, problem: Problem, tail: str) -> str:
        return f"::group::{_data(f'End of the log of {problem.name}')}\n{inert(tail)}::endgroup::\n"

    def _closing(self, summary: Summary) -> str:
        return announce(summary, self._record.folder, self._tail_lines) + super()._closing(summary)


def announce(summary: Summary, folder: Path, tail_lines: int) -> str:
    """Writes the step summary, and returns the workflow commands to print."""
    return _annotations(summary, folder, tail_lines) + _append_summary(summary, folder)


def _annotations(summary: Summary, folder: Path, tail_lines: int) -> str:
    notes = []
    if summary.status != "passed" or summary.leftovers:
        left = [f"could not remove: {leftover}" for leftover in summary.leftovers[:_MOST_ANNOTATIONS]]
        told = map(one_line, [verdict.headline(summary), summary.reason or "", *left])
        notes.append(_annotation("error", "dockerlanes", *told))
    for problem in verdict.problems(summary)[: _MOST_ANNOTATIONS - 1]:
        if problem.outcome != "cancelled":
            tail = problem.tail(folder, min(tail_lines, _ANNOTATION_TAIL_LINES))
            notes.append(_annotation("error", problem.title, problem.reason, problem.rerun_command, tail))
    for lane in verdict.flaky_lanes(summary)[:_MOST_ANNOTATIONS]:
        notes.append(_annotation("warning", f"{lane.name}: flaky", verdict.reason_of(lane)))
    return "".join(notes)


def _append_summary(summary: Summary, folder: Path) -> str:
    """Returns what to say if that fails."""
    if not (target := os.environ.get("GITHUB_STEP_SUMMARY")):
        return ""
    try:
        with Path(target).open("ab") as page:
            # The limit is on the whole file, and GitHub shows nothing of one that exceeds it.
            room = markdown.MOST_BYTES - page.tell() - 1
            if text := markdown.render(summary, folder, most_bytes=room):
                page.write(f"\n{text}".encode())
    except OSError as error:
        return _annotation("warning", "dockerlanes", f"could not write the step summary: {error}")
    return ""


def inert(text: str) -> str:
    """The runner obeys `::` at the start of a line, after any blanks, and `##[` anywhere in it."""
    if "::" in text:
        text = _COMMAND_START.sub(r"\1: ", text)
    return text.replace("##[", "## [")


def _data(text: str) -> str:
    return inert(text).translate(_DATA)


def _annotation(level: str, title: str, *parts: str) -> str:
    message = "\n".join(filter(None, parts))
    return f"::{level} title={inert(title).translate(_PROPERTY)}::{_data(message)}\n"
