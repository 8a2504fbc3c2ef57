import json

import pytest

REGISTRY = """
    pools.npm = 2
    providers.claude = {}
    packages.app.build = "false"
    images.bare.context = "bare"
    images.full = { context = "full", needs = ["bare", "app"] }
    images.unused.context = "unused"
    [lanes]
    short = { run = "true", estimate = "1s", groups = ["smoke"] }
    long = { run = "true", estimate = "1m", image = "full", pools = ["npm"], weight = 2, timeout = "2m" }
    chat = { run = "true", estimate = "5s", providers = ["claude"], stage = "tail" }
    by-hand = { run = "true", manual = true }
"""


def test_a_plan_is_the_same_bytes_with_no_docker_and_nothing_written(project):
    project.registry(REGISTRY)
    runs = [
        project.run("plan", "--json", env={"DOCKER_HOST": "unix:///absent", "PYTHONHASHSEED": seed})
        for seed in "12"
    ]
    assert runs[0].out == runs[1].out
    assert not project.store.exists()
    plan = runs[0].json
    assert (plan["mainLanes"], plan["tailLanes"], plan["credentials"]) == (
        ["short", "long"],
        ["chat"],
        ["claude"],
    )
    assert plan["needs"] == {
        "package": True,
        "bareImage": True,
        "fullImage": True,
        "unusedImage": False,
        "e2eImage": True,
    }
    long = plan["lanes"][1]
    assert (long["resources"], long["imageKind"], long["timeoutMs"]) == (["docker", "npm"], "full", 120_000)


@pytest.mark.parametrize(
    ("arguments", "env", "expected"),
    [
        (["--live-mode", "skip"], {}, ["long", "short"]),
        (["--live-mode", "only"], {}, ["chat"]),
        (["*", "--exclude", "smoke"], {}, ["chat", "long"]),
        ([], {"DOCKERLANES_LANES": "smoke, by-hand"}, ["by-hand", "short"]),
    ],
)
def test_selection(project, arguments, env, expected):
    project.registry(REGISTRY)
    assert (
        sorted(lane["name"] for lane in project.run("plan", "--json", *arguments, env=env).json["lanes"])
        == expected
    )


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["run", "shrot"], "did you mean 'short'"),
        (["run", "short", "x*"], "selects no lane"),
        (["run", ""], "no lane is named"),
        (["run", "chat", "--live-mode", "skip"], "no lane is selected"),
    ],
)
def test_a_mistaken_selection_starts_nothing(project, arguments, complaint):
    project.registry(REGISTRY)
    assert complaint in project.run(*arguments, code=2).err
    assert not project.store.exists()


def test_the_table_names_the_limit_that_binds(project):
    project.registry(
        'pools.npm = 2\nlanes.a = { run = "true", split = 20, pools = ["npm"], estimate = "1s" }'
    )
    (project.root / "below").mkdir()
    table = project.run("plan", "-j", 20, cwd=project.root / "below").out
    assert "20 lanes, predicted 10s; lower bound 10s, set by the pool npm (2)." in table


def test_estimates_come_from_passes_and_an_unknown_lane_is_not_short(project):
    project.registry("\n".join(f'lanes.{name}.run = "true"' for name in ("quick", "slow", "crashed", "new")))
    lanes = {
        "quick": {"durationSeconds": 1, "status": 0},
        "slow": {"durationSeconds": 0.1, "status": 1, "samples": [90, 100, 500]},
        "crashed": {"durationSeconds": 0.1, "status": 1},
    }
    project.write(".artifacts/docker-tests/lane-timings.json", json.dumps({"version": 1, "lanes": lanes}))
    plan = project.run("plan", "--json", "--order", "longest-first").json
    estimates = [(lane["name"], lane["estimateSeconds"]) for lane in plan["lanes"]]
    assert estimates == [("slow", 100), ("crashed", 100), ("new", 100), ("quick", 1)]


def test_list_shows_manual_lanes_and_groups(project):
    project.registry(REGISTRY)
    lanes = {lane["name"]: lane for lane in project.run("list", "--json").json["lanes"]}
    assert (lanes["by-hand"]["manual"], lanes["short"]["groups"]) == (True, ["smoke"])


def test_host_lanes_take_turns_where_one_could_pass_on_anothers_report(project):
    project.registry("""
        [lanes]
        judged = { run = "true", junit = "out/*.xml", artifacts = "out/*.xml", estimate = "1s" }
        wide = { run = "true", artifacts = "./out", estimate = "1s" }
        apart = { run = "true", matrix.v = [1, 2], junit = "*", artifacts = "own-{{v}}-*", estimate = "1s" }
    """)
    result = project.run("plan", "--json", "--repeat", 3)
    assert result.json["turns"] == [{"resource": "files out", "lanes": ["judged", "wide"]}]
    assert result.json["estimateSeconds"] == 6
