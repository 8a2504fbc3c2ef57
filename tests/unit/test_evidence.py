import os
import shutil
import subprocess
import sys
import tomllib
import tracemalloc

import pytest

from dockerlanes.evidence import judge as verdicts
from dockerlanes.evidence import xml_stream
from dockerlanes.evidence.judge import judge as judge_patterns

PASS = '<testcase classname="api" name="café"/>'


def judge(reports, *rules, **options):
    return judge_patterns({"*.xml": reports}, *rules, **options)


@pytest.fixture
def report(tmp_path):
    def write(content, name="junit.xml"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else suite(content).encode())
        return [path]

    return write


def suite(cases):
    return f'<testsuites><testsuite name="s">{cases}</testsuite></testsuites>'


def outcomes(evidence):
    return [(case.name, case.outcome) for case in evidence.cases]


def run_pytest(folder, source, *options):
    (folder / "test_it.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "--junitxml=junit.xml", *options]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    subprocess.run(command, cwd=folder, env=env, capture_output=True, check=False)
    return [folder / "junit.xml"]


def run_node(folder, source):
    if not shutil.which("node"):
        pytest.skip("needs node")
    (folder / "empty.test.js").touch()
    (folder / "it.test.js").write_text("const {test, describe} = require('node:test');" + source)
    command = ["node", "--test", "--test-reporter=junit", "--test-reporter-destination=junit.xml"]
    subprocess.run(command, cwd=folder, capture_output=True, check=False)
    return [folder / "junit.xml"]


def test_pytest_skips_must_be_allowed_and_expected_cases_must_pass(tmp_path):
    source = """import pytest
@pytest.mark.parametrize("who", ["a-z"])
def test_login(who): pass
def test_gpu(): pytest.skip("needs a GPU")
@pytest.mark.xfail(reason="known bug")
def test_bug(): assert 0
@pytest.mark.xfail(reason="hangs", run=False)
def test_hang(): pass
def test_parts(subtests):
    for n in range(2):
        with subtests.test(n=n): pass
"""
    reports = run_pytest(tmp_path, source)
    problem = judge(reports, [], []).problem
    assert problem == (
        "2 test cases skipped without a match in allow-skips: test_gpu (needs a GPU), test_hang ([NOTRUN] hangs); "
        'if that is intended, set allow-skips = ["needs a GPU", "[NOTRUN] hangs"]'
    )
    allowed = ["needs a *", "test_it.test_hang"]
    good = judge(reports, ["test_login[a-z]", "test_login[*]", "test_it.test_log*"], allowed)
    assert (good.problem, good.flaky) == (None, None)
    problem = judge(reports, ["test_gpu", "test_bug", "test_gone"], allowed).problem
    assert problem == "3 test cases in expect-cases did not pass: test_gpu, test_bug, test_gone"
    assert (good.cases[2].outcome, good.cases[2].message) == ("skipped", "expected failure: known bug")


def test_a_pytest_run_that_exits_early_does_not_pass_on_its_first_tests(tmp_path):
    source = "import pytest\ndef test_a(): pass\ndef test_b(): pytest.exit('no database', returncode=0)"
    evidence = judge(run_pytest(tmp_path, source), [], ["*"])
    assert evidence.problem == "JUnit report junit.xml: a test was interrupted before it had a result"
    assert outcomes(evidence) == [("test_a", "passed")]


def test_a_pytest_collection_error_is_a_failure(tmp_path):
    assert judge(run_pytest(tmp_path, "import not_there"), [], []).problem == "1 test case failed: test_it"


def test_pytest_reruns_are_one_case(tmp_path):
    pytest.importorskip("pytest_rerunfailures")
    source = "n = [0, 1]\ndef test_once(): assert n.pop(0)\ndef test_never(): assert 0\ndef test_ok(): pass"
    evidence = judge(run_pytest(tmp_path, source, "-p", "rerunfailures", "--reruns=1"), [], [])
    assert outcomes(evidence) == [("test_once", "flaky"), ("test_never", "failed"), ("test_ok", "passed")]
    assert evidence.flaky == "1 test case passed only on a retry: test_once"


def test_node_files_and_suites_without_tests_are_no_evidence(tmp_path):
    evidence = judge(run_node(tmp_path, "describe('nothing', () => {})"), [], [])
    assert evidence[:3] == ([], "JUnit report junit.xml has no test cases", None)


def test_node_nested_suites_todos_and_twins(tmp_path):
    source = """
        describe('a', () => { describe('b', () => { test('say "hi"', () => {}) }) });
        test('loads index.js', () => {}); test('loads index.js', () => {});
        describe('c', () => { test('later', {todo: 'soon'}, () => { throw 1 }) });"""
    evidence = judge(run_node(tmp_path, source), ['say "hi"'], ["soon"])
    twin = ("loads index.js", "passed")
    assert outcomes(evidence) == [('say "hi"', "passed"), twin, twin, ("later", "skipped")]
    assert (evidence.problem, evidence.flaky) == (None, None)


def test_a_node_test_that_fails_after_its_subtests_passed_is_a_failure(tmp_path):
    reports = run_node(tmp_path, "test('parent', async t => { await t.test('kid', () => {}); throw 1 })")
    assert "failed" in judge(reports, [], []).problem


def test_surefire_and_nextest_retries(report):
    flaky = '<testcase name="a" time="1,200.5"><flakyFailure message="slow"/></testcase>'
    evidence = judge(report(f'<testsuite failures="1">{flaky}</testsuite>'), ["a"], [])
    assert (evidence.problem, evidence.flaky) == (None, "1 test case passed only on a retry: a")
    assert (evidence.cases[0].elapsed_seconds, evidence.cases[0].message) == (1200.5, "slow")
    failed = '<testcase name="b"><failure/><rerunFailure/></testcase>'
    assert judge(report(failed), [], []).problem == "1 test case failed: b"


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b" \n", "is empty"),
        (suite(PASS).encode()[:-5], "is cut short or not XML"),
        (b"<html/>", "is not a JUnit report"),
        (b'<!DOCTYPE a [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><testsuite>&b;</testsuite>', "entities"),
        ("", "has no test cases"),
        (PASS + "<error>hook</error>", "suite s failed"),
        (f'<testsuite name="t" errors="1">{PASS}</testsuite>', "suite t counts failures"),
        (PASS + '<testcase name="x"><***/></testcase>', "not XML"),
        ('<testcase name="x"><skipped/></testcase>', "no test case passed"),
        ('<testcase name="x" status="notrun"/>', "no test case passed"),
        ('<testcase name="a&#10;b"><error/></testcase>' * 5, "5 test cases failed: a b, a b, a b and 2 more"),
    ],
)
def test_a_report_that_proves_nothing_is_a_problem(report, content, problem):
    assert problem in judge(report(content), [], ["*"]).problem


