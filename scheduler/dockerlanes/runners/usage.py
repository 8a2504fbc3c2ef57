"""Samples the memory and CPU of running container lanes, at a cost that does not grow with their number."""

import time
from contextlib import suppress
from itertools import islice

import anyio

from dockerlanes.engine.client import Json
from dockerlanes.engine.containers import Container
from dockerlanes.errors import EngineError
from dockerlanes.runners.attempt import Attempt
from dockerlanes.store.results import Usage

_ROUND_SECONDS = 1.0
# Together, since an engine may answer only on its own one-second beat.
_SAMPLED_A_ROUND = 10


class UsageMeter:
    def __init__(self) -> None:
        # For each container its attempt, and the time and CPU seconds of the last sample.
        self._watched: dict[Container, tuple[Attempt, float, float]] = {}

    def watch(self, container: Container, attempt: Attempt) -> None:
        self._watched[container] = (attempt, time.monotonic(), 0.0)

    def forget(self, container: Container) -> None:
        self._watched.pop(container, None)

    async def sample_forever(self) -> None:
        while True:
            await anyio.sleep(_ROUND_SECONDS)
            # The first are those that have gone longest without a sample. A younger one's CPU is mostly its start.
            due = time.monotonic() - _ROUND_SECONDS / 2
            async with anyio.create_task_group() as tasks:
                for container, (_, sampled, _) in list(islice(self._watched.items(), _SAMPLED_A_ROUND)):
                    if sampled <= due:
                        tasks.start_soon(self._sample, container)

    async def _sample(self, container: Container) -> None:
        stats: Json = {}
        with suppress(EngineError):
            stats = await container.stats()
        if container in self._watched:
            self._record(container, stats)

    def _record(self, container: Container, stats: Json) -> None:
        attempt, then, cpu_before = self._watched.pop(container)
        now, cpu = time.monotonic(), cpu_before
        if (memory := stats.get("memory_stats") or {}).get("usage"):
            details = memory.get("stats") or {}
            # As `docker stats` does, leave out the page cache that the kernel can drop.
            used = memory["usage"] - details.get("total_inactive_file", details.get("inactive_file", 0))
            cpu = stats["cpu_stats"]["cpu_usage"]["total_usage"] / 1e9
            peak = attempt.usage or Usage(peak_memory_bytes=0, peak_cpus=0)
            attempt.usage = Usage(
                peak_memory_bytes=max(peak.peak_memory_bytes, used),
                peak_cpus=max(peak.peak_cpus, round((cpu - cpu_before) / (now - then), 2)),
            )
        self._watched[container] = (attempt, now, cpu)
