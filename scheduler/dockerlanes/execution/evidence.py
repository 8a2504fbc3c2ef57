"""Decide whether a lane's JUnit reports prove that its tests ran and passed."""

import os
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from dockerlanes import tree
from dockerlanes.execution.junit import ReportError, read_report
from dockerlanes.store.results import PASSING, Case

_NAMES_SHOWN = 3
_MOST_CASES_KEPT = 10_000
_LONGEST_MESSAGE = 2000
Mask = Callable[[str], str]


class Evidence(NamedTuple):
    cases: list[Case]
    # Why the lane does not pass, in one line.
    problem: str | None
    # The cases that the runner itself retried to a pass, in one line.
    flaky: str | None


def find_reports(folders: Sequence[Path], patterns: Sequence[str]) -> dict[str, list[Path]]:
    """For each pattern. A link that leads out of its folder is no artifact, and so no evidence."""
    return {
        pattern: [
            folder / path
            for folder in folders
            if folder.is_dir() and not folder.is_symlink()
            for path in tree.files(folder, [pattern])
            if Path(os.path.realpath(folder / path)).is_relative_to(folder.resolve())
        ]
        for pattern in patterns
    }


def judge(
    reports: Mapping[str, Sequence[Path]],
    expect_cases: Sequence[str],
    allow_skips: Sequence[str],
    mask: Mask = str,
) -> Evidence:
    """The reports are read as they were written: masking a password such as `test` would break their XML."""
    cases: list[Case] = []
    faults = [
        f"no JUnit report {pattern} was written to $LANE_ARTIFACTS or kept by `artifacts`"
        for pattern, paths in reports.items()
        if not paths
    ]
    for path in dict.fromkeys(path for paths in reports.values() for path in paths):
        try:
            report = read_report(path)
        except ReportError as error:
            faults.append(f"JUnit report {path.name} {error}")
            continue
        cases += report.cases
        if report.suite_failure:
            faults.append(f"JUnit report {path.name}: {report.suite_failure}")
        elif not report.cases:
            faults.append(f"JUnit report {path.name} has no test cases")
    skipped = [case for case in cases if case.outcome == "skipped" and not _allowed(case, allow_skips)]
    problem = (
        _listing("failed", [case.name for case in cases if case.outcome == "failed"], mask)
        or next((_one_line(mask(fault)) for fault in faults), None)
        or _listing("skipped without a match in allow-skips", [case.name for case in skipped], mask)
        or _listing("in expect-cases did not pass", _missing(expect_cases, cases), mask)
        or (None if any(case.outcome in PASSING for case in cases) else "no test case passed")
    )
    flaky = _listing("passed only on a retry", [case.name for case in cases if case.outcome == "flaky"], mask)
    # Where there are too many to keep, those that did not simply pass matter most.
    if len(cases) > _MOST_CASES_KEPT:
        cases = sorted(cases, key=lambda case: case.outcome == "passed")[:_MOST_CASES_KEPT]
    for case in cases:
        case.name, case.classname = mask(case.name), mask(case.classname)
        # Cut only after masking, or the first part of a secret would stay.
        case.message = case.message and mask(case.message)[:_LONGEST_MESSAGE]
    return Evidence(cases, problem, flaky)


def _names(case: Case) -> tuple[str, str]:
    return case.name, f"{case.classname}.{case.name}"


def _matches(text: str, pattern: str) -> bool:
    # Brackets are also tried as themselves, so that test_login[*] finds pytest's parameters.
    return text == pattern or fnmatchcase(text, pattern.replace("[", "[[]")) or fnmatchcase(text, pattern)


def _allowed(case: Case, patterns: Sequence[str]) -> bool:
    texts = (*_names(case), case.message or "")
    return any(_matches(text, pattern) for pattern in patterns for text in texts)


def _missing(patterns: Sequence[str], cases: list[Case]) -> list[str]:
    known = {name for case in cases for name in _names(case)}
    passed = {name for case in cases if case.outcome in PASSING for name in _names(case)}
    return [
        pattern
        for pattern in patterns
        if not (pattern in passed if pattern in known else any(_matches(name, pattern) for name in passed))
    ]


def _listing(what: str, names: list[str], mask: Mask) -> str | None:
    if not names:
        return None
    shown = ", ".join(_one_line(mask(name)) for name in names[:_NAMES_SHOWN])
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return f"{len(names)} test case{'s' if len(names) > 1 else ''} {what}: {shown}{more}"


def _one_line(text: str) -> str:
    return " ".join(text.split())[:200]
