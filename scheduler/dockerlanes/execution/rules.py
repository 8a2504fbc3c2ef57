"""The rules that decide an attempt's verdict, its teardown and whether another follows. They have no effects."""

from dataclasses import replace
from typing import Literal

from dockerlanes.backends.protocol import PASSED, Teardown, Verdict
from dockerlanes.registry.lanes import Lane

StepName = Literal["prepare", "run", "cleanup"]
# A free retry does not count towards `retries`. The last two depend on the attempt's last output.
Retry = Literal["no", "free", "yes", "if-transient", "if-matched"]

_FREE_RETRIES = 2
_PYTEST_NO_TESTS = 5
_FIRST_DELAY_SECONDS = 1.0
_FIRST_LIVE_DELAY_SECONDS = 3.0
_LONGEST_DELAY_SECONDS = 60.0


def run_verdict(command: Verdict, error: Verdict | None) -> Verdict:
    """Combine how `run` ended with the first error beside it, which explains a failure and spoils a pass."""
    return error if error and command.outcome not in ("timed-out", "cancelled") else command


def step_verdict(step: StepName, verdict: Verdict) -> Verdict:
    """Turn a failure of `prepare` or `cleanup` into an error, since it says nothing about what is tested."""
    if step == "run" or verdict.passed or (step == "prepare" and verdict.outcome == "cancelled"):
        return verdict
    return Verdict("error", verdict.status, f"{step} failed: {verdict.reason}")


def evidence_verdict(
    verdict: Verdict, problem: str | None, flaky: str | None, *, cases_failed: bool = False
) -> Verdict:
    """Apply what the JUnit reports say. They can spoil a pass or explain a failure, and never excuse one."""
    if verdict.outcome == "failed" and cases_failed:
        return replace(verdict, reason=f"{problem}; {verdict.reason}")
    if verdict.passed and problem:
        return Verdict("failed", 1, problem)
    return Verdict("flaky", 0, flaky) if verdict.passed and flaky else verdict


def found_no_tests(verdict: Verdict) -> bool:
    """Tell whether a command ended as pytest does when it has no test to run."""
    return verdict.outcome == "failed" and verdict.status == _PYTEST_NO_TESTS


def nothing_selected_verdict(verdict: Verdict, problem: str | None) -> Verdict:
    """Explain the failure of a command whose files, case or arguments left it no test. In a part that is no failure."""
    if verdict.outcome != "failed":
        return verdict
    if problem:
        return Verdict("failed", verdict.status, f"{verdict.reason}: {problem}")
    # The split as a whole must still pass a case.
    return PASSED if found_no_tests(verdict) else verdict


def is_test_failure(verdict: Verdict) -> bool:
    """Tell whether a runner ended as it does when tests fail, so that its reports can be taken for whole.

    pytest exits 2 to 5 when it is interrupted or breaks. From 124 on, a command timed out or was killed.
    """
    return verdict.outcome == "failed" and (verdict.status == 1 or 5 < verdict.status < 124)


def teardown_after(verdict: Verdict | None, *, keep_failed: bool) -> Teardown:
    """Decide what becomes of the containers. The verdict is None if `prepare` failed, so that nothing ran."""
    if verdict and verdict.outcome == "cancelled":
        return Teardown()
    if verdict and verdict.passed:
        # `cleanup` or a report may still fail the attempt.
        return Teardown(logs="tail")
    return Teardown(keep=keep_failed and verdict is not None, logs="all")


def retry_rule(lane: Lane, verdict: Verdict, *, live_retries: int, retried: int, retried_free: int) -> Retry:
    if verdict.passed or verdict.outcome == "cancelled":
        return "no"
    if verdict.blameless and retried_free < _FREE_RETRIES:
        return "free"
    allowed = lane.retries if lane.retries is not None else live_retries if lane.is_live else 0
    if retried >= allowed:
        return "no"
    if lane.retry_on:
        return "if-matched"
    return "if-transient" if lane.is_live else "yes"


def retry_delay(lane: Lane, failures: int, chance: float) -> float:
    """Return the seconds before the next attempt. `chance` is a random number from 0 to 1."""
    first = lane.retry_delay
    if first is None:
        first = _FIRST_LIVE_DELAY_SECONDS if lane.is_live else _FIRST_DELAY_SECONDS
    delay = min(first * 2.0 ** min(failures - 1, 30), max(first, _LONGEST_DELAY_SECONDS))
    # Lanes that hit one rate limit together must not come back together.
    return round(delay * (1 + chance / 2 if lane.is_live else 1), 3)
