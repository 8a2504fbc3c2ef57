"""Lanes that need lanes, on the host."""

import json
import re

import pytest

from dockerlanes.util.errors import InputError

SPLIT = """
    [lanes.unit]
    files = ["tests/*.t"]
    split = {split}
    optional-env = ["BROKEN"]
    retry-delay = 0
    retries = {retries}
    junit = ["report.xml"]
    run = 'sh runner "$@"'
    [lanes.total]
    needs = ["unit"]
    run = 'cat "$LANE_INPUT_UNIT"/unit-*/* | sort "$@"'
"""
RUNNER = """
    status=0
    for file in $LANE_FILES; do
      verdict=
      case "$file:$LANE_ATTEMPT" in ${BROKEN-none}) verdict='<failure/>'; status=1 ;; esac
      echo "<testcase name='$file' file='$file' time='0.1'>$verdict</testcase>"
      echo "$file" >> "$LANE_OUTPUT/ran"
    done > "$LANE_ARTIFACTS/cases"
    echo "<testsuite>$(cat "$LANE_ARTIFACTS/cases")</testsuite>" > "$LANE_ARTIFACTS/report.xml"
    exit $status
"""
FILES = [f"tests/{name}.t" for name in "abcd"]


def write_split(project, split="2", retries=0):
    project.registry(SPLIT.format(split=split, retries=retries))
    project.write("runner", RUNNER)
    for path in FILES:
        project.write(path)


def test_each_dependant_gets_its_own_exact_copy_of_what_the_passing_attempt_wrote(project):
    project.registry(r"""
        [lanes.dump]
        matrix.version = ["1", "2"]
        manual = true
        secrets = ["TOKEN"]
        retries = 1
        retry-delay = 0
        run = '''
        cd "$LANE_OUTPUT"; pwd > "$LANE_ARTIFACTS/where"
        echo "$MATRIX_VERSION $TOKEN" > "attempt-$LANE_ATTEMPT"; chmod 710 attempt-*
        mkdir empty; ln -s /nowhere link; mkfifo pipe
        test "$LANE_ATTEMPT" = 2
        '''
        [lanes.use]
        matrix = { version = ["1"], copy = ["a", "b"] }
        needs = ["dump-{{version}}"]
        exclusive = true
        run = '''
        test "$LANE_INPUT_DUMP" = "$LANE_INPUT_DUMP_1"; cd "$LANE_INPUT_DUMP"
        test "$(cat attempt-2)" = "1 hunter2-hunter2"
        echo $(ls) $(readlink link) $(ls -l attempt-2 | cut -c1-10); rm -r ./*
        '''
    """)
    project.run("all", env={"TOKEN": "hunter2-hunter2"})
    assert project.outcomes() == {"dump-1": "flaky", "use-1-a": "passed", "use-1-b": "passed"}
    assert project.log("use-1-a") == project.log("use-1-b") == "attempt-2 empty link /nowhere -rwx--x---\n"
    assert "the output of dump-1" in project.lanes()["use-1-a"]["inputs"]
    where = (project.artifacts("dump-1", 2) / "where").read_text().strip()
    assert not where.startswith(str(project.root))
    assert not (project.root / where).parent.exists()


def test_a_failed_prerequisite_is_the_cause_and_a_rerun_runs_all_of_it(project):
    write_split(project)
    project.run("all", "--no-fail-fast", env={"BROKEN": "tests/b.t:*"}, code=1)
    assert [each["reason"] for each in project.summary()["notRun"]] == ["it needs unit-1, which did not pass"]
    project.run("rerun")
    assert project.log("total").split() == FILES
    assert "Nothing to rerun" in project.run("rerun").err


def test_a_prerequisite_is_neither_focused_nor_retried_in_part(project):
    write_split(project, '"auto"', retries=1)
    shown = project.run("run", "unit", "total", "--", "-u", env={"BROKEN": "tests/b.t:1"}).err
    assert "another lane needs the output" in shown
    assert project.log("total").split() == FILES
    assert [name for name, lane in project.lanes().items() if lane.get("focused")] == ["total"]


def test_a_split_that_lacks_an_expected_case_holds_back_its_dependants(project):
    write_split(project, '2\nexpect-cases = ["absent"]')
    project.run("run", "total", "--no-fail-fast", code=1)
    assert project.outcomes()["total"] == "not-run"


