"""A lane's services as containers of its pod."""

import re
from contextlib import suppress
from functools import partial

import anyio

from dockerlanes.backends.kubernetes import entrypoint
from dockerlanes.backends.kubernetes.file_transfer import Files
from dockerlanes.backends.kubernetes.job import STATUS_LAG_SECONDS, PodJob
from dockerlanes.backends.kubernetes.start_groups import GroupMember, StartGroup, start_groups
from dockerlanes.backends.protocol import AttemptControl
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.clients.kubernetes import status
from dockerlanes.clients.kubernetes.api import Api, Json
from dockerlanes.clients.kubernetes.logs import Log
from dockerlanes.secrets.masking.log import MaskedLog
from dockerlanes.services import readiness
from dockerlanes.services.container import ServiceExit, Sink
from dockerlanes.services.supervisor import ServiceSupervisor
from dockerlanes.util.errors import EngineError, RefusedError

_CHECK_PAUSE_SECONDS = 0.1
_MEMORY_EVENTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
_LAST_LOG_SECONDS = 5.0


class Sidecars:
    def __init__(
        self, spec: AttemptSpec, control: AttemptControl, api: Api, job: PodJob, files: Files
    ) -> None:
        self.spec = spec
        self.control = control
        self.api = api
        self.job = job
        self._files = files
        self._probe_sent = False
        self._by_name = {
            member.name: _PodService(member, group.gate, self)
            for group in start_groups(spec.lane)
            for member in group.members
        }
        self._supervisor = ServiceSupervisor(
            spec.lane.services,
            self._by_name,
            control.spawn,
            spec.run.masker.text,
            spec.timeout,
            spec.run.options.max_log_size,
        )

    async def start(self, group: StartGroup) -> None:
        """Return once the group's services are ready and its gate runs."""

        async def send_probe() -> None:
            await self.job.shell_started(group.gate)
            if not self._probe_sent and any(each.service.ready.target for each in group.members):
                await self._files.send_probe(group.gate)
                self._probe_sent = True

        self.control.spawn(self._supervisor.raise_first_failure)
        if failure := await self._supervisor.start_group([each.name for each in group.members], send_probe):
            raise failure.as_error()

    async def confirm_alive(self) -> None:
        """Raise if a service has crashed. The pod's status may not show that yet."""
        for name, service in self._by_name.items():
            if not service.member.service.one_shot and (ended := await service.find_exit()):
                await self._supervisor.report_exit(name, ended)
            if failure := self._supervisor.failure:
                raise failure.as_error()

    async def close(self, *, read_logs: bool) -> None:
        async with anyio.create_task_group() as readers:
            for service in self._by_name.values() if read_logs else ():
                readers.start_soon(service.log_tail)
        for service in self._by_name.values():
            if service.log:
                await service.log.aclose()


class _PodService:
    """Implements `ServiceContainer`."""

    def __init__(self, member: GroupMember, gate: str, sidecars: Sidecars) -> None:
        self.member = member
        self.log: MaskedLog | None = None
        self._gate = gate
        self._sidecars = sidecars
        self._job = sidecars.job
        self._reader: Log | None = None

    async def image_config(self) -> Json:
        return self._sidecars.spec.built.pod_image(self.member.service.image).config

    async def start(self, on_output: Sink) -> None:
        await self._job.started(self.member.container)
        spec = self._sidecars.spec
        spec.folder.mkdir(parents=True, exist_ok=True)
        log = self.log = spec.run.open_log(spec.folder / f"{self.member.name}.log")

        def sink(chunk: bytes) -> None:
            log.write(chunk)
            on_output(chunk)

        self._reader = Log(self._sidecars.api, self._job.pod_name, self.member.container, sink, log.note)
        self._sidecars.control.spawn(self._reader.follow)

    async def wait(self) -> ServiceExit:
        ended = await self._job.state.until(partial(self._job.ending, self.member.container))
        # Services end with a pod that is taken away, and are not to blame.
        self._job.check_present()
        assert self._reader
        self._reader.stop()
        return _exit_of(ended)

    async def probe_command(self, target: tuple[int, str | None]) -> list[str]:
        return readiness.probe_command(entrypoint.PROBE, "127.0.0.1", target)

    async def run_check(self, command: list[str], on_output: Sink) -> bool:
        # The probe runs in the gate, which shares the service's network.
        container = self._gate if self.member.service.ready.target else self.member.container
        done = await self._job.execute("check a service", container, command, listener=on_output)
        if done.status is None:
            on_output(f"{done.output}\n".encode())
        if done.status != 0:
            await anyio.sleep(_CHECK_PAUSE_SECONDS)
        return done.status == 0

    async def log_tail(self) -> str:
        if not (self.log and self._reader):
            return ""
        with suppress(EngineError), anyio.move_on_after(_LAST_LOG_SECONDS):
            await self._reader.finish()
        return self.log.tail()

    async def find_exit(self) -> ServiceExit | None:
        """Ask the node whether the container has ended, or has lost a process for lack of memory."""
        job, container = self._job, self.member.container
        if not await job.answers(container):
            with anyio.move_on_after(STATUS_LAG_SECONDS):
                await job.state.until(partial(job.ending, container))
        job.check_present()
        if ended := job.ending(container):
            return _exit_of(ended)
        # The pod's status covers only process 1. An image may have no `cat`, and a node has one of the files.
        with suppress(RefusedError):
            done = await job.execute("read a service's memory events", container, ["cat", *_MEMORY_EVENTS])
            if re.search(r"^oom_kill [1-9]", done.output, re.MULTILINE):
                return ServiceExit(out_of_memory=True)
        return None


def _exit_of(ended: Json) -> ServiceExit:
    return ServiceExit(
        ended["exitCode"], status.ran_out_of_memory(ended), start_error=status.start_failure(ended)
    )
