import platform
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from importlib.resources import files

import pytest

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine())
PROBE = [str(files("dockerlanes.services") / "probes" / str(ARCHITECTURE))]
PATIENCE = 60

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not ARCHITECTURE, reason="the probe is a Linux program"
)


@pytest.fixture
def server():
    """A socket that owns a loopback port but does not listen yet."""
    with socket.socket() as ipv4:
        ipv4.bind(("127.0.0.1", 0))
        ipv4.settimeout(PATIENCE)
        yield ipv4


@pytest.fixture
def start_probe():
    with ExitStack() as stack:

        def start(server, *path):
            command = [*PROBE, "127.0.0.1", str(server.getsockname()[1]), *path]
            probe = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(probe.kill)
            return probe

        yield start


def answer(server, reply):
    connection, _ = server.accept()
    with connection:
        request = connection.recv(65536)
        connection.sendall(reply)
    return request.decode()


def status(code):
    return f"HTTP/1.1 {code} Reason\r\n\r\n".encode()


def lines_at_success(probe):
    assert probe.wait(PATIENCE) == 0
    return probe.stdout.read().splitlines()


def test_waits_until_the_port_listens(server, start_probe):
    probe = start_probe(server)
    assert probe.stdout.readline() == "connection refused\n"
    assert probe.poll() is None
    server.listen()
    assert lines_at_success(probe) == []


@pytest.mark.parametrize("code", [200, 204, 302, 399])
def test_2xx_and_3xx_are_ready(server, start_probe, code):
    server.listen()
    probe = start_probe(server, "/health?deep=1")
    request = answer(server, status(code))
    assert request.startswith(f"GET /health?deep=1 HTTP/1.1\r\nHost: localhost:{server.getsockname()[1]}\r\n")
    assert lines_at_success(probe) == []


def test_reports_each_change_once(server, start_probe):
    server.listen()
    probe = start_probe(server, "/")
    for reply in [status(503), status(503), status(400), status(199), b"", b"-ERR 200\r\n", status(200)]:
        answer(server, reply)
    assert lines_at_success(probe) == [
        "HTTP 503",
        "HTTP 400",
        "HTTP 199",
        "connection closed",
        "answer is not HTTP",
    ]


def test_gives_up_a_try_that_hangs_and_allows_the_next_longer(server, start_probe):
    server.listen()
    probe = start_probe(server, "/")
    silent, _ = server.accept()
    slow, _ = server.accept()
    with silent, slow:
        time.sleep(2.2)
        slow.sendall(status(200))
        assert lines_at_success(probe) == ["no answer"]


def test_a_path_stays_within_the_request_line(server, start_probe):
    server.listen()
    start_probe(server, "a b\r\né")
    assert answer(server, status(200)).startswith("GET /a%20b%0D%0A%C3%A9 HTTP/1.1\r\n")


def test_finds_a_server_that_listens_only_on_ipv6(server, start_probe):
    try:
        ipv6 = socket.create_server(("::1", server.getsockname()[1]), family=socket.AF_INET6)
    except OSError:
        pytest.skip("no IPv6 loopback")
    with ipv6:
        ipv6.settimeout(PATIENCE)
        probe = start_probe(ipv6, "/")
        answer(ipv6, status(503))
        answer(ipv6, status(200))
        assert lines_at_success(probe) == ["HTTP 503"]


@pytest.mark.parametrize(
    "arguments",
    ["", "127.0.0.1", "localhost 80", "127.0.1 80", "127.0.0.256 80", "127.0.0.1 0", "127.0.0.1 65536"],
)
def test_bad_arguments_exit_2_with_the_usage(arguments):
    done = subprocess.run([*PROBE, *arguments.split()], capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (2, "usage: probe IPV4 PORT [PATH]\n")
