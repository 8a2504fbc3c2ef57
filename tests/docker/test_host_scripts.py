import json
import os
import secrets
import shutil
import subprocess
import sys

import pytest

from dockerlanes.store.layout import remove_tree
from support import images
from support.compose import SLEEPER, needs_compose, project_images, project_resources
from support.engines import engine_socket
from support.lifetimes import paused_watchdog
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


def test_every_way_to_the_engine_belongs_to_the_attempt(project, busybox, name):
    project.write(
        "clients.py",
        f"""
        import docker
        from testcontainers.core.container import DockerContainer

        client = docker.from_env()
        client.networks.create("{name}-sdk")
        client.containers.create("{busybox}", name="{name}-sdk")
        started = DockerContainer("{busybox}", network_mode="none").with_name("{name}-library")
        assert started.with_command("sleep 300").start().exec("echo in").output == b"in\\n"
        """,
    )
    project.write(
        "inner/scenarios/lanes.toml",
        f"lanes.a.run = 'docker create --name {name}-inner {busybox}; sleep 300'",
    )
    create = f"create --name {name}-$LANE_NAME {busybox}"
    project.registry(f"""
        [packages.tool]
        build = '{shutil.which("docker")} create --name {name}-build {busybox} > "$PACKAGE_OUT/id"'
        [lanes]
        clients = {{ run = "{sys.executable} clients.py", env.TESTCONTAINERS_RYUK_DISABLED = "true" }}
        login = {{ run = "bash -lc 'docker {create}'", needs = ["tool"] }}
        dropped = {{ run = "env -u DOCKER_HOST docker {create}" }}
        named = {{ run = "docker -H $(docker context inspect -f '{{{{.Endpoints.docker.Host}}}}') {create}" }}
        hook = {{ run = "true", cleanup = "{shutil.which("docker")} {create}" }}
        after = {{ run = "docker ps -aqf name={name}", stage = "final" }}
        [lanes.nested]
        run = '''
        cd inner; {sys.executable} -m dockerlanes all &
        until docker inspect {name}-inner; do sleep 0.2; done
        kill -STOP $!'''
    """)
    # Too long for a socket's path.
    (temporary := project.root / ("t" * 100)).mkdir()
    project.run("all", env={"TMPDIR": str(temporary)})
    assert (project.log("after"), named(name)) == ("", [])


@needs_compose
def test_anonymous_volumes_go_though_the_script_removed_their_containers(project, busybox, name):
    theirs = docker("create", "--name", f"{name}-theirs", "-v", "/theirs", busybox)
    project.write("compose.yaml", f'services: {{app: {{image: "{busybox}", {SLEEPER}, volumes: [/data]}}}}')
    project.write(
        "script.sh",
        f"""
        note() {{ docker inspect -f '{{{{range .Mounts}}}}{{{{println .Name}}}}{{{{end}}}}' $1 >> volumes; echo $1; }}
        docker rm "$(note "$(docker create -v /a -v {name}:/b --volumes-from {theirs} {busybox})")"
        docker rm "$(note {theirs})"
        docker rm "$(note "$(docker create --mount type=volume,dst=/c {busybox})")"
        docker compose up -d
        docker compose exec app touch /data/row
        docker compose up -d --force-recreate -t 0
        docker exec "$(note "$(docker compose ps -q)")" test -e /data/row
        """,
    )
    volume = docker("inspect", "-f", "{{(index .Mounts 0).Name}}", theirs)
    project.registry('lanes.a.run = "bash -e script.sh"')
    project.run("all")
    seen = set((project.root / "volumes").read_text().split())
    left = seen & set(docker("volume", "ls", "-q").split())
    docker("volume", "rm", *left)
    assert (len(seen), left) == (5, {name, volume})


def test_a_failed_lane_keeps_the_logs_and_states_of_its_containers(project, busybox, name):
    project.write(
        "script.sh",
        f"""
        start() {{ docker run -d --network none -e API_KEY --name {name}-$LANE_NAME-$1 $2 {busybox} sh -c "$3"; }}
        start left "" 'echo "bad key $API_KEY" >&2; exit 3' | xargs docker wait
        start removed "" 'echo no such table; exit 4' | xargs docker wait
        docker rm {name}-$LANE_NAME-removed
        id=$(start auto --rm 'echo port in use; exit 5')
        while docker inspect $id >/dev/null 2>&1; do sleep 0.05; done
        """,
    )
    project.registry("""
        [settings]
        fail-fast = false
        [lanes]
        bad = { run = "bash -e script.sh; exit 1", secrets = ["API_KEY"] }
        good = { run = "bash -e script.sh", secrets = ["API_KEY"] }
    """)
    project.run("all", env={"API_KEY": "correct-horse-battery"}, code=1)
    folder = project.artifacts("bad")
    states = json.loads((folder / "containers.json").read_text())
    assert [(each["exitCode"], (folder / each["log"]).read_text()) for each in states] == [
        (3, "bad key ***\n"),
        (4, "no such table\n"),
        (5, "port in use\n"),
    ]
    assert f"container {name}-bad-left exited with 3; its log ends:\nbad key ***" in project.log("bad")
    assert not project.artifacts("good").exists()


