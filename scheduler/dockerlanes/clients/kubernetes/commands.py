"""Runs a command in a pod's container. Its arguments travel in the URL, so secrets belong on its input."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from dockerlanes.clients.kubernetes.api import Api, refusal
from dockerlanes.util.errors import RefusedError

_STDIN, _STDOUT, _STDERR, _STATUS = b"\0", b"\1", b"\2", b"\3"
_CHUNK = 1 << 15
_KEPT_BYTES = 1 << 14


@dataclass(frozen=True)
class CommandResult:
    # None where it could not be started.
    status: int | None
    # The end of its errors, and of its output unless that went to a file.
    output: str


async def execute(
    api: Api,
    action: str,
    pod: str,
    container: str,
    command: Sequence[str],
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
    listener: Callable[[bytes], None] | None = None,
    *,
    retry_refusals: bool = True,
) -> CommandResult:
    """Run a command, again from its start if the connection breaks. Its input never ends: tell it the size."""
    streams = {"stdin": int(bool(stdin)), "stdout": 1, "stderr": 1}
    query = {"container": container, "command": list(command), **streams}
    sockets: list[Any] = []

    def run_once() -> CommandResult:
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
            return _read_to_end(action, socket, stdout, listener)
        finally:
            socket.shutdown()

    try:
        return await api.call(action, run_once, retry_refusals=retry_refusals)
    finally:
        for socket in sockets:
            with suppress(OSError, AttributeError):
                socket.abort()


async def answers(api: Api, pod: str, container: str) -> bool:
    """Tell whether a container runs, by asking its node, which knows sooner than the pod's status."""
    try:
        await execute(api, "reach a container", pod, container, ["true"], retry_refusals=False)
    except RefusedError:
        return False
    return True


def _read_to_end(
    action: str, socket: Any, stdout: IO[bytes] | None, listener: Callable[[bytes], None] | None
) -> CommandResult:
    output = b""
    while frame := socket.recv():
        channel, data = frame[:1], frame[1:]
        if channel == _STDOUT and stdout:
            stdout.write(data)
        elif channel in (_STDOUT, _STDERR):
            output = (output + data)[-_KEPT_BYTES:]
            if listener:
                listener(data)
        elif channel == _STATUS and data:
            return _outcome(action, data, output.decode(errors="replace").strip())
    raise ConnectionError("the stream ended before the command did")


def _outcome(action: str, data: bytes, output: str) -> CommandResult:
    report = json.loads(data)
    if report["status"] == "Success":
        return CommandResult(0, output)
    for cause in report.get("details", {}).get("causes", ()):
        if cause.get("reason") == "ExitCode":
            return CommandResult(int(cause["message"]), output)
    message = report.get("message", "")
    if any(sign in message for sign in ("executable file", "no such file", "permission denied")):
        return CommandResult(None, message.rpartition("process: ")[2])
    raise refusal(action, 500, data)
