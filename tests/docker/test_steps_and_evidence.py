import shutil
import sys

import pytest


def steps(lane):
    return {step["name"]: step["outcome"] for step in lane["attempts"][-1]["steps"]}


def test_prepare_run_and_cleanup_each_have_an_outcome(project, busybox):
    project.registry(f"""
        [settings]
        fail-fast = false
        cleanup-timeout = "3s"
        [templates.t]
        image = "{busybox}"
        network = "none"
        prepare = "echo 'TENANT=a b=c' > $LANE_ENV"
        run = 'echo "run $TENANT"'
        cleanup = 'echo "cleanup $TENANT" | tee "$LANE_ARTIFACTS/cleaned"'
        [lanes]
        good = {{ extends = "t" }}
        failing = {{ extends = "t", run = "false" }}
        hung = {{ extends = "t", run = "sleep 300", timeout = "1s" }}
        unprepared = {{ extends = "t", prepare = "echo TENANT=half > $LANE_ENV; false" }}
        dirty = {{ extends = "t", cleanup = "exit 5" }}
        slow-cleanup = {{ extends = "t", cleanup = "sleep 300" }}
    """)
    project.run("all", code=1)
    found = {name: (lane["outcome"], *steps(lane).values()) for name, lane in project.lanes().items()}
    assert found == {
        "good": ("passed", "passed", "passed", "passed"),
        "failing": ("failed", "passed", "failed", "passed"),
        "hung": ("timed-out", "passed", "timed-out", "passed"),
        "unprepared": ("error", "failed", "passed"),
        "dirty": ("error", "passed", "passed", "failed"),
        "slow-cleanup": ("error", "passed", "passed", "timed-out"),
    }
    assert project.log("good") == "run a b=c\ncleanup a b=c\n"
    assert (project.artifacts("unprepared") / "cleaned").read_text() == "cleanup half\n"


def test_reports_of_pytest_are_evidence(project):
    project.write(
        "test_app.py",
        """
        import pytest
        def test_good(): pass
        def test_bad(): assert 1 == 2
        def test_skipped(): pytest.skip("no GPU")
        """,
    )
    project.registry(f"""
        [settings]
        fail-fast = false
        [templates.t]
        run = '"{sys.executable}" -m pytest -k "$PICK" --junitxml "$LANE_ARTIFACTS/junit.xml" || true'
        env = {{ PYTEST_DISABLE_PLUGIN_AUTOLOAD = 1 }}
        junit = "junit.xml"
        [lanes]
        good = {{ extends = "t", env.PICK = "not bad", expect-cases = "test_good", allow-skips = "no GPU" }}
        swallowed = {{ extends = "t", env.PICK = "good or bad" }}
        skipped = {{ extends = "t", env.PICK = "not bad" }}
        empty = {{ extends = "t", env.PICK = "nothing" }}
    """)
    project.run("all", code=1)
    lanes = project.lanes()
    assert {name: lane.get("reason") for name, lane in lanes.items()} == {
        "good": None,
        "swallowed": "1 test case failed: test_bad",
        "skipped": "1 test case skipped without a match in allow-skips: test_skipped (no GPU); "
        'if that is intended, set allow-skips = ["no GPU"]',
        "empty": "JUnit report junit.xml has no test cases",
    }
    cases = lanes["good"]["cases"]
    assert [(case["name"], case["outcome"]) for case in cases] == [
        ("test_good", "passed"),
        ("test_skipped", "skipped"),
    ]


@pytest.mark.skipif(not shutil.which("node"), reason="there is no Node.js")
def test_reports_of_node_are_evidence(project):
    project.write("good.test.mjs", "import test from 'node:test'; test('signs in', () => {});")
    project.write("empty.test.mjs", "// No test yet.")
    project.registry("""
        [settings]
        fail-fast = false
        [templates.t]
        run = 'node --test --test-reporter=junit "$FILE.test.mjs" > "$LANE_ARTIFACTS/junit.xml"'
        junit = "junit.xml"
        [lanes]
        good = { extends = "t", env.FILE = "good", expect-cases = "signs in" }
        renamed = { extends = "t", env.FILE = "good", expect-cases = "signs out" }
        empty = { extends = "t", env.FILE = "empty" }
    """)
    project.run("all", code=1)
    assert project.outcomes() == {"good": "passed", "renamed": "failed", "empty": "failed"}
    assert "signs out" in project.lanes()["renamed"]["reason"]


def test_only_a_report_that_the_container_wrote_counts(project, busybox):
    project.write("reports/old.xml", '<testsuite><testcase name="a"/></testsuite>')
    project.write("retried", '<testsuite><testcase name="a"><flakyFailure/></testcase></testsuite>')
    project.registry(f"""
        [settings]
        fail-fast = false
        [templates.t]
        image = "{busybox}"
        network = "none"
        copy = ["reports", "retried"]
        artifacts = "reports"
        junit = "reports/*.xml"
        [lanes]
        fresh = {{ extends = "t", run = "cp reports/old.xml reports/new.xml" }}
        stale = {{ extends = "t", run = "true" }}
        blank = {{ extends = "t", run = "touch reports/new.xml" }}
        retried = {{ extends = "t", run = "cp retried reports/new.xml" }}
    """)
    project.run("all", code=1)
    assert project.outcomes() == {"fresh": "passed", "stale": "failed", "blank": "failed", "retried": "flaky"}
    assert project.lanes()["stale"]["reason"].startswith("no JUnit report")
