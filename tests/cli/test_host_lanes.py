import json
import stat
from datetime import datetime
from itertools import pairwise

NO_DOCKER = {"DOCKER_HOST": "unix:///absent"}


def spans(project):
    return {
        name: (datetime.fromisoformat(lane["startedAt"]), datetime.fromisoformat(lane["finishedAt"]))
        for name, lane in project.lanes().items()
    }


def test_outcomes_and_files_of_host_lanes_without_docker(project):
    project.registry("""
        settings = { fail-fast = false, stop-grace = "200ms", parallelism = 20 }
        [lanes]
        passes.run = ["printf", "%s", "$HOME; 'as typed'"]
        fails.run = "echo the cause; exit 7"
        pipeline.run = "false | cat"
        missing.run = ["no-such-command"]
        killed.run = "kill -KILL $$"
        reads.run = "cat"
        stubborn = { run = "trap '' TERM; sleep 300", timeout = "500ms" }
        polite = { run = "trap 'exit 0' TERM; sleep 300 & wait", timeout = "500ms" }
        silent = { run = "sleep 300", idle-timeout = "300ms" }
        flaky = { run = "test $LANE_ATTEMPT = 3", retries = 5, retry-delay = "1ms" }
        matched = { run = "echo try $LANE_ATTEMPT; false", retries = 5, retry-delay = "1ms", retry-on = "try 1" }
    """)
    result = project.run("all", "--run-id", "one", code=1, env=NO_DOCKER)
    lanes = project.lanes()
    assert {
        name: (lane["outcome"], lane["status"], len(lane["attempts"])) for name, lane in lanes.items()
    } == {
        "passes": ("passed", 0, 1),
        "fails": ("failed", 7, 1),
        "pipeline": ("failed", 1, 1),
        "missing": ("failed", 127, 1),
        "killed": ("failed", 137, 1),
        "reads": ("passed", 0, 1),
        "stubborn": ("timed-out", 128, 1),
        "polite": ("timed-out", 128, 1),
        "silent": ("timed-out", 128, 1),
        "flaky": ("flaky", 0, 3),
        "matched": ("failed", 1, 2),
    }
    assert project.log("passes") == "$HOME; 'as typed'"
    assert result.out == ""
    assert "the cause" in result.err
    assert "dockerlanes rerun one" in result.err
    folder = project.folder("one")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    failures = json.loads((folder / "failures.json").read_text())
    assert {lane["lane"] for lane in failures["lanes"]} == {
        name for name, lane in lanes.items() if lane["status"]
    }
    timings = json.loads((project.store / "lane-timings.json").read_text())["lanes"]
    assert (len(timings["flaky"]["samples"]), timings["fails"]["samples"]) == (1, [])
    assert "never reused" in project.run("all", "--run-id", "one", code=2).err


def test_lane_variables(project):
    for name in "abc":
        project.write(f"t/{name}.py")
    project.registry("""
        [lanes.a]
        matrix.py-version = ["3; false"]
        split = 2
        files = ["t/*.py"]
        run = 'echo "$LANE_NAME|$LANE_RUN_ID|$LANE_SLOT|$LANE_INDEX|$LANE_SHARD|$MATRIX_PY_VERSION|$LANE_FILES"'
    """)
    project.run("all", "-j", 1, "--run-id", "r")
    assert project.log("a-3--false-0") == "a-3--false-0|r|0|0|1/2|3; false|t/a.py\nt/c.py\n"
    assert project.log("a-3--false-1") == "a-3--false-1|r|0|1|2/2|3; false|t/b.py\n"


def test_stages_exclusive_lanes_and_pools_hold_in_a_real_run(project):
    project.registry("""
        pools.one = 1
        [lanes]
        last = { run = "true", stage = "final" }
        late = { run = "true", stage = "tail" }
        alone = { run = "sleep 0.1", exclusive = true }
        turn = { run = "mkdir held; sleep 0.1; rmdir held", pools = ["one"], weight = 3, split = 3 }
    """)
    project.run("all")
    ran = spans(project)
    others = [span for name, span in ran.items() if name != "alone"]
    assert all(end <= ran["alone"][0] or start >= ran["alone"][1] for start, end in others)
    assert all(ran["late"][0] >= ran[f"turn-{part}"][0] for part in range(3))
    assert all(ran["last"][0] >= end for name, (_, end) in ran.items() if name != "last")


def test_a_lane_that_backs_off_holds_nothing(project):
    project.registry("""
        lanes.first = { run = "test -e second-ran", retries = 1, retry-delay = "10ms" }
        lanes.second.run = "touch second-ran"
    """)
    project.run("all", "-j", 1, "--order", "declared")
    assert project.outcomes() == {"first": "flaky", "second": "passed"}


