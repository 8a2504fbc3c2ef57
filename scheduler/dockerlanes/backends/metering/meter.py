"""Samples all running attempts, often while they are young, and adds up what each has used."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from dockerlanes.backends.metering.containers import ContainerGauge
from dockerlanes.backends.metering.gauge import Gauge, cpus_wanted, presume_starvation
from dockerlanes.backends.metering.processes import HostGauge, ProcessOwners, Tagged
from dockerlanes.model.results import Usage
from dockerlanes.util.concurrency import Broadcast
from dockerlanes.util.machine_load import own_size

_ROUND_SECONDS = 0.04
_QUIET_ROUND_SECONDS = 0.25
_YOUNG_SECONDS = 2.0
_LONGEST_GAP_SECONDS = 0.5
# The gap between samples is this share of the age, which bounds the error at the end.
_GAP_SHARE = 0.1
# Sampling takes at most this share of one CPU, of which it may save some up for when many lanes start.
_BUDGET = 0.015
_SAVED_SECONDS = 0.1
# Over less, the kernel's ticks would show as peaks.
_PEAK_SECONDS = 0.5


def _gap(
    gauge: Gauge, now: float, least: float = _ROUND_SECONDS, most: float = _LONGEST_GAP_SECONDS
) -> float:
    return min(max((now - gauge.began) * _GAP_SHARE, least), most)


def is_due(
    gauge: Gauge, now: float, least: float = _ROUND_SECONDS, most: float = _LONGEST_GAP_SECONDS
) -> bool:
    return now - gauge.sampled >= _gap(gauge, now, least, most)


class Account:
    """All that one attempt runs. The sampler's thread reads it, so its lists only grow."""

    def __init__(self, lane: str, on_start: Callable[[], None] = lambda: None) -> None:
        self.lane = lane
        self._on_start = on_start
        self.host: HostGauge | None = None
        self.containers: list[ContainerGauge] = []
        self._peak_in_containers = 0
        self._peak_cpus = 0.0
        self._before = (0.0, 0.0, 0.0)
        self._window: tuple[float, float] | None = None

    def add_command(self, pid: int, tagged: Tagged) -> HostGauge:
        host = self.host = self.host or HostGauge(time.monotonic(), tagged)
        host.commands.append(pid)
        self._on_start()
        return host

    def add_container(self) -> ContainerGauge:
        self.containers.append(gauge := ContainerGauge(time.monotonic()))
        self._on_start()
        return gauge

    def readable(self) -> list[Gauge]:
        """List what runs and can be sampled without asking the engine."""
        gauges: list[Gauge] = [each for each in self.containers if each.running and each.folders]
        return [*gauges, self.host] if self.host else gauges

    def busy(self) -> float | None:
        """Return the CPUs that it uses or waits for now, or None if it is too early to tell."""
        gauges = [each for each in self.containers if each.running] + ([self.host] if self.host else [])
        known = [each.busy for each in gauges if each.busy is not None]
        return sum(known) if known and (len(known) == len(gauges) or sum(known) >= 1) else None

    def note_peaks(self, now: float) -> None:
        memory = sum(each.memory for each in self.containers if each.running)
        self._peak_in_containers = max(self._peak_in_containers, memory)
        cpu = sum(each.cpu for each in self.containers) + (self.host.cpu if self.host else 0)
        then, before = self._window = self._window or (now, cpu)
        if now - then >= _PEAK_SECONDS:
            self._peak_cpus, self._window = max(self._peak_cpus, (cpu - before) / (now - then)), (now, cpu)

    def restart_clock(self) -> None:
        """Leave out the CPU time so far, of an attempt that was made ready ahead."""
        self._before = self._times(time.monotonic() - self.host.began if self.host else 0)

    def _times(self, seconds: float) -> tuple[float, float, float]:
        """Return the CPU seconds in all and in containers, and those spent waiting for a CPU."""
        cpu = sum(each.cpu for each in self.containers)
        waited = sum(each.waited(each.sampled - each.began) for each in self.containers)
        if not self.host:
            return cpu, cpu, waited
        return cpu + self.host.cpu, cpu, waited + self.host.waited(seconds)

    def usage(self, seconds: float) -> Usage | None:
        """Sum up an attempt whose commands and services ran for `seconds`."""
        containers, host = [each for each in self.containers if each.peak_memory], self.host
        if not (containers or host):
            return None
        seconds = max(seconds, 0.001)
        cpu, their_cpu, waited = (
            max(now - before, 0) for now, before in zip(self._times(seconds), self._before, strict=True)
        )
        memory, their_memory = host.peak_memory if host else 0, None
        if containers:
            their_memory = max(self._peak_in_containers, *(each.peak_memory for each in containers))
            memory += their_memory
        cpus = cpus_wanted(cpu, waited, seconds)
        return Usage(
            peak_memory_bytes=memory or None,
            peak_cpus=round(max(self._peak_cpus, cpu / seconds), 2),
            cpu_seconds=round(cpu, 3),
            cpus=round(cpus, 2),
            container_cpus=round(cpus * their_cpu / (cpu or 1), 2) if containers else None,
            container_memory_bytes=their_memory,
        )


