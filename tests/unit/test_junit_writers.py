"""The shapes that test runners give their reports."""

import pytest

from dockerlanes.evidence.judge import judge

OK = '<testcase name="ok" time="0.1"/>'
GO = '<properties><property name="go.version" value="go1.22"/></properties>'
SUREFIRE = 'xsi:noNamespaceSchemaLocation="surefire-test-report.xsd"'


def case(name, inside="", attributes=""):
    return f'<testcase classname="c" name="{name}" {attributes}>{inside}</testcase>'


def failed(name):
    return case(name, "<failure/>")


def suite(attributes, *cases):
    return f"<testsuite {attributes}>{''.join(cases)}</testsuite>"


def suites(attributes, *inside):
    return f"<testsuites {attributes}>{''.join(inside)}</testsuites>"


@pytest.fixture
def judged(tmp_path):
    def run(*contents, expect=(), allow=(), mask=str):
        paths = [tmp_path / f"{number}.xml" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content)
        return judge({"*.xml": paths}, expect, allow, mask)

    return run


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (suite('tests="3"', OK), "counts 2 more tests than it lists"),
        (suites('tests="2"', suite('tests="1"', OK)), "counts 1 more tests"),
        (suite('tests="4" skipped="1"', OK), "counts 2 more tests"),
        (suite('tests="3" skipped="2"', OK), "2 that the report counts but does not name"),
        (suites('disabled="1"', suite("", OK)), "1 that the report counts"),
        (suite('skipped="2"', OK, case("a", "<skipped/>")), "2 test cases skipped"),
        (suite('failures="2"', case("a", "<flakyFailure/>")), "counts failures"),
        (
            suites('errors="1"', suite('name="p"', GO, failed("T"), case("T")), suite('errors="1"')),
            "counts fail",
        ),
        (suite('tests="0"', OK), "ok (not counted by its suite)"),
        (suites('tests="0"', suite("", OK)), "ok (not counted by its suite)"),
        (suite("", OK, '<testcase time="0.0"/>'), "interrupted"),
        (suite('name="b.bats"', '<testcase name=""><failure/></testcase>'), "failed: b.bats"),
        (suite("", OK, case("a", attributes='status="run" result="skipped"')), "skipped"),
        (suite("", OK, case("a", attributes='status="error"')), "failed: a"),
        (suite('name="db"', OK, '<skipped message="no db"/>'), "suite db (no db)"),
        (suite("", OK, case("Warning", "<warning>No tests found</warning>")), "No tests found"),
    ],
)
def test_what_did_not_run_or_is_only_counted_is_a_problem(judged, content, problem):
    assert problem in judged(content).problem


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(suite('name="pytest" tests="5"', OK), id="pytest subtests"),
        pytest.param(suite('name="pytest" tests="2"', OK, OK), id="pytest keeps duplicates"),
        pytest.param(suite("", OK, case("a", '<skipped type="XFAIL"/>')), id="unittest expected failure"),
        pytest.param(
            suites('tests="5"', suite('name="Root Suite"'), suite('tests="5"', OK)), id="mocha grep"
        ),
        pytest.param(suite(f'{SUREFIRE} tests="0"', OK), id="surefire nested classes"),
        pytest.param(suite('tests="1" disabled="1"', case("DISABLED_A")), id="gtest runs disabled tests"),
        pytest.param(suite('tests="2"', OK, suite('tests="1"', case("a", "<warning/>"))), id="phpunit"),
    ],
)
def test_totals_that_a_runner_counts_its_own_way_pass(judged, content):
    assert judged(content)[1:3] == (None, None)


def test_only_its_own_entry_allows_unlisted_tests(judged):
    assert "more tests" in judged(suite('tests="3"', OK), allow=["*"]).problem
    assert judged(suite('tests="3"', OK), allow=["(unlisted tests)"]).problem is None
    assert judged(suite('tests="3" skipped="2"', OK), allow=["(unnamed skips)"]).problem is None


def test_a_jest_todo_beside_real_tests_is_a_skip(judged):
    content = suites('name="jest tests"', suite('tests="1"', OK, case("later", attributes='time="0"')))
    assert judged(content).problem.endswith('later (todo); if that is intended, set allow-skips = ["todo"]')
    assert judged(content, allow=["todo"], expect=["ok"]).problem is None
    assert judged(content, allow=["todo"], expect=["later"]).problem.endswith("did not pass: later")


