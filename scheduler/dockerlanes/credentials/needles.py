"""Finds many byte strings at once, in time that hardly grows with their number."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from copy import copy

from dockerlanes.credentials.forms import Family

Span = tuple[int, int]

_HEAD = 4
# Up to this many, one substring search for each is faster than the index.
_FEW = 32
_WORD = 4
_INDEXED = 2 * _WORD - 1


def _words(data: bytes) -> "memoryview[int]":
    return memoryview(data)[: len(data) // _WORD * _WORD].cast("I")


class Needles:
    """It never changes, so threads may share it."""

    def __init__(self) -> None:
        self.longest = 0
        self._families: set[Family] = set()
        self._sorted: list[bytes] = []
        self._heads: set[bytes] = set()
        # Wherever an anchor lies in the data, one of its last four words lies on a word boundary.
        self._by_word: dict[int, tuple[Family, ...]] = {}
        self._unindexed: list[Family] = []

    def plus(self, families: Iterable[Family]) -> "Needles":
        grown = Needles()
        vars(grown).update({name: copy(value) for name, value in vars(self).items()})
        for family in set(families) - self._families:
            grown._add(family)
        grown._sorted.sort()
        return grown

    def _add(self, family: Family) -> None:
        self._families.add(family)
        self._sorted += family.spellings
        self._heads.update(each[:size] for each in family.spellings for size in range(1, _HEAD + 1))
        self.longest = max(self.longest, *map(len, family.spellings))
        if len(family.anchor) < _INDEXED:
            self._unindexed.append(family)
            return
        for word in {_words(family.anchor[shift - _INDEXED :])[0] for shift in range(_WORD)}:
            self._by_word[word] = (*self._by_word.get(word, ()), family)

    def candidates(self, data: bytes) -> list[Family]:
        """The families whose anchor is in `data`."""
        families = self._families
        if len(families) > _FEW:
            seen = filter(None, map(self._by_word.get, _words(data)))
            families = set(self._unindexed).union(*seen)
        return [family for family in families if data.find(family.anchor) >= 0]

    def unfinished(self, data: bytes) -> int:
        """Where the longest end of `data` begins that more data could turn into a needle."""
        for start in range(max(0, len(data) - self.longest + 1), len(data)):
            if data[start : start + _HEAD] in self._heads:
                rest = data[start:]
                after = bisect_right(self._sorted, rest)
                if after < len(self._sorted) and self._sorted[after].startswith(rest):
                    return start
        return len(data)


def occurrences(data: bytes, families: Iterable[Family], shortest: int = 0) -> Iterator[Span]:
    for family in families:
        for spelling in family.spellings:
            start = data.find(spelling) if len(spelling) >= shortest else -1
            while start >= 0:
                yield start, start + len(spelling)
                start = data.find(spelling, start + 1)