class Meter:
    def __init__(self) -> None:
        # By the key of each running attempt.
        self.accounts: dict[str, Account] = {}
        self._owners = ProcessOwners()
        self._last_start = 0.0
        self._starts = Broadcast()

    @contextmanager
    def measuring(self, key: str, lane: str) -> Iterator[Account]:
        self.accounts[key] = Account(lane, self._note_start)
        try:
            yield self.accounts[key]
        finally:
            del self.accounts[key]

    async def next_round(self) -> None:
        """Wait a moment, or longer while nothing has started of late."""
        if time.monotonic() - (last := self._last_start) > _YOUNG_SECONDS:
            with anyio.move_on_after(_QUIET_ROUND_SECONDS):
                await self._starts.until(lambda: self._last_start != last)
        await anyio.sleep(_ROUND_SECONDS)

    async def sample_forever(self) -> None:
        # Its own, so that no sample waits behind the copying of files.
        thread = anyio.CapacityLimiter(1)
        allowance, then = _SAVED_SECONDS, time.monotonic()
        while True:
            await self.next_round()
            now, accounts = time.monotonic(), list(self.accounts.values())
            allowance, then = min(allowance + (now - then) * _BUDGET, _SAVED_SECONDS), now
            if allowance <= 0:
                continue
            if due := [(gauge, each) for each in accounts for gauge in each.readable() if is_due(gauge, now)]:
                due.sort(key=lambda pair: (pair[0].sampled - now) / _gap(pair[0], now))
                hosts = [each.host for each in accounts if each.host]
                allowance -= await anyio.to_thread.run_sync(
                    self._sample, due, hosts, allowance, limiter=thread
                )

    def _note_start(self) -> None:
        self._last_start = time.monotonic()
        self._starts.notify()

    def _sample(self, due: list[tuple[Gauge, Account]], hosts: list[HostGauge], allowance: float) -> float:
        """Sample the most overdue for about `allowance` CPU seconds. Return how many it took."""
        began, pids = time.thread_time(), {}
        if any(isinstance(gauge, HostGauge) for gauge, _ in due):
            is_first = self._owners.is_new
            pids = self._owners.find(hosts)
            # Only the first search looks at every process.
            began = time.thread_time() if is_first else began
        searched = time.thread_time()
        for gauge, account in due:
            if isinstance(gauge, HostGauge):
                gauge.sample(pids[gauge], time.monotonic())
            elif isinstance(gauge, ContainerGauge) and gauge.folders:
                gauge.read_cgroup(gauge.folders, time.monotonic())
            account.note_peaks(time.monotonic())
            if time.thread_time() - searched > max(allowance, searched - began):
                break
        if pids:
            presume_starvation(hosts, own_size()[0])
        return time.thread_time() - began
