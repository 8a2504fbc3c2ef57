"""Reads the output of a container or of a command in it, as it comes or from the engine's stored log."""

import socket
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel

from dockerlanes.clients import internals
from dockerlanes.clients.docker.client import Engine
from dockerlanes.clients.retrying import BROKEN_CONNECTION
from dockerlanes.util.errors import EngineError

Sink = Callable[[bytes], None]
UPGRADE = {"Connection": "Upgrade", "Upgrade": "tcp"}
_READ_SIZE = 1 << 18
_HEADER_SIZE = 8


class Stream:
    """Copies a hijacked response into a sink, in a thread of its own."""

    def __init__(self, response: Any, sink: Sink, *, framed: bool) -> None:
        self.ended = anyio.Event()
        self.received = 0
        # It ended with an error or within a frame. A clean cut looks like the end of the output.
        self.broken = False
        self._unframer = _Unframer(sink)
        # A slow disk may hold up the sink, which is not silence.
        self._busy = False
        self._response = response
        self._file, self._socket = internals.hijack(response)
        self._socket.settimeout(None)
        arguments = (self._unframer.feed if framed else sink, anyio.lowlevel.current_token())
        threading.Thread(target=self._copy, args=arguments, daemon=True).start()

    @classmethod
    async def open(
        cls, engine: Engine, action: str, path: str, sink: Sink, *, framed: bool, body: object = None
    ) -> "Stream":
        request = partial(internals.docker_request, engine.api, "POST", path, headers=UPGRADE, json=body)
        return cls(await engine.call(action, request), sink, framed=framed)

    def close(self) -> None:
        """Shut the socket down, which is the only way to end the thread."""
        if not self.ended.is_set():
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    async def drain(self, timeout: float) -> bool:
        """Wait for the end of the output for as long as more keeps coming, and tell whether it came."""
        seen = -1
        while (seen != self.received or self._busy) and not self.ended.is_set():
            seen = self.received
            with anyio.move_on_after(timeout):
                await self.ended.wait()
        self.close()
        return self.ended.is_set() and not self.broken

    def _copy(self, sink: Sink, loop: anyio.lowlevel.EventLoopToken) -> None:
        try:
            while chunk := self._read():
                self._busy = True
                sink(chunk)
                self._busy = False
                self.received += len(chunk)
            self.broken |= self._unframer.within_frame
        finally:
            with suppress(RuntimeError):
                anyio.from_thread.run_sync(self.ended.set, token=loop)
            self._response.close()

    def _read(self) -> bytes:
        try:
            return self._file.read1(_READ_SIZE)
        except (*BROKEN_CONNECTION, ValueError):
            self.broken = True
            return b""


class _Unframer:
    """Drops the headers that tell stdout from stderr."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._header = b""
        self._remaining = 0

    @property
    def within_frame(self) -> bool:
        return bool(self._remaining or self._header)

    def feed(self, chunk: bytes) -> None:
        view, parts = memoryview(chunk), []
        while view:
            if self._remaining:
                parts.append(view[: self._remaining])
                self._remaining -= len(parts[-1])
                view = view[len(parts[-1]) :]
                continue
            wanted = _HEADER_SIZE - len(self._header)
            self._header += view[:wanted]
            view = view[wanted:]
            if len(self._header) == _HEADER_SIZE:
                self._remaining, self._header = int.from_bytes(self._header[4:]), b""
        if parts:
            self._sink(b"".join(parts))


async def read_log(
    engine: Engine, container: str, sink: Sink, *, follow: bool, since: float | None = None
) -> None:
    """Read a stored log, by default from the first line. With `follow` it returns when the container stops."""

    def request() -> None:
        chunks = engine.api.logs(container, stream=True, follow=follow, since=since)
        # Another try would repeat what the sink already has.
        with suppress(*BROKEN_CONNECTION):
            for chunk in chunks:
                sink(chunk)

    await engine.call("read a container's log", request, retry=lambda _: False)


async def read_later_runs(engine: Engine, container: str, sink: Sink, *, tty: bool) -> None:
    """Pass on what a stopped container prints whenever it is started again, until it is removed."""
    path = f"/containers/{container}/attach?stream=1&stdout=1&stderr=1"
    with suppress(EngineError):
        while True:
            stream = await Stream.open(engine, "attach to the container", path, sink, framed=not tty)
            with closing(stream):
                await stream.ended.wait()
            await anyio.sleep(0.05)
