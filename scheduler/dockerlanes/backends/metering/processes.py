"""Measures the host processes of attempts, wherever they have moved."""

import os
import resource
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

from dockerlanes.backends.metering.gauge import Gauge

# Picks from some process ids those that an attempt has tagged.
Tagged = Callable[[list[int]], list[int]]
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


class HostGauge(Gauge):
    def __init__(self, began: float, tagged: Tagged) -> None:
        super().__init__(began)
        self.tagged = tagged
        self.commands: list[int] = []
        # CPU seconds by the topmost process of each tree: a command, or what has outlived its parent.
        self._trees: dict[int, float] = {}
        self._ended: dict[int, float] = {}

    def command_ended(self, pid: int, usage: resource.struct_rusage) -> None:
        """Take the kernel's exact figures for a command and all that it waited for."""
        self._ended[pid] = usage.ru_utime + usage.ru_stime
        self.cpu = max(self.cpu, self._total())
        # A child begins with its parent's peak, so only a higher one is its own.
        if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            self.peak_memory = max(self.peak_memory, usage.ru_maxrss * _MAXRSS_BYTES)

    def running(self) -> list[int]:
        return [pid for pid in self.commands if pid not in self._ended]

    def sample(self, pids: Sequence[int], now: float) -> None:
        import psutil

        parents, seconds, private, shared, threads = {}, {}, 0, 0, []
        for pid in pids:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                with process.oneshot():
                    parents[pid], seconds[pid] = process.ppid(), sum(process.cpu_times()[:4])
                    memory = process.memory_info()
                # Programs and libraries are mostly the same pages in each process, so they count once.
                files = getattr(memory, "shared", 0)
                private, shared = private + memory.rss - files, max(shared, files)
                threads += os.listdir(f"/proc/{pid}/task")  # noqa: PTH208
        trees: defaultdict[int, float] = defaultdict(float)
        for pid, used in seconds.items():
            top = pid
            while parents[top] in parents:
                top = parents[top]
            trees[top] += used
        self._trees |= trees
        self.read_threads(threads)
        self.record(now, self._total(), private + shared)

    def _total(self) -> float:
        return sum((self._trees | self._ended).values())


class ProcessOwners:
    """Tells whose each process is. It looks at a process only when that is new."""

    def __init__(self) -> None:
        self._owners: dict[int, HostGauge | None] = {}

    @property
    def is_new(self) -> bool:
        return not self._owners

    def find(self, gauges: Sequence[HostGauge]) -> dict[HostGauge | None, list[int]]:
        import psutil

        owners = {pid: self._owners.get(pid) for pid in psutil.pids()}
        new = sorted(owners.keys() - self._owners.keys())
        owners |= {pid: gauge for gauge in gauges for pid in gauge.running() if pid in owners}
        for pid in new:
            if not owners[pid]:
                with suppress(psutil.Error, OSError):
                    owners[pid] = owners.get(psutil.Process(pid).ppid())
        # A daemon has lost its parent by now. Only Linux has tags that are cheap to read.
        if sys.platform == "linux" and (strays := [pid for pid in new if not owners[pid]]):
            owners |= {pid: gauge for gauge in gauges for pid in gauge.tagged(strays)}
        self._owners = owners
        found = defaultdict(list)
        for pid, owner in owners.items():
            found[owner].append(pid)
        return found
