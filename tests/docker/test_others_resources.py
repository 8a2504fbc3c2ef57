"""What someone else starts beside a lane stays, even in the lane's Compose project or from its image."""

import json
import re
import secrets

import pytest

from support.project import docker, until

WAIT = "touch ready; until [ -e go ]; do sleep 0.05; done"


def test_a_service_that_someone_adds_to_the_lanes_project_keeps_its_volume(project, busybox):
    name = f"shop-{secrets.token_hex(4)}"
    service = f"{{image: '{busybox}', init: true, command: sleep 99, volumes: ['data:/data']}}"
    file = project.write(
        "compose.yaml", f"{{services: {{ours: {service}, theirs: {service}}}, volumes: {{data: }}}}"
    )
    project.registry(f"lanes.a.run = 'docker compose -p {name} up -d ours; {WAIT}'")
    compose = ("compose", "-f", file, "-p", name)
    running = project.start("all")
    try:
        until((project.root / "ready").exists)
        docker(*compose, "up", "-d", "theirs")
        project.write("go")
        project.finish(running)
        assert docker(*compose, "ps", "--all", "--services") == "theirs"
        assert docker("volume", "ls", "-qf", f"name={name}") == f"{name}_data"
    finally:
        docker(*compose, "down", "-v", "-t0")


@pytest.mark.parametrize(
    "command", ["COMPOSE_PROJECT_NAME={} docker compose", "docker compose --ansi never -p {}"]
)
def test_a_compose_lane_that_turns_to_a_running_project_leaves_it_whole(project, busybox, command):
    name = f"shop-{secrets.token_hex(4)}"
    file = project.write(
        "compose.yaml", f"services: {{db: {{image: '{busybox}', init: true, command: sleep 99}}}}"
    )
    project.registry(f"lanes.a = {{ compose = 'compose.yaml', run = '{command.format(name)} up -d' }}")
    compose = ("compose", "-f", file, "-p", name)
    try:
        docker(*compose, "up", "-d")
        before = docker(*compose, "ps", "-q")
        project.run("all")
        assert docker(*compose, "ps", "-q") == before
    finally:
        docker(*compose, "down", "-t0")


def test_a_volume_that_was_there_stays_though_only_a_profile_uses_it(project, busybox):
    name = f"shop-{secrets.token_hex(4)}"
    keys = f"image: '{busybox}', init: true, command: sleep 99, network_mode: none"
    project.write(
        "compose.yaml",
        f"""
        services: {{app: {{{keys}}}, search: {{{keys}, profiles: [search], volumes: ['index:/data']}}}}
        volumes: {{index: {{name: {name}}}}}
        """,
    )
    project.registry("""
        [lanes.a]
        compose = "compose.yaml"
        run = "docker compose --profile search up -d; docker compose --profile search down -v -t0"
    """)
    docker("volume", "create", name)
    try:
        project.run("all")
    finally:
        assert docker("volume", "rm", name) == name


def test_a_container_from_an_image_that_the_lane_committed_is_not_the_lanes(project, busybox):
    name = f"committed-{secrets.token_hex(4)}"
    script = f"docker commit $(docker create {busybox}) {name}; docker create --name {name}-ours {name}"
    project.registry(f"lanes.a.run = '{script}; {WAIT}'")
    running = project.start("all")
    try:
        until((project.root / "ready").exists)
        docker("create", "--name", f"{name}-theirs", name)
        project.write("go")
        project.finish(running)
        assert docker("ps", "-af", f"name={name}", "--format", "{{.Names}}") == f"{name}-theirs"
    finally:
        docker("rm", "-f", f"{name}-theirs")
        docker("rmi", "-f", name)


def stack_with_data(project, busybox, source, volumes="{}"):
    """Write a Compose file whose service has data, and return the command for the developer's own stack."""
    service = f"{{image: '{busybox}', init: true, command: sleep 99, volumes: ['{source}:/var/lib/db']}}"
    file = project.write("compose.yaml", f"{{services: {{db: {service}}}, volumes: {volumes}}}")
    return ("compose", "-f", file, "-p", f"shop-{secrets.token_hex(4)}")


