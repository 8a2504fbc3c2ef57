import json
import secrets
import signal
import subprocess

import pytest

from support.compose import SLEEPER, free_port, needs_compose, project_images
from support.project import docker, until

pytestmark = needs_compose


def test_a_lane_drives_its_stack_and_each_log_is_kept(project, busybox):
    project.write("e2e/.env", "GREETING=from-dotenv\n")
    project.write(
        "e2e/compose.yaml",
        f"""
        name: fixed-name
        services:
          migrate:
            image: {busybox}
            command: sh -c 'echo $GREETING > /data/index.html; echo migrated'
            volumes: [data:/data]
          seed:
            image: {busybox}
            command: "true"
          web:
            image: {busybox}
            command: sh -c 'echo started with $TOKEN; exec httpd -f -h /data'
            init: true
            ports: ["127.0.0.1::80"]
            volumes: [data:/data, /anonymous]
            depends_on:
              migrate: {{condition: service_completed_successfully}}
            healthcheck: {{test: wget -qO- 127.0.0.1, interval: 200ms, retries: 100}}
          client:
            image: {busybox}
            profiles: [tools]
            command: wget -qO- web
        volumes:
          data:
        """,
    )
    project.write(
        "lane.sh",
        """
        web=$(docker compose ps -q web)
        docker inspect -f '{{.State.Health.Status}} {{index .Config.Labels "dockerlanes.lane"}}' "$web"
        docker inspect -f '{{range .Mounts}}{{.Name}} {{end}}' "$web" > volumes
        busybox wget -qO- "$LANE_SERVICE_WEB_80"
        docker compose run -T client 2>/dev/null
        docker compose stop web 2>/dev/null
        if docker compose exec web true 2>/dev/null; then exit 9; fi
        docker compose up --wait --no-deps web 2>/dev/null
        test "$web" = "$(docker compose ps -q web)"
        docker compose -f e2e/compose.yaml exec web echo entered
        """,
    )
    project.registry("""
        [lanes.a]
        compose = "e2e/compose.yaml"
        run = ". ./lane.sh"
        secrets = ["TOKEN"]
    """)
    project.run("all", env={"TOKEN": "hunter2-hunter2"})
    assert project.log("a").splitlines() == ["healthy a", "from-dotenv", "from-dotenv", "entered"]
    assert project.lanes()["a"]["attempts"][0]["timeSpent"]["services"] > 0.2
    logs = {path.name: path.read_text() for path in project.artifacts("a").iterdir()}
    assert logs.keys() == {"migrate.log", "seed.log", "web.log"}
    assert "migrated" in logs["migrate.log"]
    assert logs["web.log"].count("started with") == 2
    assert "hunter2" not in logs["web.log"]
    volumes = (project.root / "volumes").read_text().split()
    assert len(volumes) == 2
    assert not set(volumes) & set(docker("volume", "ls", "-q").split())


def test_a_stack_that_does_not_come_up_is_an_error_and_logs_outlive_any_end(project, busybox):
    box = {"image": busybox, "network_mode": "none", "init": True}
    talker = {**box, "command": "sh -c 'echo last words; sleep 300'"}
    crasher = {**box, "command": "sh -c 'echo last words; exit 3'"}
    checked = {"test": "echo not yet; false", "interval": "100ms", "retries": 2}
    stacks = {
        "migration": {
            "db": crasher,
            "web": {**talker, "depends_on": {"db": {"condition": "service_completed_successfully"}}},
        },
        "crash": {"db": {**crasher, "healthcheck": {**checked, "interval": "1h"}}},
        "unhealthy": {"db": {**talker, "healthcheck": checked}},
        "slow": {"db": talker},
        "downed": {"db": talker},
    }
    for name, services in stacks.items():
        project.write(f"{name}.yaml", json.dumps({"services": services}))
    project.write("invalid.yaml", "services: {db: {imaeg: x}}")
    project.registry("""
        [settings]
        fail-fast = false
        [lanes]
        migration = { compose = "migration.yaml", run = "touch ran" }
        crash = { compose = "crash.yaml", run = "touch ran" }
        unhealthy = { compose = "unhealthy.yaml", run = "touch ran" }
        invalid = { compose = "invalid.yaml", run = "touch ran" }
        slow = { compose = "slow.yaml", run = "sleep 300", timeout = "1s" }
        downed = { compose = "downed.yaml", run = "docker compose down; false" }
    """)
    result = project.run("all", code=1)
    assert project.outcomes() == {
        **dict.fromkeys(["migration", "crash", "unhealthy"], "error"),
        "invalid": "not-run",
        "slow": "timed-out",
        "downed": "failed",
    }
    assert not (project.root / "ran").exists()
    assert "imaeg" in result.err
    reasons = {name: lane["reason"] for name, lane in project.lanes().items()}
    assert '"db"' in reasons["migration"]
    assert reasons["crash"] == "service db: exited with 3 before the lane began"
    assert reasons["unhealthy"] == "service db: is unhealthy: not yet"
    for name in stacks:
        assert "last words" in (project.artifacts(name) / "db.log").read_text()
    for name in ("migration", "crash", "unhealthy"):
        assert "the log of service db ends:\nlast words" in project.log(name)


