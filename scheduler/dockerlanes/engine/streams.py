"""Reads the output of a container or of a command in it."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio
import anyio.lowlevel

from dockerlanes.engine.client import BROKEN_CONNECTION, Engine

Sink = Callable[[bytes], None]
_READ_SIZE = 1 << 18
_HEADER_SIZE = 8


class Stream:
    """Pumps a hijacked response into a sink, in a thread of its own."""

    def __init__(self, response: Any, sink: Sink, *, framed: bool) -> None:
        self.ended = anyio.Event()
        self.received = 0
        # It ended with an error or within a frame. A clean cut looks like the end of the output.
        self.broken = False
        self._unframer = _Unframer(sink)
        # A slow disk may hold up the sink, which is not silence.
        self._busy = False
        self._response = response
        # The SDK reads the bare socket, which loses what came with the headers and stalls over TLS.
        self._file = response.raw._fp.fp
        self._socket: socket.socket = self._file.raw._sock
        self._socket.settimeout(None)
        arguments = (self._unframer.feed if framed else sink, anyio.lowlevel.current_token())
        threading.Thread(target=self._pump, args=arguments, daemon=True).start()

    @classmethod
    async def open(
        cls, engine: Engine, action: str, path: str, sink: Sink, *, framed: bool, body: object = None
    ) -> "Stream":
        api = engine.api

        def request() -> Any:
            upgrade = {"Connection": "Upgrade", "Upgrade": "tcp"}
            response = api._post(api._url(path), headers=upgrade, json=body, stream=True)
            api._raise_for_status(response)
            return response

        return cls(await engine.call(action, request), sink, framed=framed)

    def close(self) -> None:
        """A thread cannot be cancelled, but it ends when its socket does."""
        if not self.ended.is_set():
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    async def drain(self, patience: float) -> bool:
        """Waits for the end of the output for as long as more keeps coming, and tells whether it came."""
        seen = -1
        while (seen != self.received or self._busy) and not self.ended.is_set():
            seen = self.received
            with anyio.move_on_after(patience):
                await self.ended.wait()
        self.close()
        return self.ended.is_set() and not self.broken

    def _pump(self, sink: Sink, loop: anyio.lowlevel.EventLoopToken) -> None:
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
            return bytes(self._file.read1(_READ_SIZE))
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
