"""A host lane starts once its services' ports answer at the addresses that it is given."""

import socket
import subprocess
from contextlib import ExitStack

from support.engines import free_port, program, sshd
from support.project import until
from support.proxy import Proxy

FETCH = 'busybox wget -qO- "$LANE_SERVICE_WEB_80_HOST:$LANE_SERVICE_WEB_80_PORT/passwd"'


def test_a_port_that_is_listed_late_and_forwarded_later_still(project, busybox):
    project.registry(f"""
        [lanes.a]
        run = '{FETCH}'
        services.web = {{ image = "{busybox}", command = "httpd -f -h /etc", ready.port = 80 }}
    """)
    forwarded, real = free_port(), []

    def as_docker_desktop(answer, _query):
        if bound := (answer["NetworkSettings"]["Ports"] or {}).get("80/tcp"):
            real.append(bound[0]["HostPort"])
            bound[:] = [bound[0] | {"HostPort": str(forwarded)}] if len(real) > 5 else []
        return answer

    with Proxy() as proxy, ExitStack() as stack:
        proxy.rewrite(r"/containers/[^/]+/json", as_docker_desktop)
        run = project.start("all", env=proxy.env)
        # Each refusal is followed by a look at the container.
        until(lambda: len(real) > 10 or run.poll() is not None)
        with socket.create_server(("127.0.0.1", forwarded)) as half_ready:
            half_ready.settimeout(60)
            half_ready.accept()[0].close()
        listen = f"TCP-LISTEN:{forwarded},bind=127.0.0.1,fork,reuseaddr"
        forwarder = stack.enter_context(
            subprocess.Popen([program("socat"), listen, f"TCP:127.0.0.1:{real[0]}"])
        )
        stack.callback(forwarder.terminate)
        project.finish(run)
    assert project.log("a").startswith("root:")


def test_only_ports_that_should_be_open_are_waited_for(project, busybox):
    project.write(
        "compose.yaml",
        f"""
        services:
          web: {{image: "{busybox}", command: "sh -c 'sleep 1; httpd -f -h /etc'", ports: ["127.0.0.1::80"]}}
          step: {{image: "{busybox}", command: "true", ports: ["127.0.0.1::81"]}}
          inner: {{image: "{busybox}", command: "sleep 600", ports: ["127.0.0.1::82"], networks: [closed]}}
        networks:
          closed: {{internal: true}}
        """,
    )
    project.registry(f"""
        [lanes.stack]
        compose = "compose.yaml"
        run = '{FETCH}'
        [lanes.late]
        run = 'echo "$LANE_SERVICE_WEB_53_UDP_HOST"'
        services.web = {{ image = "{busybox}", command = "sleep 600", ports = [80, "53/udp"], ready.run = "true" }}
        [lanes.inside]
        image = "{busybox}"
        run = 'echo "$AT"'
        env.AT = "${{LANE_SERVICE_WEB_80_HOST}} ${{LANE_SERVICE_WEB_80_PORT}}"
        services.web = {{ image = "{busybox}", command = "sleep 600", ports = [80] }}
    """)
    project.run("all")
    assert project.log("stack").startswith("root:")
    assert project.log("late") == "127.0.0.1\n"
    assert project.log("inside") == "web 80\n"


def test_ports_of_an_ssh_engine_are_forwarded(project, busybox, tmp_path):
    project.registry(f"""
        [lanes.a]
        run = '{FETCH}; echo $LANE_SERVICE_WEB_80 > given; docker port $COMPOSE_PROJECT_NAME-web 80 > published'
        services.web = {{ image = "{busybox}", command = "httpd -f -h /etc", ready.port = 80 }}
        [lanes.udp]
        run = "true"
        services.dns = {{ image = "{busybox}", command = "sleep 600", ports = ["53/udp"] }}
    """)
    with sshd(tmp_path) as (host, env):
        project.run("all", "--no-fail-fast", env=env | {"DOCKER_HOST": host}, code=1)
    assert project.log("a").startswith("root:")
    given, published = ((project.root / name).read_text() for name in ("given", "published"))
    assert given != published
    assert published.startswith("127.0.0.1:")
    assert "ssh forwards no UDP" in project.lanes()["udp"]["reason"]
