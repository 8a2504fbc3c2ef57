"""What a suite that moved from OpenClaw's scheduler relies on, with a fork's prefix."""

import json
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from dockerlanes.cli.common import variables
from dockerlanes.execution.transient_errors import find_transient_error
from dockerlanes.inputs.declared import build_inputs
from dockerlanes.model.results import Summary
from dockerlanes.onboarding.openclaw_import import import_registry
from dockerlanes.store.openclaw_files import as_read, for_its_readers
from dockerlanes.store.runs import read_run
from dockerlanes.util.errors import InputError

P = "MY_FORK_DOCKER_ALL_"
SHOW = f"MY_FORK_SKIP_DOCKER_BUILD=1 printenv {P}LANE_NAME"
LANES = [
    {"name": "qr", "command": SHOW, "resources": ["docker", "npm"]},
    {
        "name": "paid",
        "command": f"{SHOW} MY_FORK_DOCKER_CLI_TOOLS_DIR MY_FORK_DOCKER_CACHE_HOME_DIR",
        "weight": 3,
        "resources": ["docker", "live", "live:openai", "live:telegram"],
    },
]
NOW = "2026-01-01T00:00:00Z"
SPAN = {"startedAt": NOW, "finishedAt": NOW, "elapsedSeconds": 0}


def imported(project, **keys):
    plan = {"lanes": LANES, "tailLanes": ["paid"], "profile": "all", **keys}
    text = import_registry(project.write("plan.json", json.dumps(plan)))[0]
    project.registry(text)
    return tomllib.loads(text)


def lane(name, status=0, **keys):
    return {"name": name, "status": status, "command": "", "logFile": "", "rerunCommand": "", **SPAN, **keys}


def test_lanes_get_their_name_and_folders_and_the_summary_suits_its_readers(project):
    imported(project)
    env = {f"{P}START_STAGGER_MS": "0", f"{P}TAIL_PARALLELISM": "3", "MY_FORK_DOCKER_E2E_SELECTED_SHA": "abc"}
    done = project.run("all", env=env | {f"{P}LANES": "qr,paid", f"{P}PARALELISM": "2"})
    assert done.err.count(f"did you mean {P}PARALLELISM?") == 1
    name, tools, cache = project.log("paid").splitlines()
    assert (project.log("qr"), name) == ("qr\n", "paid")
    assert tools.endswith("/paid/cli-tools")
    assert cache.endswith("/paid/cache")
    assert Path(tools).is_dir() and Path(cache).is_dir()
    summary = project.summary()
    assert (summary["profile"], summary["github"]) == ("all", {"selectedSha": "abc"})
    assert [phase["name"] for phase in summary["phases"]][-2:] == ["main-lane-pool", "tail-lane-pool"]
    assert ["tail-parallelism", 3] in next(job for job in summary["jobs"] if job["name"] == "paid")["claims"]


def test_plan_json_runs_nothing_and_a_full_plan_ends_with_the_cleanup_test(project):
    imported(project)
    assert project.run("all", env={f"{P}PLAN_JSON": "1"}).json["finalLanes"] == ["cleanup-smoke"]
    assert not project.store.exists()
    assert "cleanup-smoke" not in imported(project, selectedLanes=["qr"])["lanes"]


def test_a_newer_plan_gets_the_newer_limits(project):
    for keys, limits in (({}, [10, 1000, 1000]), ({"releaseProfile": "full"}, [5, 1, 1])):
        made = imported(project, **keys)
        assert [made["pools"]["npm"], *(each["limit"] for each in made["providers"].values())] == limits


def test_no_selection_variable_comes_to_mean_every_lane(project):
    imported(project)
    registry, release = project.load(), {f"{P}PROFILE": "release-path", f"{P}CHUNK": "core"}
    for name in (f"{P}LANES", "MY_FORK_DOCKER_E2E_LANES", "DOCKER_E2E_LANES", "DOCKERLANES_LANES"):
        assert variables.selected_names(registry, release | {name: "qr"}) == ["qr"]
        with pytest.raises(InputError, match=f"^{name} names no lane"):
            variables.selected_names(registry, {name: ","})
    with pytest.raises(InputError, match=rf"\[groups\].*{P}LANES=core"):
        variables.selected_names(registry, release)
    assert variables.selected_names(registry, {f"{P}PROFILE": "all", f"{P}LANES": ""}) == []
    assert not variables.wants_plan_json(registry, {f"{P}PLAN_JSON": "No"})
    names = [
        "DOCKERLANES_PARALELISM",
        f"{P}NPM_LIMIT",
        f"{P}PREFLIGHT_CLEANUP",
        "DOCKERLANES_TEST_KUBECONFIG",
    ]
    assert list(variables.misspelt(registry, dict.fromkeys(names, "2"))) == [
        "DOCKERLANES_PARALELISM is no setting; did you mean DOCKERLANES_PARALLELISM?"
    ]


@pytest.mark.parametrize("text", ["temporarily overloaded", "The model is at capacity", "ENOTFOUND"])
def test_its_transient_errors_are_ours(text):
    assert find_transient_error(text)
    assert not find_transient_error(f"{text}\nAssertionError: wrong answer")


def test_its_newest_results_are_rerun(project):
    imported(project)
    failed = lane("cleanup-smoke", 1)
    summary = {"status": "failed", **SPAN, "lanes": [lane("qr"), lane("paid")], "failures": [failed]}
    file = project.write("a/summary.json", json.dumps(summary))
    assert project.run("rerun", file, "--print").out == "dockerlanes run cleanup-smoke\n"
    file = project.write("b/failures.json", json.dumps({"generatedAt": NOW, "lanes": [failed]}))
    assert read_run(file, print).summary.status == "failed"


def test_phases_add_up_to_the_run_and_name_their_images():
    def until(seconds):
        return {"finishedAt": datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)}

    build = {"name": "image:bare", "status": "passed", **SPAN, **until(2), "elapsedSeconds": 2}
    lanes = [lane("qr", 1, imageKind="bare", **until(6))]
    keys = {"lanes": lanes, "failures": lanes, "phases": [build], "images": {"bare": "sha256:1"}}
    stored = for_its_readers(Summary(status="failed", product_prefix="OPENCLAW_", **SPAN, **keys))
    assert [(phase.elapsed_seconds, phase.image_kind) for phase in stored.phases] == [(2, "bare"), (4, None)]
    assert stored.image == stored.failures[0].image == "sha256:1"
    assert [phase.name for phase in as_read(stored).phases] == ["image:bare"]


def test_build_flags_may_name_only_what_the_image_needs(project):
    text = """
        packages.app.build = "true"
        lanes.a.run = "true"
        [images.i]
        context = "."
        build-flags = ["--build-context=pkg=${LANE_PACKAGE_APP}"]
        """
    project.registry(text)
    with pytest.raises(InputError, match="unknown variable 'LANE_PACKAGE_APP'"):
        project.load()
    project.registry(text + 'needs = ["app"]')
    assert "--build-context" not in [each.key for each in build_inputs(project.load(), "i").paths]
