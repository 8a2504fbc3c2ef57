"""Runs a command in a pod's container. Its arguments travel in the URL, so secrets belong on its input."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from dockerlanes.cluster.api import Api, RefusedError

_STDIN, _STDOUT, _STDERR, _STATUS = b"\0", b"\1", b"\2", b"\3"
_CHUNK = 1 << 15
_KEPT_BYTES = 1 << 14


@dataclass(frozen=True)
class Done:
    # None where it could not be started.
    status: int | None
    # The end of its errors, and of its output unless that went to a file.
    said: str


async def execute(
    api: Api,
    action: str,
    pod: str,
    container: str,
    command: Sequence[str],
    *,
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
    listener: Callable[[bytes], None] | None = None,
    insist: bool = True,
) -> Done:
    """A broken connection runs it again from the start. Its input has no end, so it must know the size."""
    query = {
        "container": container,
        "command": list(command),
        "stdout": 1,
        "stderr": 1,
        "stdin": int(bool(stdin)),
    }
    sockets: list[Any] = []

    def converse() -> Done:
        socket = api.websocket(action, f"{api.core}/pods/{pod}/exec", query)
        sockets.append(socket)
        try:
            if stdin:
                stdin.seek(0)
                # A command that ends early has a reason, which is still there to read.
                with suppress(OSError):
                    while chunk := stdin.read(_CHUNK):
                        socket.send_binary(_STDIN + chunk)
            if stdout:
                stdout.seek(0)
                stdout.truncate()
            return _hear_out(action, socket, stdout, listener)
        finally:
            socket.shutdown()

    try:
        return await api.call(action, converse, insist=insist)
    finally:
        for socket in sockets:
            with suppress(OSError, AttributeError):
                socket.abort()


def _hear_out(
    action: str, socket: Any, stdout: IO[bytes] | None, listener: Callable[[bytes], None] | None
) -> Done:
    said = b""
    while frame := socket.recv():
        channel, data = frame[:1], frame[1:]
        if channel == _STDOUT and stdout:
            stdout.write(data)
        elif channel in (_STDOUT, _STDERR):
            said = (said + data)[-_KEPT_BYTES:]
            if listener:
                listener(data)
        elif channel == _STATUS and data:
            return _outcome(action, data, said.decode(errors="replace").strip())
    raise ConnectionError("the stream ended before the command did")


def _outcome(action: str, data: bytes, said: str) -> Done:
    report = json.loads(data)
    if report["status"] == "Success":
        return Done(0, said)
    for cause in report.get("details", {}).get("causes", ()):
        if cause.get("reason") == "ExitCode":
            return Done(int(cause["message"]), said)
    message = report.get("message", "")
    if any(sign in message for sign in ("executable file", "no such file", "permission denied")):
        return Done(None, message.rpartition("process: ")[2])
    raise RefusedError(action, 500, data)
