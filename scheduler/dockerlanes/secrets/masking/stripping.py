"""Strips what may stand in the middle of a secret in output: escapes, line breaks, indents and line prefixes."""

import codecs
import re
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate

from dockerlanes.secrets.masking.literals import Span

CONTROLS = bytes({*range(0x20), 0x7F} - {*b"\t\n\r\x1b"})
BLANKS = CONTROLS + b"\t\n\r "
# Each pattern is tried only if its key occurs. A chunk may end in the middle of a match.
_DECORATION = {
    # All that a terminal or one of our reports leaves out, and the sides of a box.
    b"\x1b": rb"\x1b(?:\[[0-?]*[ -/]*(?:[@-~]|\Z)|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\|\x1b?\Z)|[ -/]*(?:[0-~]|\Z)|)",
    b"\xc2": rb"\xc2(?:[\x80-\x9f]|\Z)",
    b"\xe2": rb"\xe2(?:\x80[\xa8-\xae]|\x81[\xa6-\xa9]|\x94[\x82\x83]|[\x80\x81\x94]?\Z)",
    b"\xef": rb"\xef(?:\xbf[\xbe\xbf]|\xbf?\Z)",
    # What BuildKit (`#7 1.398 `, or `1.398 ` in its recap), pytest and Compose put before each line.
    b"\n": rb"\n(?:(?:#\d++ )?\d++\.\d++ |E   )",
    b"|": rb"\n[\w.-]*+ *+\| ",
}
_UNFINISHED_PREFIX = re.compile(rb"\n([#\w. |-]{1,64})\Z")


def is_text(head: bytes) -> bool:
    """Judge a file by its first bytes. Single NULs occur in text too, as in the output of `env -0`."""
    if b"\0" not in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return True
    return b"\0\0" not in head and "\ufffd" not in head.decode(errors="replace")[:-1]


class WithoutBytes:
    """`data` is `source` without certain bytes. Ask for indexes in ascending order."""

    def __init__(self, source: bytes, dropped: bytes) -> None:
        self.data = source.translate(None, dropped)
        self._source = source
        self._dropped = dropped
        # The first `_read` bytes of the source gave the first `_kept` bytes of the data.
        self._read = self._kept = 0

    def source_index(self, index: int) -> int:
        """Map an index of `data` to the source. The end of one is the end of the other."""
        if index == len(self.data):
            return len(self._source)
        while (missing := index + 1 - self._kept) > 0:
            self._kept += len(self._source[self._read : self._read + missing].translate(None, self._dropped))
            self._read += missing
        return self._read - 1

    def spans(self, spans: Iterable[Span]) -> list[Span]:
        return [(self.source_index(start), self.source_index(end - 1) + 1) for start, end in spans]


class WithoutMatches:
    """`data` is `source` without the matches of `gaps`."""

    def __init__(self, source: bytes, gaps: re.Pattern[bytes]) -> None:
        self.data = gaps.sub(b"", source)
        self._source = source
        self._gaps = gaps

    def source_index(self, index: int) -> int:
        if index == len(self.data):
            return len(self._source)
        starts, removed = self._offsets
        return index + removed[bisect_right(starts, index)]

    def spans(self, spans: Iterable[Span]) -> list[Span]:
        return [(self.source_index(start), self.source_index(end - 1) + 1) for start, end in spans]

    @cached_property
    def _offsets(self) -> tuple[list[int], list[int]]:
        sizes = list(map(len, self._gaps.split(self._source)))
        return list(accumulate(sizes[:-1:2])), [0, *accumulate(sizes[1::2])]


def without_decoration(data: bytes) -> WithoutMatches | None:
    """Drop escapes, invisible characters, borders and line prefixes. Return None if there are none."""
    # A pattern with one first byte is searched several times faster, so only the kinds that occur are joined.
    kinds = [kind for key, kind in _DECORATION.items() if key in data and re.search(kind, data)]
    return WithoutMatches(data, re.compile(b"(%s)" % b"|".join(kinds))) if kinds else None


def before_unfinished_prefix(data: bytes) -> bytes | None:
    """Return `data` up to its last line, if more data could turn that line into a prefix."""
    found = _UNFINISHED_PREFIX.search(data, max(0, len(data) - 65))
    return data[: found.start(1)] if found else None
