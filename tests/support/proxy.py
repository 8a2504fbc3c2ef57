"""A unix socket in front of the real engine, which spoils the requests that a test names."""

import json
import math
import os
import random
import re
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from dockerlanes.clients.docker.endpoint import find_endpoint

KINDS = ("drop", "error", "slow", "hang", "mute", "cut")
_REQUEST = re.compile(rb"(GET|HEAD|POST|PUT|DELETE) (/\S*) HTTP/1\.1\r\n")
_ERROR = (
    b"HTTP/1.1 %d Error\r\nContent-Type: application/json\r\nConnection: close\r\n"
    b'Content-Length: 27\r\n\r\n{"message":"made-up fault"}'
)


@cache
def engine_socket():
    """The path of the engine's socket, or None where it is not reached by one."""
    scheme, _, path = (find_endpoint()[0] or "unix:///var/run/docker.sock").partition("://")
    return path if scheme.endswith("unix") else None


@dataclass
class Fault:
    """
    drop: the connection closes.              error: the answer is `status`.
    hang: nothing happens.                    slow: the engine gets it late, even if the client has left.
    mute: it happens, and no answer comes.    cut: it happens, and the answer ends after `size` bytes.
    """

    kind: str
    # Searched in "METHOD /path".
    request: str = ""
    times: float = 1
    seconds: float = 0.3
    size: int = 0
    status: int = 500
    chance: float = 1
    hits: int = 0
    # Ends the delay of a slow one early.
    released: threading.Event = field(default_factory=threading.Event)
    edit: Callable | None = None


class Proxy:
    def __init__(self, seed=0):
        # A socket's path must be short.
        self._folder = Path(tempfile.mkdtemp(prefix="proxy-"))
        self._path = self._folder / "engine.sock"
        self.env = {"DOCKER_HOST": f"unix://{self._path}"}
        self.requests = []
        self._faults = []
        self._random = random.Random(seed)
        self._lock = threading.Lock()
        self._sockets = set()
        self._listener = None
        self.heal()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.go_down()
        shutil.rmtree(self._folder)

    def spoil(self, kind, request="", **details):
        self._faults.append(fault := Fault(kind, request, **details))
        return fault

    def always(self, kind, request="", **details):
        return self.spoil(kind, request, times=math.inf, **details)

    def rewrite(self, request, edit):
        """Passes the JSON answers to these GET requests through `edit(answer, query)`, to imitate another engine."""
        self._faults.append(Fault("rewrite", f"^GET .*{request}", times=math.inf, edit=edit))

    def go_down(self):
        """Connections break, and new ones are refused."""
        listener, self._listener = self._listener, None
        for each in filter(None, [listener, *self._sockets.copy()]):
            _hang_up(each)

    def heal(self):
        self._faults = []
        if not self._listener:
            self._path.unlink(missing_ok=True)
            self._listener = socket.socket(socket.AF_UNIX)
            self._listener.bind(os.fspath(self._path))
            self._listener.listen(128)
            _in_background(self._accept, self._listener)

    def _accept(self, listener):
        with listener, suppress(OSError):
            while True:
                _in_background(self._serve, listener.accept()[0])

    def _fault_for(self, request):
        with self._lock:
            self.requests.append(request)
            for fault in self._faults:
                due = fault.hits < fault.times and re.search(fault.request, request)
                if due and self._random.random() < fault.chance:
                    fault.hits += 1
                    return fault
        return Fault("none")

    def _serve(self, client):
        self._sockets.add(client)
        # The fault of the request that is being answered. Clients wait for each answer before they ask again.
        current = [Fault("none")]
        with client, socket.socket(socket.AF_UNIX) as engine:
            engine.connect(engine_socket())
            answering = _in_background(_answer, engine, client, current)
            with suppress(OSError):
                while chunk := client.recv(1 << 16):
                    if line := _REQUEST.match(chunk):
                        current[0] = self._fault_for(b" ".join(line.groups()).decode())
                        current[0].released.wait(current[0].seconds if current[0].kind == "slow" else 0)
                    if current[0].kind == "error":
                        client.sendall(_ERROR % current[0].status)
                    if current[0].kind == "rewrite":
                        client.sendall(_rewritten(line[2].decode(), current[0].edit))
                        continue
                    if current[0].kind in ("drop", "error"):
                        break
                    if current[0].kind != "hang":
                        engine.sendall(chunk)
                # Docker 28 cancels a request whose connection closes, and a late one is meant to land.
                if current[0].released.is_set():
                    answering.join(10)
                # A client that only closed its writing half still reads its answer.
                engine.shutdown(socket.SHUT_WR)
            answering.join()
        self._sockets.discard(client)


def _rewritten(target, edit):
    with closing(HTTPConnection("engine")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(engine_socket())
        connection.request("GET", target)
        response = connection.getresponse()
        answer = json.load(response)
    if response.status == 200:
        answer = edit(answer, dict(parse_qsl(urlsplit(target).query)))
    body = json.dumps(answer).encode()
    head = f"HTTP/1.1 {response.status} -\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def _answer(engine, client, current):
    sent = 0
    with suppress(OSError):
        while chunk := engine.recv(1 << 18):
            fault = current[0]
            if fault.kind == "cut":
                client.sendall(chunk[: fault.size - sent])
                sent += len(chunk)
                if sent >= fault.size:
                    break
            elif fault.kind != "mute":
                client.sendall(chunk)
    _hang_up(client)
    _hang_up(engine)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _in_background(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
