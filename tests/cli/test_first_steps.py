import json
import os
import shlex
import sys
from pathlib import Path

import pytest
import typer

from dockerlanes.cli.main import make_app
from dockerlanes.onboarding.starter import write_starter
from dockerlanes.registry.files import locate
from dockerlanes.registry.loading import load


def package(**scripts):
    return "\ufeff" + json.dumps({"scripts": scripts})


def test_init_runs_the_tests_that_it_finds_and_overwrites_nothing(project):
    project.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{project.env['PATH']}"
    project.write("tests/test_sum.py", "def test_sum():\n    assert 1 + 1 == 2\n")
    project.run("init")
    project.run("all", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert [case["name"] for case in project.lanes()["pytest"]["cases"]] == ["test_sum"]
    edited = project.registry("# mine")
    assert "overwrites nothing" in project.run("init", code=2).err
    assert edited.read_text() == "# mine"


@pytest.mark.parametrize(
    ("files", "automatic", "manual"),
    [
        ({}, ["docker-answers"], []),
        ({"Dockerfile": "FROM a\nCMD x\nFROM b\n"}, ["image-builds"], []),
        ({"Dockerfile": "\ufefffrom a\r\n  cmd x\r\n"}, ["image-starts"], []),
        ({"Dockerfile": "FROM a", "docker-compose.yml": "services: {}"}, ["stack-starts"], []),
        ({"package.json": package(test='echo "Error: no test specified" && exit 1')}, ["docker-answers"], []),
        ({"package.json": package(test="echo start && jest")}, ["npm-test"], []),
        (
            {"package.json": package(test="jest", e2e="cypress"), "yarn.lock": ""},
            ["docker-answers"],
            ["yarn-e2e"],
        ),
        ({"test_it.py": "", "Dockerfile": "FROM a"}, ["image-builds"], ["pytest"]),
    ],
)
def test_a_starter_is_valid_and_runs_only_what_can_pass(project, monkeypatch, files, automatic, manual):
    monkeypatch.setenv("PATH", str(project.write("bin/npm", mode=0o755).parent))
    for name, text in files.items():
        project.write(name, text)
    write_starter(project.root)
    # The example in the comment must hold too.
    written = project.root / "scenarios/lanes.toml"
    own, _, example = written.read_text().partition("# [lanes.api]")
    written.write_text(f"{own}[lanes.api]" + example.replace("\n#", "\n"))
    lanes = load(locate(written.parent), {}).lanes.values()
    assert [lane.name for lane in lanes if not lane.manual] == [*automatic, "api"]
    assert [lane.name for lane in lanes if lane.manual] == manual


def test_doctor_says_how_to_mend_each_problem_and_changes_nothing(project):
    project.registry("""
        [providers.claude]
        credentials = ["A_MISSING_KEY"]
        [lanes.chat]
        image = "app:1"
        providers = ["claude"]
        run = "true"
    """)
    out = project.run("doctor", code=3, env={"DOCKER_HOST": f"unix://{project.root.parent}/no.sock"}).out
    assert "PROBLEM  engine" in out
    assert "→ Start Docker" in out
    assert "PROBLEM  credentials  A_MISSING_KEY is not set, and is required by chat" in out
    assert "--live-mode available" in out
    assert not project.store.exists()


def test_doctor_checks_the_cluster_that_the_lanes_would_run_on(project):
    project.registry('[lanes.api]\nimage = "app:1"\nrun = "true"')
    env = {"KUBECONFIG": str(project.write("empty")), "DOCKER_HOST": f"unix://{project.root.parent}/no.sock"}
    out = project.run("doctor", "--runner", "kubernetes", code=3, env=env).out
    assert "PROBLEM  cluster" in out
    assert "warning  engine" in out


@pytest.mark.parametrize("command", ["run", "shell"])
def test_tab_completes_lanes_and_groups(project, command):
    project.registry('[lanes.api]\nsplit = 2\nrun = "true"\n[lanes.web]\nrun = "true"')
    env = {
        "_DOCKERLANES_COMPLETE": "complete_bash",
        "COMP_WORDS": f"dockerlanes {command} a",
        "COMP_CWORD": "2",
    }
    assert project.run(env=env).out.split() == ["api-0", "api-1", "api"]


def test_every_help_has_an_example_that_parses():
    app = typer.main.get_command(make_app())
    assert "Example: dockerlanes " in app.help
    for name, command in app.commands.items():
        example = command.help.partition("Example: ")[2].splitlines()[0].partition(" > ")[0]
        program, first, *rest = shlex.split(example)
        assert (program, first) == ("dockerlanes", name)
        command.make_context(name, rest)
