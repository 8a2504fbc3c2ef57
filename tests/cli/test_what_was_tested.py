"""A result counts only for the files, cases, builds and variables that produced it."""

import json
import shutil

import pytest

# Each line of a test file is a case: its name, and for a failure the word "failure" or "skipped".
REPORTING = """
    files = ["tests/*.txt"]
    junit = "j.xml"
    allow-skips = ["*"]
    run = '''
    echo "<testsuite>" > "$LANE_ARTIFACTS/j.xml"
    for file in $LANE_FILES; do
        while read -r name kind; do
            [ "$name" = "${LEAVE_OUT-}" ] || echo "<testcase file='$file' name='$name'>${kind:+<$kind/>}</testcase>"
        done < "$file"
    done >> "$LANE_ARTIFACTS/j.xml"
    echo "</testsuite>" >> "$LANE_ARTIFACTS/j.xml"
    '''
"""


@pytest.fixture
def run(project):
    def run(*arguments, code=0, env=None, where=project):
        result = where.run(*arguments, code=code, env=env)
        return result.out or result.err

    return run


def test_a_rerun_that_leaves_out_the_failed_case_clears_nothing_until_its_file_is_edited(project, run):
    project.registry("[lanes.t]" + REPORTING)
    project.write("tests/a.txt", "good\nbad failure\n")
    run("all", code=1)
    for _ in range(2):
        assert "did not run again: bad" in run("rerun", env={"LEAVE_OUT": "bad"}, code=1)
    project.write("tests/a.txt", "good\n")
    assert "no longer there: bad" in run("rerun")
    assert "Nothing to rerun" in run("rerun")


def test_the_name_of_a_removed_case_is_listed_once(project, run):
    project.registry("[lanes.t]" + REPORTING)
    for cases, command, code in (("good\nbad failure\n", "all", 1), ("good\n", "rerun", 0)):
        project.write("tests/a.txt", cases)
        project.write("tests/b.txt", cases)
        said = run(command, code=code)
    assert "no longer there: bad\n" in said


def test_merge_does_not_take_a_pass_without_the_failed_case(project, run):
    project.registry("[lanes.t]" + REPORTING)
    project.write("tests/a.txt", "good\nbad failure\n")
    project.write("plan.json", run("plan", "--json"))
    run("all", "--log-dir", "runs/1", code=1)
    run("all", "--log-dir", "runs/2", env={"LEAVE_OUT": "bad"})
    assert "did not run again: bad" in run("merge", "runs", "--plan", "plan.json", code=1)


@pytest.mark.parametrize(
    ("first", "second", "code"),
    [("wanted", "other skipped", 0), ("other", "wanted skipped", 1), ("one skipped", "wanted skipped", 1)],
)
def test_expected_cases_are_judged_over_all_parts_in_a_run_and_over_shards(project, run, first, second, code):
    project.registry("[lanes.t]\nsplit = 2\nexpect-cases = ['wanted']" + REPORTING)
    project.write("tests/a.txt", f"{first}\n")
    project.write("tests/b.txt", f"{second}\n")
    run("all", code=code)
    run("rerun", code=code)
    project.write("plan.json", run("plan", "--json", "--shards", 2))
    for index in (1, 2):
        run("all", "--plan", "plan.json", "--shard", f"{index}/2", "--log-dir", f"runs/{index}")
    run("merge", "runs", "--plan", "plan.json", code=code)
    run("rerun", "runs", "--plan", "plan.json", code=code)


def test_a_rerun_of_one_part_must_show_what_the_others_did_not(project, run):
    project.registry("[lanes.t]\nsplit = 2\nexpect-cases = ['here', 'nowhere']" + REPORTING)
    project.write("tests/a.txt", "here\n")
    project.write("tests/b.txt", "bad failure\n")
    run("all", "--no-fail-fast", code=1)
    project.write("tests/b.txt", "bad\n")
    assert "passed in no part: nowhere" in run("rerun", code=1)
    project.write("tests/b.txt", "nowhere\n")
    run("rerun")
    assert list(project.lanes()) == ["t-1"]


