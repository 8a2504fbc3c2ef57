"""Keeps the log of each container of an attempt's Compose project."""

import itertools
from functools import partial

from dockerlanes.backends.protocol import AttemptControl
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.clients.docker.client import Engine
from dockerlanes.clients.docker.events import ContainerEvent
from dockerlanes.clients.docker.streams import read_log
from dockerlanes.clients.docker.sweep import Resource
from dockerlanes.secrets.masking.log import MaskedLog
from dockerlanes.services.supervisor import log_excerpt
from dockerlanes.util.errors import EngineError


def service_of(container: Resource) -> str:
    return container.labels["com.docker.compose.service"]


def container_of(event: ContainerEvent) -> Resource:
    return Resource("container", event.container, event.attributes["name"], event.attributes)


class ServiceLogs:
    def __init__(self, spec: AttemptSpec, control: AttemptControl, engine: Engine) -> None:
        self._spec = spec
        self._control = control
        self._engine = engine
        # By container id. A replica, or a container that replaced another, has a number in its name.
        self._names: dict[str, str] = {}
        self._logs: dict[str, MaskedLog] = {}

    def follow(self, container: Resource, restarted_after: float | None = None) -> None:
        """Copy its log as it grows, so that there is one even if the lane removes the container."""
        if container.id not in self._logs:
            self._control.spawn(partial(self._read, container, self._open(container), True))
        elif restarted_after:
            self._control.spawn(
                partial(self._read, container, self._logs[container.id], True, restarted_after)
            )

    async def complete(self, container: Resource) -> None:
        """Read the whole log again, since following it ends with the first stop."""
        if followed := self._logs.get(container.id):
            await followed.aclose()
        await self._read(container, self._open(container), False)

    def show(self, container: Resource) -> None:
        log = self._logs.get(container.id)
        if log and (excerpt := log_excerpt(service_of(container), log.tail())):
            self._control.output.note(excerpt)

    async def close(self) -> None:
        for log in self._logs.values():
            await log.aclose()

    def _open(self, container: Resource) -> MaskedLog:
        spec, service = self._spec, service_of(container)
        if container.id not in self._names:
            taken = {*self._names.values(), *spec.lane.services}
            candidates = itertools.chain([service], (f"{service}-{number}" for number in itertools.count(2)))
            self._names[container.id] = next(name for name in candidates if name not in taken)
        spec.folder.mkdir(parents=True, exist_ok=True)
        self._logs[container.id] = spec.run.open_log(spec.folder / f"{self._names[container.id]}.log")
        return self._logs[container.id]

    async def _read(
        self, container: Resource, log: MaskedLog, follow: bool, since: float | None = None
    ) -> None:
        try:
            await read_log(self._engine, container.id, log.write, follow=follow, since=since)
        except EngineError as problem:
            log.note(str(problem))
