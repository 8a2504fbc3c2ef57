"""Finds many byte strings in one pass, and tells where one may have begun at the end of a chunk."""

import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hyperscan import Database

Span = tuple[int, int]
# For each anchor: the needles that hold it, each with the anchor's offset in it.
_Anchors = dict[bytes, tuple[tuple[int, bytes], ...]]

_HEAD = 4
_ANCHOR = 8
# A needle's anchor is the least of those that start in its first bytes, so overlapping needles share one.
_ANCHOR_STARTS = 5
# A larger group is not compiled again when a secret is added, which would take more than about 20 ms.
_FULL_GROUP = 1000


@cache
def cpu_runs_hyperscan(description: Path = Path("/proc/cpuinfo")) -> bool:
    """Hyperscan kills the process on an x86 CPU without SSE 4.2, such as the one that QEMU gives a VM by default."""
    with suppress(OSError), description.open("rb") as lines:
        for line in lines:
            if line.startswith(b"flags"):
                return b"sse4_2" in line.split()
    return True


class _Group:
    """Needles that one pass finds."""

    def __init__(self, anchors: _Anchors) -> None:
        self.anchors = anchors
        self._listed = list(anchors.items())
        self._thread = threading.local()

    def spans(self, data: bytes) -> Iterator[Span]:
        for index, end in self._scan(data) if cpu_runs_hyperscan() else self._search(data):
            anchor, holders = self._listed[index]
            for offset, needle in holders:
                if (start := end - len(anchor) - offset) >= 0 and data.startswith(needle, start):
                    yield start, start + len(needle)

    def _scan(self, data: bytes) -> list[tuple[int, int]]:
        """Return the index and the end of each anchor in `data`."""
        import hyperscan

        if not hasattr(self._thread, "scanner"):
            # Each thread needs scratch space of its own.
            database = self._database
            self._thread.scanner = database, hyperscan.Scratch(database)
        database, scratch = self._thread.scanner
        hits: list[tuple[int, int]] = []
        database.scan(data, lambda index, _, end, *__: hits.append((index, end)), scratch=scratch)
        return hits

    def _search(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Do the same with a pass for each anchor."""
        for index, anchor in enumerate(self.anchors):
            start = -1
            while (start := data.find(anchor, start + 1)) >= 0:
                yield index, start + len(anchor)

    @cached_property
    def _database(self) -> "Database":
        import hyperscan

        database = hyperscan.Database()
        database.compile(list(self.anchors), ids=list(range(len(self.anchors))), flags=0, literal=True)
        return database


class Literals:
    """An immutable set of byte strings without NULs to search for. Threads may share it."""

    def __init__(self, *groups: _Group) -> None:
        self._groups = groups

    def __bool__(self) -> bool:
        return bool(self._groups)

    def plus(self, needles: set[bytes]) -> "Literals":
        if not needles:
            return self
        kept = list(self._groups)
        anchors = dict(kept.pop().anchors) if kept and len(kept[-1].anchors) < _FULL_GROUP else {}
        for needle in needles:
            starts = range(max(1, min(_ANCHOR_STARTS, len(needle) - _ANCHOR + 1)))
            anchor, offset = min((needle[start : start + _ANCHOR], start) for start in starts)
            anchors[anchor] = (*anchors.get(anchor, ()), (offset, needle))
        return Literals(*kept, _Group(anchors))

    def spans(self, data: bytes) -> list[Span]:
        """Return where the needles are, in order. Those that overlap make one span."""
        merged: list[Span] = []
        for start, end in sorted(span for group in self._groups for span in group.spans(data)):
            if not merged or start >= merged[-1][1]:
                merged.append((start, end))
            elif end > merged[-1][1]:
                merged[-1] = merged[-1][0], end
        return merged


class Prefixes:
    """The prefixes of a set of byte strings. It is immutable, so threads may share it."""

    def __init__(self) -> None:
        self._longest = 0
        self._sorted: list[bytes] = []
        self._heads: set[bytes] = set()

    def plus(self, needles: set[bytes]) -> "Prefixes":
        grown = Prefixes()
        grown._longest = max([self._longest, *map(len, needles)])
        grown._sorted = sorted([*self._sorted, *needles])
        grown._heads = self._heads | {each[:size] for each in needles for size in range(1, _HEAD + 1)}
        return grown

    def unfinished(self, data: bytes) -> int:
        """Return the start of the longest suffix of `data` that more data could turn into a needle."""
        for start in range(max(0, len(data) - self._longest + 1), len(data)):
            if data[start : start + _HEAD] in self._heads:
                rest = data[start:]
                after = bisect_right(self._sorted, rest)
                if after < len(self._sorted) and self._sorted[after].startswith(rest):
                    return start
        return len(data)
