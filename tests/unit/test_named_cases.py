"""How failed and flaky cases are found, worded and kept across runs."""

import json

import pytest
from markdown_it import MarkdownIt

from dockerlanes.analysis.case_history import CaseHistory
from dockerlanes.execution.attempt import Stopwatch
from dockerlanes.execution.case_locations import line_of
from dockerlanes.model.results import Case, Source, Split
from dockerlanes.reports import html, markdown
from dockerlanes.reports.case_text import NamedCase
from dockerlanes.reports.result_files import write_results
from dockerlanes.store.case_digest import CASES, digest_of, read_digest
from dockerlanes.terminal import github
from support.story import HOSTILE, Story


def case(name, outcome="passed", seconds=1, **facts):
    return Case(name=name, outcome=outcome, elapsed_seconds=seconds, **{"file": "t.py"} | facts)


def run_of(folder, *attempts, commit=None, **facts):
    story = Story(folder, ["api"])
    for number, cases in enumerate(attempts, 1):
        outcome = "failed" if any(each.outcome == "failed" for each in cases) else "passed"
        story.attempt(
            "api", outcome, attempt=number, cases=cases, again_in=0 if number < len(attempts) else None
        )
    summary = story.finish().model_copy(update={"source": Source(commit=commit)})
    summary.lanes[0] = summary.lanes[0].model_copy(update=facts)
    return summary


def history(*oldest_first):
    runs = [each.model_copy(update={"run_id": str(at)}) for at, each in enumerate(oldest_first)]
    return CaseHistory((each.run_id, digest_of(each)) for each in reversed(runs))


@pytest.mark.parametrize(
    ("file", "details", "line"),
    [
        ("tests/test_a.py", "my_test_a.py:3: in x\ntests/test_a.py:12: AssertionError", 12),
        ("tests/test_a.py", '  File "/workspace/tests/test_a.py", line 8, in test_x', 8),
        ("a.test.js", "at check (/app/lib.js:2:1)\n at Object.<anonymous> (/app/a.test.js:5:17)", 5),
        ("t/a.bats", "(in test file t/a.bats, line 4)", 4),
        ("p/a_test.go", "=== RUN   TestA\n    a_test.go:31: wrong", 31),
        ("tests/test_a.py", "helpers.py:7: ValueError", None),
    ],
)
def test_the_line_is_the_first_of_its_own_file_that_the_failure_mentions(file, details, line):
    assert line_of(case("x", "failed", details=details), file) == line


def test_the_message_leaves_out_what_says_nothing():
    go = case(
        "x", "failed", message="Failed", details="=== RUN   X\n  a_test.go:3: got 2\n--- FAIL: X (0.00s)"
    )
    jest = case("x", "failed", message="Error: no\n\nExpected: 1\n    at f (/app/a.js:5:17)")
    assert [NamedCase.of(each).message for each in (go, jest)] == [
        ["a_test.go:3: got 2"],
        ["Error: no", "Expected: 1"],
    ]


def test_a_module_that_pytest_cannot_import_shows_the_error():
    details = "ImportError while importing\nt.py:2: in <module>\nE   ModuleNotFoundError: nope"
    broken = case("t", "failed", message="collection failure", details=details)
    assert NamedCase.of(broken).message == ["ModuleNotFoundError: nope"]


def test_a_cases_text_is_no_markup_and_no_workflow_command(tmp_path):
    def render(text):
        failed = case(text, "failed", message=text, details=text, path=text, line=3, selector=text)
        summary = run_of(tmp_path, [failed])
        return [
            html.render(summary, tmp_path).count("<"),
            MarkdownIt().render(markdown.render(summary, tmp_path)).count("<"),
            github.publish_summary(summary, tmp_path, 0).count("::error"),
        ]

    one_line = " ".join(HOSTILE.split()[:8]).encode("unicode_escape").decode()
    assert render(one_line) == render("x")
    assert render(HOSTILE)[0] <= render("x")[0]


