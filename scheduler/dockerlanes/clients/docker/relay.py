"""Relays one client's connection to the engine, and lets a hook see or change each request first.

Only requests are parsed. Answers, bodies and upgraded streams are copied by threads, off the event loop.
"""

import io
import json
import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import unquote, urlsplit

from dockerlanes.clients.docker.connection import READ_SIZE, Connection, connect
from dockerlanes.clients.docker.endpoint import Endpoint
from dockerlanes.util.errors import DockerlanesError

_LONGEST_LINE = 1 << 20
_VERSION = re.compile(r"^/v[0-9.]+(?=/)")
_CREATES = re.compile(r"/(containers|networks|volumes)/create|/containers/.+/exec")
# The engine takes these connections over, also without an Upgrade header.
_TAKEN_OVER = re.compile(r"/containers/.+/attach|/exec/.+/start|/session|/grpc")
_FRAMING = (b"content-length", b"transfer-encoding")


class HookError(DockerlanesError):
    """The hook refuses a request. The client is told why, in these words."""

    status = HTTPStatus.BAD_GATEWAY


class InUseError(HookError):
    """Compose only warns of this status when it removes a volume."""

    status = HTTPStatus.CONFLICT


@dataclass
class Request:
    method: str
    # Without the API version.
    path: str
    query: str
    # Only of a request that creates a container, a network or a volume. The hook may replace it.
    body: bytes | None = None


class Relay:
    def __init__(self, client: socket.socket, endpoint: Endpoint, hook: Callable[[Request], None]) -> None:
        # The engine has a request to create something, and has not answered yet.
        self.creating = False
        self._client = client
        self._reader = io.BufferedReader(socket.SocketIO(client, "rb"), READ_SIZE)
        self._endpoint = endpoint
        self._hook = hook
        self._engine: Connection | None = None
        self._cut = False
        self._answer_head = b""
        self._answered = threading.Event()
        self._answered.set()
        self._answers = threading.Thread(target=self._copy_answers, daemon=True)

    def serve(self) -> None:
        """Relay until both sides are done. It blocks."""
        with self._client, self._reader:
            with suppress(OSError, ValueError):
                while self._relay_request():
                    pass
            if self._engine:
                with suppress(OSError):
                    self._engine.send_end()
                self._answers.join()
                self._engine.socket.close()

    def cut(self) -> None:
        """End both connections, and with them the threads."""
        self._cut = True
        for stream in (self._client, *([self._engine.socket] if self._engine else [])):
            with suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)

    def _relay_request(self) -> bool:
        """Relay one request, and tell whether another may follow."""
        if not (first := self._line()):
            return False
        if not first.strip():
            return True
        method, target, _ = first.decode("latin-1").split()
        lines = self._until_blank_line()
        headers = {_name(line): line.partition(b":")[2].strip().lower() for line in lines}
        url = urlsplit(target)
        request = Request(method, _VERSION.sub("", unquote(url.path)), url.query)
        if creates := method == "POST" and bool(_CREATES.fullmatch(request.path)):
            parts: list[bytes] = []
            self._copy_body(headers, parts.append, framed=False)
            request.body = b"".join(parts)
        try:
            self._hook(request)
            engine = self._connected()
        except (DockerlanesError, OSError) as problem:
            self._refuse(problem)
            return False
        may_upgrade = b"upgrade" in headers or bool(_TAKEN_OVER.fullmatch(request.path))
        if creates or may_upgrade:
            self._answer_head = b""
            self._answered.clear()
        if request.body is not None:
            lines = [line for line in lines if _name(line) not in (*_FRAMING, b"expect")]
            length = b"Content-Length: %d\r\n\r\n" % len(request.body)
            self.creating = request.path.endswith("/create")
            engine.send(b"".join([first, *lines, length, request.body]))
        else:
            engine.send(b"".join([first, *lines, b"\r\n"]))
            self._copy_body(headers, engine.send, framed=True)
        if self._answers.is_alive():
            self._answered.wait()
        self.creating = False
        # PRI opens HTTP/2. After an upgrade that was refused, the client may send more requests.
        if method == "PRI" or (may_upgrade and _is_upgraded(self._answer_head)):
            while data := self._reader.read1():
                engine.send(data)
            return False
        return True

    def _connected(self) -> Connection:
        if not self._engine:
            self._engine = connect(self._endpoint)
            self._answers.start()
        if self._cut:
            self.cut()
            raise ConnectionAbortedError("the lane has ended")
        return self._engine

    def _refuse(self, problem: Exception) -> None:
        if not isinstance(problem, HookError):
            problem = HookError(f"Cannot connect to the Docker daemon at {self._endpoint.address}: {problem}")
        body = json.dumps({"message": str(problem)}).encode()
        head = b"HTTP/1.1 %d %s\r\n" % (problem.status, problem.status.phrase.encode())
        head += b"Content-Type: application/json\r\nConnection: close\r\n"
        self._client.sendall(b"%sContent-Length: %d\r\n\r\n%s" % (head, len(body), body))

    def _line(self) -> bytes:
        return self._reader.readline(_LONGEST_LINE)

    def _until_blank_line(self) -> list[bytes]:
        lines = []
        while (line := self._line()).strip():
            lines.append(line)
        if not line:
            raise ConnectionResetError
        return lines

    def _copy_body(self, headers: dict[bytes, bytes], sink: Callable[[bytes], None], *, framed: bool) -> None:
        """Copy a request's body. With `framed`, the chunks keep their sizes around them."""
        if b"chunked" not in headers.get(b"transfer-encoding", b""):
            self._copy(int(headers.get(b"content-length", 0)), sink)
            return
        while size := int((line := self._line()).partition(b";")[0], 16):
            if framed:
                self._copy(size + 2, sink, line)
            else:
                self._copy(size, sink)
                self._line()
        trailers = self._until_blank_line()
        if framed:
            sink(b"".join([line, *trailers, b"\r\n"]))

    def _copy(self, size: int, sink: Callable[[bytes], None], prefix: bytes = b"") -> None:
        while size > 0:
            if not (data := self._reader.read(min(size, READ_SIZE))):
                raise ConnectionResetError
            sink(prefix + data)
            size, prefix = size - len(data), b""

    def _copy_answers(self) -> None:
        assert self._engine
        try:
            while data := self._engine.receive():
                if not self._answered.is_set():
                    self._answer_head += data
                    if b"\r\n\r\n" in self._answer_head:
                        self._answered.set()
                self._client.sendall(data)
            self._client.shutdown(socket.SHUT_WR)
        except OSError:
            self.cut()
        finally:
            self._answered.set()


def _name(header: bytes) -> bytes:
    return header.partition(b":")[0].lower()


def _is_upgraded(answer: bytes) -> bool:
    status, *lines = answer.partition(b"\r\n\r\n")[0].split(b"\r\n")
    code = status.split()[1:2]
    return code == [b"101"] or (code == [b"200"] and not any(_name(line) in _FRAMING for line in lines))
