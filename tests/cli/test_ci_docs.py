import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support.engines import program
from support.project import COMMAND

PAGE = (Path(__file__).parents[2] / "docs/how-to/run-in-ci.md").read_text()
PIPELINES = dict(re.findall(r"```yaml\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))
GITHUB, GITLAB = ".github/workflows/e2e.yml", ".gitlab-ci.yml"


def check(command, file):
    done = subprocess.run([*command, file], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_actionlint_accepts_the_github_workflow(project):
    check([program("actionlint")], project.write(GITHUB, PIPELINES[GITHUB]))


def test_gitlabs_schema_accepts_the_gitlab_pipeline(project):
    validator = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.gitlab-ci"]
    check(validator, project.write(GITLAB, PIPELINES[GITLAB]))


@pytest.fixture
def play(project):
    project.registry("""
        packages.app.build = 'echo app > "$PACKAGE_OUT/app"'
        lanes.part = { split = 3, needs = ["app"], run = 'cat "$LANE_PACKAGE_APP/app"' }
    """)
    project.commit()
    launcher = project.write("../bin/dockerlanes", f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"', mode=0o755)

    def play(lines, **variables):
        script = "\n".join(line for line in lines if not re.search("pipx|curl", line))
        env = project.env | {"PATH": f"{launcher.parent}:{project.env['PATH']}"} | variables
        subprocess.run(["bash", "-ec", script], cwd=project.root, env=env, check=True)

    return play


def passed_lanes(folder):
    summary = json.loads((folder / "summary.json").read_text())
    return sorted(lane["name"] for lane in summary["lanes"] if lane["outcome"] == "passed")


def test_the_github_workflows_commands_reach_a_verdict(play, tmp_path):
    jobs = yaml.safe_load(PIPELINES[GITHUB])["jobs"]
    steps = {name: [step["run"] for step in job["steps"] if "run" in step] for name, job in jobs.items()}
    runner = {"RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": str(tmp_path / "output")}
    play(steps["prepare"], **runner)
    matrix = json.loads(re.search("^matrix=(.*)", (tmp_path / "output").read_text(), re.MULTILINE)[1])
    for job in matrix["include"]:
        play(steps["shard"], CI_SHARD=job["shard"], CI_INDEX=str(job["index"]), **runner)
    play(steps["verdict"], **runner)
    assert passed_lanes(tmp_path / "merged") == ["part-0", "part-1", "part-2"]


def test_the_gitlab_pipelines_commands_reach_a_verdict(play, project):
    pipeline = yaml.safe_load(PIPELINES[GITLAB])
    work, total = pipeline["variables"]["WORK"], pipeline["shard"]["parallel"]
    play(pipeline["prepare"]["script"], WORK=work)
    for index in map(str, range(1, total + 1)):
        play(
            pipeline["shard"]["script"],
            WORK=work,
            CI_NODE_INDEX=index,
            CI_NODE_TOTAL=str(total),
            CI_JOB_ID=index,
        )
    play(pipeline["verdict"]["script"], WORK=work)
    assert passed_lanes(project.root / work / "merged") == ["part-0", "part-1", "part-2"]
    assert (project.root / pipeline["verdict"]["cache"]["paths"][0]).exists()