def test_starts_keep_their_gap(project):
    project.registry('lanes.a = { run = "true", split = 3 }')
    project.run("all", "--stagger", "300ms")
    starts = sorted(start for start, _ in spans(project).values())
    # A busy machine may stamp one start late, and so shorten the gap after it.
    assert all((later - earlier).total_seconds() >= 0.2 for earlier, later in pairwise(starts))


def test_fail_fast_is_checked_after_the_stagger(project):
    project.registry('lanes.a.run = "false"\nlanes.b.run = "true"')
    project.run("all", "--stagger", "10m", "--order", "declared", code=1)
    assert project.outcomes() == {"a": "failed", "b": "not-run"}


def test_fail_fast_lets_running_lanes_finish_and_ends_a_backoff(project):
    project.registry("""
        [lanes]
        waits = { run = "false", retries = 1, retry-delay = "10m" }
        fails.run = "until grep -q 'again[I]n' .artifacts/docker-tests/*/events.jsonl; do sleep 0.02; done; false"
        runs.run = "until grep -q 'run-[h]alted' .artifacts/docker-tests/*/events.jsonl; do sleep 0.02; done"
    """)
    project.run("all", code=1)
    assert project.outcomes() == {"waits": "failed", "fails": "failed", "runs": "passed"}


def test_an_engine_that_cannot_be_reached_is_exit_3(project):
    project.registry('lanes.a = { run = "true", image = "any:1" }')
    assert "/absent" in project.run("all", code=3, env=NO_DOCKER).err
    assert project.outcomes() == {"a": "not-run"}


def test_reruns_chain_and_take_over_only_limits_and_matrix_values(project):
    registry = 'pools.npm = 5\nlanes.a = { run = "test -e ok-$MATRIX_V", matrix.v = [1] }'
    project.registry(registry)
    first = ["-j", 2, "--limit", "npm=1", "--matrix", "v=7,8,9", "--no-fail-fast", "--allow-failures"]
    project.write("ok-7")
    project.run("all", *first, "--run-id", "first")
    assert project.run("rerun", "fi", "--print").out.splitlines() == [
        f"dockerlanes run a-{v} --parallelism 2 --limit npm=1 --matrix v=7,8,9" for v in (8, 9)
    ]
    project.write("ok-8")
    project.run("rerun", project.folder() / "failures.json", code=1)
    assert project.outcomes() == {"a-8": "passed", "a-9": "failed"}
    project.registry('lanes.b.run = "true"')
    assert "no longer has these lanes of that run: a-9" in project.run("rerun", code=2).err
    project.registry(registry)
    project.write("ok-9")
    project.run("rerun")
    assert (project.outcomes(), project.summary()["limits"]["npm"]) == ({"a-9": "passed"}, 1)
    assert "Nothing to rerun" in project.run("rerun").err


def test_missing_paths_are_all_named_before_anything_starts(project):
    project.write("data/x")
    project.registry("""
        images.app.context = "absent"
        [lanes]
        copies = { run = "true", image = "app", copy = ["scr"], mounts = "data:/d" }
        owns = { run = "true", files = ["data/x", "data/renamed"], workdir = "nowhere" }
        prepared = { run = "true", workdir = "later", prepare = "mkdir later" }
    """)
    lines = project.run("all", code=2).err.splitlines()
    keys = "lanes.copies.copy lanes.owns.files lanes.owns.workdir images.app.context images.app.dockerfile"
    assert [line.split(": ")[1] for line in lines] == [*keys.split(), "lanes.copies.mounts"]
    assert not project.store.exists()


def test_no_lane_changes_the_package_that_another_tests(project):
    project.registry("""
        packages.app.build = 'echo built > "$PACKAGE_OUT/app"'
        lanes.spoils = { needs = "app", run = 'echo spoiled > "$LANE_PACKAGE_APP/app"' }
        lanes.reads = { needs = "app", run = 'cat "$LANE_PACKAGE_APP/app"', stage = "final" }
    """)
    project.run("all")
    assert project.log("reads") == "built\n"


def test_a_file_that_holds_no_timings_is_left_alone(project):
    project.registry('lanes.a.run = "true"')
    other = project.write("package.json", '{"name": "app"}')
    assert "no timings file" in project.run("all", "--timings-file", other).err
    assert other.read_text() == '{"name": "app"}'


def test_a_closed_pipe_changes_no_exit_code(project):
    project.registry('lanes.a = { run = "true", files = ["absent"] }')
    process = project.start("audit", env={"PYTHONUNBUFFERED": ""})
    process.stdout.close()
    assert process.wait() == 1


def test_merge_refuses_a_run_of_other_source_than_the_plans(project):
    project.registry('lanes.a.run = "true"')
    project.write("code", "1")
    project.commit()
    project.write("plan.json", project.run("plan", "--json").out)
    project.write("code", "2")
    project.run("all")
    assert "another source" in project.run("merge", "latest", "--plan", "plan.json", code=1).err
