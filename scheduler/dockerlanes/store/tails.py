"""Reads the end of a stored log."""

import os
import stat
from pathlib import Path

from dockerlanes.text import plain, shorten

_LEAST_TAIL_BYTES = 64 * 1024
_MOST_TAIL_BYTES = 4 * 1024 * 1024


def log_tail(path: Path, lines: int) -> str:
    """The last lines of a log, as plain text. Anything but a regular file has none."""
    if lines <= 0:
        return ""
    window = min(max(lines * 1024, _LEAST_TAIL_BYTES), _MOST_TAIL_BYTES)
    try:
        # A downloaded run may hold a link to one of the reader's own files, or a pipe.
        with open(path, "rb", opener=_open_unlinked) as log:
            facts = os.fstat(log.fileno())
            if not stat.S_ISREG(facts.st_mode):
                return ""
            skipped = log.seek(max(facts.st_size - window, 0))
            end = log.read(window).decode(errors="replace")
    except (OSError, ValueError):
        return ""
    text = ("[...] " if skipped else "") + plain(end).rstrip()
    return "\n".join(map(shorten, text.rsplit("\n", lines)[-lines:]))


def _open_unlinked(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
