"""What may have failed beside a case, and would be lost in a retry of that case's file."""

import pytest

from dockerlanes.evidence.unreported_checks import may_hide_a_check
from dockerlanes.inputs.runner_configuration import RunnerConfiguration
from dockerlanes.registry.commands import has_later_check

HOOK = "def pytest_sessionfinish(session): ..."
TEST_MAIN = "func TestMain(m *testing.M) {}"


@pytest.mark.parametrize(
    ("output", "hides"),
    [
        ("FAILED tests/test_a.py::test_a\n1 failed, 3 passed in 0.10s", False),
        ("TOTAL 10 1 90%\n1 failed in 0.10s", False),
        ("\x1b[31mFAIL Required test coverage of 90% not reached. Total coverage: 50.00%", True),
        ("Required test coverage of 90.0% reached. Total coverage: 100.00%", True),
        ('Jest: "global" coverage threshold for lines (90%) not met: 50%', True),
        ("Error: 50.00% line coverage does not meet threshold of 90%.", True),
        ("WARNING: DATA RACE", True),
        ("1 failed in 0.11s\npytest.PytestUnraisableExceptionWarning: Exception ignored in: <function", True),
        ("1 failed in 0.11s\npytest.PytestUnhandledThreadExceptionWarning: Exception in thread", True),
        ('  File "/site-packages/plugin.py", line 9, in pytest_sessionfinish\nAssertionError', True),
        ('  File "/_pytest/config/__init__.py", line 1377, in _ensure_unconfigure\nOSError', True),
        ("2 examples, 1 failure, 1 error occurred outside of examples", True),
    ],
)
def test_what_the_output_shows(tmp_path, output, hides):
    assert may_hide_a_check(tmp_path, output, "", [], []) is hides


@pytest.mark.parametrize(
    ("failed", "files", "command", "hides"),
    [
        ("t/a/test_a.py", {"conftest.py": "import pytest", "t/b/conftest.py": HOOK}, "pytest -p no:x", False),
        ("t/a/test_a.py", {"t/conftest.py": HOOK}, "", True),
        ("t/test_a.py", {"conftest.py": 'pytest_plugins = [\n"my.hooks"]', "my/hooks.py": HOOK}, "", True),
        ("t/test_a.py", {"hooks.py": HOOK}, "pytest -p hooks", True),
        ("t/test_a.py", {}, "pytest --cov-fail-under=90 >/dev/null", True),
        ("t/test_a.py", {}, "pytest --max-warnings=0", True),
        ("t/test_a.py", {"pytest.ini": "max_warnings = 10"}, "pytest", True),
        # It applies only if pytest measures coverage, and then the output says so.
        ("t/test_a.py", {"pyproject.toml": "fail_under = 90"}, "pytest", False),
        ("t/test_a.py", {"package.json": '"globalTeardown"'}, "", False),
        ("t/a.test.js", {"package.json": '"globalTeardown"'}, "", True),
        ("t/a.test.ts", {"jest.config.mjs": "coverageThreshold: {}"}, "", True),
        ("p/a_test.go", {"p/main_test.go": TEST_MAIN}, "", True),
        ("p/a_test.go", {"q/main_test.go": TEST_MAIN}, "", False),
    ],
)
def test_what_the_project_declares(project, failed, files, command, hides):
    for path, text in files.items():
        project.write(path, text)
    configuration = RunnerConfiguration([failed]).files(project.root)
    assert may_hide_a_check(project.root, "", command, configuration, [failed]) is hides


@pytest.mark.parametrize(
    ("command", "later"),
    [
        ("pytest $LANE_FILES", False),
        ("./migrate && python -m pytest \\\n  $LANE_FILES | tee log # then ./check", False),
        ('pytest $LANE_FILES || status=$?; mv .coverage "$LANE_ARTIFACTS"\nexit $status', False),
        ("if true; then jest $LANE_FILES; else bats $LANE_FILES; fi", False),
        ("coverage run -m pytest $LANE_FILES && coverage report", True),
        ("node --test $LANE_FILES\ntest ! -s leaks", True),
        ("scripts/test $LANE_FILES", True),
    ],
)
def test_a_command_after_the_runner(project, command, later):
    project.write("scripts/test", '#!/bin/sh\npytest "$@"\n./check-leaks')
    project.registry(f"lanes.a = {{ files = 'scripts', run = '''{command}''' }}")
    assert has_later_check(project.load().lanes["a"], project.root) is later
