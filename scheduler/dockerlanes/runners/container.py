"""Runs a lane in a container."""

import posixpath
import tarfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from dockerlanes import tree
from dockerlanes.engine.client import Json
from dockerlanes.engine.containers import Container
from dockerlanes.engine.images import create_volume
from dockerlanes.errors import DockerlanesError, EngineError
from dockerlanes.runners import artifacts, launch, staging
from dockerlanes.runners.attempt import Attempt
from dockerlanes.runners.dock import Dock
from dockerlanes.runners.protocol import Exit
from dockerlanes.runners.services import Services, services_of
from dockerlanes.store.claims import PROJECT_LABEL, checkout


@asynccontextmanager
async def container_lane(attempt: Attempt) -> AsyncIterator["ContainerLane"]:
    async with services_of(attempt) as services:
        lane = ContainerLane(attempt, await attempt.run.dock(), services)
        try:
            yield lane
        finally:
            with anyio.CancelScope(shield=True):
                await lane.close()


class ContainerLane:
    def __init__(self, attempt: Attempt, dock: Dock, services: Services) -> None:
        self.container = Container(dock.engine, attempt.key)
        self._attempt = attempt
        self._dock = dock
        self._services = services
        self._workdir = "/"
        self._older: set[artifacts.Stamp] = set()
        self._config: Json = {}

    async def start(self) -> None:
        attempt, dock = self._attempt, self._dock
        await self._services.start()
        async with dock.starts:
            attempt.begin()
            config = self._config = await self._configure()
            # Each archive in or out costs a sixth of a short lane, and root's shell can do without both.
            is_root = (await launch.user_of(dock, config)).partition(":")[0] in ("0", "root")
            bare = is_root and isinstance(attempt.lane.run, str) and not staging.brings_files(attempt)
            config["Entrypoint"] = staging.command_line(attempt.lane.run, own_artifacts=bare)
            await launch.create(self.container, config)
            if not bare:
                await launch.copy_in(dock, self.container, config, lambda packer: packer.add_lane(attempt))
            await self._note_older_files()
            await self.container.start(attempt.output.write, attempt.output.note)
        dock.meter.watch(self.container, attempt)

    async def wait(self) -> Exit:
        state = await self.container.wait()
        if state["ExitCode"] == 127 and "exec sh failed" in self._attempt.output.tail():
            self._attempt.output.note("the image has no sh; write `run` as a list of arguments")
        return Exit(state["ExitCode"], bool(state.get("OOMKilled")))

    async def stop(self, *, force: bool) -> None:
        await self.container.signal("KILL" if force else "TERM")

    async def close(self) -> None:
        attempt = self._attempt
        self._dock.meter.forget(self.container)
        try:
            if self.container.started:
                await self._services.confirm_alive()
                await self._collect()
        except (DockerlanesError, OSError) as problem:
            attempt.fault(problem)
        # What cannot be removed now is tried again, and reported, when the run ends.
        with suppress(EngineError):
            if not attempt.kept:
                await self.container.remove()
            elif self.container.started and isinstance(attempt.lane.run, str):
                # With this mark its shell only sleeps, so that it can be entered.
                self.container.detach()
                await launch.copy_in(
                    self._dock,
                    self.container,
                    self._config,
                    lambda packer: packer.add_folder(staging.KEPT_MARK),
                )
                await self.container.restart()

    async def _configure(self) -> Json:
        attempt, lane = self._attempt, self._attempt.lane
        assert lane.image
        attempt.addresses = await self._services.addresses()
        # Docker's init then passes TERM on to the whole group, as on the host.
        env = {"TINI_KILL_PROCESS_GROUP": "1"} | staging.lane_environment(attempt)
        config = launch.container_config(self._dock, attempt, lane, lane.image, env, self._services.network())
        config |= {"Cmd": [], "Healthcheck": {"Test": ["NONE"]}}
        # For `docker stop` and an engine that shuts down: on TERM a lane might exit 0 and seem to have passed.
        config["StopSignal"] = "SIGKILL"
        config["HostConfig"]["Init"] = lane.init is not False
        if lane.cache:
            project = checkout(attempt.run.registry.root)
            volume = f"dockerlanes-{project}-cache-{lane.cache}"
            attempt.run.claim.use(volume)
            await create_volume(self._dock.engine, volume, {PROJECT_LABEL: project})
            config["HostConfig"]["Mounts"].append(
                {"Type": "volume", "Source": volume, "Target": staging.CACHE}
            )
        return config

    async def _note_older_files(self) -> None:
        """What the image or `copy` brought must not pass for the attempt's own artifacts."""
        if patterns := self._attempt.lane.artifacts:
            image = await self._dock.image(self._config["Image"])
            self._workdir = self._config["WorkingDir"] or image["Config"].get("WorkingDir") or "/"
            for root in artifacts.download_roots(patterns):
                if archive := await self.container.get(self._in_workdir(root)):
                    with archive:
                        self._older |= await anyio.to_thread.run_sync(artifacts.stamps_in, archive, root)

    async def _collect(self) -> None:
        inbox, patterns = self._attempt.inbox, self._attempt.lane.artifacts
        for place in self._attempt.login_places:
            if archive := await self.container.get(f"{staging.HOME}/{place}"):
                with archive, tarfile.open(fileobj=archive) as tar:
                    if (login := tar.next()) and login.isfile() and (file := tar.extractfile(login)):
                        self._attempt.conceal_login(file)
        if archive := await self.container.get(staging.ARTIFACTS):
            with archive:
                await anyio.to_thread.run_sync(artifacts.unpack, archive, inbox)
        for root in artifacts.download_roots(patterns):
            if archive := await self.container.get(self._in_workdir(root)):
                with archive:
                    wanted = tree.matcher(patterns)
                    await anyio.to_thread.run_sync(
                        artifacts.unpack, archive, inbox, root, wanted, self._older
                    )

    def _in_workdir(self, root: str) -> str:
        return posixpath.normpath(posixpath.join(self._workdir, root))
