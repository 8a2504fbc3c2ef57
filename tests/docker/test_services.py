import json
import secrets

import pytest

from support import images
from support.project import docker


def registry(project, busybox, text):
    """In `text`, BOX is the busybox image and SERVER the keys of a service that answers on port 80."""
    server = 'image = BOX, command = "httpd -f -h /etc", ready = { port = 80 }'
    text = text.replace("SERVER", server).replace("BOX", json.dumps(busybox))
    project.registry(f'[settings]\nfail-fast = false\nstop-grace = "1s"\n{text}')


def test_each_kind_of_readiness_is_awaited(project, busybox):
    checked = f"dockerlanes-test/checked:{secrets.token_hex(4)}"
    container = docker("create", busybox)
    docker("commit", "--change", "HEALTHCHECK CMD wget -qO- 127.0.0.1/passwd", container, checked)
    docker("rm", container)
    late = "command = \"sh -c 'sleep 1; httpd -h /etc; echo now listening; sleep 300'\""
    project.write("www/keep")
    registry(
        project,
        busybox,
        f"""
        [lanes.a]
        image = BOX
        run = '''
        for host in by-run by-log by-port health; do wget -qO /dev/null $host/passwd; done
        wget -qO- by-http/www/late
        wget -qO- $LANE_SERVICE_BARE_HTTP_8080
        wget -qO- $LANE_SERVICE_BARE_PORT_8080
        '''
        [lanes.a.services]
        by-run = {{ image = BOX, {late}, ready = {{ run = "wget -qO- 127.0.0.1/passwd" }} }}
        by-log = {{ image = BOX, {late}, ready = {{ log = "^now list.*g$" }} }}
        by-port = {{ image = BOX, {late}, ready = {{ port = 80 }} }}
        health = {{ image = "{checked}", {late} }}
        bare-http = {{ image = "{images.toolless()}", ready = {{ http = "8080/" }} }}
        bare-port = {{ image = "{images.toolless()}", user = "65534", ready = {{ port = 8080 }} }}
        [lanes.a.services.by-http]
        image = BOX
        copy = "www"
        command = "sh -c 'httpd; sleep 1; echo found > www/late; sleep 300'"
        ready.http = "80/www/late"
        """,
    )
    try:
        project.run("all")
    finally:
        docker("rmi", checked)
    assert project.log("a") == "found\nok\nok\n"
    assert (project.artifacts("a") / "by-log.log").read_text() == "now listening\n"


def test_services_start_together_unless_ordered_and_no_other_lane_reaches_them(project, busybox):
    registry(
        project,
        busybox,
        """
        [lanes.a]
        image = BOX
        run = "wget -qO /dev/null ping/passwd"
        [lanes.a.services]
        # Each is ready only once the other runs.
        ping = { image = BOX, command = "httpd -f -h /etc", ready = { run = "wget -qO- pong/passwd" } }
        pong = { image = BOX, command = "httpd -f -h /etc", ready = { run = "wget -qO- ping/passwd" } }
        step = { image = BOX, command = "wget -qO- pong/passwd", one-shot = true, after = "ping" }

        [lanes.owner]
        run = '''
        test "$(busybox wget -qO- "$URL" | wc -l)" = 2
        docker inspect -f '{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}' $COMPOSE_PROJECT_NAME-web > address
        echo "$LANE_SERVICE_WEB_80 $LANE_SERVICE_WEB_81"
        until test -e tried; do sleep 0.05; done
        '''
        env = { URL = "http://${LANE_SERVICE_WEB_80}/passwd" }
        services.web = { SERVER, ports = [81] }

        [lanes.stranger]
        image = BOX
        prepare = "until test -s address; do sleep 0.05; done; echo OTHER=$(cat address) > $LANE_ENV"
        run = 'wget -qO /dev/null web/passwd; if timeout 1 wget -qO- "$OTHER/passwd"; then exit 1; fi'
        cleanup = "touch tried"
        services.web = { SERVER }
        """,
    )
    project.run("all", "--deadline", "2m")
    first, second = project.log("owner").split()
    assert first != second
    assert first.startswith("127.0.0.1:")
    assert "root:x" in (project.artifacts("a") / "step.log").read_text()