def test_a_container_reaches_the_engine_through_the_mounted_socket(project, busybox, name):
    project.write(
        "script.sh",
        f"""
        docker run --rm --network none -u 1000 -v "${{DOCKER_HOST#unix://}}:/engine.sock" {busybox} test -S /engine.sock
        docker run --rm --network none -e DOCKER_HOST {busybox} sh -c 'echo "[$DOCKER_HOST]"'
        """,
    )
    project.registry('lanes.a.run = "bash -e script.sh"')
    project.run("all")
    assert project.log("a") == f"[{project.env.get('DOCKER_HOST', '')}]\n"


def test_a_killed_container_lane_keeps_its_artifacts_and_cleans_up(project, busybox, name):
    project.registry(f"""
        [lanes.a]
        image = "{busybox}"
        workdir = "/tmp"
        artifacts = ["*.txt"]
        run = 'echo one > "$LANE_ARTIFACTS/trace"; echo two > shot.txt; echo waiting; sleep 300'
        cleanup = 'docker create --name {name} {busybox} > created'
    """)
    process = project.start("all")
    project.await_log("a", "waiting")
    until(lambda: list(project.store.glob(".live/*/*.attempt")))
    process.kill()
    until(lambda: not any((project.store / ".live").iterdir()))
    assert {each.name: each.read_text() for each in project.artifacts("a").iterdir()} == {
        "trace": "one\n",
        "shot.txt": "two\n",
    }
    assert (project.root / "created").read_text()
    assert named(name) == []


@pytest.mark.parametrize("command", ["all", "clean"])
def test_another_checkout_leaves_a_killed_lane_to_its_watchdog(project, make_project, busybox, command):
    project.registry(f"""
        [lanes.a]
        image = "{busybox}"
        run = 'echo one > "$LANE_ARTIFACTS/trace"; echo waiting; sleep 300'
    """)
    other = make_project("other")
    other.registry(f'[lanes.b]\nimage = "{busybox}"\nrun = "true"')
    process = project.start("all")
    project.await_log("a", "waiting")
    with paused_watchdog(project):
        process.kill()
        process.communicate()
        other.run(command)
    until(lambda: not any((project.store / ".live").iterdir()))
    assert (project.artifacts("a") / "trace").read_text() == "one\n"


CREATES = """
import json, socket, sys
name, image = sys.argv[1:]
for path, config in (
    ("containers/create?name=" + name, {"Image": image, "Cmd": ["true"]}),
    ("volumes/create", {"Name": name, "Labels": {"org.testcontainers.sessionId": "1"}}),
):
    engine, body = socket.socket(socket.AF_UNIX), json.dumps(config)
    engine.connect("/engine.sock")
    head = f"POST /{path} HTTP/1.0\\r\\nContent-Type: application/json\\r\\nContent-Length: {len(body)}"
    engine.sendall(f"{head}\\r\\n\\r\\n{body}".encode())
    assert b" 201 " in engine.recv(99)
"""


def test_what_a_container_creates_through_the_engines_socket_goes_too(project, busybox, name):
    root, machine = docker("info", "--format", "{{.DockerRootDir}} {{.Name}}").split()
    if machine != os.uname().nodename or not os.access(root, os.F_OK):
        pytest.skip("the engine is on another machine")
    debian = images.debian()
    project.write("create.py", CREATES)
    mount = f"{engine_socket()}:/engine.sock"
    keys = f'image = "{debian}", mounts = ["{mount}"], copy = ["create.py"]'
    project.registry(f"""
        [lanes]
        own = {{ {keys}, run = "python3 create.py {name}-own {busybox}" }}
        script.run = "docker run -i --network none -v {mount} {debian} python3 - {name}-script {busybox} < create.py"
        beside.run = "true"
        beside.services.a = {{ {keys}, one-shot = true, command = "python3 create.py {name}-service {busybox}" }}
        after = {{ run = "docker ps -aqf name={name}", stage = "final" }}
    """)
    project.run("all")
    assert (project.log("after"), named(name)) == ("", [])


def test_a_secret_that_a_script_gives_a_container_from_a_file_is_masked(project, busybox):
    project.write("ci/app.env", "API_TOKEN=correct-horse-battery\nDB_PASSWORD=wordpress\n")
    project.registry(f"""
        [lanes.a]
        run = '''
        docker run --rm --network none --env-file ci/app.env {busybox} sh -c 'echo $API_TOKEN $DB_PASSWORD'
        cp ci/app.env "$LANE_ARTIFACTS"
        '''
    """)
    project.run("all")
    assert project.log("a") == "*** wordpress\n"
    assert (project.artifacts("a") / "app.env").read_text() == "API_TOKEN=***\nDB_PASSWORD=wordpress\n"
