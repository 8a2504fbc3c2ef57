"""Spreads lanes over a provider's keys."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager


class KeyRings:
    def __init__(self) -> None:
        self._in_use: Counter[str] = Counter()
        self._handed_out: Counter[str] = Counter()

    @contextmanager
    def borrow(self, rings: Mapping[str, Sequence[str]], limited: Sequence[str]) -> Iterator[dict[str, str]]:
        """A key for each variable: the least busy of those that have rate-limited this lane least."""
        keys = {
            name: min(ring, key=lambda key: (limited.count(key), self._in_use[key], self._handed_out[key]))
            for name, ring in rings.items()
        }
        self._in_use.update(keys.values())
        self._handed_out.update(keys.values())
        try:
            yield keys
        finally:
            self._in_use.subtract(keys.values())
