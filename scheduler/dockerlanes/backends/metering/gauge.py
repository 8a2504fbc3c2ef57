"""What one container, or an attempt's host processes, have used, and how long they waited for a CPU."""

import math
from collections.abc import Iterable, Sequence

from dockerlanes.util.cgroups import read

# With this share of its CPUs in use, a machine is taken to keep some work waiting.
_SATURATED = 0.8
# Work that was runnable for this share of its time would be so on an idle machine too.
_MOSTLY_BUSY = 2 / 3


class Gauge:
    def __init__(self, began: float) -> None:
        self.began = began
        self.sampled = began
        self.cpu = 0.0
        # The most since the sample before.
        self.memory = 0
        self.peak_memory = 0
        # CPUs in use, and in use or waited for, since the sample before. None until that is known.
        self.rate = 0.0
        self.busy: float | None = None
        # Its own limit, to wait at which is not to be starved.
        self.most_cpus = math.inf
        self.presumed_starved = False
        # Seconds of waiting that are known otherwise than from its threads.
        self.stalled = 0.0
        # The nanoseconds that each thread has run, and has waited to.
        self._threads: dict[str, tuple[int, int]] = {}
        self._ran = self._waited = 0
        self._runnable = 0.0

    @property
    def sees_waits(self) -> bool:
        return bool(self._ran)

    def read_threads(self, ids: Iterable[str]) -> None:
        threads = {}
        for thread in ids:
            if fields := read(f"/proc/{thread}/schedstat").split():
                ran, waited = threads[thread] = int(fields[0]), int(fields[1])
                ran_before, waited_before = self._threads.get(thread, (0, 0))
                if ran > ran_before:
                    self._ran += ran - ran_before
                    self._waited += max(waited - waited_before, 0)
        self._threads = threads

    def record(self, now: float, cpu: float, memory: int) -> None:
        seconds, cpu = now - self.sampled, max(cpu, self.cpu)
        if seconds <= 0:
            return
        self.rate = (cpu - self.cpu) / seconds
        if self.presumed_starved:
            self.stalled += max(1 - self.rate, 0) * seconds
        self.sampled, self.cpu = now, cpu
        self.memory, self.peak_memory = memory, max(memory, self.peak_memory)
        before, self._runnable = self._runnable, cpu + self.waited(now - self.began)
        busy = max((self._runnable - before) / seconds, self.rate)
        # It falls slowly, since a wait is counted only when it ends.
        self.busy = max(busy, (busy + (self.busy or 0)) / 2)

    def waited(self, seconds: float) -> float:
        """Return the time spent waiting for a CPU. Threads that no sample saw are taken to have fared like the rest."""
        by_threads = self.cpu * self._waited / self._ran if self._ran else 0
        # That guess may fill one CPU and no more: a shell waits far longer, for its size, than its children do.
        by_threads = min(by_threads, max(self._waited / 1e9, seconds - self.cpu))
        return max(min(max(by_threads, self.stalled), self.most_cpus * max(seconds, 1e-9) - self.cpu), 0)


def presume_starvation(gauges: Sequence[Gauge], cpus: float) -> None:
    """Where waits cannot be seen: while the CPUs are full, the busiest are each taken to want a whole one."""
    rates = [gauge.rate for gauge in gauges]
    least = max(rates) / 2 if sum(rates) >= cpus * _SATURATED else math.inf
    for gauge in gauges:
        gauge.presumed_starved = not gauge.sees_waits and gauge.rate >= least


def cpus_wanted(cpu: float, waited: float, seconds: float) -> float:
    """Return the CPUs that work would have kept busy on an idle machine."""
    runnable = (cpu + waited) / seconds
    # Unhindered it would have ended sooner. For busy work that is the small difference of two large figures.
    return runnable if runnable >= _MOSTLY_BUSY else cpu / (seconds - waited)
