"""Splits that are dealt by learned times, and the commands that must stay right when the deal changes."""

import json
import shlex

import pytest

from support.shell_suite import RUNNER, ran

FILES = [f"tests/{name}.sh" for name in "abcdef"]
# By name, two parts get 40 s and 10 s of these.
SECONDS = dict(zip(FILES, (20, 4, 15, 3, 5, 3), strict=True))


def suite(project, split='"auto"', keys="", learned=True):
    project.write("runner.sh", RUNNER)
    for path in FILES:
        project.write(path, f'check case [ ! -e "$BROKEN/{path[6:]}" ]')
    project.env["BROKEN"] = str(project.root.parent)
    project.registry(f"""
        [settings]
        parallelism = 2
        [lanes.t]
        files = ["tests/*.sh"]
        paths = ["runner.sh"]
        run = 'sh runner.sh $LANE_FILES'
        junit = "junit.xml"
        split = {split}
        {keys}
    """)
    if learned:
        teach(project, SECONDS)


def teach(project, seconds):
    entry = {"updatedAt": "2020", "seconds": {path: [each] for path, each in seconds.items()}}
    project.write(".artifacts/.gitignore", "*")
    project.write(project.store / "lane-timings.json", json.dumps({"lanes": {}, "files": {"t": entry}}))


def letters(files):
    return "".join(path[6] for path in files)


def planned(project, *flags):
    lanes = project.run("plan", "--json", *flags).json["lanes"]
    return {lane["name"]: letters(lane["files"]) for lane in lanes}


def files_run(project):
    return "".join(sorted(letters(path for name in project.lanes() for path in ran(project, name))))


def test_a_run_teaches_files_and_not_parts(project):
    suite(project, learned=False)
    before = project.run("plan", "--json").json
    assert before["deals"] == {"t": [FILES[0::2], FILES[1::2]]}
    project.run("all")
    stored = json.loads((project.store / "lane-timings.json").read_text())
    assert (list(stored["lanes"]), list(stored["files"]["t"]["seconds"])) == (["t"], FILES)
    project.run("run", FILES[0])
    assert json.loads((project.store / "lane-timings.json").read_text())["files"] == stored["files"]
    assert project.run("plan", "--json").json["digest"] == before["digest"]


def test_with_no_history_the_cpus_limit_the_parts_unless_shards_must_agree(project):
    suite(project, learned=False)
    assert len(planned(project, "-j", "6", "--limit", "machine:cpu=1.5")) == 3
    assert len(planned(project, "-j", "6", "--limit", "machine:cpu=off")) == 6
    assert planned(project, "--shard", "1/1", "--limit", "machine:cpu=0.5") == {"t-0": "ace", "t-1": "bdf"}


def test_the_deal_uses_history_only_where_one_plan_has_every_part(project):
    suite(project, 2)
    assert planned(project) == {"t-0": "ab", "t-1": "cdef"}
    assert planned(project, "t-1") == {"t-1": "bdf"}
    assert planned(project, "--shard", "1/2") | planned(project, "--shard", "2/2") == {
        "t-0": "ace",
        "t-1": "bdf",
    }
    assert project.run("which", FILES[1]).out == "t\n"


def test_a_runner_that_takes_its_share_by_number_keeps_the_deal_by_name(project):
    for split, code in (2, 0), ('"auto"', 2):
        suite(project, split)
        registry = project.root / "scenarios/lanes.toml"
        registry.write_text(registry.read_text().replace("$LANE_FILES", "--shard $LANE_SHARD"))
        done = project.run("plan", "--json", code=code)
        assert (
            "runs $LANE_FILES" in done.err if code else done.json["deals"]["t"] == [FILES[0::2], FILES[1::2]]
        )


def test_auto_follows_the_slots_and_shards_but_without_a_plan_only_the_registry(project):
    suite(project, keys='groups = ["all-of-it"]')
    assert len(planned(project, "all-of-it")) == 2
    assert planned(project, "t-*", "-j", 1) == {"t-0": "abcdef"}
    # No fourth part could end before the longest file.
    assert len(planned(project, "--shards", 3)) == 3
    shards = planned(project, "--shard", "1/2", "-j", 1) | planned(project, "--shard", "2/2", "-j", 9)
    assert shards == {"t-0": "ae", "t-1": "bf", "t-2": "c", "t-3": "d"}
    project.run("audit")


