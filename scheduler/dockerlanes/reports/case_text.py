"""The wording that all reports share for a test case that failed or was flaky."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from dockerlanes.model.results import Case, LaneResult
from dockerlanes.util.text import one_line, plain, plural

_MESSAGE_LINES = 3
_MESSAGE_WIDTH = 240
# What gotestsum writes for every failure, and pytest for a module that it cannot import.
_NO_MESSAGE = (None, "Failed", "collection failure")
_PYTEST_ERROR = re.compile(r"^E  +(.*)", re.MULTILINE)
# Go's progress lines, and the frames of a stack.
_NOISE = re.compile(r"=== [A-Z]+ |--- FAIL|at \S.*(?::\d+|\))$")


@dataclass(frozen=True, slots=True)
class NamedCase:
    """A case as reports show it. Its text has no escapes or control characters."""

    title: str
    outcome: str
    # A few short lines.
    message: list[str]
    details: str
    path: str | None
    line: int | None
    rerun_command: str

    @classmethod
    def of(cls, case: Case) -> "NamedCase":
        path, command = case.path and one_line(case.path), case.rerun_command or ""
        details = plain(case.details or case.message or "")
        # A command that cannot be shown as it is would select something else.
        command = command if command.isprintable() else ""
        return cls(title_of(case), case.outcome, _message_of(case), details, path, case.line, command)

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.path and self.line else self.path or ""


def title_of(case: Case) -> str:
    """Name a case within its file, or with its class if the file is not known."""
    # The selector of a subtest may be its parent's.
    if case.selector and case.selector.endswith(case.name):
        return one_line(case.selector)
    classname = case.classname
    if case.path:
        _, module, inner = classname.rpartition(PurePosixPath(case.path).stem)
        classname = inner.removeprefix(PurePosixPath(case.path).suffix).lstrip(".") if module else ""
    return one_line(case.name if classname in case.name else f"{classname}.{case.name}")


def named_cases(lane: LaneResult, outcome: str, most: int) -> tuple[list[NamedCase], int]:
    """Return a lane's first cases with this outcome, and the number of all of them."""
    found = [case for case in lane.cases or () if case.outcome == outcome]
    return [NamedCase.of(case) for case in found[:most]], len(found)


def as_lines(cases: Sequence[NamedCase], total: int) -> list[str]:
    """List cases as indented text, each with its message and its command."""
    lines = []
    for case in cases:
        lines.append(f"{case.outcome} {case.title}" + (f" ({case.place})" if case.place else ""))
        lines += [f"  {line}" for line in (*case.message, case.rerun_command) if line]
    return lines + ([f"and {plural(total - len(cases), 'more case')}"] if total > len(cases) else [])


def _message_of(case: Case) -> list[str]:
    text = case.message
    if text in _NO_MESSAGE and case.details:
        text = "\n".join(_PYTEST_ERROR.findall(case.details)) or case.details
    lines = [line for line in map(one_line, (text or "").splitlines()) if line and not _NOISE.match(line)]
    return [
        line if len(line) <= _MESSAGE_WIDTH else f"{line[:_MESSAGE_WIDTH]}..."
        for line in lines[:_MESSAGE_LINES]
    ]
