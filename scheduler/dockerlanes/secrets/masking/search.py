"""Finds a set of secrets in output, in all their forms and whatever stands between their characters."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from dockerlanes.secrets.masking.encodings import base64_forms, literal_forms, pieces, twice_encoded_forms
from dockerlanes.secrets.masking.literals import Literals, Prefixes, Span
from dockerlanes.secrets.masking.stripping import (
    BLANKS,
    CONTROLS,
    WithoutBytes,
    before_unfinished_prefix,
    without_decoration,
)

# Fewer bytes of a secret than this give little away, and ordinary lines end in them.
REVEALING_BYTES = 8

# A longer form is searched as overlapping blocks, which bounds the work at the end of each chunk.
_BLOCK, _BLOCK_STEP = 64, 48
# How far from the end of a chunk an unfinished secret is looked for, without and with escapes.
_TAIL, _DECORATED_TAIL = 1024, 16 * 1024
# A line break is taken for wrapping when a full line of base64 comes before it.
_WRAPPED_END = re.compile(rb"[A-Za-z0-9+/_-]{60}\r{0,2}\n\Z")


@dataclass(frozen=True)
class Search:
    """An immutable search for a set of secrets. Threads may share it."""

    # Forms of 8 bytes or more, which are found with any blanks in them.
    _long: Literals = field(default_factory=Literals)
    _short: Literals = field(default_factory=Literals)
    _long_starts: Prefixes = field(default_factory=Prefixes)
    # These are held back even at the end of a line.
    _exact_starts: Prefixes = field(default_factory=Prefixes)
    _base64_starts: Prefixes = field(default_factory=Prefixes)

    def plus(self, secrets: set[str], *, whole: bool = False) -> "Search":
        """Add secrets, and unless `whole` is set, the pieces of those that are keys."""
        encoded = {form for secret in secrets for form in base64_forms(secret)}
        forms = encoded.union(*map(literal_forms, secrets), *(() if whole else map(pieces, secrets)))
        forms.update(*map(twice_encoded_forms, secrets))
        long = set(_blocks(forms))
        short = {
            form.translate(None, CONTROLS)
            for form in forms
            if len(form.translate(None, BLANKS)) < REVEALING_BYTES
        } - {b""}
        first_lines = {form[: 2 * REVEALING_BYTES] for form in forms if b"\n" in form}
        return Search(
            self._long.plus(long),
            self._short.plus(short),
            self._long_starts.plus(long),
            self._exact_starts.plus(short | first_lines),
            self._base64_starts.plus({form[:REVEALING_BYTES] for form in encoded}),
        )

    def spans(self, data: bytes) -> list[Span]:
        """Return where the secrets are, ordered by their starts."""
        spans = self.plain_spans(data)
        # Both readings count: a secret may be cut by an escape, or lie inside one, as in a hyperlink.
        if view := without_decoration(data):
            spans += view.spans(self.plain_spans(view.data))
        return sorted(spans)

    def plain_spans(self, data: bytes) -> list[Span]:
        """Return where the secrets are if escapes and line prefixes count as text."""
        spans = []
        for needles, dropped in ((self._long, BLANKS), (self._short, CONTROLS)):
            if needles:
                stripped = WithoutBytes(data, dropped)
                spans += stripped.spans(needles.spans(stripped.data))
        return spans

    def unfinished(self, data: bytes) -> int:
        """Return where a secret may have begun that more data would complete, or else the end of `data`."""
        offset = max(0, len(data) - _DECORATED_TAIL)
        starts = [len(data)]
        for tail in filter(None, (data[offset:], before_unfinished_prefix(data[offset:]))):
            found = self._unfinished(tail)
            if view := without_decoration(tail):
                found = min(found, view.source_index(self._unfinished(view.data)))
            if found < len(tail):
                starts.append(offset + found)
        return min(starts)

    def _unfinished(self, data: bytes) -> int:
        tail = data[-_TAIL:]
        exact, flat = WithoutBytes(tail, CONTROLS), WithoutBytes(tail, BLANKS)
        start = self._long_starts.unfinished(flat.data)
        if len(flat.data) - start < REVEALING_BYTES and tail.endswith((b"\n", b"\r")):
            wrapped = _WRAPPED_END.search(tail.removesuffix(b"\n")[-_BLOCK:] + b"\n")
            start = self._base64_starts.unfinished(flat.data) if wrapped else len(flat.data)
        elif len(flat.data) - start == 1 and tail.endswith(b" "):
            # A prompt shows whole.
            start = len(flat.data)
        exact_start = self._exact_starts.unfinished(exact.data)
        return len(data) - len(tail) + min(flat.source_index(start), exact.source_index(exact_start))


def _blocks(forms: Iterable[bytes]) -> Iterator[bytes]:
    for form in forms:
        if len(flat := form.translate(None, BLANKS)) >= REVEALING_BYTES:
            yield from (flat[start : start + _BLOCK] for start in range(0, len(flat) - _BLOCK, _BLOCK_STEP))
            yield flat[-_BLOCK:]