def test_a_prerequisite_must_pass_in_each_shard_that_runs_it(project, tmp_path):
    project.registry("""
        [settings]
        parallelism = 1
        [lanes.seed]
        estimate = "1s"
        run = 'test -z "${BROKEN-}"'
        [lanes.use]
        matrix.n = ["1", "2"]
        needs = ["seed"]
        run = "true"
    """)
    plan, runs = tmp_path / "plan.json", tmp_path / "runs"
    plan.write_text(project.run("plan", "--shards", 2, "--json").out)
    assert sorted(each["lanes"] for each in json.loads(plan.read_text())["shards"]) == [
        ["seed", "use-1"],
        ["seed", "use-2"],
    ]
    shard = ["all", "--plan", plan, "--shard"]
    project.run(*shard, "1/2", "--log-dir", runs / "1", env={"BROKEN": "1"}, code=1)
    project.run(*shard, "2/2", "--log-dir", runs / "2")
    project.run("merge", runs, "--plan", plan, "--run-id", "first", code=1)
    assert project.outcomes("first")["seed"] == "failed"
    project.run(*shard, "1/2", "--log-dir", runs / "again")
    project.run("merge", runs, "--plan", plan)


def test_selection_follows_the_needs(project):
    project.registry("""
        [lanes.record]
        live = true
        paths = ["api"]
        run = "true"
        [lanes.replay]
        needs = ["record"]
        paths = ["replay"]
        run = "true"
        [lanes.seed]
        paths = ["seed"]
        run = "true"
        [lanes.smoke]
        live = true
        needs = ["seed"]
        paths = ["replay"]
        run = "true"
    """)
    for name in ("api", "replay", "seed"):
        project.write(name)
    project.commit()
    project.write("api", "edited")

    def planned(*arguments):
        plan = project.run("plan", "--json", *arguments).json
        return {each["name"]: each.get("reason") for each in plan["lanes"] + plan["skipped"]}

    assert planned("--live-mode", "skip")["replay"] == "it needs record: live lane, and the live mode is skip"
    assert planned("--live-mode", "only")["seed"] == "smoke needs it"
    assert planned("replay", "--changed", "HEAD") == {
        "record": "api changed (paths)",
        "replay": "it needs record: api changed (paths)",
    }
    assert "it needs seed: it is excluded" in project.run("plan", "smoke", "--exclude", "seed", code=2).err


def test_a_package_of_a_matrix_is_found_under_its_plain_name(project):
    project.registry("""
        [packages.wheel]
        matrix.py = ["3.11", "3.12"]
        build = 'echo "$MATRIX_PY" > "$PACKAGE_OUT/for"'
        [lanes.install]
        matrix.py = ["3.11", "3.12"]
        needs = ["wheel-{{py}}"]
        run = 'cat "$LANE_PACKAGE_WHEEL/for"'
    """)
    project.run("all")
    assert [project.log(f"install-{py}") for py in ("3.11", "3.12")] == ["3.11\n", "3.12\n"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('needs = ["both"]\ngroups = ["both"]', "lanes.a.needs: a cycle: "),
        ('needs = ["late"]', "late is in the later stage tail"),
        ('services.db = { image = "x:1", needs = ["lat"] }', "did you mean 'late'"),
        ('needs = ["none"]', "'none' has no lane"),
        ('env.X = "${LANE_INPUT_LATE}"', "it needs that name in `needs`"),
    ],
)
def test_needs_that_cannot_be_met_are_registry_errors(project, keys, message):
    project.registry(
        f'groups.none = ["x*"]\nlanes.late = {{run = "true", stage = "tail"}}\n[lanes.a]\nrun = "true"\n{keys}'
    )
    with pytest.raises(InputError, match=re.escape(message)):
        project.load()


def test_a_hard_link_in_an_output_keeps_its_mode(project):
    project.registry("""
        lanes.make.run = 'ln tool "$LANE_OUTPUT"'
        lanes.use = { needs = "make", run = 'test -e "$LANE_INPUT_MAKE/tool"' }
    """)
    (tool := project.write("tool")).chmod(0o2755)
    project.run("all")
    assert tool.stat().st_mode & 0o7777 == 0o2755
