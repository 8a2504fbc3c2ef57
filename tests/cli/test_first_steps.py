import os
import shlex
import sys
from pathlib import Path

import pytest
import typer

from dockerlanes.cli.main import make_app


def test_init_runs_the_tests_that_it_finds_and_overwrites_nothing(project):
    project.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{project.env['PATH']}"
    project.write("tests/test_sum.py", "def test_sum():\n    assert 1 + 1 == 2\n")
    assert "dockerlanes run tests/test_sum.py" in project.run("init").err
    project.run("all", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert [case["name"] for lane in project.lanes().values() for case in lane["cases"]] == ["test_sum"]
    edited = project.registry("# mine")
    assert "overwrites nothing" in project.run("init", code=2).err
    assert edited.read_text() == "# mine"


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
