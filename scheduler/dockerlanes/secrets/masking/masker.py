"""Replaces secrets with *** in text and in streams."""

import threading
from collections.abc import Iterable

from dockerlanes.secrets.masking.encodings import to_bytes
from dockerlanes.secrets.masking.extraction import document_secrets, is_common, secret_parts
from dockerlanes.secrets.masking.literals import Span
from dockerlanes.secrets.masking.search import Search

MASK = b"***"

_SLICE = 256 * 1024
# What is kept of output that was passed on: a line of base64, or a short beginning with escapes in it.
_LOOK_BACK = 256


class Masker:
    """Masks the secrets of a run. Any thread may add one at any time."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._lock = threading.Lock()
        # These are replaced whole, so readers need no lock.
        self._secrets: frozenset[str] = frozenset()
        self.search = Search()
        self._distinctive: tuple[frozenset[str], Search] = (self._secrets, self.search)
        self.add_all(values)

    def __len__(self) -> int:
        return len(self._secrets)

    def values(self) -> list[str]:
        """List the secrets so far. A masker that is made from them masks the same."""
        return sorted(self._secrets)

    def add(self, value: str) -> None:
        self.add_all([value])

    def add_document(self, content: bytes) -> None:
        """Mask the token-like values of a credentials file."""
        self.add_all(document_secrets(content))

    def add_all(self, values: Iterable[str]) -> None:
        with self._lock:
            new = {value.strip() for value in values} - self._secrets - {""}
            if new:
                new = new.union(*map(secret_parts, new)) - self._secrets
                self.search = self.search.plus(new)
                self._secrets |= new

    def text(self, s: str) -> str:
        if not self or not (spans := self.search.spans(data := to_bytes(s))):
            return s
        return self.stream()._mask(data, spans, len(data))[0].decode(errors="surrogateescape")

    def stream(self) -> "MaskedStream":
        return MaskedStream(self)

    def distinctive(self) -> Search:
        """Return a search for what cannot be in a binary file by chance: whole secrets, but no common word."""
        (known, search), secrets = self._distinctive, self._secrets
        if known != secrets:
            search = search.plus({each for each in secrets - known if not is_common(each)}, whole=True)
            self._distinctive = secrets, search
        return search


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
            search = self._masker.search
            spans, hold = search.spans(data), search.unfinished(data)
            masked, done, self._ends_in_mask = self._mask(data, spans, hold)
            parts.append(masked)
            dropped = max(0, hold - _LOOK_BACK)
            self._kept, self._done = data[dropped:], done - dropped
        return b"".join(parts)

    def held(self) -> bytes:
        """Return the bytes that are held back, as `flush` would mask them now."""
        if self._done == len(self._kept):
            return b""
        return self._mask(self._kept, self._masker.search.spans(self._kept), len(self._kept))[0]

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
