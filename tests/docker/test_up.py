"""`up`, `run --attach`, `exec` and `down`."""

import shutil
import signal
import socket
import subprocess
from urllib.request import urlopen

import pytest

from support import images
from support.compose import needs_compose
from support.project import docker, until

TOKEN = "tok-4f9a1c77d2e0b3"


def web(image):
    command = '["sh", "-c", "echo first > /tmp/page; exec httpd -f -p 80 -h /tmp"]'
    return f'{{ image = "{image}", ready.port = 80, copy = ["schema.sql"], command = {command} }}'


def get(url):
    with urlopen(url) as answer:
        return answer.read().decode().strip()


def test_a_container_lane_is_brought_up_used_entered_and_taken_down(project):
    image, env = images.busybox(), {"API_TOKEN": TOKEN}
    project.write("schema.sql", "one")
    project.write("tests/a.sh", 'wget -qO- "$URL"; echo "$MADE $MINTED_TOKEN $*"')
    project.write("tests/b.sh", "exit 1")
    project.registry(f"""
        [lanes.Api_v2]
        image = "{image}"
        files = ["tests/*.sh"]
        copy = ["tests"]
        secrets = ["API_TOKEN"]
        env.URL = "http://web:80/page"
        prepare = '''printf '%s\\n' "MADE=it's $LANE_RUN_ID" "MINTED_TOKEN=x$API_TOKEN" >> "$LANE_ENV"'''
        cleanup = 'echo "$MADE" >> cleaned'
        run = 'for file in $LANE_FILES; do sh $file "$@"; done'
        services.web = {web(image)}
    """)
    assert "is not up" in project.run("run", "Api_v2", "--attach", code=2, env=env).err

    dotenv = project.run("up", "Api_v2", env=env).out
    again = project.run("up", "Api_v2", "--json", env=env).json
    variables = again["variables"]
    sourced = subprocess.check_output(["sh", "-ec", f'{dotenv}\necho "$MADE $URL"'], text=True)
    assert sourced == f"{variables['MADE']} http://{variables['LANE_SERVICE_WEB_80']}/page\n"
    assert (get(variables["URL"]), variables["LANE_SERVICE_WEB_80_HOST"]) == ("first", "127.0.0.1")
    assert (again["secrets"], again["outOfDate"]) == (["API_TOKEN", "MINTED_TOKEN"], [])
    assert TOKEN not in dotenv
    assert all("api-v2" in name for _, name in project.in_docker())

    project.run(
        "exec",
        "Api_v2",
        "--service",
        "web",
        "--",
        "sh",
        "-c",
        "echo new >/tmp/page; exit 7",
        code=7,
        fresh=True,
    )
    project.write("schema.sql", "two")
    attached = project.run("run", "tests/a.sh", "--attach", "--", "-x", env=env)
    assert "out of date; changed since `up`: the files of the service web" in attached.err
    assert f"new\n{variables['MADE']} " in project.log("Api_v2")
    project.write("tests/b.sh", "true")
    project.run("run", "Api_v2", "--attach", env=env)
    assert project.lanes()["Api_v2"]["focused"]
    assert project.lanes()["Api_v2"]["rerunCommand"] == "dockerlanes run Api_v2 --attach"
    assert project.run("exec", "Api_v2", "--", "wget", "-qO-", "web/page", env=env, fresh=True).out == "new\n"
    assert not any(
        TOKEN.encode() in x.read_bytes()
        for x in project.store.rglob("*")
        if x.is_file() and "private" not in x.parts and "run" not in x.parts
    )
    assert "up: Api_v2 (web)" in project.run("runs").out
    assert not (project.root / "cleaned").exists()

    project.registry("[lanes")
    project.run("down", "Api_v2")
    assert (project.root / "cleaned").read_text() == f"{variables['MADE']}\n"
    assert (project.in_docker(), list(project.store.glob(".live/*"))) == ([], [])


def test_a_service_that_dies_fails_attached_runs_until_up_replaces_it(project):
    image = images.busybox()
    project.write("schema.sql")
    project.registry(f"""
        [lanes.api]
        image = "{image}"
        network = "shared"
        run = "wget -qO- localhost/page; sleep 600"
        services.web = {web(image)}
    """)
    project.run("up", "api")
    ((_, service),) = project.in_docker()
    running = project.start("run", "api", "--attach")
    project.await_log("api", "first")
    assert project.run("exec", "api", "--", "sh", "-c", "echo $LANE_NAME", fresh=True).out == "api\n"
    docker("kill", service)
    assert "service web: " in project.finish(running, code=1).err
    assert "`dockerlanes up api` starts it anew" in project.run("run", "api", "--attach", code=1).err
    assert "api: service web: " in project.run("doctor", code=None).out

    renewed = project.run("up", "api", "--json")
    assert get(f"http://{renewed.json['variables']['LANE_SERVICE_WEB_80']}/page") == "first"
    assert "removed what is up of api" in project.run("clean").out


