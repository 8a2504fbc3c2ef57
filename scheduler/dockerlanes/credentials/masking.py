"""Replace secrets with *** in text and in streams."""

import re
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate

from dockerlanes.credentials.forms import (
    Family,
    base64_families,
    document_secrets,
    literal_families,
    to_bytes,
)

MASK = b"***"

_SLICE = 256 * 1024
_HEAD = 6
_STANDARD_BASE64 = bytes.maketrans(b"-_", b"+/")
# A line break is taken for wrapping when a full line of base64 comes before it.
_WRAPPED_LINE = re.compile(rb"[A-Za-z0-9+/_-]{60}\r{0,2}\Z")
_LOOK_BACK = 62

Span = tuple[int, int]


class _Needles:
    """An unchanging set of byte strings to look for."""

    def __init__(self, families: Iterable[Family] = ()) -> None:
        self.families = frozenset(families)
        self._by_head: dict[bytes, list[bytes]] = {}
        for family in self.families:
            for spelling in family.spellings:
                self._by_head.setdefault(spelling[:_HEAD], []).append(spelling)
        self._reach = [(head, max(map(len, group))) for head, group in self._by_head.items()]
        self._openings = {head[:size] for head in self._by_head for size in range(1, len(head))}
        self.longest = max((length for _, length in self._reach), default=0)

    def spans(self, data: bytes) -> list[Span]:
        return [
            (start, start + len(spelling))
            for anchor, spellings in self.families
            if data.find(anchor) >= 0
            for spelling in spellings
            for start in _occurrences(data, spelling)
        ]

    def unfinished(self, data: bytes) -> int:
        """Where the longest end of `data` begins that more data could turn into a needle."""
        size = len(data)
        last = range(max(0, size - _HEAD + 1), size)
        earliest = next((start for start in last if data[start:] in self._openings), size)
        for head, length in self._reach:
            start = data.find(head, -length)
            while 0 <= start < earliest:
                rest = data[start:]
                if any(needle.startswith(rest) and needle != rest for needle in self._by_head[head]):
                    earliest = start
                start = data.find(head, start + 1)
        return earliest


def _occurrences(data: bytes, needle: bytes) -> Iterator[int]:
    start = data.find(needle)
    while start >= 0:
        yield start
        start = data.find(needle, start + 1)


def _unwrap(data: bytes) -> bytes:
    return data.translate(_STANDARD_BASE64, b"\r\n")


def _rewrap(data: bytes, spans: list[Span]) -> list[Span]:
    """Turn spans of `_unwrap(data)` into spans of `data`."""
    if not spans:
        return spans
    breaks = list(accumulate(map(len, data.replace(b"\r", b"\n").split(b"\n"))))
    return [
        (start + bisect_right(breaks, start), end + bisect_right(breaks, end - 1)) for start, end in spans
    ]


def _unfinished_base64(needles: _Needles, data: bytes) -> int:
    floor = max(0, len(data) - 2 * needles.longest)
    newline = data.rfind(b"\n", floor)
    while newline >= 0 and _WRAPPED_LINE.search(data, max(0, newline - _LOOK_BACK), newline):
        newline = data.rfind(b"\n", floor, newline)
    offset = max(floor, newline + 1)
    flat = _unwrap(data[offset:])
    start = needles.unfinished(flat) if flat else 0
    if start == len(flat):
        return len(data)
    return offset + _rewrap(data[offset:], [(start, len(flat))])[0][0]


class Masker:
    """The secrets of a run. Any thread may add one at any time."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._lock = threading.Lock()
        self._secrets: set[str] = set()
        # Literal and base64 forms. The pair is replaced whole, so readers need no lock.
        self._needles = (_Needles(), _Needles())
        self._add_all(values)

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def add(self, value: str) -> None:
        self._add_all([value])

    def add_document(self, content: bytes) -> None:
        """Mask the token-like values of a credentials file."""
        self._add_all(document_secrets(content))

    def text(self, s: str) -> str:
        if not self:
            return s
        stream = self.stream()
        return (stream.feed(to_bytes(s)) + stream.flush()).decode(errors="surrogateescape")

    def stream(self) -> "MaskedStream":
        return MaskedStream(self)

    def _add_all(self, values: Iterable[str]) -> None:
        with self._lock:
            fresh = {value.strip() for value in values} - self._secrets - {""}
            if not fresh:
                return
            literal, encoded = self._needles
            self._needles = (
                _Needles(literal.families.union(*map(literal_families, fresh))),
                _Needles(encoded.families.union(*map(base64_families, fresh))),
            )
            self._secrets |= fresh

    def _spans(self, data: bytes) -> list[Span]:
        literal, encoded = self._needles
        return sorted(literal.spans(data) + _rewrap(data, encoded.spans(_unwrap(data))))

    def _unfinished(self, data: bytes) -> int:
        literal, encoded = self._needles
        return min(literal.unfinished(data), _unfinished_base64(encoded, data))


class MaskedStream:
    """Masks one stream of bytes, wherever its chunks are cut. For one thread at a time."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        # The end of the input: `_done` bytes that were already passed on or masked, then those held back.
        self._kept = b""
        self._done = 0
        self._ends_in_mask = False

    def feed(self, chunk: bytes) -> bytes:
        if not self._masker:
            return chunk
        parts = []
        # Slices bound the memory that a chunk full of secrets takes.
        for start in range(0, len(chunk), _SLICE):
            data = self._kept + chunk[start : start + _SLICE]
            hold = self._masker._unfinished(data)
            masked, done, self._ends_in_mask = self._mask(data, hold)
            parts.append(masked)
            dropped = max(0, hold - _LOOK_BACK)
            self._kept, self._done = data[dropped:], done - dropped
        return b"".join(parts)

    def held(self) -> bytes:
        """What `flush` would return now."""
        if self._done == len(self._kept):
            return b""
        return self._mask(self._kept, len(self._kept))[0]

    def flush(self) -> bytes:
        rest = self.held()
        self._kept, self._done, self._ends_in_mask = b"", 0, False
        return rest

    def _mask(self, data: bytes, hold: int) -> tuple[bytes, int, bool]:
        parts: list[bytes] = []
        done, ends_in_mask = self._done, self._ends_in_mask
        for start, end in self._masker._spans(data):
            if start >= hold:
                break
            if end <= done:
                continue
            # Secrets that overlap share one mask.
            if start >= done or not ends_in_mask:
                parts += (data[done:start], MASK)
            done, ends_in_mask = end, True
        if hold > done:
            parts.append(data[done:hold])
            done, ends_in_mask = hold, False
        return b"".join(parts), done, ends_in_mask
