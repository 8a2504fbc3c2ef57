"""Measures a container: from its cgroup's files where this machine has them, or else from the engine's stats."""

import re
from collections.abc import Mapping
from typing import Any

from dockerlanes.backends.metering.gauge import Gauge
from dockerlanes.util import cgroups


class ContainerGauge(Gauge):
    def __init__(self, began: float) -> None:
        super().__init__(began)
        self.running = True
        # Its cgroup's folder for each controller, where those can be read.
        self.folders: Mapping[str, str] | None = None
        self._first: float | None = None
        self._start_up = 0.0
        self._kernel_peak = self._most_cache = 0

    def read_cgroup(self, folders: Mapping[str, str], now: float) -> bool:
        """Take a sample. Return whether there was anything to read."""
        cpu, memory = folders["cpuacct"], folders["memory"]
        if nanoseconds := cgroups.number(cpu, "cpuacct.usage"):
            seconds, threads = nanoseconds / 1e9, "tasks"
        else:
            seconds = cgroups.counters(cgroups.read(f"{cpu}/cpu.stat")).get("usage_usec", 0) / 1e6
            threads = "cgroup.threads"
            if stall := re.match(r"some .* total=(\d+)", cgroups.read(f"{cpu}/cpu.pressure")):
                self.stalled = int(stall[1]) / 1e6
        charged, stat = cgroups.memory_charged(memory), cgroups.read(f"{memory}/memory.stat")
        if not (seconds and charged and stat):
            return False
        if not self.folders:
            self.most_cpus = cgroups.cpu_limit(folders["cpu"])
        self.read_threads(cgroups.read(f"{cpu}/{threads}").split())
        peak = cgroups.number(memory, "memory.peak", "memory.max_usage_in_bytes") or 0
        self._add(now, seconds, charged, peak, cgroups.counters(stat))
        self.folders = folders
        return True

    def read_stats(self, stats: Mapping[str, Any], now: float) -> None:
        """Take the engine's sample. One without cgroups answers with zeros, which are no measurement."""
        memory, cpu = stats.get("memory_stats") or {}, stats.get("cpu_stats") or {}
        if memory.get("usage") and (nanoseconds := (cpu.get("cpu_usage") or {}).get("total_usage")):
            peak = memory.get("max_usage") or 0
            self._add(now, nanoseconds / 1e9, memory["usage"], peak, memory.get("stats") or {})

    def _add(self, now: float, cpu: float, charged: int, peak: int, stat: dict[str, int]) -> None:
        cache = cgroups.page_cache(stat)
        self._most_cache = max(self._most_cache, cache)
        # The kernel's peak shows what came and went between two samples.
        memory = max(charged - cache, peak - self._most_cache if peak > self._kernel_peak else 0, 1)
        self._kernel_peak = peak
        if self._first is None:
            # Most of the CPU time so far went to creating the container.
            self._first = self._start_up = cpu
            self.sampled, self.memory, self.peak_memory = now, memory, memory
            return
        if self.busy is None and now > self.sampled:
            # Before the first sample it is taken to have worked as it did just after.
            early = min((cpu - self._first) / (now - self.sampled) * (self.sampled - self.began), self._first)
            self._start_up -= early
            self.cpu = max(early, 0)
        self.record(now, cpu - self._start_up, memory)
