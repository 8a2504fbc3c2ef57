import pytest

from dockerlanes.backends.protocol import PASSED, BlamelessError, Teardown, Verdict, cancelled, error
from dockerlanes.execution import rules
from dockerlanes.registry.lanes import Lane

FLAKY = Verdict("flaky", 0, "a case passed on its second try")
FAILED = Verdict("failed", 3, "exit 3")
OUT_OF_MEMORY = Verdict("out-of-memory", 137, "killed")
TIMED_OUT = Verdict("timed-out", 124, "timed out")
CANCELLED = cancelled("SIGINT")
SERVICE_DIED = error("service db: exited")
EVICTED = error(BlamelessError("evicted"))


def lane(**keys):
    return Lane.model_validate({"name": "a", "family": "a", "run": "true", **keys})


@pytest.mark.parametrize(
    ("command", "beside_an_error"),
    [
        (PASSED, SERVICE_DIED),
        (FAILED, SERVICE_DIED),
        (OUT_OF_MEMORY, SERVICE_DIED),
        (TIMED_OUT, TIMED_OUT),
        (CANCELLED, CANCELLED),
    ],
)
def test_an_error_beside_the_command_counts_unless_we_stopped_the_command(command, beside_an_error):
    assert rules.run_verdict(command, None) == command
    assert rules.run_verdict(command, SERVICE_DIED) == beside_an_error


@pytest.mark.parametrize(
    ("step", "verdict", "expected"),
    [
        ("run", FAILED, FAILED),
        ("run", TIMED_OUT, TIMED_OUT),
        ("prepare", PASSED, PASSED),
        ("prepare", CANCELLED, CANCELLED),
        ("prepare", FAILED, Verdict("error", 3, "prepare failed: exit 3")),
        ("cleanup", PASSED, PASSED),
        ("cleanup", TIMED_OUT, Verdict("error", 124, "cleanup failed: timed out")),
        ("cleanup", CANCELLED, Verdict("error", CANCELLED.status, "cleanup failed: SIGINT")),
    ],
)
def test_only_run_can_fail_a_lane_and_the_other_steps_give_errors(step, verdict, expected):
    assert rules.step_verdict(step, verdict) == expected


@pytest.mark.parametrize(
    ("verdict", "problem", "flaky", "expected"),
    [
        (PASSED, None, None, PASSED),
        (PASSED, None, FLAKY.reason, FLAKY),
        (PASSED, "no report", FLAKY.reason, Verdict("failed", 1, "no report")),
        (FAILED, None, FLAKY.reason, FAILED),
        (TIMED_OUT, "no report", None, TIMED_OUT),
    ],
)
def test_reports_can_spoil_a_pass_and_never_excuse_a_failure(verdict, problem, flaky, expected):
    assert rules.evidence_verdict(verdict, problem, flaky) == expected


@pytest.mark.parametrize(
    ("verdict", "kept", "logs"),
    [
        (PASSED, False, "tail"),
        (CANCELLED, False, "none"),
        (None, False, "all"),
        (FAILED, True, "all"),
        (TIMED_OUT, True, "all"),
        (SERVICE_DIED, True, "all"),
    ],
)
def test_only_a_failure_is_kept_and_only_when_asked(verdict, kept, logs):
    assert rules.teardown_after(verdict, keep_failed=True) == Teardown(kept, logs)
    assert rules.teardown_after(verdict, keep_failed=False) == Teardown(False, logs)


@pytest.mark.parametrize(
    ("keys", "verdict", "retried", "retried_free", "expected"),
    [
        ({}, FAILED, 0, 0, "no"),
        ({"retries": 2}, PASSED, 0, 0, "no"),
        ({"retries": 2}, FLAKY, 0, 0, "no"),
        ({"retries": 2}, CANCELLED, 0, 0, "no"),
        ({"retries": 2}, FAILED, 1, 2, "yes"),
        ({"retries": 2}, TIMED_OUT, 0, 0, "yes"),
        ({"retries": 2}, FAILED, 2, 0, "no"),
        ({"retries": 1, "retry-on": ["busy"]}, FAILED, 0, 0, "if-matched"),
        ({"live": True}, FAILED, 0, 0, "if-transient"),
        ({"live": True}, FAILED, 1, 0, "no"),
        ({"live": True, "retries": 0}, FAILED, 0, 0, "no"),
        ({"live": True, "retry-on": ["busy"]}, FAILED, 0, 0, "if-matched"),
        ({}, EVICTED, 0, 1, "free"),
        ({}, EVICTED, 0, 2, "no"),
        ({"retries": 1}, EVICTED, 0, 2, "yes"),
    ],
)
def test_when_a_lane_is_retried(keys, verdict, retried, retried_free, expected):
    rule = rules.retry_rule(lane(**keys), verdict, live_retries=1, retried=retried, retried_free=retried_free)
    assert rule == expected


@pytest.mark.parametrize(
    ("keys", "failures", "least", "most"),
    [
        ({}, 1, 1, 1),
        ({}, 3, 4, 4),
        ({}, 5000, 60, 60),
        ({"retry-delay": "2m"}, 3, 120, 120),
        ({"live": True}, 2, 6, 9),
    ],
)
def test_the_delay_doubles_up_to_a_minute_and_only_live_lanes_vary_it(keys, failures, least, most):
    assert [rules.retry_delay(lane(**keys), failures, chance) for chance in (0, 1)] == [least, most]
