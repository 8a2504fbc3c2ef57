"""Writes the log of a lane, a service or a build as its output arrives, masked and capped."""

import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from dockerlanes.secrets.masking.encodings import to_bytes
from dockerlanes.secrets.masking.log_file import LogFile
from dockerlanes.secrets.masking.masker import MASK, Masker
from dockerlanes.secrets.masking.search import REVEALING_BYTES

TAIL_BYTES = 64 * 1024
_REPLAY_BYTES = 256 * 1024


class MaskedLog:
    """A log that any thread may use. Only `close` can take long, so the event loop calls `aclose`."""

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
        self._mid_line = False
        self._failed = False
        self._closed = False
        self._echo_paused = False
        self._unshown: IO[bytes] | None = None
        self._log = LogFile(path, masker, cap)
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

    def flush(self) -> None:
        """Write what is held back as the possible start of a secret. Only for when no command is writing."""
        with self._lock:
            self._publish(self._stream.flush())

    def begin_attempt(self) -> None:
        """Begin a new attempt: flush the output, and reset the tail and the idle time."""
        with self._lock:
            self.flush()
            self._tail.clear()
            self.last_write = time.monotonic()

    def pause_echo(self) -> None:
        """Keep output off the terminal until `resume_echo`: it may hold a secret that is not known yet."""
        self._echo_paused = True

    def mask_again(self) -> None:
        """Mask a newly learned secret in what was written. In a large log, `resume_echo` finishes the work."""
        with self._lock:
            self._tail[:] = to_bytes(self._masker.text(self._tail.decode(errors="surrogateescape")))
            if not self._closed:
                self._catch_errors(self._log.mask_again)

    async def resume_echo(self) -> None:
        """Finish masking the log, and show what `pause_echo` kept back."""
        await self._run_in_thread(self._catch_up)

    def tail(self) -> str:
        with self._lock:
            return (self._tail + self._stream.held())[-TAIL_BYTES:].decode(errors="replace")

    def last_line(self) -> str:
        """Return the last line that is not blank. It is safe to show while a secret is half written."""
        with self._lock:
            if self._echo_paused:
                return ""
            held = self._stream.held()
            text = (self._tail + (held if len(held) < REVEALING_BYTES else MASK)).rstrip()
        start = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        return text[start:].decode(errors="replace").strip()

    async def aclose(self) -> None:
        if self._stop_input():
            await self._run_in_thread(self._finish)

    def close(self) -> None:
        if self._stop_input():
            self._finish()

    def _stop_input(self) -> bool:
        """Take no more output. Return whether it was still open."""
        with self._lock:
            if self._closed:
                return False
            self._closed = True
            self._publish(self._stream.flush())
            self._log.shrink_to_cap()
            return True

    def _finish(self) -> None:
        try:
            self._catch_up()
        finally:
            try:
                self._log.close()
            except OSError as error:
                self._fail(error)

    async def _run_in_thread(self, work: Callable[[], None]) -> None:
        import anyio

        if not self._log.busy and not self._unshown:
            work()
            return
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(work)

    def _catch_up(self) -> None:
        while self._log.busy and not self._failed:
            with self._lock:
                self._catch_errors(self._log.step)
            # Locks are not fair, and the event loop may be waiting for this one.
            time.sleep(0)
        stream, offset = self._masker.stream(), 0
        while True:
            with self._lock:
                if not self._unshown or not self._echo:
                    self._echo_paused = False
                    return
                self._unshown.seek(offset)
                if not (chunk := self._unshown.read(_REPLAY_BYTES)):
                    self._unshown.close()
                    self._unshown, self._echo_paused = None, False
                    self._echo(stream.flush())
                    return
            offset += len(chunk)
            self._echo(stream.feed(chunk))

    def _publish(self, masked: bytes) -> None:
        if not masked:
            return
        self._tail += masked[-TAIL_BYTES:]
        del self._tail[:-TAIL_BYTES]
        self._append(masked)
        if self._echo and self._echo_paused:
            self._catch_errors(lambda: self._keep_for_echo(masked))
        elif self._echo:
            self._echo(masked)

    def _keep_for_echo(self, masked: bytes) -> None:
        self._unshown = self._unshown or tempfile.SpooledTemporaryFile(_REPLAY_BYTES)  # noqa: SIM115
        size = self._unshown.seek(0, 2)
        if size <= self._cap:
            self._unshown.write(masked)
            if size + len(masked) > self._cap:
                self._unshown.write(b"\n[dockerlanes] the rest of this step's output is only in the log\n")

    def _append(self, data: bytes) -> None:
        self._mid_line = not data.endswith(b"\n")
        self._catch_errors(lambda: self._log.append(data))

    def _catch_errors(self, action: Callable[[], object]) -> None:
        try:
            if not self._failed:
                action()
        except OSError as error:
            self._fail(error)

    def _fail(self, error: OSError) -> None:
        if not self._failed:
            self._failed = True
            self._on_error(error)
