"""A retry of a split runs the files that failed, and the lane is judged over all its attempts."""

import sys
from xml.etree import ElementTree

import pytest

from support.shell_suite import RUNNER, ran

FILES = ["tests/a.sh", "tests/b.sh", "tests/c.sh", "tests/d.sh"]
FLAKY = '[ "$LANE_ATTEMPT" -gt 1 ]'


def suite(project, files, keys="split = 1", after=""):
    project.write("runner.sh", RUNNER)
    for path, text in files.items():
        project.write(path, text)
    project.registry(f"""
        [lanes.t]
        files = ["tests/*.sh"]
        run = 'sh runner.sh $LANE_FILES{after}'
        junit = "junit.xml"
        retries = 2
        retry-delay = "0s"
        {keys}
    """)


def test_one_flaky_case_in_forty_files_runs_one_file_again(project):
    files = {f"tests/{number:02}.sh": "check first true; check second true" for number in range(40)}
    files["tests/17.sh"] = f"check first {FLAKY}; check second true"
    suite(project, files, 'split = 2\nexpect-cases = ["tests/03.sh.first", "tests/17.sh.first"]')
    project.run("all")
    lane = project.lanes()["t-1"]
    assert ran(project, "t-1", 2) == lane["attempts"][1]["files"] == ["tests/17.sh"]
    assert (lane["outcome"], len(lane["files"]), len(lane["cases"])) == ("flaky", 20, 40)
    assert "retrying 1 of 20 files: tests/17.sh" in project.log("t-1")
    written = ElementTree.parse(project.folder() / "junit.xml").find("testsuite[@name='t-1']")
    assert (written.get("tests"), written.get("failures")) == ("40", "0")


@pytest.mark.parametrize(
    ("second", "options", "attempts", "passes"),
    [
        (f"check x {FLAKY}", {"keys": ""}, ["abcd", "abcd"], True),
        (f"check x {FLAKY} || finish", {}, ["ab", "abcd"], True),
        ("check x false", {}, ["abcd", "b", "b"], False),
        # A later command never saw the files, so it must get them all.
        (f"check x {FLAKY}", {"after": ' 2>"$LANE_ARTIFACTS/err" && ls $LANE_FILES'}, ["abcd", "abcd"], True),
        # `cleanup` found something that any of the files may have left.
        (f"check x {FLAKY}", {"keys": f"split = 1\ncleanup = '{FLAKY}'"}, ["abcd", "abcd"], True),
        # It was killed, with a report and without one.
        (f"check x {FLAKY}", {"after": " || exit 137"}, ["abcd", "abcd"], True),
        (f"check x {FLAKY} || exit 1", {}, ["ab", "abcd"], True),
        # The retry crashes, so the next one is whole.
        (f"check x {FLAKY}; [ $LANE_ATTEMPT != 2 ] || exit 1", {}, ["abcd", "b", "abcd"], True),
        # A failure that is no file's.
        (f"check x {FLAKY}; file=hook check y {FLAKY}", {}, ["abcd", "abcd"], True),
        # A skip that is not allowed is not forgotten with the failure beside it.
        (f"check x {FLAKY}; file=tests/a.sh skip y", {}, ["abcd"] * 3, False),
        # The failed case is gone in the retry, and another file has one of its name.
        (f"{FLAKY} || class=tests/a.sh check fine false; check y true", {}, ["abcd", "b"], False),
        (f"check x {FLAKY}", {"keys": 'split = 1\nexpect-cases = ["absent"]'}, ["abcd", "b"], False),
    ],
)
def test_what_each_attempt_runs(project, second, options, attempts, passes):
    suite(project, dict.fromkeys(FILES, "check fine true") | {FILES[1]: second}, **options)
    project.run("all", code=int(not passes))
    ((name, lane),) = project.lanes().items()
    runs = [ran(project, name, number + 1) for number in range(len(lane["attempts"]))]
    assert ["".join(path[6] for path in each) for each in runs] == attempts


def test_a_runner_that_ignores_the_list_is_judged_by_all_that_it_ran(project):
    texts = ["check x [ $LANE_ATTEMPT != 2 ]", f"check x {FLAKY}", "check x true", "check x true"]
    suite(project, dict(zip(FILES, texts, strict=True)))
    project.write("runner.sh", f"set -- tests/*.sh\n{RUNNER}")
    project.run("all")
    lane = project.lanes()["t-0"]
    assert [attempt.get("files") for attempt in lane["attempts"]] == [None, [FILES[1]], [FILES[0]]]
    assert len(lane["cases"]) == 4


def test_each_repetition_starts_with_all_files(project):
    suite(project, dict.fromkeys(FILES, "check fine true") | {FILES[1]: f"check x {FLAKY}"})
    project.run("all", "--repeat", 2)
    assert [ran(project, "t-0", number) for number in (1, 2, 3)] == [FILES, [FILES[1]], FILES]


@pytest.mark.parametrize("passes", [True, False])
def test_a_retry_that_reaches_a_second_runner_is_followed_by_all_files(project, passes):
    project.write("runner.sh", RUNNER)
    project.write("tests/a.sh", f"check $kind {FLAKY}; check other-$kind true")
    project.write("tests/b.sh", f"check $kind [ $kind = fast -o {passes} = True ]")
    project.registry("""
        [lanes.t]
        files = ["tests/*.sh"]
        split = 1
        run = '''
        kind=fast sh runner.sh $LANE_FILES || exit
        mv "$LANE_ARTIFACTS/junit.xml" "$LANE_ARTIFACTS/fast.xml"
        kind=slow sh runner.sh $LANE_FILES
        '''
        junit = "*.xml"
        retries = 1
        retry-delay = "0s"
    """)
    project.run("all", code=int(not passes))
    lane = project.lanes()["t-0"]
    assert [attempt.get("files") for attempt in lane["attempts"]] == [None, ["tests/a.sh"], None]
    assert lane["outcome"] == ("flaky" if passes else "failed")


@pytest.mark.parametrize(
    ("flag", "first", "conftest", "retried"),
    [
        # The failure is the last case of all, and pytest did not stop.
        ("", "def test_a(): pass", "", ["tests/test_b.py"]),
        (
            "-x",
            "def test_a(): pass\ndef test_late(): assert False",
            "def pytest_collection_modifyitems(items): items.sort(key=lambda item: item.name == 'test_late')",
            None,
        ),
        (
            "",
            "def test_a(db): pass",
            "import pytest\n@pytest.fixture(scope='session')\ndef db():\n    yield\n    assert False",
            None,
        ),
        (
            "",
            "def test_a(): pass",
            "def pytest_sessionfinish(session):\n    if len(session.items) > 1: session.exitstatus = 1",
            None,
        ),
    ],
    ids=["last-case", "reordered", "session-teardown", "session-hook"],
)
def test_pytest_retries_one_file_only_if_the_others_are_done(project, flag, first, conftest, retried):
    project.write("conftest.py", conftest)
    project.write("tests/test_a.py", first)
    project.write("tests/test_b.py", "import os\ndef test_b(): assert os.environ['LANE_ATTEMPT'] != '1'")
    project.registry(f"""
        [lanes.t]
        files = ["tests/test_*.py"]
        split = 1
        run = '"{sys.executable}" -m pytest {flag} $LANE_FILES --junitxml "$LANE_ARTIFACTS/junit.xml"'
        env.PYTEST_DISABLE_PLUGIN_AUTOLOAD = "1"
        junit = "junit.xml"
        retries = 1
        retry-delay = "0s"
    """)
    project.run("all", code=int(not retried))
    assert project.lanes()["t-0"]["attempts"][1].get("files") == retried