def test_a_one_shot_is_awaited_and_a_crash_spoils_a_pass_unless_the_lane_caused_it(project, busybox):
    project.write(
        "compose.yaml",
        f"""
        services:
          job:
            image: {busybox}
            network_mode: none
            command: [sh, -c, "trap 'exit 1' TERM; echo working; $SCRIPT"]
            healthcheck: {{test: "true", interval: 200ms, retries: 100}}
        """,
    )
    project.registry("""
        [settings]
        fail-fast = false
        [templates.t]
        compose = "compose.yaml"
        env.SCRIPT = "until test -e /crash; do sleep 0.05; done; exit 3"
        [lanes]
        typo = { extends = "t", compose-one-shot = "jbo", run = "true" }
        stopped = { extends = "t", run = "docker compose stop job" }
        [lanes.awaited]
        extends = "t"
        compose-one-shot = "job"
        env.SCRIPT = "sleep 2; echo finished"
        run = "docker compose logs | grep finished"
        [lanes.crashed]
        extends = "t"
        run = 'id=$(docker compose ps -q); docker exec -d "$id" touch /crash; docker wait "$id"'
    """)
    project.run("all", code=1)
    assert {name: lane.get("reason") for name, lane in project.lanes().items()} == {
        "typo": "compose-one-shot: there is no service jbo; did you mean 'job'?",
        "stopped": None,
        "awaited": None,
        "crashed": "service job: exited with 3 while the lane ran",
    }
    assert "the log of service job ends:\nworking" in project.log("crashed")


def test_images_are_built_once_never_stale_and_do_not_pile_up(project, busybox):
    name = f"dockerlanes-test-{secrets.token_hex(4)}"
    project.write("Dockerfile", f"FROM {busybox}\nCOPY . /src\n")
    project.write(".dockerignore", "keys\n")
    project.write("version", "one\n")
    project.write(
        "compose.yaml",
        f"""
        services:
          app: {{build: ., image: {name}, {SLEEPER}}}
          worker: {{image: {name}, {SLEEPER}}}
        """,
    )
    project.registry("""
        [lanes.a]
        compose = "compose.yaml"
        run = '''
        echo $COMPOSE_PROJECT_NAME >> keys
        docker compose exec worker cat /src/version
        docker compose images -q
        '''
        split = 2
    """)

    def run(*flags):
        project.run("all", *flags)
        assert project.log("a-0") == project.log("a-1")
        return project.log("a-0").split()

    try:
        version, image = run()
        assert version == "one"
        assert run() == ["one", image]
        project.write("version", "two\n")
        assert run("--no-build") == ["one", image]
        assert run()[0] == "two"
        assert len(project.image_tags()) == 2
        assert not project_images((project.root / "keys").read_text().split())
    finally:
        subprocess.run(["docker", "rmi", name], capture_output=True, check=False)


def test_what_prepare_writes_reaches_the_file_and_the_image(project, busybox):
    project.write("app/Dockerfile", f"FROM {busybox}\nCOPY made /\n")
    project.write(
        "compose.yaml", f"services: {{app: {{build: app, environment: ['WORD=${{WORD:?}}'], {SLEEPER}}}}}"
    )
    project.registry("""
        [lanes.a]
        compose = "compose.yaml"
        prepare = "echo $LANE_ATTEMPT > app/made; echo WORD=handed-on > $LANE_ENV"
        run = "docker compose exec app grep 2 /made; docker compose exec app env | grep ^WORD"
        retries = 1
        retry-delay = "0s"
    """)
    project.run("all")
    assert project.outcomes() == {"a": "flaky"}
    assert project.log("a").endswith("2\nWORD=handed-on\n")