def test_a_service_that_fails_ends_the_attempt_and_shows_its_log(project, busybox):
    registry(
        project,
        busybox,
        """
        [templates.t]
        image = BOX
        network = "none"
        run = "echo the lane ran; sleep 300"
        services.db = { image = BOX }
        [lanes.early]
        extends = "t"
        services.db = { command = "sh -c 'echo $WORDS; exit 3'", ready.port = 80, env.WORDS = "why ${LANE_NAME}" }
        [lanes.never]
        extends = "t"
        services.db.command = "sh -c 'echo why never; sleep 300'"
        services.db.ready = { run = "echo refused; false", timeout = "4s" }
        [lanes.shot]
        extends = "t"
        services.db = { command = "sh -c 'echo why shot; exit 4'", one-shot = true }
        [lanes.endless]
        extends = "t"
        services.db = { command = "sleep 300", one-shot = true, ready.timeout = "1s" }
        [lanes.during]
        extends = "t"
        run = "echo | nc db 80; sleep 300"
        services.db = { command = "sh -c 'echo why during; nc -lp 80'", ready.run = "netstat -ltn | grep :80" }
        [lanes.program]
        extends = "t"
        services.db.command = "no-such-program"
        [lanes.deaf]
        extends = "t"
        services.db = { command = "httpd -f -h /etc", ready = { http = "80/absent", timeout = "1s" } }
        [lanes.secret]
        extends = "t"
        services.db = { command = "sh -c 'echo why $TOKEN; exit 1'", one-shot = true, secrets = "TOKEN" }
        """,
    )
    result = project.run("all", code=1, env={"TOKEN": "hunter2-hunter2"})
    assert set(project.outcomes().values()) == {"error"}
    reasons = {name: lane["reason"] for name, lane in project.lanes().items()}
    assert all(reason.startswith("service db: ") for reason in reasons.values()), reasons
    assert reasons["early"] == "service db: exited with 3 before it was ready"
    assert reasons["never"] == "service db: was not ready within 4s: refused"
    assert reasons["shot"] == "service db: exited with 4 and a one-shot service must exit 0"
    assert reasons["endless"] == "service db: did not end within 1s"
    assert reasons["during"] == "service db: exited with 0 while the lane ran"
    assert "no-such-program" in reasons["program"]
    assert "not ready within 1s" in reasons["deaf"]
    for name in ("early", "never", "shot", "during"):
        assert f"why {name}" in project.log(name)
        assert "the lane ran\n" not in project.log(name).replace("while the lane ran", "")
    assert "hunter2" not in result.err + (project.artifacts("secret") / "db.log").read_text()


def test_shared_and_none_make_one_host(project, busybox):
    registry(
        project,
        busybox,
        """
        [templates.t]
        image = BOX
        run = "wget -qO /dev/null web/passwd; wget -qO /dev/null 127.0.0.1:81/passwd; ls /sys/class/net"
        [templates.t.services]
        first = { image = BOX, command = "true", one-shot = true }
        web = { SERVER, after = "first" }
        other = { image = BOX, command = "httpd -f -p 81 -h /etc", ready.port = 81 }
        last = { image = BOX, command = "wget -qO- web/passwd", one-shot = true, after = "web" }
        [lanes]
        shared = { extends = "t", network = "shared" }
        none = { extends = "t", network = "none" }
        alone = { image = BOX, network = "none", run = "ls /sys/class/net" }
        [lanes.host]
        network = "shared"
        run = '''
        busybox wget -qO /dev/null $LANE_SERVICE_WEB_80/passwd $LANE_SERVICE_OTHER_81/passwd
        docker network ls -qf label=dockerlanes.run=$LANE_RUN_ID
        '''
        services.web = { SERVER }
        services.other = { image = BOX, command = "httpd -f -p 81 -h /etc", ready.port = 81 }
        """,
    )
    project.run("all")
    has_way_out = {name: "eth0" in project.log(name) for name in ("shared", "none", "alone")}
    assert has_way_out == {"shared": True, "none": False, "alone": False}
    assert project.log("host") == ""


def test_a_signal_during_readiness_cancels_the_lane(project, busybox):
    registry(
        project,
        busybox,
        """
        [lanes.a]
        image = BOX
        prepare = "echo prepared"
        run = "true"
        cleanup = "echo cleaned"
        services.db = { image = BOX, command = "sh -c 'echo waiting; sleep 300'", ready.port = 80 }
        """,
    )
    process = project.start("all")
    project.await_log("lanes/a/attempt-1/db", "waiting")
    process.terminate()
    project.finish(process, 143)
    assert project.outcomes() == {"a": "cancelled"}
    assert "cleaned" in project.log("a")


@pytest.mark.alone
def test_a_container_that_starts_beside_its_services_waits_for_them_off_its_own_clock(project, busybox):
    project.registry(f"""
        [settings]
        fail-fast = false
        [templates.t]
        image = "{busybox}"
        run = "echo ran; cat; wget -qO /dev/null web/passwd"
        timeout = "2s"
        services.web = {{ image = "{busybox}", ready.port = 80 }}
        [lanes]
        slow = {{ extends = "t", services.web.command = "sh -c 'sleep 3; exec httpd -f -h /etc'" }}
        broken = {{ extends = "t", services.web.command = "sleep 3" }}
    """)
    project.run("all", code=1)
    assert project.outcomes() == {"slow": "passed", "broken": "error"}
    assert project.log("slow") == "ran\n"
    assert "ran\n" not in project.log("broken")