def test_annotations_reach_every_lane_before_any_second_case(tmp_path, monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    story = Story(tmp_path, ["many", "slow"])
    story.attempt(
        "many", "failed", cases=[case(f"t{n}", "failed", path="a,b.py", line=n + 1) for n in range(30)]
    )
    story.attempt("slow", "timed-out", cases=[case("late", "failed")])
    lines = github.publish_summary(story.finish(), tmp_path, 0).splitlines()
    assert len(lines) == 10
    assert lines[1].startswith("::error file=a%2Cb.py,line=1,title=many%3A t0 failed::dockerlanes run many")
    assert "timed out" in lines[2] and lines[4].startswith("::error title=slow%3A late failed::")


def test_the_page_follows_no_link_in_a_downloaded_run(tmp_path):
    (attempt := tmp_path / "run/lanes/api/attempt-1").mkdir(parents=True)
    (tmp_path / "private").mkdir()
    (tmp_path / "private/mine.png").touch()
    (attempt / '"><b>?').touch()
    (attempt / "linked.png").symlink_to(tmp_path / "private/mine.png")
    for link in (attempt / "folder", attempt.with_name("attempt-2")):
        link.symlink_to(tmp_path / "private")
    page = html.render(run_of(tmp_path, [case("a")]), tmp_path / "run")
    assert 'href="lanes/api/attempt-1/%22%3E%3Cb%3E%3F">&#34;&gt;&lt;b&gt;?<' in page and ".png" not in page


def test_only_the_case_that_failed_before_is_flaky(tmp_path):
    first = [case("a", "failed", message="why"), case("a", file="other.py")]
    cases = run_of(tmp_path, first, [case("a", seconds=2), case("a", file="other.py")]).lanes[0].cases
    assert [(each.outcome, each.message, each.elapsed_seconds) for each in cases] == [
        ("flaky", "why", 2),
        ("passed", None, 1),
    ]


def test_the_summary_lists_a_passed_case_once_and_the_digest_can_be_made_again(tmp_path):
    write_results(tmp_path, run_of(tmp_path, [case("fine"), case("bad", "failed")]))
    text = (tmp_path / "summary.json").read_text()
    assert text.count('"fine"') == 1 and len(json.loads(text)["lanes"][0]["cases"]) == 2
    stored = read_digest(tmp_path, pytest.fail)
    (tmp_path / CASES).write_text("{")
    assert read_digest(tmp_path, pytest.fail).to_json() == stored.to_json()


@pytest.mark.parametrize(
    ("runs", "counts"),
    [
        # Each word is a run: the commit, then the outcome of the case in each attempt.
        ("1:x 2:x 3:.", None),
        ("1:x 2:. 3:x", (0, 2)),
        ("1:x 1:.", (1, 0)),
        (":x :.", None),
        ("1:x. 2:. 3:x", (1, 1)),
        ("1:..x", (1, 0)),
        ("1:xx", None),
    ],
)
def test_what_counts_as_flaky(tmp_path, runs, counts):
    summaries = [
        run_of(
            tmp_path,
            *([case("a", "failed" if mark == "x" else "passed")] for mark in marks),
            commit=commit or None,
        )
        for commit, marks in (run.split(":") for run in runs.split())
    ]
    assert [(each.flaky, each.failed) for each in history(*summaries).flaky_cases()] == (
        [counts] if counts else []
    )


def test_a_pass_of_other_tests_says_nothing_of_a_failed_case(tmp_path):
    failed = run_of(tmp_path, [case("a", "failed")], commit="1", split="t", inputs={"files": "a"})
    other_part = run_of(tmp_path, [case("b")], commit="1", split="t", inputs={"files": "b"})
    other_part.splits = {"t": Split(parts=2)}
    focused = run_of(tmp_path, [case("c")], commit="1", split="t", inputs={"files": "a"}, focused=True)
    assert history(failed, other_part, focused, failed).flaky_cases() == []


def test_the_slowest_are_medians_and_leave_out_what_is_gone(tmp_path):
    found = history(
        run_of(tmp_path, [case("gone", seconds=99), case("a", seconds=4), case("b", seconds=1)]),
        run_of(tmp_path, [case("a", seconds=5), case("b", seconds=1)]),
        run_of(tmp_path, [case("a", seconds=6), case("b", seconds=30)]),
        run_of(tmp_path, [case("b", seconds=500)], focused=True),
    )
    assert [(each.name, seconds) for each, seconds in found.slowest_cases()] == [("a", 5), ("b", 1)]
    assert [(each.file, each.seconds, each.cases) for each in found.slowest_files()] == [("t.py", 36, 2)]


def test_each_moment_of_an_attempt_is_charged_once():
    watch = Stopwatch(iter([0, 1, 3, 4, 5, 6, 8, 10, 20]).__next__)
    watch.switch("services")
    watch.begin()
    with watch.waiting(), watch.waiting():
        pass
    watch.switch("command")
    assert watch.read() == {"waiting": 7, "services": 3, "command": 10}


def test_a_command_that_was_over_before_its_start_was_reported_took_no_time():
    watch = Stopwatch(iter([0, 0, 2, 2, 3]).__next__)
    watch.begin()
    watch.switch("command")
    watch.switch("collecting")
    assert watch.read() == {"starting": 2, "command": 0, "collecting": 1}
