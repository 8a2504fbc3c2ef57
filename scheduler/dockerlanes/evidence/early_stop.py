"""Finds the files whose cases have all run, in an attempt that had a failure.

No report says that its runner stopped at a failure, and one that stopped may have meant to come back to any
file. So a file counts only where something rules that out.
"""

import posixpath
import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from dockerlanes.evidence.case_files import CaseFiles
from dockerlanes.evidence.declarations import GO_TEST, read_source
from dockerlanes.evidence.junit import Report
from dockerlanes.evidence.node_output import listed_failures
from dockerlanes.util.user_patterns import as_shown

# pytest says between its list of failures and its totals if it stopped.
_PYTEST_STOPPED = re.compile(r"^!+ .* !+$", re.MULTILINE)
_PYTEST_FAILURES = re.compile(r"^(?:FAILED|ERROR|-+ generated xml file:) ", re.MULTILINE)
_PYTEST_TOTALS = re.compile(r"^(?:=+ )?\d+ (?:failed|passed|errors?)\b.* in [\d.]+s\b", re.MULTILINE)
_NODE_AFTER = re.compile(r"\bafter(?:All)?\(")


def ran_to_the_end(
    reports: Sequence[Report], index: CaseFiles, given: Sequence[str], root: Path, output: str
) -> set[str]:
    """`output` is the end of what the command printed."""
    order = [file for report in reports for case in report.cases if (file := index.file_of(case))]
    found, runners = set(order), {report.runner for report in reports if report.cases}
    if "pytest" in runners:
        shown = as_shown(output)
        if _PYTEST_STOPPED.search(shown):
            return set()
        failures = _PYTEST_FAILURES.search(shown)
        if runners == {"pytest"} and failures:
            ended = len(_PYTEST_TOTALS.findall(shown, failures.start()))
            if ended >= sum(map(_has_failure, reports)):
                return found
    if "node" in runners and _may_hide_a_hook(reports, output):
        found = {file for file in found if not _NODE_AFTER.search(read_source(root / file))}
    # These run each file whole, in a process of its own.
    if runners <= {"jest", "node"}:
        return found
    if runners == {"go"}:
        return _finished_in_go(reports, index, root)
    # nextest stops by default, and the tests that were under way make it seem to have gone on.
    if "nextest" in runners:
        return set()
    in_turn = len(list(groupby(order))) == len(found)
    return found if in_turn and found.issuperset(given) and all(map(_went_on, reports)) else set()


def _may_hide_a_hook(reports: Sequence[Report], output: str) -> bool:
    listed = listed_failures(output)
    return not listed or len(listed) > sum(
        case.outcome == "failed" for each in reports for case in each.cases
    )


def _has_failure(report: Report) -> bool:
    return any(case.outcome == "failed" for case in report.cases)


def _went_on(report: Report) -> bool:
    """Tell whether a case passed after the last failure, if there was one."""
    outcomes = (case.outcome for case in reversed(report.cases) if case.outcome != "skipped")
    return next(outcomes, None) != "failed"


def _finished_in_go(reports: Sequence[Report], index: CaseFiles, root: Path) -> set[str]:
    """Compare with the tests that each file declares, since the report does not keep their order."""
    names: dict[str, set[str]] = {}
    failed_packages = set()
    for case in (case for report in reports for case in report.cases):
        if file := index.file_of(case):
            names.setdefault(file, set()).add(case.name)
            if case.outcome == "failed":
                failed_packages.add(posixpath.dirname(file))

    def is_finished(file: str) -> bool:
        source = read_source(root / file)
        # Under -failfast a parallel test goes on after another's failure, but passes over its subtests.
        if posixpath.dirname(file) in failed_packages and ".Parallel()" in source and ".Run(" in source:
            return False
        return bool(source) and names[file] >= set(GO_TEST.findall(source)) - {"TestMain"}

    return set(filter(is_finished, names))
