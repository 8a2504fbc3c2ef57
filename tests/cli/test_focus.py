"""Runs of one file, folder or case, and arguments after `--`."""

import json
import shlex
import shutil

import pytest

# Each line of a test file is `NAME RESULT`. Like Jest, it lists as skipped what the case or an argument leaves out.
RUNNER = """
    echo "files:" $LANE_FILES "case: ${LANE_CASE-unset} arguments: $#" "$@"
    exec >"$LANE_ARTIFACTS/junit.xml"
    echo '<testsuite>'
    for file in $LANE_FILES; do
      while read -r name result; do
        [ "$name" = "${LANE_CASE:-${1:-$name}}" ] || result='<skipped/>'
        echo "<testcase file='$file' name='$name'>$result</testcase>"
      done <$file
    done
    echo '</testsuite>'
"""


@pytest.fixture
def shop(project):
    project.write("runner.sh", RUNNER)
    for path in ("api/a", "api/b", "api/deep/c", "web/d"):
        project.write(f"tests/{path}.t", f"{path[-1]}1\n{path[-1]}2,[x]\n")
    project.write("e2e/e.t", "e1\n")
    project.write("e2e/f.t", "f1\n")
    project.registry("""
        [templates.tests]
        run = 'sh runner.sh "$@"'
        junit = "junit.xml"
        [lanes]
        api = { extends = "tests", files = "tests/api", split = 2, matrix.db = [16, 17], expect-cases = ["a1", "b1"] }
        web = { extends = "tests", files = "tests/web", expect-cases = ["d1"] }
        soak = { extends = "tests", files = "tests/web", manual = true }
        sharded = { run = "playwright test --shard $LANE_SHARD", files = "e2e/*", split = 2 }
        fixed = { extends = "tests", files = "e2e/*", run = "LANE_FILES=e2e/f.t sh runner.sh" }
        bare = { run = "true", files = "runner.sh" }
    """)
    return project


def test_files_folders_and_globs_select_their_lanes_and_parts_from_any_folder(shop):
    def planned(*targets, folder="."):
        lanes = shop.run("plan", "--json", *targets, cwd=shop.root / folder).json["lanes"]
        return {lane["name"]: " ".join(path[-3] for path in lane["files"]) for lane in lanes}

    assert planned("b.t", folder="tests/api") == {"api-16-1": "b", "api-17-1": "b"}
    assert planned("tests/*/d.t", "api-17", folder="scenarios") == {
        "web": "d",
        "api-17-0": "a c",
        "api-17-1": "b",
    }
    assert planned("api-17", "--file", ".", folder="tests/api/deep") == {"api-17-0": "c"}
    assert planned("web", "tests/web/", "--exclude", "api") == {"web": "d"}


def test_a_case_must_have_passed(shop):
    shop.run("run", "tests/web/d.t::d2,[x]", env={"LANE_CASE": "outer"})
    assert shop.log("web") == "files: tests/web/d.t case: d2,[x] arguments: 0\n"
    assert json.loads((shop.store / "lane-timings.json").read_text())["lanes"] == {}
    shop.run("run", "api-17", "--file", "tests/api/a.t", "--case", "a", code=1)
    assert "no test case named 'a'" in shop.lanes()["api-17-0"]["reason"]
    shop.write("tests/web/d.t", "d1 <skipped/>\nd2\n")
    shop.run("run", "tests/web/d.t", code=1, env={"LANE_CASE": "outer"})
    assert "case: unset" in shop.log("web")


def test_a_file_that_the_command_left_out_does_not_pass(shop):
    shop.run("run", "fixed", "--file", "e2e/e.t", code=1)
    assert "only cases of other files" in shop.lanes()["fixed"]["reason"]


def test_arguments_may_leave_a_part_with_nothing_to_run_but_not_all_parts(shop):
    shop.run("run", "api-17", "--", "b1", "--no flag")
    assert shop.log("api-17-0").endswith("arguments: 2 b1 --no flag\n")
    shop.run("run", "api-17", "--", "typo", code=1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("bare -- -x", """run = 'true "$@"'"""),
        ("runner.sh::a", 'junit = "junit.xml"'),
        ("tests/web/d.t::", "the case has no name"),
        ("tests/api/a.t::a1 tests/api/b.t", "one case only by itself"),
        ("web --case d1", "--case goes with one test file"),
        ("tests/api::a1", "tests/api is not a file"),
        ("e2e/e.t", "divides the tests itself"),
        ("scenarios/", "no lane has a file of scenarios/"),
        ("web --file tests/api/a.t", "it belongs to api-16-0, api-17-0"),
    ],
)
def test_what_cannot_be_run_as_asked_is_refused(shop, words, message):
    assert message in shop.run("run", *words.split(), code=2).err


def test_a_rerun_keeps_the_focus_and_never_stands_for_the_lane(shop, make_project):
    shop.write("tests/web/d.t", "d1\nd2 <failure/>\n")
    shop.run("run", "tests/web/d.t::d2", "--run-id", "one", "--", "-v", code=1)
    command = "dockerlanes run web --file tests/web/d.t --case d2 -- -v"
    assert shop.lanes()["web"]["rerunCommand"] == command

    other = make_project("other")
    shutil.copytree(shop.root, other.root, dirs_exist_ok=True)
    assert command in other.run("rerun", "one", code=2).err

    shop.run("run", "bare")
    assert shop.run("rerun", "--print").out == f"{command}\n"
    shop.run("run", "web", code=1)
    shop.write("tests/web/d.t", "d1\nd2\n")
    shop.run("rerun", "one")
    assert shop.log("web") == "files: tests/web/d.t case: d2 arguments: 1 -v\n"
    shop.run(*shlex.split(command)[1:])
    shop.run("run", "bare")
    assert shop.run("rerun", "--print").out == "dockerlanes run web\n"


def test_a_typo_is_not_kept_as_a_failure_and_a_fixed_case_is_cleared(shop):
    shop.run("run", "tests/web/d.t::typo", code=1)
    shop.write("tests/api/a.t", "a1 <failure/>\n")
    shop.run("run", "tests/api/a.t::a1", code=1)
    shop.write("tests/api/a.t", "a1\n")
    shop.run("rerun")
    assert shop.outcomes() == {"api-16-0": "passed", "api-17-0": "passed"}
    shop.run("run", "bare")
    assert "Nothing to rerun" in shop.run("rerun").err