@pytest.mark.parametrize("snapshot", ["false", "true"])
def test_a_lane_neither_sees_nor_removes_the_volume_of_the_developers_stack(project, busybox, snapshot):
    name = f"shop-{secrets.token_hex(4)}"
    compose = stack_with_data(project, busybox, "data", f"{{data: {{name: {name}}}}}")
    project.registry(f"""
        [lanes.a]
        compose = "compose.yaml"
        snapshot = {snapshot}
        run = "docker compose exec db sh -c 'mkdir /var/lib/db/rows && touch /var/lib/db/test'"
        cleanup = "docker compose down -v -t0"
    """)
    try:
        docker(*compose, "up", "-d")
        docker(*compose, "exec", "-T", "db", "mkdir", "/var/lib/db/rows")
        project.run("all")
        docker(*compose, "down", "-t0")
        project.run("all")
        assert docker("run", "--rm", "-v", f"{name}:/db", busybox, "ls", "/db") == "rows"
    finally:
        docker(*compose, "down", "-v", "-t0")


def test_down_spares_the_developers_volume_also_where_it_reads_only_the_users_files(project, busybox):
    name = f"shop-{secrets.token_hex(4)}"
    compose = stack_with_data(project, busybox, "data", f"{{data: {{name: {name}}}}}")
    project.registry("""
        [lanes.a]
        compose = "compose.yaml"
        prepare = "docker compose down -v && echo went on; exit 1"
        run = "true"
        cleanup = "docker compose -f compose.yaml down -v && echo cleaned"
    """)
    docker(*compose, "create")
    try:
        docker(*compose, "down")
        project.run("all", code=1)
        assert {"went on", "cleaned"} <= set(project.log("a").splitlines())
    finally:
        assert docker("volume", "rm", name) == name


def test_a_volume_that_the_developers_stack_took_over_is_never_removed(project, busybox):
    name = f"shop-{secrets.token_hex(4)}"
    compose = stack_with_data(project, busybox, "data", f"{{data: {{name: {name}}}}}")
    project.registry(f"lanes.a = {{ compose = 'compose.yaml', run = '{WAIT}' }}")
    running = project.start("all")
    try:
        until((project.root / "ready").exists)
        docker("create", "--name", name, "-v", f"{name}:/db", busybox)
        project.write("go")
        project.finish(running)
        docker("rm", name)
        project.run("clean")
        assert docker("volume", "ls", "-qf", f"name={name}") == name
    finally:
        docker(*compose, "down", "-v")


def test_no_stack_joins_a_network_on_which_its_host_name_is_taken(project, busybox):
    name = f"shop-{secrets.token_hex(4)}"
    service = f"{{image: '{busybox}', init: true, command: sleep 99}}"
    for host in ("db", "other"):
        project.write(
            f"{host}.yaml", f"{{services: {{{host}: {service}}}, networks: {{default: {{name: {name}}}}}}}"
        )
    project.registry("lanes.a = { matrix.v = ['db', 'other'], compose = '{{v}}.yaml', run = 'true' }")
    compose = ("compose", "-f", project.root / "db.yaml", "-p", name)
    try:
        docker(*compose, "up", "-d")
        project.run("all", "--no-fail-fast", code=1)
        assert project.outcomes() == {"a-db": "error", "a-other": "passed"}
        assert f"is also the host db on the network {name}" in project.lanes()["a-db"]["reason"]
    finally:
        docker(*compose, "down", "-t0")


