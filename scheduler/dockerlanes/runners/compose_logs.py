"""Keeps the log of each container of an attempt's Compose project."""

import itertools

from anyio.abc import TaskGroup

from dockerlanes.engine.client import Engine
from dockerlanes.engine.logs import read_log
from dockerlanes.engine.sweep import Resource
from dockerlanes.errors import EngineError
from dockerlanes.runners.attempt import Attempt
from dockerlanes.runners.services import show_service_log
from dockerlanes.store.logs import Output


def service_of(container: Resource) -> str:
    return container.labels["com.docker.compose.service"]


class ServiceLogs:
    def __init__(self, attempt: Attempt, engine: Engine) -> None:
        self._attempt = attempt
        self._engine = engine
        # By container id. A replica, or a container that replaced another, has a number in its name.
        self._names: dict[str, str] = {}
        self._logs: dict[str, Output] = {}

    def follow(self, container: Resource, tasks: TaskGroup) -> None:
        """So that there is a log even if the lane removes the container."""
        tasks.start_soon(self._read, container, self._open(container), True)

    async def complete(self, container: Resource) -> None:
        """Reads it anew, since following ends with the first stop."""
        await self._read(container, self._open(container), False)

    def show(self, container: Resource) -> None:
        show_service_log(self._attempt, service_of(container), self._logs[container.id])

    def close(self) -> None:
        for log in self._logs.values():
            log.close()

    def _open(self, container: Resource) -> Output:
        attempt, service = self._attempt, service_of(container)
        if container.id in self._logs:
            self._logs[container.id].close()
        else:
            taken = {*self._names.values(), *attempt.lane.services}
            candidates = itertools.chain([service], (f"{service}-{number}" for number in itertools.count(2)))
            self._names[container.id] = next(name for name in candidates if name not in taken)
        attempt.folder.mkdir(parents=True, exist_ok=True)
        self._logs[container.id] = attempt.run.open_log(attempt.folder / f"{self._names[container.id]}.log")
        return self._logs[container.id]

    async def _read(self, container: Resource, log: Output, follow: bool) -> None:
        try:
            await read_log(self._engine, container.id, log.write, follow=follow)
        except EngineError as problem:
            log.note(str(problem))
