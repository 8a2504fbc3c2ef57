"""Runs a lane on the host."""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from dockerlanes.errors import DockerlanesError, SetupError
from dockerlanes.runners import artifacts
from dockerlanes.runners.attempt import Attempt
from dockerlanes.runners.processes import Host, HostProcess
from dockerlanes.runners.protocol import Exit
from dockerlanes.store.layout import remove_tree

if TYPE_CHECKING:
    from dockerlanes.runners.compose import Stack
    from dockerlanes.runners.services import Services


class LaneHost(Host):
    """The host commands of an attempt (`prepare`, a host lane's `run`, `cleanup`), and the folders they share."""

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self.attempt = attempt
        self.artifacts: Path | None = None
        self._private: Path | None = None
        self._local: dict[str, str] = {}

    def private_folder(self) -> Path:
        if not self._private:
            self._private = self.attempt.run.claim.private_folder() / str(self.attempt.serial)
            self._private.mkdir()
        return self._private

    def variables(self) -> dict[str, str]:
        """Makes the attempt's folders on first use."""
        attempt, lane, claim = self.attempt, self.attempt.lane, self.attempt.run.claim
        if not self.artifacts:
            self.artifacts = claim.folder / f"{attempt.serial}-artifacts"
            self.artifacts.mkdir()
            self._local["LANE_ARTIFACTS"] = str(self.artifacts)
            if lane.cache:
                cache = claim.store.caches / lane.cache
                claim.use(str(cache))
                cache.mkdir(parents=True, exist_ok=True)
                self._local["LANE_CACHE"] = str(cache)
            if attempt.has_home and not lane.image:
                self._local |= self._make_home()
        return attempt.environment(self._local, self._own_package)

    def folders(self) -> list[Path]:
        return [folder for folder in (self.artifacts, self._private) if folder]

    async def close(self) -> None:
        await super().close()
        if self._private:
            for place in self.attempt.login_places:
                login = self._private / "home" / place
                with suppress(OSError):
                    if login.is_file():
                        with login.open("rb") as file:
                            self.attempt.conceal_login(file)
            await anyio.to_thread.run_sync(remove_tree, self._private)

    def _own_package(self, name: str) -> str:
        """A copy, so that no lane can change what the others test."""
        copy = self.private_folder() / "packages" / name
        if not copy.exists():
            shutil.copytree(self.attempt.run.packages[name], copy, symlinks=True)
        return str(copy)

    def _make_home(self) -> dict[str, str]:
        attempt, home = self.attempt, self.private_folder() / "home"
        if attempt.home_template:
            shutil.copytree(attempt.home_template, home, symlinks=True)
        home.mkdir(exist_ok=True)
        home.chmod(0o700)
        for place, source in attempt.home_files.items():
            (home / place).parent.mkdir(parents=True, exist_ok=True)
            (home / place).unlink(missing_ok=True)
            shutil.copy(source, home / place)
        folders = {"CONFIG": ".config", "CACHE": ".cache", "DATA": ".local/share", "STATE": ".local/state"}
        return {
            "HOME": str(home),
            **{f"XDG_{kind}_HOME": str(home / path) for kind, path in folders.items()},
            # Its contexts, certificates and plugins are how `docker` finds the engine.
            "DOCKER_CONFIG": os.environ.get("DOCKER_CONFIG") or str(Path("~/.docker").expanduser()),
        }


@asynccontextmanager
async def host_lane(host: LaneHost) -> AsyncIterator["HostLane"]:
    attempt, services, stack = host.attempt, None, None
    async with AsyncExitStack() as exits:
        if attempt.lane.services:
            from dockerlanes.runners.services import services_of

            services = await exits.enter_async_context(services_of(attempt))
        if attempt.lane.compose:
            from dockerlanes.runners.compose import stack_of

            stack = await exits.enter_async_context(stack_of(attempt, host))
        lane = HostLane(host, services, stack)
        yield lane
        try:
            await lane.collect()
        except (DockerlanesError, OSError) as problem:
            attempt.fault(problem)


class HostLane:
    def __init__(self, host: LaneHost, services: "Services | None", stack: "Stack | None") -> None:
        self._host = host
        self._attempt = host.attempt
        self._services = services
        self._stack = stack
        root, workdir = self._attempt.run.registry.root, self._attempt.lane.workdir
        self._workdir = root / workdir if workdir else root
        self._older: set[artifacts.Stamp] = set()
        self._process: HostProcess | None = None

    async def start(self) -> None:
        attempt, lane = self._attempt, self._attempt.lane
        if self._services:
            await self._services.start()
        attempt.begin()
        if lane.workdir and not self._workdir.is_dir():
            raise SetupError(f"workdir: {self._workdir} is not a folder")
        addresses = await self._services.addresses() if self._services else {}
        stack_variables = {}
        if self._stack:
            stack_variables = await self._stack.start(self._host.variables())
            addresses |= self._stack.addresses
        attempt.addresses = addresses
        if lane.artifacts:
            self._older = await anyio.to_thread.run_sync(artifacts.host_stamps, self._workdir, lane.artifacts)
        self._process = self._host.spawn(lane.run, self._host.variables() | stack_variables, self._workdir)

    async def wait(self) -> Exit:
        assert self._process
        return await self._process.wait()

    async def stop(self, *, force: bool) -> None:
        assert self._process
        await self._process.stop(force=force)

    async def collect(self) -> None:
        attempt = self._attempt
        if self._process and self._services:
            await self._services.confirm_alive()
        if self._process and attempt.lane.artifacts:
            await anyio.to_thread.run_sync(
                artifacts.copy_written, self._workdir, attempt.lane.artifacts, self._older, attempt.inbox
            )
