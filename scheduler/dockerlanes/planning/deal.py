"""Divides a split's test files among its parts."""

from collections.abc import Mapping, Sequence
from heapq import heapreplace
from math import fsum

from dockerlanes.model.file_times import FileTimes

# Each part's files, in the order in which they are to run.
Deal = list[list[str]]
# Linux starts no process that has a longer variable.
LONGEST_LIST_BYTES = 128 * 1024 - len("LANE_FILES=")
# A smaller difference in size says nothing of a file's time.
_BYTES_PER_STEP = 4096


def list_bytes(files: Sequence[str]) -> int:
    return len("\n".join(files).encode(errors="surrogateescape")) + 1


def by_name(files: Sequence[str], parts: int) -> Deal:
    """Deal sorted files in turn. It needs no history, so commands that share no plan agree on it."""
    return [list(files[number::parts]) for number in range(parts)]


def by_time(files: Sequence[str], parts: int, times: FileTimes) -> Deal:
    """Deal sorted files so that the parts end together."""
    if not times.seconds or len(files) <= parts:
        return by_name(files, parts)
    return _if_it_fits((_in_ranges if times.inferred else _longest_first)(times.costs(files), parts), files)


def by_size(sizes: Mapping[str, int], parts: int) -> Deal:
    """Deal sorted files that have no times. A longer file tends to have more tests."""
    costs = {path: 1 + size // _BYTES_PER_STEP for path, size in sizes.items()}
    return _if_it_fits(_longest_first(costs, parts), list(sizes))


def _if_it_fits(deal: Deal, files: Sequence[str]) -> Deal:
    """Return the deal, or one by name if a part has more short files than $LANE_FILES can hold."""
    plain = by_name(files, len(deal))
    return deal if max(map(list_bytes, deal)) <= max(LONGEST_LIST_BYTES, *map(list_bytes, plain)) else plain


def in_order(deal: Deal, times: FileTimes) -> Deal:
    """Put first in each part the files that failed last time, and then the new ones."""
    failed = set(times.failed)
    return [sorted(part, key=lambda path: (path not in failed, path in times.seconds, path)) for part in deal]


def around_reused(left: Sequence[str], reused: Deal, parts: int, times: FileTimes) -> Deal:
    """Deal the files that run by time, and then the groups of reused files, so that no part is empty."""
    busy = in_order(by_time(left, min(parts, len(left)), times), times) if left else []
    groups, idle = list(reused), parts - len(busy)
    while len(groups) < idle:
        at = max(range(len(groups)), key=lambda at: len(groups[at]))
        groups[at : at + 1] = by_name(groups[at], 2)
    deal: Deal = [*([] for _ in range(idle)), *busy]
    for number, group in enumerate(groups):
        deal[number % (idle or parts)] += group
    return deal


def _longest_first(costs: Mapping[str, float], parts: int) -> Deal:
    """Give each file, from the longest down, to the part that has least so far."""
    deal: Deal = [[] for _ in range(parts)]
    loads = [(0.0, 0, number) for number in range(parts)]
    for path in sorted(costs, key=lambda path: -costs[path]):
        seconds, count, number = loads[0]
        deal[number].append(path)
        heapreplace(loads, (seconds + costs[path], count + 1, number))
    return deal


def _in_ranges(costs: Mapping[str, float], parts: int) -> Deal:
    """Cut the list into ranges of equal time.

    Inferred times are right only in sum, for files that ran together. Ranges keep those together, and each run
    corrects the cuts.
    """
    deal: Deal = [[]]
    left, seconds = fsum(costs.values()), 0.0
    for index, (path, cost) in enumerate(costs.items()):
        to_open = parts - len(deal)
        is_full = seconds + cost / 2 > left / (to_open + 1)
        if to_open and deal[-1] and (is_full or len(costs) - index == to_open):
            deal.append([])
            left, seconds = left - seconds, 0.0
        deal[-1].append(path)
        seconds += cost
    return deal
