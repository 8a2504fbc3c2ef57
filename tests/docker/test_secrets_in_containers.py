"""Credentials in container lanes, services and image builds."""

import json

from support.broker import LoopbackBroker
from support.canaries import SPILL, SPILLED, argument_lists, canary, leaks, stored
from support.compose import needs_compose
from support.project import docker, until


def test_no_form_of_a_secret_is_shown_by_a_container_a_service_or_a_build(project, busybox):
    secrets = {name: canary(name) for name in ("CHAT_KEY", "DB_KEY", "BUILD_KEY", "OWN_KEY")}
    secrets["PEM"] = f"{canary('one')}\n{canary('two')}\n"
    project.write("spill.sh", SPILL)
    project.write("image/spill.sh", SPILL)
    project.write(
        "image/Dockerfile",
        f"FROM {busybox}\nARG BUILD_KEY\nCOPY spill.sh /\nRUN sh -e /spill.sh BUILD_KEY; false",
    )
    project.registry(f"""
        [providers.chat]
        credentials = ["CHAT_KEY"]
        [images.app]
        context = "image"
        secrets = ["BUILD_KEY"]
        build-flags = ["--build-arg=BUILD_KEY"]
        [lanes.unbuilt]
        image = "app"
        run = "true"
        [lanes.spills]
        image = "{busybox}"
        providers = ["chat"]
        copy = ["spill.sh"]
        artifacts = ["*.txt"]
        run = '''
        test -z "$DB_KEY$OWN_KEY$BUILD_KEY"
        sh -e spill.sh CHAT_KEY | tee out.txt "$LANE_ARTIFACTS/also.txt"
        echo waiting; until test -e /go; do sleep 0.05; done; false
        '''
        [lanes.spills.services.db]
        image = "{busybox}"
        secrets = ["DB_KEY"]
        copy = ["spill.sh"]
        command = ["sh", "-ec", 'test -z "$CHAT_KEY"; sh -e spill.sh DB_KEY; exec sleep 600']
        ready = {{ log = "spilled DB_KEY" }}
        [lanes.terminal]
        image = "{busybox}"
        tty = true
        secrets = ["OWN_KEY", "PEM"]
        copy = ["spill.sh"]
        run = 'sh -e spill.sh OWN_KEY; echo "$PEM"; echo "$PEM" | base64; false'
        [lanes.dead-service]
        run = "true"
        [lanes.dead-service.services.migrate]
        image = "{busybox}"
        secrets = ["DB_KEY"]
        copy = ["spill.sh"]
        one-shot = true
        command = ["sh", "-c", "sh -e spill.sh DB_KEY; false"]
    """)
    process = project.start("all", "--no-fail-fast", "--verbose", env=secrets)
    project.await_log("spills", "waiting")
    seen = argument_lists(process)
    mine = (
        "--filter",
        f"label=dockerlanes.run={project.folder().name}",
        "--filter",
        "label=dockerlanes.lane=spills",
    )
    containers = docker("ps", "-q", *mine).split()
    for container in containers:
        seen[container] = docker(
            "inspect", "-f", "{{.Name}} {{.Config.Labels}} {{.Path}} {{.Args}}", container
        )
    # The lane's end takes the service away, so only the lane's container is told.
    (lane,) = (each for each in containers if "exec sleep 600" not in seen[each])
    docker("exec", "-d", lane, "touch", "/go")
    result = project.finish(process, 1)

    failed = {"spills": "failed", "terminal": "failed"}
    assert project.outcomes() == failed | {"dead-service": "error", "unbuilt": "not-run"}
    texts = [project.log(name) for name in ("spills", "terminal", "_image-app")]
    texts += [(project.artifacts("spills") / name).read_text() for name in ("out.txt", "also.txt", "db.log")]
    texts += [(project.artifacts("dead-service") / "migrate.log").read_text(), result.err]
    assert all(form in text for form in SPILLED for text in texts)
    assert not leaks(secrets, stored(project) | seen | {"output": result.out + result.err})


def test_a_container_refreshes_only_its_own_copy_of_a_login(project, busybox):
    secrets = {name: canary(name) for name in ("old", "new")}
    login = project.write("home/.chat/login.json", json.dumps({"accessToken": secrets["old"]}), mode=0o600)
    project.write("refreshed.json", json.dumps({"accessToken": secrets["new"]}))
    project.registry(f"""
        providers.chat.files = ["~/.chat/login.json"]
        [lanes.refreshes]
        image = "{busybox}"
        user = "app"
        providers = ["chat"]
        copy = ["refreshed.json"]
        run = '''
        cat ~/.chat/login.json
        cp refreshed.json ~/.chat/login.json
        tee "$LANE_ARTIFACTS/login.json" <~/.chat/login.json
        '''
    """)
    config = project.env.get("DOCKER_CONFIG", f"{project.env['HOME']}/.docker")
    project.run("all", env={"HOME": str(project.root / "home"), "DOCKER_CONFIG": config})
    assert project.log("refreshes").count('{"accessToken": "***"}') == 2
    assert not leaks(secrets, stored(project))
    assert secrets["old"] in login.read_text()


def test_a_leased_key_reaches_a_service_and_its_loss_removes_the_containers(project, busybox):
    project.registry(f"""
        [providers.chat.lease]
        url-env = "BROKER_URL"
        token-env = "BROKER_TOKEN"
        kind = "chat"
        env = {{ CHAT_KEY = "apiKey" }}
        heartbeat = "100ms"
        [lanes.holds]
        image = "{busybox}"
        providers = ["chat"]
        network = "none"
        run = 'echo "lane $CHAT_KEY [$BROKER_TOKEN]"; sleep 600'
        [lanes.holds.services.proxy]
        image = "{busybox}"
        secrets = ["CHAT_KEY"]
        command = ["sh", "-c", 'echo "proxy $CHAT_KEY."; exec sleep 600']
        ready = {{ log = "proxy" }}
    """)
    with LoopbackBroker() as broker:
        process = project.start("all", env={"BROKER_URL": broker.url, "BROKER_TOKEN": broker.token})
        project.await_log("holds", "lane *** []")
        until(lambda: broker.bodies("heartbeat"))
        broker.held.clear()
        project.finish(process, 1)
    assert "lost the chat lease" in project.lanes()["holds"]["reason"]
    assert "proxy ***." in (project.artifacts("holds") / "proxy.log").read_text()


@needs_compose
def test_the_dotenv_file_beside_a_scripts_compose_file_is_masked(project, busybox):
    project.write("docker/.env", "REDIS_PASSWORD=Xy7kQ92mzX1abc\n")
    service = f"{{image: '{busybox}', network_mode: none, command: 'echo is ${{REDIS_PASSWORD}}'}}"
    project.write("docker/compose.yaml", f"services: {{db: {service}}}")
    project.registry("lanes.a.run = 'docker compose -f docker/compose.yaml run --rm db'")
    project.run("all")
    assert "is ***" in project.log("a")
