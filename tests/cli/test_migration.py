import json
import shutil
import tomllib
from pathlib import Path

import pytest

from dockerlanes.onboarding.openclaw_import import import_registry
from dockerlanes.util.errors import InputError

ORIGINAL = Path(__file__).parents[3] / "shared/original"


@pytest.fixture
def migrated(project):
    if not ORIGINAL.exists():
        pytest.skip("the original's files are absent")
    project.write("scenarios/lanes.toml", import_registry(ORIGINAL / "plan.json")[0])
    return project


def test_an_imported_plan_plans_the_same_lanes_with_the_originals_timings_and_variables(migrated):
    original = json.loads((ORIGINAL / "plan.json").read_text())
    migrated.store.mkdir(parents=True)
    shutil.copy(ORIGINAL / "lane-timings.json", migrated.store)
    env = {"OPENCLAW_DOCKER_ALL_PARALLELISM": "3", "OPENCLAW_DOCKER_ALL_LIVE_CLAUDE_LIMIT": "2"}
    plan = migrated.run("plan", "--json", env=env).json
    ours = {lane["name"]: lane for lane in plan["lanes"]}
    for lane in original["lanes"]:
        for key in ("command", "weight", "live", "imageKind", "timeoutMs", "noOutputTimeoutMs"):
            assert ours[lane["name"]].get(key) == lane.get(key)
        assert sorted(ours[lane["name"]]["resources"]) == sorted(lane["resources"])
    for key in ("mainLanes", "tailLanes", "imageKinds"):
        assert sorted(plan[key]) == sorted(original[key])
    assert [plan["limits"][pool] for pool in ("parallelism", "live:claude", "live:codex", "npm")] == [
        3,
        2,
        4,
        10,
    ]
    assert (plan["staggerSeconds"], ours["addon-sweep-0"]["estimateSeconds"]) == (2, 4)


@pytest.mark.parametrize("file", ["summary.json", "failures.json"])
def test_the_originals_results_are_rerun_with_our_commands(migrated, file):
    printed = migrated.run("rerun", shutil.copy(ORIGINAL / file, migrated.root), "--print").out
    assert printed == "dockerlanes run upgrade-old-user\ndockerlanes run all-addons\n"


def test_timings_reads_the_originals_summary(migrated):
    assert "addon-sweep-0" in migrated.run("timings", ORIGINAL / "summary.json").out


def test_import_prints_a_registry_that_runs_and_lists_the_gaps(project):
    lanes = [{"name": "v1.0", "command": "printf '%s\\n' '{{name}} é'", "resources": ["docker", "gpu"]}]
    imported = project.run("import", project.write("old.json", json.dumps({"lanes": lanes})))
    assert "A limit for gpu" in imported.err
    project.registry(imported.out)
    project.run("all")
    assert project.log("v1.0") == "{{name}} é\n"


def test_any_command_survives_and_a_plan_that_makes_no_registry_is_refused(tmp_path):
    commands = ['a "b"', "a 'b' \"c\" \\", "'''\"\"\"", "a\r\n\tb\x7f\x1b", "a\\b # c", "😀\u2028${X}"]
    lanes = [{"name": f"l{number}", "command": command} for number, command in enumerate(commands)]
    file = tmp_path / "plan.json"
    file.write_text(json.dumps({"lanes": lanes}), encoding="utf-8-sig")
    assert [lane["run"] for lane in tomllib.loads(import_registry(file)[0])["lanes"].values()] == commands
    for text in (json.dumps({"lanes": lanes * 2}), "> pnpm test\n{}", "[]", '{"lanes": []}'):
        file.write_text(text)
        with pytest.raises(InputError, match=r"plan\.json"):
            import_registry(file)