def test_lanes_take_turns_on_fixed_names_and_spare_what_was_there(project, busybox):
    name, port = f"dockerlanes-test-{secrets.token_hex(4)}", free_port()
    project.write(
        "compose.yaml",
        f"""
        services:
          app:
            image: {busybox}
            command: sleep 300
            container_name: {name}
            ports: ["127.0.0.1:${{PORT:-{port}}}:80"]
            volumes: [old:/old, new:/new, outside:/outside]
        networks:
          default: {{name: {name}, driver: bridge}}
        volumes:
          old: {{name: {name}-old, driver: local}}
          new: {{name: {name}-new}}
          outside: {{name: {name}-outside, external: true}}
        """,
    )
    project.registry(f"""
        [lanes.a]
        compose = "compose.yaml"
        run = "docker exec {name} mkdir /new/mine; test $LANE_INDEX = 0 || docker compose down -v -t 0"
        split = 2
    """)
    # As a developer's own `docker compose up` and `down` would leave them.
    theirs = ["--label", f"com.docker.compose.project={name}", "--label", "com.docker.compose.config-hash=0"]
    network = docker("network", "create", *theirs, "--label", "com.docker.compose.network=default", name)
    docker("volume", "create", *theirs, "--label", "com.docker.compose.volume=old", f"{name}-old")
    docker("volume", "create", f"{name}-outside")
    try:
        assert f"Take turns for port {port}: a-0, a-1" in project.run("plan").out
        project.run("all")
        assert docker("volume", "ls", "-qf", f"name={name}").split() == [f"{name}-old", f"{name}-outside"]
        assert docker("network", "inspect", "-f", "{{.Id}}", name) == network

        taken = docker("create", "--name", name, busybox)
        try:
            project.run("run", "a-0", code=1)
            assert "already in use" in project.lanes()["a-0"]["reason"]
        finally:
            docker("rm", taken)
    finally:
        docker("network", "rm", name)
        docker("volume", "rm", f"{name}-old", f"{name}-outside")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_while_the_stack_comes_up_leaves_nothing(project, busybox, number):
    project.write(
        "compose.yaml",
        f"""
        services:
          db: {{image: {busybox}, {SLEEPER}, volumes: ["data:/data"], healthcheck: {{test: "true", interval: 1h}}}}
          web: {{image: {busybox}, {SLEEPER}, depends_on: {{db: {{condition: service_healthy}}}}}}
        volumes: {{data: }}
        """,
    )
    project.registry('[lanes.a]\ncompose = "compose.yaml"\nrun = "true"')
    process = project.start("all")
    until(lambda: len(project.in_docker()) == 3)
    process.send_signal(number)
    project.finish(process, None)
    until(lambda: not any((project.store / ".live").iterdir()))
    assert project.outcomes() == {"a": "cancelled"}
    assert not project.in_docker()


def test_a_missing_plugin_is_named(project, busybox):
    real = subprocess.run(["which", "docker"], capture_output=True, text=True, check=True).stdout.strip()
    # The plugin may be installed for the whole system, where no setting hides it.
    project.write("bin/docker", f'#!/bin/sh\n[ "$1" = compose ] && exit 1\nexec {real} "$@"\n', mode=0o755)
    project.write("compose.yaml", f"services: {{app: {{image: {busybox}}}}}")
    project.registry('[lanes.a]\ncompose = "compose.yaml"\nrun = "true"')
    result = project.run("all", code=1, env={"PATH": f"{project.root / 'bin'}:{project.env['PATH']}"})
    assert "needs the Docker Compose plugin" in result.err


def test_the_secrets_that_a_compose_file_declares_are_masked(project, busybox):
    project.write("password.txt", "Vv83kdLq02mZnb\n")
    project.write("user.txt", "postgres\n")
    project.write(
        "compose.yaml",
        f"""
        services:
          app: {{image: {busybox}, command: sleep 60, init: true, secrets: [password, user, licence]}}
        secrets: {{password: {{file: password.txt}}, user: {{file: user.txt}}, licence: {{environment: LICENCE}}}}
        """,
    )
    project.registry("""
        [lanes.a]
        compose = "compose.yaml"
        run = "docker compose exec -w /run/secrets app cat password user licence"
    """)
    project.run("all", env={"LICENCE": "Lq02mZnbVv83kd"})
    assert "***\npostgres\n***" in project.log("a")


def test_secrets_are_masked_in_a_profile_a_scripts_own_stack_and_an_exec(project, busybox):
    project.write("exec.env", "API_TOKEN=made-up-7c01e5")
    for name in ("profile", "own"):
        project.write(name, f"made-up-{name}-41d9")
        project.write(
            f"{name}.yaml",
            f"""
            x-keys: &keys {{image: {busybox}, init: true, network_mode: none}}
            services:
              app: {{<<: *keys, command: sleep 60}}
              show: {{<<: *keys, profiles: [test], secrets: [key], command: cat /run/secrets/key}}
            secrets: {{key: {{file: {name}}}}}
            """,
        )
    project.registry("""
        [lanes.a]
        compose = "profile.yaml"
        run = '''
        cat profile
        docker compose -f own.yaml run --rm --no-deps show
        docker exec --env-file exec.env "$(docker compose ps -q app)" sh -c 'echo $API_TOKEN'
        '''
    """)
    project.run("all")
    assert project.log("a").count("***") == 3 and "made-up" not in project.log("a")


def test_secrets_that_compose_reads_itself_are_masked(project, busybox):
    password, key = "Vv83kdLq02mZnb", "sk_made_Up93kd$Lq02mZnbQ"
    project.write(".env", f"\ufeffDB_PASSWORD={password}\r\nPG_PASSWORD=postgres\r\n")
    project.write("app.env", f"PAYMENT_API_KEY='{key}'\n")
    command = "[sh, -c, 'echo postgres ${DB_PASSWORD} and $$PAYMENT_API_KEY; exit 1']"
    project.write(
        "compose.yaml", f"services: {{app: {{image: {busybox}, env_file: app.env, command: {command}}}}}"
    )
    project.registry('[lanes.a]\ncompose = "compose.yaml"\nrun = "sleep 30"')
    shown = project.run("all", code=1).err
    assert "postgres *** and ***" in shown
    shown += "".join(each.read_text() for each in project.folder().rglob("*") if each.is_file())
    assert password not in shown
    assert key not in shown