def test_a_failed_file_is_rerun_wherever_it_has_moved(project, run):
    lanes = "[lanes.{}]\nfiles = {}\nsplit = {}\nrun = 'for f in $LANE_FILES; do . ./$f; done'\n"
    project.registry(lanes.format("t", ["tests/*.sh"], 3))
    for name, text in (("a", "true"), ("c", "true"), ("d", "false")):
        project.write(f"tests/{name}.sh", text)
    run("all", code=1)
    project.write("tests/b.sh", "true")
    assert run("rerun", "--print") == "dockerlanes run t --file tests/b.sh --file tests/d.sh\n"
    run("run", "t-2")
    run("rerun", code=1)
    assert project.lanes()["t-2"]["files"] == ["tests/b.sh", "tests/d.sh"]
    project.registry(lanes.format("t", ["tests/[abc].sh"], 2) + lanes.format("moved", ["tests/d.sh"], 1))
    run("rerun", code=1)
    assert project.outcomes()["moved-0"] == "failed"
    (project.root / "tests/d.sh").unlink()
    project.registry(lanes.format("t", ["tests/*.sh"], 2))
    run("run", "t")
    assert "moved-0" in run("rerun")


def test_rerun_remembers_the_lanes_that_a_failure_held_back(project, run):
    project.registry("[lanes]\na.run = 'test -e fixed'\nb.run = 'false'")
    run("all", "-j", 1, "--order", "declared", code=1)
    project.write("fixed")
    run("run", "a")
    assert "Nothing to rerun" in run("rerun", "latest")
    assert run("rerun", "--print") == "dockerlanes run b --parallelism 1\n"


def test_a_supplied_package_and_repeat_are_taken_only_from_a_run_made_here(project, make_project, run):
    registry = """
        packages.app.build = 'echo good > "$PACKAGE_OUT/app"'
        lanes.e2e = { needs = ["app"], run = 'grep good "$LANE_PACKAGE_APP/app"' }
        lanes.other.run = "true"
    """
    project.registry(registry)
    given = project.write("candidate/app", "bad")
    project.write("plan.json", run("plan", "e2e", "--json"))
    run("run", "e2e", "--package", "app=candidate/app", "--repeat", 2, "--log-dir", "runs/1", code=1)
    run("run", "other")
    assert f"--package 'app={given}' --repeat 2" in run("rerun", "--print")
    run("rerun", code=1)
    (elsewhere := make_project("elsewhere")).registry(registry)
    shutil.copytree(project.root / "runs", elsewhere.root / "download")
    assert "--repeat 2" in run("rerun", "download", where=elsewhere, code=2)
    run("rerun", "download", "--package", f"app={given}", "--repeat", 1, where=elsewhere, code=1)
    run("run", "e2e", "--log-dir", "runs/2")
    assert "only with another package" in run("merge", "runs", "--plan", "plan.json", code=1)


def test_a_merged_flaky_lane_keeps_its_failed_attempt(project, run):
    project.registry("""lanes.t.run = 'echo $TRY | tee "$LANE_ARTIFACTS/try"; [ $TRY = 2 ]'""")
    project.write("plan.json", run("plan", "--json"))
    for number in (1, 2):
        run("all", "--log-dir", f"runs/{number}", env={"TRY": str(number)}, code=2 - number)
    run("merge", "runs", "--plan", "plan.json")
    lane = project.lanes()["t"]
    assert (lane["outcome"], [each["outcome"] for each in lane["attempts"]]) == (
        "flaky",
        ["failed", "passed"],
    )
    assert [(project.artifacts("t", number) / "try").read_text() for number in (1, 2)] == ["1\n", "2\n"]


