"""Starts a lane's services in order, waits until they are ready, and reports the first that fails."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import anyio

from dockerlanes.registry.lanes import Service
from dockerlanes.services.container import ServiceContainer, ServiceExit
from dockerlanes.services.readiness import Check
from dockerlanes.util.concurrency import Broadcast, StartTask
from dockerlanes.util.durations import format_duration
from dockerlanes.util.errors import DockerlanesError, EngineLostError, SetupError, StoreError

_SHOWN_LOG_LINES = 40
_EXIT_LAG_SECONDS = 1.0


@dataclass(frozen=True)
class ServiceFailure:
    service: str
    cause: DockerlanesError | OSError
    log_tail: str

    def as_error(self) -> DockerlanesError | OSError:
        """Name the service, and attach the end of its log as a note, unless the cause lies elsewhere."""
        if isinstance(self.cause, OSError | StoreError) or getattr(self.cause, "blameless", False):
            return self.cause
        kind = EngineLostError if isinstance(self.cause, EngineLostError) else SetupError
        error = kind(f"service {self.service}: {self.cause}")
        if excerpt := log_excerpt(self.service, self.log_tail):
            error.add_note(excerpt)
        return error


def log_excerpt(service: str, log_tail: str) -> str:
    """Quote the last lines of a service's log, for the lane's own log. An empty log gives no text."""
    lines = log_tail.splitlines()[-_SHOWN_LOG_LINES:]
    return "\n".join([f"the log of service {service} ends:", *lines]) if lines else ""


def time_limit(service: Service, lane_timeout: float) -> float:
    """Return how long a service may take to be ready. By default a one-shot may take as long as the lane."""
    ready = service.ready
    if service.one_shot and "timeout" not in ready.model_fields_set:
        return max(lane_timeout, ready.timeout)
    return ready.timeout


@dataclass
class ServiceSupervisor:
    """Watches each service from its start until the tasks that it gives to `spawn` are cancelled."""

    services: Mapping[str, Service]
    containers: Mapping[str, ServiceContainer]
    spawn: StartTask
    mask: Callable[[str], str]
    lane_timeout: float
    max_log_size: int

    def __post_init__(self) -> None:
        self.ready: set[str] = set()
        self.failure: ServiceFailure | None = None
        self._checks: dict[str, Check] = {}
        self._exited: set[str] = set()
        self._changed = Broadcast()

    async def start_all(self) -> ServiceFailure | None:
        """Start each service once those in its `after` are ready. Return when all are ready or one fails."""

        async def start(name: str) -> None:
            if not (await self._until_ready(self.services[name].after) or await self._start(name)):
                await self._check(name)

        for name in self.services:
            self.spawn(partial(start, name))
        return await self._until_ready(self.services)

    async def start_group(
        self, names: Sequence[str], before_checks: Callable[[], Awaitable[None]]
    ) -> ServiceFailure | None:
        """Start these one by one, as a pod does, and then check them together."""
        for name in names:
            if failure := await self._start(name):
                return failure
        await before_checks()
        for name in names:
            self.spawn(partial(self._check, name))
        return await self._until_ready(names)

    async def raise_first_failure(self) -> None:
        """Wait for a service to fail, and raise that. As a task beside the lane, it ends the attempt."""
        raise (await self._changed.until(lambda: self.failure)).as_error()

    async def report_exit(self, name: str, ended: ServiceExit) -> None:
        """Fail the service if this exit is a crash. A backend calls it for those that `wait` cannot show."""
        if ended.out_of_memory or not (ended.requested or self.services[name].one_shot):
            self._exited.add(name)
            when = "while the lane ran" if name in self.ready else "before it was ready"
            await self.report_error(name, SetupError(ended.describe(when)))

    async def report_error(self, name: str, cause: DockerlanesError | OSError) -> None:
        """Fail the service. Only the first failure counts, since later ones usually follow from it."""
        log_tail = await self.containers[name].log_tail()
        if not self.failure:
            self.failure = ServiceFailure(name, cause, log_tail)
            self._changed.notify()

    async def _until_ready(self, names: Iterable[str]) -> ServiceFailure | None:
        await self._changed.until(lambda: self.failure or self.ready.issuperset(names))
        return self.failure

    async def _start(self, name: str) -> ServiceFailure | None:
        """Start a service, and run a one-shot to its end."""
        service, container = self.services[name], self.containers[name]
        try:
            self._checks[name] = Check(service.ready, await container.image_config(), self.max_log_size)
            await container.start(self._checks[name].add_service_output)
            if service.one_shot:
                await self._run_one_shot(name)
            else:
                self.spawn(partial(self._watch, name))
        except (DockerlanesError, OSError) as problem:
            await self.report_error(name, problem)
        return self.failure

    async def _run_one_shot(self, name: str) -> None:
        limit = time_limit(self.services[name], self.lane_timeout)
        with anyio.move_on_after(limit):
            ended = await self.containers[name].wait()
            if ended.status or ended.out_of_memory:
                raise SetupError(ended.describe("and a one-shot service must exit 0"))
            return
        raise SetupError(f"did not end within {format_duration(limit)}")

    async def _watch(self, name: str) -> None:
        try:
            await self.report_exit(name, await self.containers[name].wait())
        except (DockerlanesError, OSError) as problem:
            await self.report_error(name, problem)

    async def _check(self, name: str) -> None:
        """Wait until a service is ready. If it exits meanwhile, `_watch` has the better thing to report."""
        check, problem = self._checks[name], None
        with anyio.move_on_after(check.timeout) as timer:
            try:
                await self._until_check_passes(name)
            except (DockerlanesError, OSError) as error:
                problem = error
                # A check also breaks when its service has just exited, and that news may come later.
                await anyio.sleep(0 if isinstance(error, EngineLostError) else _EXIT_LAG_SECONDS)
        if name in self._exited:
            return
        if problem or timer.cancelled_caught:
            await self.report_error(name, problem or SetupError(check.timeout_message(self.mask)))
        else:
            self.ready.add(name)
            self._changed.notify()

    async def _until_check_passes(self, name: str) -> None:
        service, container, check = self.services[name], self.containers[name], self._checks[name]
        if service.one_shot:
            return
        target = service.ready.target
        probe = await container.probe_command(target) if target else None
        if service.ready.log:
            await check.until_logged()
        elif probe or check.command:
            await check.until_passed(
                lambda: container.run_check(probe or check.command, check.add_check_output)
            )