def test_every_report_must_be_there_and_readable(report, tmp_path):
    assert judge([], [], []).problem.startswith("no JUnit report *.xml was written")
    assert "e2e.xml" in judge_patterns({"unit.xml": report(PASS), "e2e.xml": []}, [], []).problem
    assert judge([*report(PASS), tmp_path], [], []).problem.endswith("is not a file")
    evidence = judge([*report(b"<testsuite>", "cut.xml"), *report(PASS)], [], [])
    assert evidence.problem.startswith("JUnit report cut.xml is cut short")
    assert outcomes(evidence) == [("café", "passed")]


def test_an_exact_name_is_not_also_a_glob(report):
    reports = report('<testcase name="t[1]"><skipped/></testcase><testcase name="t1"/>')
    assert judge(reports, ["t[1]"], ["*"]).problem == "1 test case in expect-cases did not pass: t[1]"


@pytest.mark.parametrize(
    ("declared", "used"),
    [("UTF-8", "utf-8-sig"), ("UTF-16", "utf-16"), ("UTF-16", "utf-8"), ("ISO-8859-1", "latin-1")],
)
def test_any_usual_encoding_is_read(report, declared, used):
    content = f'\r\n<?xml version="1.0" encoding="{declared}"?>\r\n{suite(PASS)}'.encode(used)
    assert judge(report(content), ["api.café"], []).problem is None


def test_forbidden_characters_and_masked_values_do_not_spoil_a_report(report):
    cases = (
        '<testcase name="a\x1b&#27;&#***;&#233;" time="0.***"><system-out>\0 & </system-out></testcase>'
        '<testcase name="b" time="nan"><skipped><![CDATA[x & y]]></skipped></testcase>'
    )
    evidence = judge(report(cases), ["a\ufffd\ufffd&#***;é"], ["x & y"])
    assert evidence.problem is None
    assert [case.elapsed_seconds for case in evidence.cases] == [0, 0]