@pytest.mark.parametrize(
    "inside",
    [
        '<properties><property name="fixme" value="no GPU"/></properties><skipped/>',
        '<skipped message="=== RUN   T&#xA;    a_test.go:4: no GPU&#xA;--- SKIP: T (0.00s)&#xA;"/>',
        '<skipped message="a.cc:2&#x0A;no GPU"/>',
        """<skipped message="collection skipped">('/t/test_b.py', 1, 'Skipped: no GPU')</skipped>""",
        '<skipped type="pytest.xfail"/><skipped type="pytest.skip" message="no GPU"/>',
        "<skipped>no GPU</skipped>",
    ],
)
def test_the_reason_for_a_skip_is_found(judged, inside):
    content = suite("", OK, case("t", inside))
    assert judged(content).problem.endswith('allow-skips = ["no GPU"]')
    assert judged(content, allow=["no GPU"]).problem is None


@pytest.mark.parametrize(
    ("content", "outcomes"),
    [
        (suite("", GO, failed("T"), failed("T"), case("T")), ["flaky"]),
        (suite("", GO, failed("T/a"), failed("T"), case("T/a"), case("T"), case("T")), ["flaky", "flaky"]),
        (suite('name="c"', failed("pays()"), case("pays()")), ["flaky"]),
        (suite('tests="2" failures="1"', case("a", "<flakyError/>")), ["flaky"]),
        (suite("", GO, failed("T"), failed("T")), ["failed"]),
        (suite("", GO, failed("T"), case("T", "<skipped/>")), ["failed", "skipped"]),
        (suite("", GO, failed("T"), case("T"), case("T")), ["failed", "passed", "passed"]),
        (suites("", suite("", GO, failed("T")), suite("", GO, case("T"))), ["failed", "passed"]),
        (suite('name="rspec"', failed("pays"), case("pays")), ["failed", "passed"]),
        (suite('name="c"', failed("[1] a"), case("[1] a")), ["failed", "passed"]),
        (suite('name="c"', case("pays()"), failed("pays()")), ["passed", "failed"]),
    ],
)
def test_a_retry_is_flaky_but_a_namesake_clears_no_failure(judged, content, outcomes):
    evidence = judged(content)
    assert [case.outcome for case in evidence.cases] == outcomes
    assert bool(evidence.problem) == ("failed" in outcomes)


@pytest.mark.parametrize(
    ("attributes", "inside", "problem"),
    [
        ('result="null" timeout="false"', "<errors>0</errors><flakes>1</flakes><failureMessage/>", None),
        ('result="254"', "<completed>0</completed>", None),
        ('result="255"', "", "it counts failures"),
        ("", "<errors>2</errors>", "it counts failures"),
        ('timeout="true"', "", "the tests timed out"),
        ("", "<failureMessage>The forked VM died</failureMessage>", "The forked VM died"),
    ],
)
def test_the_failsafe_summary_can_fail_a_lane_but_not_pass_it(judged, attributes, inside, problem):
    summary = f"<failsafe-summary {attributes}>{inside}</failsafe-summary>"
    assert judged(summary, suite("", OK)).problem == (problem and f"JUnit report 0.xml: {problem}")
    assert judged(summary).problem


@pytest.mark.parametrize(
    ("content", "file"),
    [
        (suite('file="b.rb"', case("a", attributes='file="./secret/a.rb"')), "./***/a.rb"),
        (suite('filepath="/w/A.php"', suite('name="A::p"', OK)), "/w/A.php"),
        (suite('name="e2e/a.spec.ts"', OK), "e2e/a.spec.ts"),
        (suites("", suite('name="Root Suite" file="a.cy.js"'), suite('name="cart"', OK)), "a.cy.js"),
        (suite('name="com.shop.Cart"', OK), None),
    ],
)
def test_a_case_has_the_file_that_the_report_gives(judged, content, file):
    assert judged(content, mask=lambda text: text.replace("secret", "***")).cases[0].file == file