def test_no_container_of_a_stack_starts_on_data_in_use_however_that_is_named(project, busybox, tmp_path):
    name, folder = f"shop-{secrets.token_hex(4)}", tmp_path / "outside"
    folder.mkdir()
    sources = {"external": "old", "handmade": "made", "device": "device", "outside": "../outside"}
    volumes = {
        "old": {"name": name, "external": True},
        "made": {"name": name},
        "device": {"driver_opts": {"type": "none", "o": "bind", "device": str(folder)}},
    }
    services = {
        key: {"image": busybox, "network_mode": "none", "profiles": [key], "volumes": [f"{source}:{target}"]}
        for key, source in sources.items()
        for target in ["/data" if source in ("old", "made") else "/var/lib/db"]
    }
    project.write("compose.yaml", json.dumps({"services": services, "volumes": volumes}))
    project.registry(
        f"lanes.a.run = 'for s in {' '.join(sources)}; do docker compose create $s || true; done'"
    )
    docker("run", "-d", "--name", name, f"-v{name}:/data", f"-v{folder}:/var/lib/db", busybox, "sleep", "99")
    try:
        project.run("all")
        refused = re.findall(r"(?m)^Error .*is running on the data in (.*);", project.log("a"))
        assert refused == [name, name, str(folder), str(folder)]
    finally:
        docker("rm", "-f", name)
        docker("volume", "rm", name)


def test_a_lane_that_is_up_leaves_a_fixed_volume_name_to_the_developer(project, busybox):
    name = f"shop-{secrets.token_hex(4)}"
    stack_with_data(project, busybox, "data", f"{{data: {{name: {name}}}}}")
    project.registry("lanes.a = { compose = 'compose.yaml', run = 'true' }")
    project.run("up", "a")
    try:
        assert not docker("volume", "ls", "-qf", f"name={name}")
    finally:
        project.run("down")


def test_no_service_starts_on_the_data_folder_of_a_running_container(project, busybox):
    compose = stack_with_data(project, busybox, "./db")
    project.write("db/.gitkeep")
    project.registry(f"""
        lanes.stack = {{ compose = "compose.yaml", run = "true" }}
        [lanes.service]
        run = "true"
        services.db = {{ image = "{busybox}", command = "sleep 99", mounts = "./db:/var/lib/db" }}
    """)
    project.commit()
    try:
        docker(*compose, "up", "-d")
        project.run("all", "--no-fail-fast", code=1)
        assert ["is running on the data in" in each["reason"] for each in project.lanes().values()] == [
            True
        ] * 2
        # With tracked files it is a folder of fixtures.
        project.write("db/seed.sql")
        project.commit()
        project.run("all")
    finally:
        docker(*compose, "down", "-t0")


def test_a_scripts_project_is_removed_though_its_volume_was_there(project, busybox):
    compose = stack_with_data(project, busybox, "data", "{data: }")
    try:
        docker(*compose, "up", "-d")
        project.registry(f"lanes.a.run = 'docker compose -p {compose[-1]} run -d db'")
        project.run("all")
        assert len(docker("ps", "-aqf", f"name={compose[-1]}").split()) == 1
        docker(*compose, "down", "-t0")
        project.registry(f"lanes.a.run = 'docker compose -p {compose[-1]} up -d'")
        project.run("all")
        assert not docker("ps", "-aqf", f"name={compose[-1]}")
        assert docker("volume", "ls", "-qf", f"name={compose[-1]}") == f"{compose[-1]}_data"
    finally:
        docker(*compose, "down", "-v", "-t0")


def test_a_scripts_network_stays_while_anothers_container_runs_on_it(project, busybox):
    name = f"shop-{secrets.token_hex(4)}"
    project.registry(f"lanes.a.run = 'docker network create {name}; docker volume create >volume; {WAIT}'")
    running = project.start("all")
    try:
        until((project.root / "ready").exists)
        docker("run", "-d", "--name", name, "--network", name, busybox, "sleep", "99")
        project.write("go")
        project.finish(running)
        assert "eth0" in docker("exec", name, "ls", "/sys/class/net")
    finally:
        docker("rm", "-f", name)
    project.run("clean")
    assert not docker("network", "ls", "-qf", f"name={name}")
    assert (project.root / "volume").read_text().strip() not in docker("volume", "ls", "-q")
