"""Turns whatever a lane printed into text that is safe to show."""

import os
import re
import stat
from pathlib import Path

LONGEST_LINE = 2000
_LEAST_TAIL_BYTES = 64 * 1024
_MOST_TAIL_BYTES = 4 * 1024 * 1024

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
# Controls, marks that break or reorder a line, and code points that XML forbids.
_UNSHOWABLE = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def plain(text: str) -> str:
    """Without escapes and controls. Of a line that carriage returns redrew, the last state stays."""
    if text.isprintable():
        return text
    text = _UNSHOWABLE.sub("", _ESCAPES.sub("", text))
    if "\r" not in text:
        return text
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


def one_line(text: str) -> str:
    return shorten(" ".join(plain(text).split()))


def shorten(line: str) -> str:
    if len(line) <= LONGEST_LINE:
        return line
    return f"{line[: LONGEST_LINE // 2]} [...] {line[-LONGEST_LINE // 2 :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size(count: int) -> str:
    mebibytes = count / 1024**2
    return f"{mebibytes / 1024:,.1f} GiB" if mebibytes >= 1024 else f"{mebibytes:.{int(mebibytes < 10)}f} MiB"


def some(names: list[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(one_line, names[:most])) + more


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
