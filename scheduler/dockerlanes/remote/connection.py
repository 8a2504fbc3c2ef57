"""The ssh session with dockerlanes on the other machine, and rsync to and from its workspace."""

import math
import os
import shlex
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from dockerlanes.remote.machines import Address
from dockerlanes.remote.protocol import SERVE, Message, decode, encode, own_version
from dockerlanes.util.errors import DockerlanesError

# pipx and uv install there, and a session without a terminal seldom has it on PATH.
_COMMAND = f'PATH="$PATH:$HOME/.local/bin"; exec dockerlanes {SERVE} "$@"'
_BEATS = 4
_NOT_FOUND, _SSH_FAILED = 127, 255
# rsync splits this by rules of its own, so ssh's words, with the real host, come through a variable.
_RSYNC_SHELL = """sh -c 'shift; eval "exec $DOCKERLANES_SSH" \\"\\$@\\"' sh"""


class ClosedError(DockerlanesError):
    """The session ended before the other end had finished."""


class Connection:
    def __init__(self, address: Address, checkout: str, timeout: float, environ: Mapping[str, str]) -> None:
        """Either end gives up once it has heard nothing for `timeout` seconds."""
        self.host, self._environ, beat = address.host, environ, math.ceil(timeout / _BEATS)
        options = ["BatchMode=yes", f"ConnectTimeout={math.ceil(timeout)}", f"ServerAliveInterval={beat}"]
        options += [f"ServerAliveCountMax={_BEATS}", "ClearAllForwardings=yes", "RemoteCommand=none"]
        self._ssh = ["ssh", "-T", *address.options, *(f"-o{each}" for each in options)]
        # In a session of its own, so that Ctrl-C reaches it only as a message.
        self._process = subprocess.Popen(
            [*self._ssh, self.host, shlex.join(["sh", "-c", _COMMAND, "sh", f"{checkout} {timeout}"])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environ,
            start_new_session=True,
        )
        self._received: SimpleQueue[Message | None] = SimpleQueue()
        self._to_send: SimpleQueue[bytes | None] = SimpleQueue()
        self.workspace = ""
        threading.Thread(target=self._read, daemon=True).start()
        threading.Thread(target=self._write, args=(timeout / _BEATS,), daemon=True).start()

    def greet(self) -> str | None:
        """Check the other end's version, and return the commit that its workspace has."""
        advice = (
            f"install dockerlanes {own_version()} there, on the PATH of `ssh {self.host}` or in ~/.local/bin"
        )
        try:
            hello = self.expect("hello")
        except ClosedError:
            if (status := self._process.wait()) == _SSH_FAILED:
                raise DockerlanesError(
                    f"cannot log in to {self.host}; ssh must get there without asking anything"
                ) from None
            problem = "has no dockerlanes" if status == _NOT_FOUND else "could not start a remote run"
            raise DockerlanesError(f"{self.host} {problem}; {advice}") from None
        if hello["version"] != own_version():
            raise DockerlanesError(f"{self.host} has dockerlanes {hello['version']}; {advice}")
        self.workspace = hello["workspace"]
        return str(hello["commit"]) if hello["commit"] else None

    def send(self, kind: str, value: object = None) -> None:
        """It never blocks, and a signal handler may call it."""
        self._to_send.put(encode(kind, value))

    def receive(self, seconds: float | None = None) -> Message:
        """Return the next message, or `tick` if none comes in time."""
        try:
            message = self._received.get(timeout=seconds)
        except Empty:
            return "tick", None
        if not message:
            self._received.put(None)
            raise ClosedError(f"the connection to {self.host} was lost, or dockerlanes died there")
        if message[0] == "error":
            error = DockerlanesError(f"on {self.host}: {message[1]['message']}")
            error.exit_code = message[1]["code"]
            raise error
        return message

    def expect(self, kind: str) -> Any:
        while (message := self.receive())[0] != kind:
            pass
        return message[1]

    def rsync(self, *arguments: str, files: list[str] | None = None) -> None:
        """Run rsync. A path that starts with `there:` counts from the workspace."""
        command = ["rsync", "-lpz", "-e", _RSYNC_SHELL]
        command += [f"--rsync-path=cd {shlex.quote(self.workspace)} && rsync"]
        command += [] if files is None else ["--from0", "--files-from=-"]
        done = subprocess.run(
            [*command, *arguments],
            input=b"".join(os.fsencode(f"./{path}\0") for path in files or ()),
            capture_output=True,
            env={**self._environ, "DOCKERLANES_SSH": shlex.join([*self._ssh, self.host])},
            start_new_session=True,
            check=False,
        )
        if done.returncode:
            raise DockerlanesError(
                f"rsync with {self.host} failed:\n{done.stderr.decode(errors='replace').strip()}"
            )

    def close(self, seconds: float) -> None:
        """Give the other end time to tidy up. It does so without us, too."""
        self._to_send.put(None)
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
        finally:
            self._process.kill()
            self._process.wait()

    def _read(self) -> None:
        assert self._process.stdout
        try:
            with self._process.stdout as lines:
                for message in filter(None, map(decode, lines)):
                    self._received.put(message)
        finally:
            self._received.put(None)

    def _write(self, beat: float) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as stream:
            while True:
                try:
                    line = self._to_send.get(timeout=beat)
                except Empty:
                    line = encode("alive")
                if line is None:
                    return
                stream.write(line)
                stream.flush()
