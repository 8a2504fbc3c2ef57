"""How large this machine is, and how much of it is in use."""

import os
import sys
from functools import cache

from dockerlanes.util import cgroups


def whole_size() -> tuple[float, int]:
    """Return the machine's CPUs and bytes of memory."""
    return os.cpu_count() or 1, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@cache
def own_size() -> tuple[float, int]:
    """Return as much of that as this process and its children may use."""
    cpus, memory = whole_size()
    if sys.platform == "linux":
        cpus = min([len(os.sched_getaffinity(0)), *map(cgroups.cpu_limit, cgroups.own_and_above("cpu"))])
    return cpus, int(min([memory, *_memory_limits().values()]))


@cache
def _memory_limits() -> dict[str, float]:
    limits = {folder: cgroups.memory_limit(folder) for folder in cgroups.own_and_above("memory")}
    return {folder: limit for folder, limit in limits.items() if limit < whole_size()[1]}


def runnable_threads() -> int:
    """Count the other threads that run or wait for a CPU at this moment. Only Linux tells."""
    fields = cgroups.read("/proc/loadavg").split()
    return int(fields[3].partition("/")[0]) - 1 if fields else 0


def available_memory() -> int:
    """Return the bytes that can be had without swapping, and without passing a cgroup's limit."""
    if not (kilobytes := cgroups.counters(cgroups.read("/proc/meminfo")).get("MemAvailable:")):
        import psutil

        return psutil.virtual_memory().available
    room = [
        limit
        - cgroups.memory_charged(folder)
        + cgroups.page_cache(cgroups.counters(cgroups.read(f"{folder}/memory.stat")))
        for folder, limit in _memory_limits().items()
    ]
    return max(int(min([kilobytes * 1024, *room])), 0)
