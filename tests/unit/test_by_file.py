"""Which files a retry has to run, by what a report shows."""

from dataclasses import replace
from pathlib import Path

import pytest

from dockerlanes.evidence.by_file import read_files
from dockerlanes.evidence.junit import Report, read_report
from dockerlanes.evidence.junit_cases import ReportedCase

OUTCOMES = {"+": "passed", "-": "failed", "~": "skipped", "[": "passed"}


def report(text):
    """Each word is a file and a sign for the outcome of a case. `[` is a pass with a parameter."""
    return Report(
        [
            ReportedCase(f"case{at}" + "[1]" * (sign == "["), file=file, outcome=OUTCOMES[sign], seconds=1)
            for at, (file, sign) in enumerate(text.split())
        ]
    )


def read(reports, given="abc", output=""):
    return read_files(reports, list("abc"), list(given), Path(), output)


@pytest.mark.parametrize(
    ("cases", "given", "again"),
    [
        ("a+ b+ b- c+ c~", "abc", "b"),
        ("c+ b- a+", "abc", "b"),
        ("a[ b- c[", "abc", "b"),
        ("a+ b- b+ c~", "abc", "bc"),
        # A failure of no file, and one of no case.
        ("a+ b- c+ ?-", "abc", None),
        ("a+ b+", "abc", None),
        # It may have stopped at the failure, with cases of any file still to come.
        ("a+ b+ c-", "abc", "abc"),
        ("a+ b- c~", "abc", "abc"),
        ("a+ a+ b-", "abc", "abc"),
        ("a- b+ c-", "abc", "abc"),
        # The cases after the failure may only have been under way.
        ("a+ b- c+ a+", "abc", "abc"),
        ("a- b+", "abc", "abc"),
        # It ignored the list of a retry, and a file that had passed failed.
        ("a- b+ c+", "b", "a"),
    ],
)
def test_what_a_retry_runs(cases, given, again):
    assert read([report(cases)], given).unfinished == (again and list(again))


def test_a_later_report_does_not_show_that_an_earlier_runner_went_on():
    assert read([report("a+ b-"), report("c+")]).unfinished == list("abc")


@pytest.mark.parametrize(
    ("runner", "cases", "output", "again"),
    [
        ("pytest", "a+ b[ a+ c-", "FAILED c::x\n=== 1 failed, 3 passed in 0.10s ===\n", "c"),
        (
            "pytest",
            "a+ c-",
            "\x1b[31mFAILED\x1b[0m c::x\r\n\x1b[31m1 failed\x1b[0m in 61.00s (0:01:01)",
            "bc",
        ),
        ("pytest", "a+ b- c+", "FAILED b::x\n!!! stopping after 1 failures !!!\n1 failed in 1.00s", "abc"),
        # The line that says so may be missing: with `| tail -1`, and with `-qq`.
        ("pytest", "a+ b+ c-", "1 failed, 2 passed in 0.10s", "abc"),
        ("pytest", "a+ b+ c-", "FAILED c::x", "abc"),
        ("jest", "a+ b-", "", "bc"),
        ("node", "a+ b+ c-", "", "c"),
        ("nextest", "a+ b- c+", "", "abc"),
    ],
)
def test_what_rules_out_an_early_stop(runner, cases, output, again):
    assert read([replace(report(cases), runner=runner)], output=output).unfinished == list(again)


def test_a_go_file_is_finished_if_all_that_it_declares_ran(tmp_path):
    nested = "func TestX(t) { t.Parallel(); t.Run() }"
    sources = {
        "p/fails": "func TestX(t)",
        "p/done": "func TestMain(m)\nfunc TestX(t)",
        "p/half": "func TestX(t)\nfunc TestY(t)",
        "p/nested": nested,
        "q/nested": nested,
    }
    for path, source in sources.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(source)
    cases = [ReportedCase("TestX", file=path) for path in sources]
    cases[0].outcome = "failed"
    found = read_files([Report(cases, runner="go")], list(sources), list(sources), tmp_path, "")
    assert found.unfinished == ["p/fails", "p/half", "p/nested"]


@pytest.mark.parametrize(
    ("name", "message", "again"),
    [
        ("x", "failed on teardown with no", None),
        ("&quot;after all&quot; hook for x", "no", None),
        ("teardown_suite", "no", None),
        ("x", "failed on setup with no", ["b"]),
    ],
)
def test_a_teardown_is_not_put_down_to_the_file_that_ran_last(tmp_path, name, message, again):
    (tmp_path / "junit.xml").write_text(
        f'<testsuite><testcase name="x" file="a"/><testcase name="{name}" file="b"><error message="{message}"/>'
        '</testcase><testcase name="x" file="c"/></testsuite>'
    )
    assert read([read_report(tmp_path / "junit.xml")]).unfinished == again


def test_only_files_that_finished_have_a_time():
    assert read([report("a+ a+ b- b+ c~")]).seconds == {"a": 2}


def test_cases_of_no_file_are_put_down_to_the_files_without_cases():
    assert read([report("a+ ?+")]).seconds == {"a": 1, "b": 0.5, "c": 0.5}
    assert read([report("?+ ?+")]).seconds == {}


def test_a_file_s_time_includes_the_hooks_of_its_suite(tmp_path):
    (tmp_path / "junit.xml").write_text(
        '<testsuites time="20"><testsuite name="login" time="7"><testcase name="x" file="a" time="1"/></testsuite>'
        '<testsuite name="mixed" time="9"><testcase name="y" file="b" time="2"/>'
        '<testcase name="z" file="c" time="3"/></testsuite></testsuites>'
    )
    found = read([read_report(tmp_path / "junit.xml")])
    assert found.seconds == {"a": 7, "b": 2, "c": 3}
