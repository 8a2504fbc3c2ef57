"""Decides whether a lane's JUnit reports prove that its tests ran and passed."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dockerlanes.evidence.by_file import FileEvidence, read_files
from dockerlanes.evidence.declarations import fill_files, unbuilt_go_tests
from dockerlanes.evidence.expected_cases import (
    CASE_LIMIT,
    detailed_cases,
    matcher,
    missing_cases,
    names_of,
    split_patterns,
)
from dockerlanes.evidence.focused import NO_SCOPE, Scope
from dockerlanes.evidence.junit import Report, read_report
from dockerlanes.evidence.junit_cases import ReportedCase
from dockerlanes.evidence.measurements import Reading
from dockerlanes.evidence.node_output import listed_failures
from dockerlanes.evidence.xml_stream import ReportError
from dockerlanes.model.results import PASSING, Case

_NAMES_SHOWN = 3
_PATTERNS_SUGGESTED = 10
_PATTERN_LIMIT = 80
_MESSAGE_LIMIT = 2000
_DETAILS_LIMIT = 8000
# Entries of allow-skips for what a report only counts. No glob stands for the second.
_UNNAMED_SKIPS = "(unnamed skips)"
_UNLISTED_TESTS = "(unlisted tests)"
Mask = Callable[[str], str]


class Evidence(NamedTuple):
    cases: list[Case]
    # Why the lane does not pass, in one line.
    problem: str | None
    # The cases that the runner itself retried to a pass, in one line.
    flaky: str | None
    by_file: FileEvidence | None = None
    readings: Sequence[Reading] = ()
    is_from_pytest: bool = False

    @property
    def has_failed_cases(self) -> bool:
        return any(case.outcome == "failed" for case in self.cases)


def judge(
    reports: Mapping[str, Sequence[Path]],
    expect_cases: Sequence[str],
    allow_skips: Sequence[str],
    mask: Mask = str,
    *,
    require_expected: bool = True,
    may_be_empty: bool = False,
    scope: Scope = NO_SCOPE,
    output: str = "",
) -> Evidence:
    """Judge the reports that each `junit` glob matched. They must not be masked: that can break their XML.

    For a part of a split, `require_expected` is false: the caller asks for the expected cases, and for
    one case that passed, over all the parts. `output` is the end of what the command printed.
    """
    read = {path: _read(path) for path in dict.fromkeys(path for paths in reports.values() for path in paths)}
    readable = [report for report in read.values() if isinstance(report, Report)]
    listed = [case for report in readable for case in report.cases]
    fill_files(listed, scope.given, scope.root)
    if any(report.runner == "go" for report in readable) and scope.takes_files():
        listed += list(unbuilt_go_tests(listed, scope.given, scope.root))
    cases, selected = scope.select(listed)
    unnamed_skips = 0 if scope.filters_cases else sum(report.unnamed_skips for report in readable)
    other = (
        _report_problem(reports, read, allow_skips, mask, may_be_empty=may_be_empty or scope.filters_cases)
        or scope.case_problem(listed, selected, mask)
        or scope.file_problem(listed, mask)
        or _skip_problem(selected, unnamed_skips, allow_skips, mask)
    )
    problem = _listing("failed", [case.name for case in cases if case.outcome == "failed"], mask) or other
    if not problem and any(report.runner == "node" for report in readable):
        problem = _listing("failed outside Node's report", listed_failures(output) or [], mask)
    by_file = read_files(readable, scope.files, scope.given, scope.root, output) if scope.files else None
    if by_file and (other or scope.filters_cases):
        by_file = by_file._replace(unfinished=None)
    if require_expected or (scope.focus and scope.given == scope.files):
        missing = missing_cases(scope.expected(expect_cases, selected), cases)
        problem = problem or _listing("in expect-cases did not pass", missing, mask)
    if require_expected and not any(case.outcome in PASSING for case in cases):
        problem = problem or "no test case passed"
    flaky = _listing("passed only on a retry", [case.name for case in cases if case.outcome == "flaky"], mask)
    detailed = set(map(id, detailed_cases(cases)))
    stored = [
        _stored(case, scope.selector(case, mask), mask, id(case) in detailed)
        for case in _cases_to_store(cases, expect_cases)
    ]
    readings = [each for report in readable for each in report.readings]
    return Evidence(
        stored, problem, flaky, by_file, readings, {each.runner for each in readable} == {"pytest"}
    )


def _read(path: Path) -> Report | str:
    try:
        return read_report(path)
    except ReportError as error:
        return str(error)


def _report_problem(
    reports: Mapping[str, Sequence[Path]],
    read: dict[Path, Report | str],
    allowed: Sequence[str],
    mask: Mask,
    *,
    may_be_empty: bool,
) -> str | None:
    """Return the first problem that concerns a whole report."""
    for pattern, paths in reports.items():
        if not paths:
            return mask(f"no JUnit report {pattern} was written to $LANE_ARTIFACTS or kept by `artifacts`")
        has_cases = may_be_empty
        for path in paths:
            report, title = read[path], f"JUnit report {path.name}"
            if isinstance(report, str):
                return _masked_line(f"{title} {report}", mask)
            if report.failure:
                nothing = "" if report.cases or report.totals_only else "; no test case passed in it"
                return _masked_line(f"{title}: {report.failure}{nothing}", mask)
            if report.unlisted and _UNLISTED_TESTS not in allowed:
                return (
                    f"{_masked_line(title, mask)} counts {report.unlisted} more tests than it lists; if its runner "
                    f"counts assertions as tests, set {_allow_skips_line(allowed, [_UNLISTED_TESTS], mask)}"
                )
            has_cases |= bool(report.cases or report.unnamed_skips or report.totals_only)
        # One report may be empty beside others: Java writes one for a class whose tests are all nested.
        if not has_cases:
            return _masked_line(f"JUnit report {paths[0].name} has no test cases", mask)
    return None


def _skip_problem(
    cases: list[ReportedCase], unnamed: int, allow_skips: Sequence[str], mask: Mask
) -> str | None:
    patterns, excluded = split_patterns(allow_skips)
    matches = matcher(patterns)

    def allowed(*texts: str | None) -> bool:
        known = list(filter(None, texts))
        return any(map(matches, known)) and not any(map(excluded, known))

    skips = [
        case
        for case in cases
        if case.outcome == "skipped"
        and not (case.expected_failure or allowed(*names_of(case), case.reason, case.message))
    ]
    unnamed = 0 if allowed(_UNNAMED_SKIPS) else unnamed
    if not skips and not unnamed:
        return None
    shown = [
        _masked_line(case.name, mask) + (f" ({_masked_line(case.reason, mask)})" if case.reason else "")
        for case in skips[:_NAMES_SHOWN]
    ]
    texts = list(islice(dict.fromkeys(case.reason or case.name for case in skips), _PATTERNS_SUGGESTED))
    more = len(skips) - len(shown)
    if unnamed:
        shown.insert(0, f"{unnamed} that the report counts but does not name")
        texts.append(_UNNAMED_SKIPS)
    listing = _counted("skipped without a match in allow-skips", shown, len(skips) + unnamed, more)
    return f"{listing}; if that is intended, set {_allow_skips_line(allow_skips, texts, mask)}"


def skip_pattern(text: str) -> str:
    """Write the pattern of `allow-skips` for a name or a reason."""
    # A wildcard replaces what would not survive one line of output, or would be expanded in a registry.
    pattern = re.sub(r"\s{2,}|[^\S ]|[\x7f-\x9f]|\A!|\{\{|\$\{", "*", text)
    return pattern if len(pattern) <= _PATTERN_LIMIT else f"{pattern[:_PATTERN_LIMIT]}*"


def _allow_skips_line(present: Sequence[str], texts: list[str], mask: Mask) -> str:
    """Write the TOML line that allows these names or reasons too."""
    patterns = [*map(mask, present), *(skip_pattern(mask(text)) for text in texts)]
    return f"allow-skips = {json.dumps(list(dict.fromkeys(patterns)), ensure_ascii=False)}"


def _cases_to_store(cases: list[ReportedCase], expect_cases: Sequence[str]) -> list[ReportedCase]:
    """Cut a long list. Reruns and the verdict on a split need the failed cases, the expected ones and a pass."""
    if len(cases) <= CASE_LIMIT:
        return cases
    expected = matcher(split_patterns(expect_cases)[0])
    a_pass = next((case for case in cases if case.outcome in PASSING), None)

    def rank(case: ReportedCase) -> int:
        if case.outcome == "failed" or case is a_pass or any(map(expected, names_of(case))):
            return 0
        return ("flaky", "skipped", "passed").index(case.outcome) + 1

    ranks = [rank(case) for case in cases]
    ranked = sorted(range(len(cases)), key=lambda index: (ranks[index], -cases[index].seconds))
    kept = ranked[: max(CASE_LIMIT, ranks.count(0))]
    return [cases[index] for index in sorted(kept)]


def _stored(case: ReportedCase, selector: str | None, mask: Mask, detailed: bool) -> Case:
    message = case.reason if case.outcome == "skipped" else case.message
    if case.expected_failure:
        message = f"expected failure: {message}" if message else "expected failure"
    return Case(
        name=mask(case.name),
        classname=mask(case.classname),
        file=case.file and mask(case.file),
        suites=list(map(mask, case.suites)) or None,
        outcome=case.outcome,
        elapsed_seconds=case.seconds,
        # Cut only after masking, or the first part of a secret would stay.
        message=message and mask(message)[:_MESSAGE_LIMIT],
        selector=selector,
        details=mask(case.details)[:_DETAILS_LIMIT] if detailed and case.details else None,
        line=case.line if detailed else None,
    )


def _listing(what: str, names: list[str], mask: Mask) -> str | None:
    shown = [_masked_line(name, mask) for name in names[:_NAMES_SHOWN]]
    return _counted(what, shown, len(names), len(names) - len(shown)) if names else None


def _counted(what: str, shown: list[str], total: int, more: int) -> str:
    ending = f" and {more} more" if more else ""
    return f"{total} test case{'s' if total > 1 else ''} {what}: {', '.join(shown)}{ending}"


def _masked_line(text: str, mask: Mask) -> str:
    return " ".join(mask(text).split())[:200]
