"""Formats text for people, and makes a lane's output safe to show."""

import re
from collections.abc import Sequence

MAX_LINE_LENGTH = 2000

ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
# Controls, characters that break or reorder a line, and code points that XML forbids.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def plain(text: str) -> str:
    """Drop escapes and control characters. Of a line that carriage returns redrew, keep the last state."""
    if text.isprintable():
        return text
    text = _UNPRINTABLE.sub("", ESCAPES.sub("", text))
    if "\r" not in text:
        return text
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


def one_line(text: str) -> str:
    return shorten(" ".join(plain(text).split()))


def shorten(line: str) -> str:
    if len(line) <= MAX_LINE_LENGTH:
        return line
    return f"{line[: MAX_LINE_LENGTH // 2]} [...] {line[-MAX_LINE_LENGTH // 2 :]}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size(count: int) -> str:
    mebibytes = count / 1024**2
    return f"{mebibytes / 1024:,.1f} GiB" if mebibytes >= 1024 else f"{mebibytes:.{int(mebibytes < 10)}f} MiB"


def name_list(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(one_line, names[:most])) + more