@pytest.mark.parametrize(
    ("registry", "message"),
    [
        ('t = { run = "true", split = "auto" }', '"auto" needs `files`'),
        ('t = { run = "true", split = "many" }', 'a number of parts, or "auto"'),
        ('t = { run = "true", split = 0 }', "lanes.t.split"),
        ('t = { run = "true", split = "auto", files = "*" }\nt-7.run = "true"', "may need the name 't-7'"),
    ],
)
def test_a_bad_split_is_named(project, registry, message):
    project.registry(f"[lanes]\n{registry}")
    assert message in project.run("list", code=2).err


def test_the_printed_command_and_rerun_run_what_failed_under_another_deal(project):
    suite(project)
    (broken := project.root.parent / "b.sh").touch()
    project.run("all", "--run-id", "first", code=1)
    assert planned(project, "-j", 1)["t-0"][0] == "b"
    teach(project, dict.fromkeys(FILES, 0))
    command = project.lanes()["t-0"]["rerunCommand"]
    assert command == "dockerlanes run t --file tests/a.sh --file tests/b.sh"
    assert project.run("rerun", "--print").out == f"{command}\n"
    project.run(*shlex.split(command)[1:], code=1)
    broken.unlink()
    project.run("rerun", "first")
    assert files_run(project) == "ab"
    assert "Nothing to rerun" in project.run("rerun").err


def test_changed_runs_the_part_that_has_the_file_today(project):
    suite(project)
    project.commit()
    project.write(FILES[1], "check edited true")
    assert planned(project, "--changed", "main") == {"t-0": "ab"}


def test_shards_follow_the_plan_and_merge_learns(project, tmp_path):
    suite(project, keys='expect-cases = ["tests/a.sh.case", "tests/f.sh.case"]')
    (plan := tmp_path / "plan.json").write_text(project.run("plan", "--shards", 2, "--json").out)
    runs, flags = tmp_path / "runs", ("--plan", plan, "--no-timings")
    project.run("all", "--shard", "1/2", *flags, "--log-dir", runs / "1")
    first = files_run(project)
    project.run("merge", runs, *flags, "--run-id", "gap", code=1)
    # The merged run knows the files of the shard that is missing.
    project.run("rerun", "gap", "--log-dir", runs / "2", "--no-timings")
    assert sorted(first + files_run(project)) == list("abcdef")
    for _ in range(2):
        project.run("merge", runs, "--plan", plan)
    seconds = json.loads((project.store / "lane-timings.json").read_text())["files"]["t"]["seconds"]
    assert seconds == {path: [each, 0.001] for path, each in SECONDS.items()}


def test_merge_takes_runs_that_had_fewer_parts_than_the_plan(project, tmp_path):
    suite(project)
    (plan := tmp_path / "plan.json").write_text(project.run("plan", "--json").out)
    (broken := project.root.parent / "f.sh").touch()
    project.run("all", "--log-dir", tmp_path / "runs/1", code=1)
    broken.unlink()
    project.run("run", FILES[5], "--log-dir", tmp_path / "runs/2")
    project.run("merge", tmp_path / "runs", "--plan", plan, code=1)
    project.run("all", "-j", 1, "--log-dir", tmp_path / "runs/3")
    project.run("merge", tmp_path / "runs", "--plan", plan)


def test_a_checkout_that_differs_from_the_plan_leaves_no_file_out(project, tmp_path):
    suite(project, 2)
    (plan := tmp_path / "plan.json").write_text(project.run("plan", "--shards", 2, "--json").out)
    project.write("tests/z.sh", "check new true")
    for shard in ("1/2", "2/2"):
        assert "the plan lacks 1 file of t" in project.run("all", "--plan", plan, "--shard", shard).err
        assert "z" in files_run(project)
    (project.root / FILES[0]).unlink()
    assert "tests/a.sh for t, and this checkout does not" in project.run("all", "--plan", plan, code=2).err


def test_damaged_file_times_are_no_history(project):
    suite(project)
    teach(project, {FILES[0]: "slow"})
    assert planned(project) == {"t-0": "ace", "t-1": "bdf"}
    project.run("all")


def test_files_without_times_are_dealt_by_size_unless_shards_share_no_plan(project):
    suite(project, split=2, learned=False)
    project.write(FILES[0], "#" * 20_000)
    assert sorted(planned(project).values()) == ["a", "bcdef"]
    assert planned(project, "--shard", "1/2") | planned(project, "--shard", "2/2") == {
        "t-0": "ace",
        "t-1": "bdf",
    }
