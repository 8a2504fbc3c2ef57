"""Decide whether a lane's JUnit reports prove that its tests ran and passed."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from dockerlanes.execution.junit import ReportError, read_report
from dockerlanes.store.results import PASSING, Case

_NAMES_SHOWN = 3


class Evidence(NamedTuple):
    cases: list[Case]
    # Why the lane does not pass, in one line.
    problem: str | None
    # The cases that the runner itself retried to a pass, in one line.
    flaky: str | None


def judge(reports: Sequence[Path], expect_cases: Sequence[str], allow_skips: Sequence[str]) -> Evidence:
    cases: list[Case] = []
    faults = [] if reports else ["no JUnit report was written"]
    for path in reports:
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
        _listing("failed", [case.name for case in cases if case.outcome == "failed"])
        or next(map(_one_line, faults), None)
        or _listing("skipped without a match in allow-skips", [case.name for case in skipped])
        or _listing("in expect-cases did not pass", _missing(expect_cases, cases))
        or (None if any(case.outcome in PASSING for case in cases) else "no test case passed")
    )
    flaky = _listing("passed only on a retry", [case.name for case in cases if case.outcome == "flaky"])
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


def _listing(what: str, names: list[str]) -> str | None:
    if not names:
        return None
    shown = ", ".join(map(_one_line, names[:_NAMES_SHOWN]))
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return f"{len(names)} test case{'s' if len(names) > 1 else ''} {what}: {shown}{more}"


def _one_line(text: str) -> str:
    return " ".join(text.split())[:200]
