import os
import shutil
import subprocess
import sys

import pytest

from dockerlanes.execution.evidence import judge as judge_patterns
from dockerlanes.execution.junit import MAX_REPORT_BYTES

PASS = '<testcase classname="api" name="café"/>'


def judge(reports, *rules):
    return judge_patterns({"*.xml": reports}, *rules)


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
def test_parts(subtests):
    for n in range(2):
        with subtests.test(n=n): pass
"""
    reports = run_pytest(tmp_path, source)
    problem = judge(reports, [], []).problem
    assert problem == "2 test cases skipped without a match in allow-skips: test_gpu, test_bug"
    allowed = ["needs a *", "test_it.test_bug"]
    good = judge(reports, ["test_login[a-z]", "test_login[*]", "test_it.test_log*"], allowed)
    assert (good.problem, good.flaky) == (None, None)
    problem = judge(reports, ["test_gpu", "test_gone"], allowed).problem
    assert problem == "2 test cases in expect-cases did not pass: test_gpu, test_gone"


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
    assert evidence == ([], "JUnit report junit.xml has no test cases", None)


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
    (big,) = report(PASS, "big.xml")
    os.truncate(big, MAX_REPORT_BYTES + 1)
    evidence = judge([big, *report(PASS)], [], [])
    assert evidence.problem == "JUnit report big.xml is over the limit of 32 MB"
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
