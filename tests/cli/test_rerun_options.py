"""`rerun` tests a lane as it failed, and forgets none that has not passed."""

import json
import shutil

import pytest


def test_the_env_file_is_kept_unless_another_is_given(project):
    project.registry("".join(f"lanes.{name}.run = 'test \"$MODE\" = lax'\n" for name in "ab"))
    strict, lax = project.write("strict.env", "MODE=strict"), project.write("lax.env", "MODE=lax")
    project.run("run", "a", "--env-file", "strict.env", code=1)
    assert project.run("rerun", "--print").out == f"dockerlanes run a --env-file '{strict}'\n"
    download = shutil.copytree(project.folder(), project.root.parent / "download")
    shown = project.run("rerun", download, "--print")
    assert shown.out == "dockerlanes run a\n" and "that run had --env-file" in shown.err

    strict.unlink()
    assert "strict.env, which is gone" in project.run("rerun", code=2).err
    project.write(strict, "MODE=lax")
    project.run("rerun")

    project.write(strict, "MODE=strict")
    project.run("run", "a", "--env-file", strict, code=1)
    project.run("run", "b", code=1)
    assert "different env files" in project.run("rerun", code=2).err
    project.run("rerun", "--env-file", lax)
    assert project.outcomes() == {"a": "passed", "b": "passed"}


@pytest.mark.parametrize("other", [None, "lax.env", "lax/strict.env", "../outside.env"])
def test_a_pass_without_the_env_file_clears_nothing(project, tmp_path, other):
    project.registry("lanes.a.run = 'test -z \"$MODE\"'")
    plan, runs = project.write("plan.json", project.run("plan", "--json").out), tmp_path / "runs"
    project.run("all", "--env-file", project.write("strict.env", "MODE=1"), "--log-dir", runs / "1", code=1)
    project.run(
        "all", *(("--env-file", project.write(other, "MODE=")) if other else ()), "--log-dir", runs / "2"
    )
    project.run("rerun", code=1)
    assert "only without --env-file strict.env" in project.run("merge", runs, "--plan", plan, code=1).err


@pytest.mark.parametrize("first", ["../temporary.env", "renamed.env"])
def test_another_env_file_stands_for_one_that_is_gone(project, first):
    project.registry("lanes.a.run = 'test -z \"$MODE\"'")
    project.run("all", "--env-file", strict := project.write(first, "MODE=1"), code=1)
    strict.unlink()
    project.run("all", "--env-file", project.write("lax.env", "MODE="))
    assert "Nothing to rerun" in project.run("rerun").err


def test_an_edited_env_file_is_a_change(project):
    project.registry('lanes.a = { paths = ["app"], run = "true" }')
    project.write("app")
    project.write("ci.env", "MODE=1")
    project.commit()
    assert "Nothing to run" in project.run("all", "--changed", "HEAD", "--env-file", "ci.env").err
    project.write("ci.env", "MODE=2")
    assert "ci.env changed" in project.run("plan", "--changed", "HEAD", "--env-file", "ci.env").out


def test_a_lane_of_typed_matrix_values_outlasts_other_runs(project):
    project.registry("""
        lanes.a = { matrix.v = ["1"], files = "test", run = "false" }
        lanes.b.run = "false"
    """)
    project.write("test")
    project.run("run", "a", "--matrix", "v=2", code=1)
    project.run("run", "b", code=1)
    project.run("rerun", "--no-fail-fast", code=1)
    assert project.outcomes() == {"a-2": "failed", "b": "failed"}
    project.run("run", "a", "--matrix", "v=3", code=1)
    for _ in range(2):
        assert "a-2 failed in" in project.run("rerun", code=2).err
    project.registry('lanes.b.run = "true"')
    project.run("all")
    assert "no longer in the registry: a-2" in project.run("rerun").err


def test_lanes_that_a_deadline_stopped_stay_open(project):
    project.registry("""
        lanes.hangs = { run = "sleep 30", estimate = "30s" }
        lanes.waits = { run = "true", stage = "final" }
        lanes.other = { run = "true", manual = true }
    """)
    project.run("all", "--deadline", "300ms", code=1)
    project.run("run", "other")
    assert [line.split()[2] for line in project.run("rerun", "--print").out.splitlines()] == [
        "hangs",
        "waits",
    ]


def test_a_part_that_was_stored_without_its_files_reruns_the_whole_split(project, tmp_path):
    project.registry("lanes.s = { files = 't/*', split = 2, run = '! grep BAD $LANE_FILES' }")
    for name in "bcde":
        project.write(f"t/{name}", "BAD" if name == "d" else "")
    span = {"startedAt": "2026-01-01T00:00:00Z", "finishedAt": "2026-01-01T00:00:01Z"}
    lane = {"command": "", "logFile": "", "rerunCommand": "", "elapsedSeconds": 1, **span}
    lanes = [{"name": "s-0", "status": 1, **lane}, {"name": "s-1", "status": 0, **lane}]
    (old := tmp_path / "summary.json").write_text(json.dumps({"status": "failed", "lanes": lanes, **span}))
    project.write("t/a")
    project.run("rerun", old, "--no-fail-fast", code=1)
    assert sorted(project.outcomes().values()) == ["failed", "passed"]
