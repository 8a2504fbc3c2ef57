import json
import sys

from support.compose import free_port, needs_compose

# It exits 1 when it is stopped, as many servers do, and with the status in /crash once that exists.
SERVER = (
    "trap 'exit 1' TERM; trap : HUP; echo serving; until test -s /crash; do sleep 0.1; done; "
    "read status < /crash; rm /crash; echo last words; exit $status"
)
HOG = "dd if=/dev/zero of=/dev/null bs=64M count=1"
HELPERS = """
    crash() {
        docker exec -d "$1" sh -c "echo $2 > /crash"
        until test "$(docker inspect -f '{{.RestartCount}}{{.State.Running}}' "$1")" != 0true; do sleep 0.1; done
    }
    of() { docker compose ps -q "$1"; }
"""


def reasons(project):
    return {name: lane.get("reason") for name, lane in project.lanes().items()}


def stack(busybox, script=SERVER, **keys):
    command = ["sh", "-c", script.replace("$", "$$")]
    return {"image": busybox, "network_mode": "none", "command": command, **keys}


def run_stacks(project, lanes, code):
    project.write("helpers.sh", HELPERS)
    registry = "[settings]\nfail-fast = false\n"
    for name, (services, script) in lanes.items():
        project.write(f"{name}.yaml", json.dumps({"services": services}))
        registry += (
            f'[lanes.{name}]\ncompose = "{name}.yaml"\nrun = {json.dumps(f". ./helpers.sh; {script}")}\n'
        )
    project.registry(registry)
    project.run("all", code=code)


@needs_compose
def test_a_crash_counts_whatever_became_of_the_container(project, busybox):
    app, later = stack(busybox), stack(busybox, profiles=["later"])
    lanes = {
        "restarted": ({"app": stack(busybox, restart="always")}, "crash $(of app) 3"),
        "removed": ({"app": app}, "docker compose kill -s HUP; crash $(of app) 137; docker compose down"),
        "later": (
            {"db": app, "app": later},
            "docker compose up -d app; docker compose stop db; crash $(of app) 4; docker compose rm -f app",
        ),
        "child": (
            {"app": stack(busybox, mem_limit="16m", memswap_limit="16m")},
            f"! docker exec $(of app) {HOG}; sleep 1",
        ),
    }
    run_stacks(project, lanes, 1)
    assert reasons(project) == {
        "restarted": "service app: exited with 3 while the lane ran",
        "removed": "service app: exited with 137 while the lane ran",
        "later": "service app: exited with 4 while the lane ran",
        "child": "service app: was killed for lack of memory while the lane ran",
    }
    assert "the log of service app ends:\nserving" in project.log("later")


@needs_compose
def test_stops_that_the_lane_asked_for_and_crashes_before_it_began_do_not_count(project, busybox):
    sdk = "import docker, sys; docker.from_env().containers.get(sys.argv[1]).restart()"
    third_time = "echo >> /tries; test $(wc -l < /tries) = 3 || exit 1; touch /up; exec sleep 300"
    check = {"test": "test -e /up", "interval": "200ms", "retries": 100}
    lanes = {
        "sdk": ({"app": stack(busybox)}, f"{sys.executable} -c '{sdk}' $(of app)"),
        "signal": (
            {"app": stack(busybox, "trap 'exit 1' USR1; sleep 300 & wait", stop_signal="SIGUSR1")},
            "docker compose up -d --force-recreate; ! docker compose run --rm -T app false",
        ),
        "patient": (
            {"app": stack(busybox, third_time, restart="on-failure", healthcheck=check)},
            "docker compose exec app test -e /up",
        ),
    }
    run_stacks(project, lanes, 0)
    assert project.outcomes() == dict.fromkeys(lanes, "passed")


def test_a_lanes_own_services_follow_the_same_rules(project, busybox):
    project.registry(f"""
        [settings]
        fail-fast = false
        [templates.t]
        network = "shared"
        services.app = {{ image = "{busybox}", command = ["sh", "-c", "{SERVER}"], memory = "16m" }}
        [lanes.child]
        extends = "t"
        run = "docker exec $COMPOSE_PROJECT_NAME-app {HOG} || sleep 300"
        [lanes.stopped]
        extends = "t"
        run = "docker stop $COMPOSE_PROJECT_NAME-app; sleep 1; docker rm $COMPOSE_PROJECT_NAME-app"
        [lanes.again]
        extends = "t"
        run = '''
        app=$COMPOSE_PROJECT_NAME-app
        docker stop $app; sleep 1; docker start $app; docker exec -d $app sh -c 'echo 5 > /crash'; sleep 300
        '''
    """)
    project.run("all", code=1)
    assert reasons(project) == {
        "child": "service app: was killed for lack of memory while the lane ran",
        "stopped": None,
        "again": "service app: exited with 5 while the lane ran",
    }
    assert (project.artifacts("again") / "app.log").read_text().endswith("last words\n")


@needs_compose
def test_keep_keeps_only_the_last_attempt(project, busybox):
    web = {
        "image": busybox,
        "command": "sleep 300",
        "network_mode": "bridge",
        "ports": [f"127.0.0.1:{free_port()}:53/udp"],
    }
    project.write("compose.yaml", json.dumps({"services": {"web": web}}))
    project.registry("""
        [lanes.a]
        compose = "compose.yaml"
        run = "echo busy at $LANE_SERVICE_WEB_53_UDP; exit 1$LANE_ATTEMPT"
        retries = 1
        retry-on = "busy at 127"
        retry-delay = "0s"
    """)
    said = project.run("all", "--keep", code=1).err
    assert reasons(project) == {"a": "exit 12"}
    ((_, name),) = project.in_docker()
    assert {line.split()[3] for line in said.splitlines() if "docker exec -it" in line} == {name}
    project.run("clean")
