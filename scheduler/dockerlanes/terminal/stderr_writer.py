"""Writes standard error from a thread, so that a slow or closed reader cannot delay or break a run."""

import atexit
import os
import select
import sys
import threading
from contextlib import suppress

from dockerlanes.util.text import plural

# Characters that may wait for a slow reader. Streamed lane output is dropped first.
BACKLOG = 8_000_000
STREAM_BACKLOG = BACKLOG // 2
_CLOSING_SECONDS = 2
_CHUNK_BYTES = 64 * 1024

# From the second column: tmux copies a screen that is erased from its corner into the scrollback.
_ERASE_BELOW = "\r \x1b[J\r"
_NEXT_ROW = "\r\x1b[B"
# Saves the cursor, hides it and turns wrapping off; and the reverse.
_BEGIN_DRAWING = "\x1b7\x1b[?25l\x1b[?7l"
_END_DRAWING = "\x1b8\x1b[?7h\x1b[?25h"


def terminal_size() -> os.terminal_size | None:
    """Return the size of standard error's terminal, or None if it is not a terminal."""
    with suppress(OSError):
        return os.get_terminal_size(sys.__stderr__.fileno()) if sys.__stderr__ else None
    return None


class StderrWriter:
    def __init__(self) -> None:
        # None when the process began without one; descriptor 2 is then some other file.
        self._stream = sys.__stderr__
        self._changed = threading.Condition()
        self._texts: list[str] = []
        self._size = 0
        self._dropped = 0
        self._footer = ""
        self._pending = False
        self._closed = self._stream is None
        self._thread = threading.Thread(target=self._write_queued, name="stderr", daemon=True)
        self._thread.start()

    def write(self, text: str, backlog: float = BACKLOG) -> None:
        """Queue whole lines, or drop and count them if more than `backlog` characters are queued."""
        with self._changed:
            if self._closed:
                return
            if self._size > backlog:
                self._dropped += text.count("\n")
                return
            self._texts.append(text)
            self._size += len(text)
            self._wake()

    def set_footer(self, footer: str) -> None:
        """Set the lines that stay below all others on a terminal. A slow reader gets only the newest."""
        with self._changed:
            self._footer = footer
            self._wake()

    def close(self, last: str, *, wait_for_reader: bool) -> None:
        """Write `last` and stop. A slow reader is awaited at exit, when signals have their usual effect again."""
        with self._changed:
            self._footer = ""
            self._note_dropped()
            self.write(last, backlog=float("inf"))
            self._closed = True
        self._thread.join(_CLOSING_SECONDS)
        if wait_for_reader and self._thread.is_alive():
            atexit.register(self._await_reader)

    def _await_reader(self) -> None:
        with suppress(KeyboardInterrupt):
            self._thread.join()

    def _wake(self) -> None:
        if not self._pending:
            self._pending = True
            self._changed.notify()

    def _note_dropped(self) -> None:
        if self._dropped:
            lost = plural(self._dropped, "line")
            self._texts.append(f"[dockerlanes] left out {lost} for a slow reader; see the run's logs\n")
            self._dropped = 0

    def _write_queued(self) -> None:
        footer, closed = "", self._closed
        while not closed:
            erase = _ERASE_BELOW if footer else ""
            with self._changed:
                self._changed.wait_for(lambda: self._pending)
                self._note_dropped()
                texts, footer, closed = self._texts, self._footer, self._closed
                self._texts, self._size, self._pending = [], 0, False
            try:
                self._send("".join([erase, *texts, _draw_footer(footer)]))
            except (OSError, ValueError):
                self._closed = closed = True

    def _send(self, text: str) -> None:
        # Bypass Python's buffer, whose lock a stalled write would hold and whose last flush would fail.
        assert self._stream
        descriptor = self._stream.fileno()
        rest = memoryview(text.encode(self._stream.encoding, "replace"))
        while rest:
            try:
                rest = rest[os.write(descriptor, rest[:_CHUNK_BYTES]) :]
            except BlockingIOError:
                select.select([], [descriptor], [])


def _draw_footer(footer: str) -> str:
    """Return the escapes that draw the footer and leave the cursor above it.

    Erasing it then needs no count of lines that a resize rewrapped.
    Each drawing restores the terminal's modes, so even a killed run leaves them as they were.
    """
    if not footer:
        return ""
    rows = footer.split("\n")
    # Room is made first, so that a terminal which has just shrunk scrolls no part of the footer away.
    room = "\n" * len(rows) + f"\x1b[{len(rows)}A"
    return room + _BEGIN_DRAWING + "".join(_NEXT_ROW + row for row in rows) + _END_DRAWING