def test_a_final_lane_must_pass_after_every_shard(project, make_project, run):
    registry = """
        [lanes]
        a.run = "echo ERROR >> server.log"
        b.run = "echo ok >> server.log"
        check = { stage = "final", run = "! grep -s ERROR server.log" }
    """
    project.registry(registry)
    plan, runs = project.write("plan.json", run("plan", "--json", "--shards", 3)), project.root / "runs"
    assert [len(shard["lanes"]) for shard in json.loads(plan.read_text())["shards"]] == [2, 2, 0]
    first = int("a" in json.loads(plan.read_text())["shards"][0]["lanes"])
    steps = [("all --shard 1/3", first), ("all --shard 2/3", 1 - first), ("run check", 0)]
    for number, (step, code) in enumerate(steps):
        (machine := make_project(f"machine-{number}")).registry(registry)
        run(*step.split(), "--plan", plan, "--log-dir", runs / str(number), where=machine, code=code)
    run("merge", runs, "--plan", plan, code=1)
    assert project.outcomes()["check"] == "failed"
    assert run("rerun", runs, "--print") == "dockerlanes run a\ndockerlanes run check\n"


@pytest.mark.parametrize("edit", ["echo 2 > app", "rm app", "git checkout -q other"])
def test_a_host_lane_under_an_edit_is_no_result_for_the_commit(project, run, edit):
    project.registry(f"[lanes]\nedits.run = '{edit}'")
    project.write(".gitignore", "runs\nplan.json")
    for text in "01":
        project.write("app", text)
        project.commit()
    project.git("branch", "other", "HEAD~")
    project.write("plan.json", run("plan", "--json"))
    assert "app changed during the run" in run("all", "--log-dir", "runs/1")
    assert project.lanes()["edits"]["changedFiles"] == ["app"]
    assert "app changed while it ran" in run("merge", "runs", "--plan", "plan.json", code=1)


def test_merge_counts_a_pass_with_no_build_only_if_the_build_is_of_its_source(project, run):
    project.registry("""
        packages.web = { build = 'cp app "$PACKAGE_OUT"', inputs = ["app"] }
        lanes.a = { needs = ["web"], run = 'grep good "$LANE_PACKAGE_WEB/app"' }
    """)
    project.write(".gitignore", "runs\nplan.json")
    for text, code in [("good", 0), ("bad", 1)]:
        project.write("app", text)
        project.commit()
        if not code:
            run("build")
        project.write("plan.json", run("plan", "--json"))
        run("all", "--no-build", "--log-dir", f"runs/{text}")
        told = run("merge", f"runs/{text}", "--plan", "plan.json", code=code)
    assert "--no-build took web from a build of another source" in told
    run("rerun", "runs/bad", "--plan", "plan.json", code=1)


def test_committing_and_writing_outputs_during_a_run_change_nothing(project, run):
    project.registry(
        "lanes.a.run = 'touch app out; git -c user.name=a -c user.email=a@example.invalid commit -qam x'"
    )
    project.write("app", "1")
    project.commit()
    project.write("app", "2")
    assert "changed during" not in run("all")


def test_a_build_is_reused_in_a_new_terminal_but_not_with_another_variable(project, run):
    project.registry("""
        packages.web = { build = '. ./build.sh > "$PACKAGE_OUT/out"', inputs = ["*.sh", "!other.sh"] }
        lanes.a = { needs = ["web"], run = "true" }
    """)
    project.write("build.sh", 'echo "${MODE-} ${API_TOKEN-}"')

    def reused(**env):
        run("all", env=env)
        return project.summary()["phases"][-1].get("reused", False)

    assert not reused()
    project.write("other.sh")
    assert reused(TERM="vt100", SHLVL="7", TMUX_PANE="%3", SSH_AUTH_SOCK="/tmp/a", OLDPWD="/", WINDOWID="1")
    assert not reused(MODE="on")
    assert not reused(API_TOKEN="made-up-value-1")
    assert (
        json.loads((project.store / "lane-timings.json").read_text())["builds"]["package:web"]["outcomes"]
        == ["passed"] * 3
    )


