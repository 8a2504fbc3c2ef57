"""Shows a run on GitHub Actions, with log groups, annotations and a step summary."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path

from dockerlanes.model.results import Summary
from dockerlanes.reports import markdown, summary_text
from dockerlanes.reports.case_text import NamedCase
from dockerlanes.reports.summary_text import Problem
from dockerlanes.terminal.messages import Line
from dockerlanes.terminal.plain import PlainDisplay
from dockerlanes.util.text import one_line

# GitHub keeps this many annotations of each level from a step.
_MOST_ANNOTATIONS = 10
_ANNOTATION_TAIL_LINES = 10

_COMMAND_START = re.compile(r"^([^\S\n]*):(?=:)", re.MULTILINE)
_DATA = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY = _DATA | str.maketrans({":": "%3A", ",": "%2C"})


class GitHubDisplay(PlainDisplay):
    def _render(self, lines: list[Line]) -> str:
        return escape_commands(super()._render(lines))

    def _stream(self, output: str) -> None:
        super()._stream(escape_commands(output))

    def _format_tail(self, problem: Problem, tail: str) -> str:
        return f"::group::{_escape_data(f'End of the log of {problem.name}')}\n{escape_commands(tail)}::endgroup::\n"

    def _closing_text(self, summary: Summary) -> str:
        return publish_summary(summary, self._record.folder, self._tail_lines) + super()._closing_text(
            summary
        )


def publish_summary(summary: Summary, folder: Path, tail_lines: int) -> str:
    """Write the step summary, and return the workflow commands to print."""
    return _annotations(summary, folder, tail_lines) + _append_summary(summary, folder)


def _annotations(summary: Summary, folder: Path, tail_lines: int) -> str:
    annotations = []
    if summary.status != "passed" or summary.leftovers:
        left = [f"could not remove: {leftover}" for leftover in summary.leftovers[:_MOST_ANNOTATIONS]]
        lines = map(one_line, [summary_text.headline(summary), summary.reason or "", *left])
        annotations.append(_annotation("error", "dockerlanes", *lines))
    problems = [each for each in summary_text.problems(summary) if each.outcome != "cancelled"]
    for problem, case in islice(_in_turn(problems), _MOST_ANNOTATIONS - 1):
        if case:
            annotations.append(_case_annotation("error", problem, case, summary))
        else:
            tail = problem.tail(folder, min(tail_lines, _ANNOTATION_TAIL_LINES))
            annotations.append(
                _annotation("error", problem.title, problem.reason, problem.rerun_command, tail)
            )
    for lane, case in islice(_in_turn(summary_text.flaky_lanes(summary)), _MOST_ANNOTATIONS):
        annotations.append(
            _case_annotation("warning", lane, case, summary)
            if case
            else _annotation("warning", f"{lane.name}: flaky", lane.reason)
        )
    return "".join(annotations)


def _in_turn(problems: Sequence[Problem]) -> Iterator[tuple[Problem, NamedCase | None]]:
    """List each lane's first case before any second one. None stands for a failure that no case explains."""
    queues = [
        [(problem, None)] * (not problem.cases or problem.outcome not in ("failed", "flaky"))
        + [(problem, case) for case in problem.cases]
        for problem in problems[:_MOST_ANNOTATIONS]
    ]
    return filter(None, chain.from_iterable(zip_longest(*queues)))


def _case_annotation(level: str, lane: Problem, case: NamedCase, summary: Summary) -> str:
    # GitHub counts paths from the top of the repository.
    file = case.path and posixpath.normpath(posixpath.join(summary.project_folder or "", case.path))
    title, command = f"{lane.name}: {case.title} {case.outcome}", case.rerun_command or lane.rerun_command
    return _annotation(level, title, *case.message, command, file=file, line=case.line if file else None)


def _append_summary(summary: Summary, folder: Path) -> str:
    """Append the report to the step summary. Return a warning to print if that fails."""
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


def escape_commands(text: str) -> str:
    """Break up what the runner would execute: `::` at the start of a line, and `##[` anywhere."""
    if "::" in text:
        text = _COMMAND_START.sub(r"\1: ", text)
    return text.replace("##[", "## [")


def _escape_data(text: str) -> str:
    return escape_commands(text).translate(_DATA)


def _annotation(level: str, title: str, *parts: str, **place: str | int | None) -> str:
    properties = ",".join(
        f"{key}={escape_commands(str(value)).translate(_PROPERTY)}"
        for key, value in (place | {"title": title}).items()
        if value
    )
    message = "\n".join(filter(None, parts))
    return f"::{level} {properties}::{_escape_data(message)}\n"
