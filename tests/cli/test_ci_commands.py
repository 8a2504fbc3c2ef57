import json
from pathlib import Path

import pytest

from dockerlanes.planning.shard_plan import registry_shard

WORKLOAD = Path(__file__).parents[3] / "shared/workloads/catalog-1.toml"


def test_a_saved_plan_gives_names_only_and_an_empty_shard_passes(project, make_project):
    project.registry("[lanes]\na.run = 'echo local'\nb.run = 'echo \"::error::x\"; false'")
    output = project.root / "output"
    plan = project.run(
        "plan", "--shards", 3, "--json", "--github-output", env={"GITHUB_OUTPUT": str(output)}
    ).json
    outputs = dict(line.split("=", 1) for line in output.read_text().splitlines())
    assert [job["shard"] for job in json.loads(outputs["matrix"])["include"]] == ["1/3", "2/3", "3/3"]
    assert (outputs["lanes"], outputs["needs_e2e_image"]) == ("2", "false")
    file = project.root / "plan.json"
    file.write_text(json.dumps(plan).replace("echo local", "echo planted"), encoding="utf-16")

    project.run("all", "--plan", file, "--shard", "1/3", "--log-dir", "runs/1", "--run-id", "one")
    assert project.log("a", "one") == "local\n"
    assert "says nothing of shard 2/3, 3/3" in project.run("rerun", "one").err
    excluded = project.run("all", "--plan", file, "--shard", "1/3", "--exclude", "a", "--dry-run")
    assert "leaves out all of shard 1/3: a" in excluded.err
    assert "is empty" in project.run("all", "--plan", file, "--shard", "3/3", "--log-dir", "runs/3").err
    assert "lack shard 2/3" in project.run("rerun", "runs", code=2).err
    assert project.run("rerun", "runs", "--plan", file, "--print").out == "dockerlanes run b\n"
    assert "3 shards" in project.run("all", "--plan", file, "--shard", "1/2", code=2).err
    assert "shard 1/3 alone" in project.run("merge", "runs", "--plan", "runs/1/plan.json", code=2).err

    project.run("all", "--plan", file, "--shard", "2/3", "--log-dir", "runs/2", "--allow-failures")
    bare = make_project("no checkout")
    on_github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(bare.root / "page")}
    told = bare.run("merge", project.root / "runs", "--plan", file, env=on_github, code=1).err
    assert "\n::error title=b" in told
    assert "\n::error::x" not in told
    assert "1 passed, 1 failed" in (bare.root / "page").read_text()


def test_without_a_plan_jobs_agree_whatever_their_timings_flags_and_selection(project):
    lanes = [
        f"l{n} = {{ run = 'true', estimate = '{n + 1}s', live = {str(n < 2).lower()} }}" for n in range(7)
    ]
    project.registry("\n".join(["[lanes]", *lanes, "odd = { run = 'true', manual = true }"]))
    registry = project.load()
    first, second = (registry_shard(registry, index, 2) for index in (1, 2))
    assert sorted([*first, *second]) == sorted(registry.lanes)
    timings = {"lanes": {"l3": {"durationSeconds": 900, "status": 0}}}
    project.write(".artifacts/docker-tests/lane-timings.json", json.dumps(timings))
    plan = project.run("plan", "--shard", "1/2", "--live-mode", "skip", "-j", 1, "--json").json
    assert {lane["name"] for lane in plan["lanes"]} == first - {"l0", "l1", "odd"}
    assert {lane["name"] for lane in plan["skipped"]} == first & {"l0", "l1"}
    assert "I/N" in project.run("all", "--shard", "", code=2).err


@pytest.mark.skipif(not WORKLOAD.exists(), reason="the workloads are absent")
def test_the_slowest_of_four_shards_is_near_the_bound(project):
    plan = project.run("plan", "--registry", WORKLOAD, "--no-timings", "--shards", 4, "--json").json
    assert max(shard["estimateSeconds"] for shard in plan["shards"]) <= 1.05 * plan["shardLowerBoundSeconds"]


def test_an_unchanged_project_has_nothing_to_run_and_plan_says_why_otherwise(project):
    project.registry("[lanes]\na = { run = 'false', paths = ['src'] }")
    project.write("src/old")
    project.commit()
    assert "Nothing to run" in project.run("all", "--changed", "main").err
    project.write("src/new")
    assert "src/new changed (paths)" in project.run("plan", "--changed", "main").out


def test_a_build_hides_no_failure_and_outside_git_its_export_is_held_to_its_inputs(project):
    project.write("src", "1")
    project.registry("""
        [packages.app]
        build = 'grep 1 src > "$PACKAGE_OUT/app"'
        inputs = ["src"]
        [lanes]
        bad.run = "false"
        user = { needs = ["app"], run = 'cat "$LANE_PACKAGE_APP/app"' }
    """)
    project.run("run", "bad", code=1)
    project.run("build", "app", "--export", "built")
    assert project.run("rerun", "--print").out == "dockerlanes run bad\n"
    project.run("run", "user", "--import", "built")
    assert project.log("user") == "1\n"
    project.write("src", "2")
    assert "other files" in project.run("run", "user", "--import", "built", code=2).err
    project.run("build", "--export", "built", code=1)
    assert not list((project.root / "built").iterdir())


def test_a_focused_run_gets_only_its_files_and_does_not_count_as_the_lane(project):
    for name in ("a.py", "b.py", "c.py", "a.pyc"):
        project.write(f"tests/{name}")
    project.write(".gitignore", "*.pyc")
    project.registry("[lanes.api]\nfiles = ['tests']\nsplit = 2\nrun = 'echo $LANE_FILES'")
    project.commit()
    assert project.run("which", "b.py", cwd=project.root / "tests").out == "api\n"
    project.run("which", "tests/a.pyc", code=1)
    assert "belongs to api-0" in project.run("run", "api-1", "--file", "tests/c.py", code=2).err
    project.run("run", "api", "--file", "./tests/c.py")
    assert (project.outcomes(), project.log("api-0")) == ({"api-0": "passed"}, "tests/c.py\n")
    # No part has fixed files, so what is still wanted is the whole split.
    assert project.run("rerun", "--print").out == "dockerlanes run api-0\ndockerlanes run api-1\n"
    assert json.loads((project.store / "lane-timings.json").read_text())["lanes"] == {}


def test_audit_names_every_problem(project):
    for name in ("shared", "orphan", "matrix"):
        project.write(f"tests/{name}.py")
    project.write(".gitignore", "dist/")
    project.registry("""
        audit.files = ["tests/*.py"]
        groups.none = ["nightly-*"]
        images.app.context = "gone"
        [lanes]
        a = { run = "true", files = ["tests/shared.py", "tests/lost.py"] }
        b = { run = "true", files = ["tests/shared.py"], split = 2 }
        m = { run = "true", files = ["tests/matrix.py"], matrix.v = [1, 2], image = "app", copy = ["dist"] }
    """)
    project.commit()
    assert project.run("audit", code=1).out.splitlines() == [
        "tests/orphan.py has no owner",
        "tests/shared.py has 2 owners: a, b",
        "lanes.a.files: tests/lost.py matches no file",
        "images.app.context: gone matches no file",
        "images.app.dockerfile: gone/Dockerfile matches no file",
        "lanes.b.split: b-1 gets no file",
        "groups.none has no lane",
    ]
    project.registry("audit.files = ['tests']\nlanes.all = { run = 'true', files = ['tests'] }")
    assert "0 problems; [audit] lists 3 test files" in project.run("audit").err