@needs_compose
def test_a_compose_stack_is_shared_with_attached_runs_and_holds_its_port(project):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    project.write(
        "compose.yaml",
        f"""
        services:
          web:
            image: {images.busybox()}
            command: httpd -f -p 80 -h /tmp
            ports: ["127.0.0.1:{port}:80"]
        """,
    )
    project.registry("""
        [lanes.stack]
        compose = ["compose.yaml"]
        prepare = "while :; do echo tick; touch alive; sleep 0.1; done & echo $! > pid"
        cleanup = "kill $(cat pid)"
        run = "docker compose exec -T web sh -c 'echo ran >> /tmp/page'"
    """)
    address = project.run("up", "stack", "--json").json["variables"]["LANE_SERVICE_WEB_80"]
    project.run("run", "stack", "--attach", "--repeat", 2)
    assert get(f"http://{address}/page") == "ran\nran"
    assert f"needs port {port}, which stack holds" in project.run("run", "stack", code=2).err
    (project.root / "alive").unlink()
    until((project.root / "alive").exists)
    project.run("down")


def test_an_attached_pass_clears_no_failure_and_a_plain_run_gets_another_slot(project):
    project.registry("""
        [lanes.api]
        prepare = "true"
        run = "echo $LANE_SLOT >> slots; test -e fixed"
    """)
    project.run("run", "api", code=1)
    project.write("fixed")
    project.run("up", "api")
    project.run("run", "api", "--attach")
    assert "api" in project.run("rerun", "--print").out
    project.run("run", "api", "--limit-scope", "run")
    project.run("down", "api")
    _, attached, beside = (project.root / "slots").read_text().split()
    assert attached != beside


def test_an_up_that_fails_or_is_stopped_leaves_nothing(project):
    project.registry(f"""
        [lanes.slow]
        run = "true"
        cleanup = "echo >> cleaned"
        prepare = "true"
        services.db = {{ image = "{images.busybox()}", command = "sleep 600", ready.log = "never" }}
        [lanes.broken]
        run = "true"
        prepare = "echo no such table; exit 4"
    """)
    for count, number in enumerate((signal.SIGINT, signal.SIGKILL), 1):
        process = project.start("up", "slow")
        until(lambda: any(kind == "container" for kind, _ in project.in_docker()))
        process.send_signal(number)
        assert not project.finish(process, code=None).out
        until(lambda: not project.in_docker() and not list(project.store.glob(".live/*")))
        assert (project.root / "cleaned").read_text() == "\n" * count
    failed = project.run("up", "broken", code=1)
    assert ("no such table" in failed.err, failed.out) == (True, "")
    assert "Nothing is up" in project.run("down").err


def test_exec_enters_a_kept_lane_and_lists_the_candidates_of_a_group(project):
    project.registry(f"""
        [lanes.api]
        matrix.v = ["1", "2"]
        image = "{images.busybox()}"
        run = "echo $MATRIX_V > /tmp/left; exit 1"
    """)
    assert "no container that is running, kept or up" in project.run("exec", "api", code=2).err
    project.run("run", "api", "--keep", "--no-fail-fast", code=1)
    assert "name one of api-1, api-2" in project.run("exec", "api", code=2).err
    assert project.run("exec", "api-2", "--", "cat", "/tmp/left", fresh=True).out == "2\n"
    project.run("clean")


@pytest.mark.alone
@pytest.mark.parametrize("command", ["all", "clean"])
def test_the_secrets_of_a_lane_that_was_up_go_with_it_though_the_store_is_gone(project, busybox, command):
    project.registry(f"""
        lanes.a = {{ image = "{busybox}", network = "none", run = "true" }}
        [lanes.db]
        manual = true
        network = "shared"
        secrets = ["LICENSE_KEY"]
        run = "true"
        services.db = {{ image = "{busybox}", command = "sleep 600" }}
    """)
    project.run("up", "db", env={"LICENSE_KEY": "made-up-value-1"})
    (private,) = (link.resolve() for link in project.store.glob(".live/*/private"))
    shutil.rmtree(project.store)
    assert private.exists()
    project.run(command)
    assert not private.exists()
