"""Checks the test cases that one attempt cannot judge: over the parts of a split, and after an earlier failure."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

from dockerlanes.evidence.expected_cases import CASE_LIMIT, missing_cases
from dockerlanes.evidence.junit_cases import ReportedCase
from dockerlanes.model.results import PASSING, AttemptResult, Case, FailedCase, LaneResult
from dockerlanes.util.text import name_list, plural

# Stands among a split's expected cases for the rule that some case must pass.
ANY_CASE = "*"
_NAMES_SHOWN = 3
# Runners report a broken import or hook as a case, which is gone once that works.
_NOT_A_TEST = re.compile(
    r'"(before|after) (all|each)" hook|\b(before|after)(All|Each)\b|^Test (suite failed to run|execution failure)'
    r"|^(TestMain|initializationError|executionError|classMethod|internal|(setup|teardown)_(file|suite)\b.*|)$"
    r"|Uncaught error outside test suite|\[(build|setup) failed\]|^\S+\.[cm]?[jt]sx?$|\.bats$"
)
# Such as an address, a time or a UUID in a parameter.
_VARIES = re.compile(r"\b(?=[a-z-]*\d)[\da-z][\da-z.:-]{5,}\b", re.IGNORECASE)

_Wanted = TypeVar("_Wanted", FailedCase, Case)


def failed(result: LaneResult, reason: str) -> LaneResult:
    """Turn a pass into a failure."""
    return result.model_copy(update={"status": 1, "recorded_outcome": "failed", "reason": reason})


def unmet_expectations(patterns: Sequence[str] | None, cases: Sequence[Case] | None) -> list[str] | None:
    return None if patterns is None else missing_cases(patterns, cases or [])


def unmet_by_all(patterns: Iterable[str], parts: Sequence[LaneResult]) -> list[str]:
    return [each for each in patterns if all(each in (part.unmet_expectations or ()) for part in parts)]


def judge_split(parts: Sequence[LaneResult], expected: Sequence[str] | None) -> list[LaneResult]:
    """Fail every part if they all passed and an expected case is in none, since any of them might have lost it."""
    if not all(part.passed for part in parts) or not (unmet := unmet_by_all(expected or (), parts)):
        return list(parts)
    if ANY_CASE in unmet:
        return [failed(part, "no test case passed in any part") for part in parts]
    reason = f"{plural(len(unmet), 'test case')} in expect-cases passed in no part: {name_list(unmet, _NAMES_SHOWN)}"
    return [failed(part, reason) for part in parts]


def is_test(case: Case | ReportedCase) -> bool:
    """Tell a test from the case under which a runner reports a failure of a whole file or suite."""
    return not _NOT_A_TEST.search(case.name) and case.message != "collection failure"


def not_passed(wanted: Sequence[_Wanted], cases: Sequence[Case] | None) -> list[_Wanted]:
    """Return the wanted cases that are skipped, failed or absent. Without a report, return none."""
    if not wanted or cases is None:
        return []
    # Node writes a test as a case if it fails before its subtests, and else as a suite around them.
    exact = {
        (case.classname, suite): True
        for case in cases
        if case.outcome in PASSING
        for suite in case.suites or ()
    }
    exact |= {(case.classname, case.name): _passed_or_xfailed(case) for case in cases}
    alike = {_without_variation(*key) for key, passed in exact.items() if passed}
    truncated = len(cases) >= CASE_LIMIT
    return [
        case
        for case in wanted
        if not exact.get(
            (case.classname, case.name), truncated or _without_variation(case.classname, case.name) in alike
        )
    ]


def _passed_or_xfailed(case: Case) -> bool:
    return case.outcome in PASSING or (case.message or "").startswith("expected failure")


def cases_over_attempts(attempts: Sequence[AttemptResult]) -> list[Case] | None:
    """Return the last attempt's cases. If it ran only some files, add those that had not failed before it."""
    cases: list[Case] | None = None
    for attempt in attempts:
        if not attempt.files:
            cases = attempt.cases
            continue
        again = {(case.file, case.classname, case.name) for case in attempt.cases or ()}
        earlier = (case for case in cases or () if (case.file, case.classname, case.name) not in again)
        cases = [*(case for case in earlier if case.outcome != "failed"), *(attempt.cases or ())]
    return cases


def failed_tests(attempts: Sequence[AttemptResult]) -> list[Case]:
    cases = (case for attempt in attempts for case in attempt.cases or ())
    failures = (case for case in cases if case.outcome == "failed" and is_test(case))
    return list({(case.classname, case.name): case for case in failures}.values())


def reveals_a_stop(before: AttemptResult, retry: AttemptResult) -> bool:
    """Tell whether a retry of some files has cases that the attempt before it never reached.

    The other files may have such cases too, as when a script ends at the first of two runners that fails.
    """
    if not (retry.files and before.cases and retry.cases):
        return False
    known = {_without_variation(case.classname, case.name) for case in before.cases}
    # A Go test that failed may not have reached its subtests.
    parents = tuple(f"{case.name}/" for case in before.cases if case.outcome == "failed")
    return any(
        _without_variation(case.classname, case.name) not in known and not case.name.startswith(parents)
        for case in retry.cases
    )


def _without_variation(classname: str, name: str) -> tuple[str, str]:
    return classname, _VARIES.sub("#", name)


def not_run_again(cases: Sequence[FailedCase | Case]) -> str:
    names = name_list([case.name for case in cases], _NAMES_SHOWN)
    return f"{plural(len(cases), 'test case')} that had failed did not run again: {names}"


def judge_rerun(
    result: LaneResult, must_pass: Sequence[FailedCase], may_be_removed: Sequence[FailedCase]
) -> LaneResult:
    """Fail a retry or a rerun that left out a failed case. Name the failed cases that an edit has removed."""
    if not result.passed:
        return result
    skipped = not_passed(failed_tests(result.attempts[:-1]), result.cases)
    if len(result.attempts) > 1 and result.attempts[-1].files:
        # A case of the same name in a file that did not run again must not stand in for the failed one.
        skipped = skipped or not_passed(failed_tests(result.attempts[-2:-1]), result.attempts[-1].cases)
    if skipped:
        return failed(result, not_run_again(skipped))
    if left_out := not_passed(must_pass, result.cases):
        return failed(result, f"{not_run_again(left_out)}; if that is meant, use `run` and not `rerun`")
    removed = dict.fromkeys(case.name for case in not_passed(may_be_removed, result.cases))
    result.removed_cases = list(removed) or None
    return result


def with_flaky_cases(cases: list[Case] | None, attempts: Sequence[AttemptResult]) -> list[Case] | None:
    """Replace each pass that follows a failure by a flaky case, which has that failure's message and place."""
    earlier = {
        case.key: case
        for attempt in reversed(attempts[:-1])
        for case in attempt.cases or ()
        if case.outcome in ("failed", "flaky")
    }
    if not (earlier and cases):
        return cases
    return [
        earlier[case.key].model_copy(update={"outcome": "flaky", "elapsed_seconds": case.elapsed_seconds})
        if case.outcome == "passed" and case.key in earlier
        else case
        for case in cases
    ]
