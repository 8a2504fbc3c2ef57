"""Runs a lane on the host, beside its services and its Compose project."""

from typing import TYPE_CHECKING

from dockerlanes.backends.host.processes import HostProcess, ProcessGroup
from dockerlanes.backends.host.workspace import HostWorkspace
from dockerlanes.backends.protocol import AttemptControl, AttemptOutput, Exit, Teardown
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.util.errors import DockerlanesError, SetupError

if TYPE_CHECKING:
    from dockerlanes.backends.docker.backend import DockerBackend


class HostRunner:
    def __init__(
        self,
        spec: AttemptSpec,
        control: AttemptControl,
        docker: "DockerBackend | None",
        processes: ProcessGroup,
        workspace: HostWorkspace,
    ) -> None:
        self._spec = spec
        self._control = control
        self._processes = processes
        self._workspace = workspace
        self._process: HostProcess | None = None
        self._services, self._stack = None, None
        if docker and spec.lane.services:
            from dockerlanes.backends.docker.services import Services

            self._services = Services(spec, control, docker)
        if docker and spec.lane.compose:
            from dockerlanes.backends.docker.compose.stack import Stack

            self._stack = Stack(spec, control, docker, processes)

    async def start(self) -> dict[str, str]:
        spec, lane, workspace = self._spec, self._spec.lane, self._workspace
        if self._services:
            self._control.spend_on("services")
            await self._services.start()
        self._control.begin()
        if spec.hold:
            spec = await spec.hold(spec)
        workdir = spec.run.registry.root / lane.workdir if lane.workdir else None
        if workdir and not workdir.is_dir():
            raise SetupError(f"workdir: {workdir} is not a folder")
        self._control.spend_on("copying")
        await workspace.open()
        await workspace.watch()
        self._control.spend_on("services" if self._services or self._stack else "starting")
        addresses = await self._services.addresses() if self._services else {}
        if self._stack:
            try:
                await self._stack.start(spec.environment(workspace.place(), None))
            finally:
                workspace.compose_variables = self._stack.variables
            addresses |= self._stack.addresses
        if self._stack or lane.prepare:
            await workspace.collect("prepare")
        variables = spec.environment(workspace.place(), addresses) | workspace.compose_variables
        self._control.spend_on("command")
        self._process = self._processes.spawn(spec.command, variables, workdir, interactive=spec.interactive)
        return addresses

    async def wait(self) -> Exit:
        assert self._process
        return await self._process.wait()

    async def stop(self, *, force: bool) -> None:
        assert self._process
        await self._process.stop(force=force)

    async def check_services(self) -> None:
        if self._services:
            await self._services.confirm_alive()

    async def collect(self) -> AttemptOutput:
        try:
            if self._process:
                await self._workspace.collect("run")
            return AttemptOutput(problem_if_passed=await self._stack.first_crash() if self._stack else None)
        except (DockerlanesError, OSError) as problem:
            return AttemptOutput(problem=problem)

    async def close(self, teardown: Teardown) -> str | None:
        commands = None
        try:
            if self._stack:
                await self._stack.close(teardown)
        finally:
            if self._services:
                commands = await self._services.close(teardown)
        return commands
