"""Runs a script in a lane's container on the user's terminal, while the container itself only waits."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from dockerlanes.engine.client import RefusedError
from dockerlanes.errors import SetupError
from dockerlanes.runners.attended import Attended
from dockerlanes.runners.container import ContainerLane, container_lane
from dockerlanes.runners.host import LaneHost
from dockerlanes.runners.processes import HostProcess
from dockerlanes.runners.protocol import Exit

_WAIT = "sleep 2147483647"


@asynccontextmanager
async def entered_container(host: LaneHost) -> AsyncIterator["EnteredContainer"]:
    attempt, script = host.attempt, host.attempt.lane.command
    attempt.lane = attempt.lane.model_copy(update={"run": _WAIT})
    async with container_lane(attempt) as lane:
        yield EnteredContainer(host, lane, script)


class EnteredContainer:
    def __init__(self, host: LaneHost, lane: ContainerLane, script: str) -> None:
        self._host = host
        self._lane = lane
        self._script = script
        self._client: HostProcess | None = None

    async def start(self) -> None:
        await self._lane.start()
        if not await self._can_wait():
            raise SetupError("a shell needs sh and sleep, and the lane's image lacks one of them")
        flags = "-it" if os.isatty(0) and os.isatty(1) else "-i"
        self._client = self._host.spawn(
            Attended(f'exec docker exec {flags} "$CONTAINER" sh -c "$SCRIPT"'),
            {"CONTAINER": self._lane.container.name, "SCRIPT": self._script, "DOCKER_CLI_HINTS": "false"},
        )

    async def _can_wait(self) -> bool:
        try:
            return await self._lane.container.execute(["sh", "-c", "command -v sleep"], lambda _: None) == 0
        except RefusedError:
            # It has ended already.
            return False

    async def wait(self) -> Exit:
        assert self._client
        return await self._client.wait()

    async def stop(self, *, force: bool) -> None:
        assert self._client
        # The client puts the terminal back when its container ends.
        await (self._client if force else self._lane).stop(force=True)
