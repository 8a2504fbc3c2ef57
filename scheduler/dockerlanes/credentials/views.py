"""Output as a reader sees it: without what may stand unseen in the middle of a secret."""

import codecs
import re
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate

from dockerlanes.credentials.needles import Span

_BREAKS = re.compile(rb"([\r\n]+)")
_CONTROLS = bytes({*range(0x20), 0x7F} - {*b"\t\n\r\x1b"})
# All that a terminal or one of our reports leaves out, by its first byte. A chunk may end in the middle of one.
_UNSEEN = {
    b"\x1b": rb"\x1b(?:\[[0-?]*[ -/]*(?:[@-~]|\Z)|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\|\x1b?\Z)|[ -/]*(?:[0-~]|\Z)|)",
    b"\xc2": rb"\xc2(?:[\x80-\x9f]|\Z)",
    b"\xe2": rb"\xe2(?:\x80[\xa8-\xae]|\x81[\xa6-\xa9]|[\x80\x81]?\Z)",
    b"\xef": rb"\xef(?:\xbf[\xbe\xbf]|\xbf?\Z)",
}


def is_text(head: bytes) -> bool:
    """Judged by a file's first bytes. Single NULs occur in text too, as in the output of `env -0`."""
    if b"\0" not in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return True
    return b"\0\0" not in head and "\ufffd" not in head.decode(errors="replace")[:-1]


class View:
    """`data` is `source` without the matches of `gaps`."""

    def __init__(self, source: bytes, data: bytes, gaps: re.Pattern[bytes]) -> None:
        self.data = data
        self._source = source
        self._gaps = gaps

    def place(self, index: int) -> int:
        """Where a byte of `data` is in the source. The end of one is the end of the other."""
        if index == len(self.data):
            return len(self._source)
        starts, removed = self._offsets
        return index + removed[bisect_right(starts, index)]

    def spans(self, spans: Iterable[Span]) -> list[Span]:
        return [(self.place(start), self.place(end - 1) + 1) for start, end in spans]

    @cached_property
    def _offsets(self) -> tuple[list[int], list[int]]:
        sizes = list(map(len, self._gaps.split(self._source)))
        return list(accumulate(sizes[:-1:2])), [0, *accumulate(sizes[1::2])]


def unwrapped(data: bytes) -> View:
    return View(data, data.translate(None, b"\r\n"), _BREAKS)


def visible(data: bytes) -> View | None:
    """None where all of it is."""
    # A pattern with one first byte is searched several times faster, so only the kinds that occur are joined.
    kinds = [kind for first, kind in _UNSEEN.items() if first in data and re.search(kind, data)]
    if any(map(data.__contains__, _CONTROLS)):
        kinds.append(b"[%s]+" % _CONTROLS)
    if not kinds:
        return None
    gaps = re.compile(b"(%s)" % b"|".join(kinds))
    return View(data, gaps.sub(b"", data), gaps)
