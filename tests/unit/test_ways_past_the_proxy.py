"""tox and sudo drop DOCKER_HOST, and are made to keep the lane's."""

import subprocess
from pathlib import Path

import pytest

from dockerlanes.backends.docker import proxy
from dockerlanes.backends.docker.tox_overrides import tox_overrides

BASES = {"testenv.passenv", "env_run_base.pass_env", "tool.tox.env_run_base.pass_env"}


@pytest.mark.parametrize(
    ("name", "text", "lists"),
    [
        ("tox.ini", "no section", BASES),
        ("pyproject.toml", "tool.tox = 1", BASES),
        (
            "tox.ini",
            "\ufeff[testenv]\r\npass_env = A\r\n[testenv:a]\r\n[testenv:{b,c}]\r\npassenv = B\r\n",
            BASES - {"testenv.passenv"} | {"testenv.pass_env", "testenv:b.passenv", "testenv:c.passenv"},
        ),
        ("tox.toml", "env.a = {}\nenv.b.pass_env = []", BASES | {"env.b.pass_env"}),
        ("pyproject.toml", "tool.tox.env.b.pass_env = []", BASES | {"tool.tox.env.b.pass_env"}),
    ],
)
def test_each_list_of_tox_gets_the_address_under_its_own_spelling(tmp_path, name, text, lists):
    (tmp_path / name).write_text(text, "utf-8")
    overrides = [each.split("+=") for each in tox_overrides(tmp_path).split(";")]
    assert {key for key, value in overrides if value == "DOCKER_HOST"} == lists


@pytest.mark.parametrize(
    ("command", "given"),
    [
        ("docker run -d app", "docker --host PROXY run -d app"),
        ("-n TAG=1 /usr/bin/docker compose up", "-n TAG=1 /usr/bin/docker --host PROXY compose up"),
        ("docker-compose -f a.yaml up", "docker-compose --host PROXY -f a.yaml up"),
        ("docker -H other ps", None),
        ("DOCKER_HOST=other docker ps", None),
        ("docker buildx create", None),
        ("-u docker id", None),
        ("systemctl restart docker", None),
    ],
)
def test_sudo_leads_only_docker_to_the_proxy(tmp_path, command, given):
    (tmp_path / "1").symlink_to(Path(proxy.__file__).with_name("bin"))
    (tmp_path / "sudo").write_text('#!/bin/sh\nprintf %s "$*"\n')
    (tmp_path / "sudo").chmod(0o755)
    env = {"PATH": f"{tmp_path}/1/root:{tmp_path}:/usr/bin:/bin"}
    shown = subprocess.check_output(["sudo", *command.split()], env=env, text=True)
    assert shown == (given or command).replace("PROXY", f"unix://{tmp_path}/1.sock")
