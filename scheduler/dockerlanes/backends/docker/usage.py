"""Finds the containers of a run's attempts as they start, whoever starts them, and has them measured."""

import os
import time
from contextlib import suppress
from heapq import nsmallest

import anyio
from anyio.abc import TaskGroup

from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.metering.containers import ContainerGauge
from dockerlanes.backends.metering.gauge import presume_starvation
from dockerlanes.backends.metering.meter import is_due
from dockerlanes.clients.docker.client import Engine, Json
from dockerlanes.clients.docker.containers import Container
from dockerlanes.clients.docker.events import ContainerEvent, Events
from dockerlanes.model.costs import Size
from dockerlanes.store.run_lock import JOB_LABEL, OWNER_LABEL
from dockerlanes.util import cgroups
from dockerlanes.util.errors import DockerlanesError
from dockerlanes.util.machine_load import whole_size

_ROUND_SECONDS = 0.25
_LONGEST_GAP_SECONDS = 1.0
# Together, since an engine may answer only on its own one-second beat.
_SAMPLED_A_ROUND = 5
# After this many running containers whose cgroups are not on this machine, we stop looking.
_SEARCHES = 5


class ContainerMeter:
    def __init__(self, run: RunEnvironment, engine: Engine, info: Json) -> None:
        self.size = Size(info["NCPU"], info.get("MemTotal") or 0)
        self.is_this_machine = (
            info.get("KernelVersion") == os.uname().release and self.size.memory_bytes == whole_size()[1]
        )
        self._run = run
        self._engine = engine
        self._running: dict[str, ContainerGauge] = {}
        self._asked: dict[str, float] = {}
        self._seen: set[ContainerEvent] = set()
        self._searches = 0 if info.get("CgroupDriver") == "none" else _SEARCHES
        # The id and the /proc/PID/cgroup of one container. Those of the others differ only in the id.
        self._example: tuple[str, str] | None = None

    async def follow(self) -> None:
        events = Events(self._engine, f"{OWNER_LABEL}={self._run.labels[OWNER_LABEL]}", ["start", "die"])
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(events.follow, lambda event: self._on_event(event, tasks))
            while True:
                await anyio.sleep(_ROUND_SECONDS)
                await self._ask_the_engine()

    def _on_event(self, event: ContainerEvent, tasks: TaskGroup) -> None:
        if event in self._seen:
            return
        self._seen.add(event)
        if ended := self._running.pop(event.container, None):
            ended.running = False
            self._asked.pop(event.container, None)
        account = self._run.meter.accounts.get(event.attributes.get(JOB_LABEL, ""))
        if account and event.action == "start":
            gauge = self._running[event.container] = account.add_container()
            tasks.start_soon(self._take_first_sample, event.container, gauge)

    async def _take_first_sample(self, container: str, gauge: ContainerGauge) -> None:
        if not self._example and self._searches > 0:
            with suppress(DockerlanesError):
                if pid := (await Container(self._engine, container).inspect())["State"].get("Pid"):
                    self._searches -= 1
                    if container in (membership := cgroups.read(f"/proc/{pid}/cgroup")):
                        self._example = container, membership
        if self._example:
            folders = cgroups.folders_of(self._example[1].replace(self._example[0], container))
            if len(folders) == 3 and all(container in each for each in folders.values()):
                # The kernel answers from memory, and a short container would be gone before a thread began.
                gauge.read_cgroup(folders, time.monotonic())
        else:
            await self._ask(container, gauge)

    async def _ask_the_engine(self) -> None:
        """Sample the containers that have gone longest without, at a cost that does not grow with their number."""
        now, remote = (
            time.monotonic(),
            {name: each for name, each in self._running.items() if not each.folders},
        )
        due = [
            name
            for name, gauge in remote.items()
            if is_due(gauge, now, _ROUND_SECONDS / 2, _LONGEST_GAP_SECONDS)
            and (gauge.peak_memory or now - self._asked.get(name, 0) >= _LONGEST_GAP_SECONDS)
        ]
        async with anyio.create_task_group() as tasks:
            for name in nsmallest(_SAMPLED_A_ROUND, due, key=lambda name: self._asked.get(name, 0)):
                tasks.start_soon(self._ask, name, remote[name])
        presume_starvation(list(remote.values()), self.size.cpus)
        for account in self._run.meter.accounts.values() if due else ():
            account.note_peaks(time.monotonic())

    async def _ask(self, container: str, gauge: ContainerGauge) -> None:
        self._asked[container] = time.monotonic()
        with suppress(DockerlanesError, ValueError):
            gauge.read_stats(await Container(self._engine, container).stats(), time.monotonic())