def test_a_skip_does_not_hide_a_failure_of_the_same_name(report):
    cases = (
        '<testcase name="a"><skipped/></testcase><testcase name="a"><failure/></testcase><testcase name="b"/>'
    )
    assert (
        judge(report(f'<testsuite name="pytest">{cases}</testsuite>'), [], ["*"]).problem
        == "1 test case failed: a"
    )


def test_an_empty_report_needs_a_sibling_of_the_same_glob_with_cases(report):
    empty, full = report("", "outer.xml"), report(PASS, "inner.xml")
    assert judge(empty + full, [], []).problem is None
    assert "outer.xml has no test cases" in judge_patterns({"a": full, "b": empty}, [], []).problem
    assert "counts failures" in judge(report(b'<testsuite errors="1"/>') + full, [], []).problem


def test_a_part_of_a_split_may_hold_only_allowed_skips(report):
    reports = report('<testcase name="a"><skipped/></testcase>')
    assert judge(reports, ["b"], ["a"], require_expected=False).problem is None
    assert "skipped" in judge(reports, ["b"], [], require_expected=False).problem


def test_a_pattern_with_an_exclamation_mark_leaves_cases_out(report):
    reports = report(PASS + '<testcase name="pay"><skipped message="slow"/></testcase>')
    assert judge(reports, ["*", "!pay"], ["*", "!login"]).problem is None
    assert "pay (slow)" in judge(reports, [], ["slow", "!pay"]).problem
    assert judge(reports, ["caf*", "!api.*"], ["*"]).problem.endswith("did not pass: caf*")


@pytest.mark.parametrize(
    "reason",
    ["", 'say "no" \\ é', "one\n   two [x]", "!{{key}} ${LANE_X}", "long " * 99, "x" * 70 + " hunter2" * 3],
)
def test_the_suggested_line_allows_the_skip_and_shows_no_secret(report, reason):
    reports = report(f'{PASS}<testcase name="t[1]"><skipped>{reason}</skipped></testcase>')
    problem = judge(reports, [], ["old"], lambda text: text.replace("hunter2", "***")).problem
    line = problem.partition(", set ")[2]
    assert "hun" not in problem
    assert "{{" not in line
    allowed = tomllib.loads(" ".join(line.split()))["allow-skips"]
    assert (allowed[0], len(allowed)) == ("old", 2)
    assert judge(reports, [], allowed).problem is None


def test_a_long_list_of_cases_keeps_the_failed_the_expected_and_a_pass(report, monkeypatch):
    monkeypatch.setattr(verdicts, "CASE_LIMIT", 3)
    skips = '<testcase name="s"><skipped/></testcase>' * 4
    cases = skips + PASS * 4 + '<testcase name="wanted"/>' + '<testcase name="f"><error/></testcase>' * 4
    kept = [case.name for case in judge(report(cases), ["want*"], []).cases]
    assert kept == ["café", "wanted", "f", "f", "f", "f"]


@pytest.mark.parametrize(
    "form",
    [
        "<system-out>{}</system-out>",
        "<system-err><![CDATA[{}]]></system-err>",
        "<skipped>{}</skipped>",
        '<skipped message="{}"/>',
    ],
)
def test_a_large_report_is_not_held_in_memory(report, form):
    reports = report(f'<testcase name="big">{form.format(("x" * 999 + "&") * 8000)}</testcase>{PASS}')
    tracemalloc.start()
    try:
        evidence = judge(reports, ["café"], ["big"])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert evidence.problem is None
    assert peak < 4_000_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_the_result_is_the_same_wherever_a_chunk_ends(report, monkeypatch, encoding):
    case = (
        """<testcase name="é>'&amp;&#x41;&#27;& &x;"><failure>a&lt;<![CDATA[&amp; <b c="]] ]]]>&z</failure>"""
        "</testcase>"
    )
    reports = report(f'<?xml version="1.0" encoding="{encoding}"?>{suite(case * 2)}'.encode(encoding))
    for size in range(100, 330):
        monkeypatch.setattr(xml_stream, "CHUNK_BYTES", size)
        found = [(case.name, case.message) for case in judge(reports, [], []).cases]
        assert found == [("é>'&A\ufffd& &x;", 'a<&amp; <b c="]] ]&z')] * 2
