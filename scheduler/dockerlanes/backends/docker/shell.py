"""Runs a script in a lane's container on the user's terminal, while the container itself only waits."""

import os
from dataclasses import replace

from dockerlanes.backends.activity import HostCommands
from dockerlanes.backends.docker.backend import DockerBackend
from dockerlanes.backends.docker.runner import ContainerRunner
from dockerlanes.backends.protocol import AttemptControl, Exit, Process
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.util.errors import RefusedError, SetupError


class ShellRunner(ContainerRunner):
    _client: Process

    def __init__(
        self, spec: AttemptSpec, control: AttemptControl, backend: DockerBackend, processes: HostCommands
    ) -> None:
        idle = spec.lane.model_copy(update={"run": "sleep 2147483647"})
        super().__init__(replace(spec, lane=idle), control, backend)
        self._processes = processes
        self._script = spec.lane.command

    async def start(self) -> dict[str, str]:
        addresses = await super().start()
        if not await self._can_wait():
            raise SetupError("a shell needs sh and sleep, and the lane's image lacks one of them")
        flags = "-it" if os.isatty(0) and os.isatty(1) else "-i"
        self._client = self._processes.spawn(
            f'exec docker exec {flags} "$CONTAINER" sh -c "$SCRIPT"',
            {"CONTAINER": self._container.name, "SCRIPT": self._script, "DOCKER_CLI_HINTS": "false"},
            interactive=True,
        )
        return addresses

    async def _can_wait(self) -> bool:
        try:
            return await self._container.execute(["sh", "-c", "command -v sleep"], lambda _: None) == 0
        except RefusedError:
            # It has ended already.
            return False

    async def wait(self) -> Exit:
        return await self._client.wait()

    async def stop(self, *, force: bool) -> None:
        if force:
            await self._client.stop(force=True)
        else:
            # The client puts the terminal back when its container ends.
            await super().stop(force=True)
