"""A GitHub Actions run as RUN, through the real `gh`."""

import json
import os
import shutil
import xml.etree.ElementTree as ET

import pytest

from support.github import HOST, RUN, URL, LoopbackGitHub, files_of
from support.project import Project

pytestmark = pytest.mark.runners

REGISTRY = "".join(
    f"[lanes.{name}]\nrun = 'echo {name} in attempt $ATTEMPT; test \"$BREAK\" != {name}'\n" for name in "ab"
)


@pytest.fixture(scope="module")
def ci(tmp_path_factory):
    """A checkout, and the files of its plan and of its shards' runs by (lane, attempt, passed)."""
    if not shutil.which("gh"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("gh is not installed")
    top = tmp_path_factory.mktemp("ci")
    project = Project(top / "checkout")
    project.registry(REGISTRY)
    project.commit()
    plan = project.run("plan", "--shards", "2", "--json")
    (top / "plan.json").write_text(plan.out)
    shards = {shard["lanes"][0]: f"{shard['index']}/2" for shard in plan.json["shards"]}
    files = {"plan": {"plan.json": plan.out}}
    # The second attempt has the earlier times, as if its machine's clock were behind.
    for lane, attempt, passed in (("a", "2", True), ("a", "1", False), ("b", "1", True), ("b", "2", False)):
        env = {"GITHUB_RUN_ID": RUN, "GITHUB_RUN_ATTEMPT": attempt, "ATTEMPT": attempt}
        env["BREAK"] = "" if passed else lane
        flags = ["--plan", top / "plan.json", "--shard", shards[lane], "--log-dir", top / (lane + attempt)]
        project.run("all", *flags, env=env, code=int(not passed))
        files[lane + attempt] = files_of(top / (lane + attempt))
    return project.root, files


@pytest.fixture
def github(ci, project, tmp_path):
    project.git("clone", "-q", ci[0], ".")
    project.git("remote", "set-url", "origin", f"http://{HOST}/acme/shop.git")
    with LoopbackGitHub(tmp_path / "gh") as server:
        project.env |= server.env
        server.send = lambda *names: [
            server.upload(name if name == "plan" else f"run-{name}", ci[1][name]) for name in names
        ]
        yield server
        server.shutdown()


def rerun_lanes(project, *arguments):
    return [line.split()[2] for line in project.run("rerun", *arguments, "--print").out.splitlines()]


def test_every_command_takes_the_latest_attempt_of_each_lane(project, github):
    wanted = github.send("plan", "a1", "b1", "a2", "b2")
    # The results are on the second page, and these are not downloaded.
    for number in range(110):
        github.upload(f"built-{number}")
    assert rerun_lanes(project, RUN) == ["b"]
    assert project.run("logs", "a", f"{URL}/job/5?pr=1", env={"CLICOLOR_FORCE": "1"}).out.count(
        "a in attempt 2"
    )
    report = ET.fromstring(project.run("report", RUN, "--repo", f"{HOST}/acme/shop", "--format", "junit").out)
    assert report.get("failures") == "1"
    timed = project.run("timings", URL, "--compare", RUN, "--json")
    assert {lane["name"] for lane in timed.json["lanes"]} == {"a", "b"}
    assert "warning" not in timed.err
    project.run("rerun", URL)
    assert project.outcomes() == {"b": "passed"}
    assert sorted(github.downloaded) == wanted
    project.run("clean", "--runs", env={"DOCKER_HOST": f"unix://{project.root}/none"}, code=None)
    assert not list(project.store.glob(".downloads/*"))


def test_a_shard_without_results_is_rerun_and_another_commit_is_named(project, github):
    github.send("plan", "b1")
    tested = project.git("rev-parse", "HEAD")
    project.commit()
    result = project.run("rerun", URL, "--print")
    assert result.out.split()[:3] == ["dockerlanes", "run", "a"]
    assert f"git checkout {tested}" in result.err
    assert "is missing" in project.run("report", URL).out
    github.send("a2")
    assert "Nothing to rerun" in project.run("rerun", URL).err


@pytest.mark.parametrize("gap", ["expired", "gone", "still going", "no results of shard"])
def test_what_is_missing_is_never_a_pass(project, github, gap):
    github.send("b1")
    if gap == "expired":
        github.upload("run-a1", expired=True)
    elif gap == "gone":
        github.refusals[f"/{github.upload('run-a1')}/zip"] = 410, "Artifact has expired"
        gap = "expired: run-a1"
    elif gap == "still going":
        github.state |= {"status": "in_progress", "conclusion": None}
    assert gap in project.run("rerun", URL, code=2).err
    report = project.run("report", URL, "--format", "junit").out
    assert gap in report
    assert "<error" in report or "<failure" in report


def test_openclaws_artifacts(project, github):
    def chunk(lane, status, minute):
        span = dict.fromkeys(("startedAt", "finishedAt"), f"2026-05-01T10:0{minute}:00.000Z")
        result = {"name": lane, "command": "touch chosen", "status": status, "elapsedSeconds": 1, **span}
        result |= {"logFile": f"/ci/release/{lane}.log", "rerunCommand": "touch chosen"}
        summary = {"version": 1, "status": "failed" if status else "passed", "lanes": [result], **span}
        summary["github"] = {"runId": RUN, "sha": "b" * 40, "selectedSha": "c" * 40}
        return {"release/summary.json": json.dumps(summary), f"release/{lane}.log": f"minute {minute}\n"}

    package = github.upload("docker-e2e-package")
    for lane, status, minute in (("a", 1, 1), ("b", 7, 2), ("a", 0, 3)):
        github.upload(f"docker-e2e-{lane}", chunk(lane, status, minute))
    assert "tested commit cccccccccccc" in project.run("rerun", RUN).err
    assert project.outcomes() == {"b": "passed"}
    assert not (project.root / "chosen").exists()
    assert project.run("logs", "a", RUN).out == "minute 3\n"
    assert "minute 2" in project.run("report", RUN).out
    assert package not in github.downloaded


def test_a_download_cannot_pass_for_a_run_of_this_checkout(project, github):
    project.run("run", "a", "--run-id", "77", "--repeat", "2", env={"BREAK": "a"}, code=1)
    assert "GitHub" not in project.run("report", "77").err
    github.upload("run", {"summary.json": json.dumps(project.summary())})
    project.run("report", URL)
    place = next(project.store.glob(".downloads/*/artifacts")).relative_to(project.store) / "2"
    github.artifacts.clear()
    github.upload("run", {"summary.json": json.dumps(project.summary() | {"runId": str(place)})})
    assert "made elsewhere" in project.run("rerun", URL, code=2).err


def test_each_failure_names_its_cause(project, github, tmp_path):
    def error(*arguments, code=2, **env):
        return project.run("rerun", *(arguments or [URL]), env=env, code=code).err

    assert "no artifacts" in error()
    github.upload("coverage")
    assert "only coverage" in error()
    github.upload("run-1-1", expired=True)
    assert "have expired: run-1-1" in error()
    github.upload("run-2-1", b"no archive")
    assert "run-2-1 cannot be unpacked" in error()
    assert "`gh`, which is not installed" in error(PATH=str(tmp_path))
    assert "gh auth login" in error(GH_TOKEN="")
    assert "gh auth login" in error(GH_TOKEN="revoked")
    assert "no run 5 in acme/other" in error("5", "--repo", "acme/other")
    assert "--repo takes" in error("5", "--repo", "acme/..")
    assert "--repo goes with" in error("--repo", "acme/shop")
    assert "has the form" in error(f"https://{HOST}/acme/shop/pull/5")
    for number in range(100):
        github.upload(f"built-{number}")
    github.refusals["page=2"] = 403, "API rate limit exceeded"
    assert "rate limit" in error(code=3)
    project.git("remote", "remove", "origin")
    assert "give --repo" in error(RUN)
