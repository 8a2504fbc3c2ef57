"""Replace secrets with *** in text and in streams."""

import re
import threading
from collections.abc import Iterable

from dockerlanes.credentials.forms import base64_families, document_secrets, literal_families, to_bytes
from dockerlanes.credentials.needles import Needles, Span, occurrences
from dockerlanes.credentials.views import unwrapped, visible

MASK = b"***"
# Fewer bytes of a secret than this give little away, and ordinary lines end in them.
TELLING_BYTES = 8

_SLICE = 256 * 1024
_STANDARD_BASE64 = bytes.maketrans(b"-_", b"+/")
# A line break is taken for wrapping when a full line of base64 comes before it.
_WRAPPED_LINE = re.compile(rb"[A-Za-z0-9+/_-]{60}\r{0,2}\Z")
_WRAPPED_BYTES = 62
# What is kept of output that was passed on: a line of base64, or a short beginning with escapes in it.
_LOOK_BACK = 256
# Bounds what is held back when endless escapes or blank lines follow the start of a secret.
_MOST_UNSEEN = 16 * 1024


def _spans(literal: Needles, encoded: Needles, data: bytes) -> list[Span]:
    flat = unwrapped(data)
    present = literal.candidates(flat.data)
    standard = flat.data.translate(_STANDARD_BASE64)
    wrapped = [
        *occurrences(flat.data, present, shortest=TELLING_BYTES),
        *occurrences(standard, encoded.candidates(standard)),
    ]
    return [*occurrences(data, present), *flat.spans(wrapped)]


def _unfinished(literal: Needles, encoded: Needles, data: bytes) -> int:
    return min(
        literal.unfinished(data), _unfinished_wrapped(literal, data), _unfinished_base64(encoded, data)
    )


def _unfinished_wrapped(needles: Needles, data: bytes) -> int:
    offset = max(0, len(data) - 3 * needles.longest)
    flat = unwrapped(data[offset:])
    start = needles.unfinished(flat.data)
    if len(flat.data) - start < TELLING_BYTES and data.endswith((b"\n", b"\r")):
        return len(data)
    return offset + flat.place(start)


def _unfinished_base64(needles: Needles, data: bytes) -> int:
    floor = max(0, len(data) - 2 * needles.longest)
    newline = data.rfind(b"\n", floor)
    while newline >= 0 and _WRAPPED_LINE.search(data, max(0, newline - _WRAPPED_BYTES), newline):
        newline = data.rfind(b"\n", floor, newline)
    offset = max(floor, newline + 1)
    flat = unwrapped(data[offset:])
    return offset + flat.place(needles.unfinished(flat.data.translate(_STANDARD_BASE64)))


class Masker:
    """The secrets of a run. Any thread may add one at any time."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._lock = threading.Lock()
        self._secrets: set[str] = set()
        # Literal and base64 forms. The pair is replaced whole, so readers need no lock.
        self._needles = (Needles(), Needles())
        self.add_all(values)

    def __len__(self) -> int:
        return len(self._secrets)

    def add(self, value: str) -> None:
        self.add_all([value])

    def add_document(self, content: bytes) -> None:
        """Mask the token-like values of a credentials file."""
        self.add_all(document_secrets(content))

    def text(self, s: str) -> str:
        if not self:
            return s
        stream = self.stream()
        return (stream.feed(to_bytes(s)) + stream.flush()).decode(errors="surrogateescape")

    def stream(self) -> "MaskedStream":
        return MaskedStream(self)

    def add_all(self, values: Iterable[str]) -> None:
        with self._lock:
            fresh = {value.strip() for value in values} - self._secrets - {""}
            if not fresh:
                return
            literal, encoded = self._needles
            self._needles = (
                literal.plus(family for secret in fresh for family in literal_families(secret)),
                encoded.plus(family for secret in fresh for family in base64_families(secret)),
            )
            self._secrets |= fresh

    def _scan(self, data: bytes) -> tuple[list[Span], int]:
        """Where the secrets are, and where one may have begun that is not yet complete."""
        literal, encoded = self._needles
        spans, hold = _spans(literal, encoded, data), _unfinished(literal, encoded, data)
        # Both readings count: a secret may be cut by an escape, or lie inside one, as in a hyperlink.
        if seen := visible(data):
            spans += seen.spans(_spans(literal, encoded, seen.data))
            hold = min(hold, seen.place(_unfinished(literal, encoded, seen.data)))
        return sorted(set(spans)), max(hold, len(data) - 3 * literal.longest - _MOST_UNSEEN)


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
            spans, hold = self._masker._scan(data)
            masked, done, self._ends_in_mask = self._mask(data, spans, hold)
            parts.append(masked)
            dropped = max(0, hold - _LOOK_BACK)
            self._kept, self._done = data[dropped:], done - dropped
        return b"".join(parts)

    def held(self) -> bytes:
        """What `flush` would return now."""
        if self._done == len(self._kept):
            return b""
        return self._mask(self._kept, self._masker._scan(self._kept)[0], len(self._kept))[0]

    def flush(self) -> bytes:
        rest = self.held()
        self._kept, self._done, self._ends_in_mask = b"", 0, False
        return rest

    def _mask(self, data: bytes, spans: list[Span], hold: int) -> tuple[bytes, int, bool]:
        parts: list[bytes] = []
        done, ends_in_mask = self._done, self._ends_in_mask
        for start, end in spans:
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
