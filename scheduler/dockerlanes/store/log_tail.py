"""Opens a stored log safely, and reads its end."""

import os
import stat
from pathlib import Path
from typing import IO

from dockerlanes.util.errors import InputError
from dockerlanes.util.text import plain, shorten

_LEAST_TAIL_BYTES = 64 * 1024
_MOST_TAIL_BYTES = 4 * 1024 * 1024


def log_tail(path: Path, lines: int) -> str:
    """Return the last lines of a log as plain text, or nothing if it is not a regular file."""
    if lines <= 0:
        return ""
    window = min(max(lines * 1024, _LEAST_TAIL_BYTES), _MOST_TAIL_BYTES)
    try:
        with open_log(path) as log:
            skipped = log.seek(max(log.seek(0, os.SEEK_END) - window, 0))
            end = log.read(window).decode(errors="replace")
    except (InputError, OSError, ValueError):
        return ""
    text = ("[...] " if skipped else "") + plain(end).rstrip()
    return "\n".join(map(shorten, text.rsplit("\n", lines)[-lines:]))


def open_log(path: Path) -> IO[bytes]:
    # A downloaded run may hold a link to one of the user's own files, or a pipe.
    if not stat.S_ISREG(path.lstat().st_mode):
        raise InputError(f"{path} is not a regular file")
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK))