@pytest.mark.parametrize("damage", [".git/index", ".git/config"])
def test_a_repository_that_git_cannot_read_is_an_error(project, run, damage):
    project.registry("lanes.a.run = 'true'")
    project.commit()
    project.write(damage, "[broken" * 10)
    assert "fatal:" in run("all", code=2)


def test_a_run_whose_store_is_deleted_says_so_and_keeps_its_summary(project, run):
    project.registry("[lanes]\na.run = 'true'\nb.run = 'rm -rf .artifacts'\nc.run = 'true'")
    assert "was deleted during the run" in run("all", "-j", 1, "--order", "declared", "--run-id", "x", code=3)
    assert project.outcomes("x")["a"] == "passed"
    assert "dockerlanes run c" in run("rerun", "x", "--print")


def test_a_tracked_folder_may_become_a_file(project, run):
    project.registry('lanes.a.run = "true"')
    project.write("data/rows")
    project.commit()
    shutil.rmtree(project.root / "data")
    project.write("data")
    run("all")
    assert project.summary()["source"]["changes"]


def test_build_streams_with_verbose(project, run):
    project.registry(
        """packages.app.build = 'echo compiling | tee "$PACKAGE_OUT/app"'\nlanes.a.run = 'true'"""
    )
    assert "compiling" in run("build", "app", "--verbose")


@pytest.mark.parametrize("target", ["tests/0.txt", "slow/b.txt", "slow/other.txt"])
@pytest.mark.parametrize("split", ["", "split = 2"])
def test_a_failed_file_that_is_renamed_is_still_owed(project, run, target, split):
    project.registry(f"[lanes.t]\n{split}{REPORTING}[lanes.slow]{REPORTING.replace('tests/', 'slow/')}")
    for path in ("tests/a.txt", "tests/c.txt", "slow/a.txt"):
        project.write(path, "good\n")
    failing = project.write("tests/b.txt", "bad failure\n")
    run("all", "--no-fail-fast", code=1)
    failing.rename(project.root / target)
    run("run", "t-1" if split else "t", code=int(not split and target.startswith("tests")))
    run("rerun", code=1)
    project.write(target, "bad\n")
    run("rerun")
    assert "Nothing to rerun" in run("rerun")


def test_no_part_alone_clears_a_missing_expected_case(project, run):
    project.registry("[lanes.t]\nsplit = 2\npaths = ['scenarios']\nexpect-cases = ['wanted']" + REPORTING)
    project.write("tests/a.txt", "wanted\n")
    project.write("tests/b.txt", "other\n")
    project.commit()
    project.write("tests/a.txt", "renamed\n")
    run("all", "--changed", "HEAD", code=1)
    run("run", "t-0")
    run("run", "t-1")
    assert "passed in no part" in run("rerun", code=1)


@pytest.mark.parametrize("passing", [["--package", "app=candidate"], ["--matrix", "unused=1"]])
def test_a_pass_with_another_package_or_under_an_edit_clears_nothing(project, run, passing):
    project.registry("""
        packages.app.build = 'echo bad > "$PACKAGE_OUT/app"'
        lanes.a = { needs = ["app"], run = 'grep good "$LANE_PACKAGE_APP/app" || echo 2 > "${EDIT:?}"' }
        lanes.b = { run = "true", matrix.unused = [1] }
    """)
    project.write("candidate/app", "good")
    project.write("tracked", "1")
    project.commit()
    run("all", code=1)
    run("run", "a", *passing, env={"EDIT": "tracked"})
    run("run", "b")
    run("rerun", code=1)


def test_a_retry_that_skips_the_failed_case_is_no_pass(project, run):
    again = (
        "prepare = '[ $LANE_ATTEMPT = 1 ] || echo bad skipped > tests/b.txt'\nretries = 1\nretry-delay = 0"
    )
    project.registry(f"[lanes.t]\n{again}{REPORTING}")
    project.write("tests/a.txt", "good\n")
    project.write("tests/b.txt", "bad failure\n")
    assert "did not run again: bad" in run("all", code=1)
