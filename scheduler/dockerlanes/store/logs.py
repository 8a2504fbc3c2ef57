"""The log file of a lane, a service or a build: masked, capped and written as it arrives."""

import os
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from dockerlanes.credentials.forms import to_bytes
from dockerlanes.credentials.masking import MASK, TELLING_BYTES, Masker

TAIL_BYTES = 64 * 1024
_COPY_BYTES = 1024 * 1024


class Output:
    """Any thread may use it.

    The file grows to one and a half times `cap`; then, and on closing, its middle is cut out in place.
    So the newest output is always at the end of the file, even if the scheduler is killed.
    """

    def __init__(
        self,
        path: Path,
        masker: Masker,
        cap: int,
        on_error: Callable[[OSError], None],
        echo: Callable[[bytes], None] | None = None,
    ) -> None:
        self._masker = masker
        self._stream = masker.stream()
        self._cap = cap
        self._on_error = on_error
        self._echo = echo
        # Re-entrant, so that a callback may use this object.
        self._lock = threading.RLock()
        self._tail = bytearray()
        self._size = 0
        self._logged = 0
        self._mid_line = False
        self._failed = False
        self._closed = False
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o666)
        self.last_write = time.monotonic()

    def write(self, chunk: bytes) -> None:
        with self._lock:
            if chunk and not self._closed:
                self.last_write = time.monotonic()
                self._publish(self._stream.feed(chunk))

    def note(self, text: str) -> None:
        """Add a line of our own."""
        line = to_bytes(f"[dockerlanes] {self._masker.text(text)}\n")
        with self._lock:
            if not self._closed:
                self._append(b"\n" + line if self._mid_line else line)

    def mark(self) -> None:
        """A new attempt begins."""
        with self._lock:
            self._publish(self._stream.flush())
            self._tail.clear()
            self.last_write = time.monotonic()

    def mask_again(self) -> None:
        """The masker has learned a secret that the log may already hold."""
        with self._lock:
            self._tail[:] = to_bytes(self._masker.text(self._tail.decode(errors="surrogateescape")))
            if not self._closed and not self._failed:
                self._guarded(self._rewrite_masked)

    def tail(self) -> str:
        with self._lock:
            return (self._tail + self._stream.held())[-TAIL_BYTES:].decode(errors="replace")

    def last_line(self) -> str:
        """The last line that is not blank. It is safe to show while a secret is half written."""
        with self._lock:
            held = self._stream.held()
            text = (self._tail + (held if len(held) < TELLING_BYTES else MASK)).rstrip()
        start = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        return text[start:].decode(errors="replace").strip()

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            try:
                self._publish(self._stream.flush())
                if self._size > self._cap and not self._failed:
                    self._guarded(self._cut_middle)
            finally:
                self._guarded(lambda: os.close(self._file))

    def _publish(self, masked: bytes) -> None:
        if not masked:
            return
        self._tail += masked[-TAIL_BYTES:]
        del self._tail[:-TAIL_BYTES]
        self._append(masked)
        if self._echo:
            self._echo(masked)

    def _append(self, data: bytes) -> None:
        if self._failed:
            return
        self._mid_line = not data.endswith(b"\n")
        self._guarded(lambda: self._write_at(self._size, data))
        self._size += len(data)
        self._logged += len(data)
        if self._size > self._cap * 3 // 2 and not self._failed:
            self._guarded(self._cut_middle)

    def _rewrite_masked(self) -> None:
        stream, unread = self._masker.stream(), self._size
        with tempfile.SpooledTemporaryFile(_COPY_BYTES) as masked:
            for offset in range(0, unread, _COPY_BYTES):
                masked.write(stream.feed(os.pread(self._file, _COPY_BYTES, offset)))
            masked.write(stream.flush())
            masked.seek(0)
            self._size = 0
            while chunk := masked.read(_COPY_BYTES):
                self._write_at(self._size, chunk)
                self._size += len(chunk)
        self._logged += self._size - unread
        os.ftruncate(self._file, self._size)

    def _cut_middle(self) -> None:
        head = self._cap // 2
        source = self._size - (self._cap - head)
        notice = f"\n[dockerlanes] {self._logged - self._cap} bytes of output left out\n".encode()
        target = head + len(notice)
        if target > source:
            return
        self._write_at(head, notice)
        for offset in range(source, self._size, _COPY_BYTES):
            self._write_at(target + offset - source, os.pread(self._file, _COPY_BYTES, offset))
        self._size -= source - target
        os.ftruncate(self._file, self._size)

    def _write_at(self, offset: int, data: bytes) -> None:
        written = 0
        while written < len(data):
            written += os.pwrite(self._file, data[written:], offset + written)

    def _guarded(self, action: Callable[[], None]) -> None:
        try:
            action()
        except OSError as error:
            if not self._failed:
                self._failed = True
                self._on_error(error)
