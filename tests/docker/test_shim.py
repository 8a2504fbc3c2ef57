import secrets
import shutil
import subprocess

import pytest

from dockerlanes.store.layout import remove_tree
from support.compose import SLEEPER, needs_compose, project_images, project_resources
from support.project import docker, until


@pytest.fixture
def name():
    """For what a test names itself. Whatever begins with it is removed afterwards."""
    prefix = f"dockerlanes-test-{secrets.token_hex(4)}"
    yield prefix
    for kind, found in named(prefix):
        docker(kind, "rm", *(["-fv"] if kind == "container" else []), found)


def named(prefix):
    listings = {
        "container": ["-a", "--format={{.Names}}"],
        "network": ["--format={{.Name}}"],
        "volume": ["-q"],
    }
    return [
        (kind, each)
        for kind, flags in listings.items()
        for each in sorted(docker(kind, "ls", *flags, "--filter", f"name={prefix}").split())
    ]


def test_what_a_script_starts_goes_with_its_attempt(project, busybox, name):
    project.write(
        "script.sh",
        f"""
        docker network create {name}
        docker --log-level error run -d --name {name}-run --network {name} -v /data -v {name}-cache:/cache \\
            {busybox} sleep 300
        docker inspect -f '{{{{range .Mounts}}}}{{{{.Name}}}} {{{{end}}}}' {name}-run > volumes
        env -i PATH="$PATH" ${{DOCKER_HOST:+DOCKER_HOST="$DOCKER_HOST"}} \\
            docker container create --name {name}-bare {busybox}
        test "$(echo piped | docker run -i --network none --name {name}-piped {busybox} cat)" = piped
        """,
    )
    project.registry(f"""
        [settings]
        fail-fast = false
        stop-grace = "200ms"
        [lanes]
        script = {{ run = "bash -eu script.sh" }}
        hung = {{ run = "docker run --name {name}-hung --network none {busybox} sleep 300", timeout = "4s" }}
        after = {{ run = "docker ps -aqf name={name}", stage = "final" }}
    """)
    project.run("all", code=1)
    assert project.outcomes() == {"script": "passed", "hung": "timed-out", "after": "passed"}
    assert project.log("after") == ""
    assert named(name) == [("volume", f"{name}-cache")]
    left = set((project.root / "volumes").read_text().split()) & set(docker("volume", "ls", "-q").split())
    assert left == {f"{name}-cache"}


def write_stack(project, busybox):
    project.write(
        "compose.yaml",
        f"""
        services:
          app: {{image: "{busybox}", {SLEEPER}, volumes: ["data:/data"]}}
        volumes: {{data: }}
        """,
    )


@needs_compose
def test_compose_projects_of_scripts_go_whatever_their_names(project, busybox, name):
    write_stack(project, busybox)
    project.write("built/Dockerfile", f"FROM {busybox}\nCOPY Dockerfile /{name}\n")
    project.write("built/compose.yaml", f"services: {{app: {{build: ., {SLEEPER}}}}}")
    project.write(f"{name}-folder/compose.yaml", (project.root / "compose.yaml").read_text())
    standalone = "docker-compose" if shutil.which("docker-compose") else "docker compose"
    project.registry(f"""
        [lanes]
        plain = {{ run = "echo $COMPOSE_PROJECT_NAME > key; cd built; docker compose up -d" }}
        flag = {{ run = "docker compose -f compose.yaml -p {name}-flag up -d" }}
        variable = {{ run = "COMPOSE_PROJECT_NAME={name}-variable docker compose run -d app" }}
        folder = {{ run = "unset COMPOSE_PROJECT_NAME; cd {name}-folder; docker compose create" }}
        standalone = {{ run = "{standalone} --project-name={name}-standalone up -d" }}
        after = {{ run = "docker ps -aqf name={name}", stage = "final" }}
    """)
    project.run("all")
    key = (project.root / "key").read_text().strip()
    assert project.log("after") == ""
    assert (named(name), project_resources(key), project_images([key])) == ([], [], [])


@needs_compose
def test_a_stack_that_was_there_before_is_never_taken(project, busybox, name):
    write_stack(project, busybox)
    compose = ["compose", "-f", project.root / "compose.yaml", "-p"]
    docker(*compose, f"{name}-running", "up", "-d")
    docker(
        "volume", "create", "--label", f"com.docker.compose.project={name}-stopped", f"{name}-stopped_data"
    )
    before = named(name)
    project.registry(f"""
        [lanes.a]
        run = '''
        docker compose -p {name}-running up -d
        docker compose -p {name}-stopped run --rm app true
        docker compose -p {name}-later create
        '''
        [lanes.b]
        run = "echo waiting; until test -e go; do sleep 0.05; done"
        stage = "final"
    """)
    process = project.start("all")
    project.await_log("b", "waiting")
    assert named(name) == before
    docker(*compose, f"{name}-later", "create")
    project.write("go")
    project.finish(process)
    assert len(named(name)) == len(before) + 2


@needs_compose
def test_the_watchdog_removes_what_scripts_started(project, busybox, name):
    write_stack(project, busybox)
    project.registry(f"""
        [lanes.a]
        run = '''
        echo $COMPOSE_PROJECT_NAME > key
        docker tag {busybox} $COMPOSE_PROJECT_NAME-app
        docker create --name {name}-plain {busybox}
        docker compose up -d
        docker compose -p {name} up -d
        echo all up; sleep 300
        '''
    """)
    process = project.start("all")
    project.await_log("a", "all up")
    key = (project.root / "key").read_text().strip()
    assert (len(named(name)), len(project_resources(key))) == (3, 2)
    process.kill()
    until(lambda: not any((project.store / ".live").iterdir()))
    assert (named(name), project_resources(key), project_images([key])) == ([], [], [])


@needs_compose
def test_a_late_recovery_spares_a_project_that_was_started_again(project, busybox, name):
    write_stack(project, busybox)
    project.registry(f"""
        [lanes]
        record = {{ run = "docker compose -p {name} create; cp -a .artifacts/docker-tests/.live dead" }}
        other = {{ run = "true" }}
    """)
    project.run("run", "record", "--run-id", "old")
    # The claim as a run leaves it that died long ago with its watchdog.
    live = project.store / ".live"
    remove_tree(live)
    (project.root / "dead").rename(live)
    old_files = [*live.glob("*/*.projects"), *project.folder("old").glob("*.log")]
    subprocess.run(["touch", "-t", "202001010000", *old_files], check=True)
    docker("compose", "-f", project.root / "compose.yaml", "-p", name, "up", "-d")
    project.run("run", "other")
    assert not list(live.iterdir())
    assert len(named(name)) == 2
