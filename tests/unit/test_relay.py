"""The relay's handling of HTTP, against a server that only records bytes."""

import socket
import tempfile
import threading

import pytest

from dockerlanes.clients.docker.endpoint import Endpoint
from dockerlanes.clients.docker.relay import Relay

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
CREATE = b"POST /v1.41/containers/create HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}"
CHANGED = b"POST /v1.41/containers/create HTTP/1.1\r\nContent-Length: 3\r\n\r\n{}!"
ATTACH = b"POST /containers/x/attach HTTP/1.1\r\nUpgrade: tcp\r\n\r\n"


def change(request):
    if request.body is not None:
        request.body += b"!"


class Wire:
    def __init__(self, path):
        self.listener = socket.create_server(path, family=socket.AF_UNIX)
        self.client, inner = socket.socketpair()
        self.client.settimeout(30)
        self.engine = None
        self.thread = threading.Thread(
            target=Relay(inner, Endpoint(f"unix://{path}"), change).serve, daemon=True
        )
        self.thread.start()

    def exchange(self, sent, arrives, answer=OK):
        self.client.sendall(sent)
        self.engine = self.engine or self.listener.accept()[0]
        self.engine.settimeout(30)
        assert read(self.engine, len(arrives)) == arrives
        self.engine.sendall(answer)
        assert read(self.client, len(answer)) == answer


def read(stream, size):
    with stream.makefile("rb") as file:
        return file.read(size)


@pytest.fixture
def wire():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield (made := Wire(f"{folder}/engine"))
        for each in filter(None, (made.client, made.engine, made.listener)):
            each.close()
        made.thread.join()


def test_every_create_on_a_kept_connection_is_seen_and_no_body_is_taken_for_one(wire):
    chunked = b"POST /build HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n%x;x=y\r\n%s\r\n0\r\nA: b\r\n\r\n"
    sized = b"PUT /containers/x/archive HTTP/1.1\r\ncontent-length: %d\r\n\r\n%s"
    for upload in (chunked % (len(CREATE), CREATE), sized % (len(CREATE), CREATE)):
        wire.exchange(upload, upload)
        wire.exchange(CREATE, CHANGED)


def test_a_create_may_come_in_chunks(wire):
    head = b"POST /v1.41/containers/create HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    wire.exchange(head + b"1\r\n{\r\n1\r\n}\r\n0\r\n\r\n", CHANGED)


@pytest.mark.parametrize("answer", [b"HTTP/1.1 101 UPGRADED\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_an_upgraded_connection_is_left_alone_and_closes_by_halves(wire, answer):
    wire.exchange(ATTACH, ATTACH, answer)
    wire.exchange(CREATE, CREATE, b"output")
    wire.client.shutdown(socket.SHUT_WR)
    assert wire.engine.recv(1) == b""
    wire.engine.sendall(b"after the end of stdin")
    wire.engine.close()
    assert read(wire.client, -1) == b"after the end of stdin"


def test_after_a_refused_upgrade_requests_are_still_seen(wire):
    wire.exchange(ATTACH, ATTACH, b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
    wire.exchange(CREATE, CHANGED)


def test_an_engine_that_is_down_is_named(wire):
    wire.listener.close()
    wire.client.sendall(CREATE)
    assert b"Cannot connect to the Docker daemon at unix:///tmp/" in read(wire.client, -1)
