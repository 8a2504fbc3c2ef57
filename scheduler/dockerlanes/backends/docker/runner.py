"""Runs a lane in a container."""

import posixpath
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import datetime

import anyio

from dockerlanes.backends import artifacts, container_files
from dockerlanes.backends.docker import caches, launch
from dockerlanes.backends.docker.backend import DockerBackend
from dockerlanes.backends.docker.downloads import Downloads
from dockerlanes.backends.docker.services import Services
from dockerlanes.backends.outputs import unpack_output
from dockerlanes.backends.protocol import AttemptControl, AttemptOutput, Exit, Teardown
from dockerlanes.backends.spec import AttemptSpec, archived_secrets
from dockerlanes.clients.docker.client import Json
from dockerlanes.clients.docker.containers import Container
from dockerlanes.inputs.mounts import is_within
from dockerlanes.model.results import Task
from dockerlanes.util.errors import DockerlanesError, SetupError


class ContainerRunner:
    def __init__(self, spec: AttemptSpec, control: AttemptControl, backend: DockerBackend) -> None:
        self._spec = spec
        self._control = control
        self._backend = backend
        self._container = Container(backend.engine, spec.key)
        self._services = Services(spec, control, backend)
        self._folder = container_files.lane_folder(spec.lane)
        self._cache = f"{self._folder}/cache"
        self._volume: str | None = None
        self._in_workdir: Downloads | None = None
        # Needed only where a mount brings older files into $LANE_ARTIFACTS.
        self._in_artifacts: Downloads | None = None
        self._config: Json = {}
        self._stamps: set[artifacts.Stamp] = set()
        # The `copied` of the last archive that was sent.
        self._sent: dict[str, str] | None = None
        # The container is started ahead, and its shell waits for a line before it runs the command.
        self._waits_inside = False
        self._waits_since = 0.0
        # The seconds that it waited so, or None if they cannot be told: a machine may sleep while it is held.
        self._waited: float | None = None if spec.hold else 0
        self._has_command = False

    async def start(self) -> dict[str, str]:
        lane, starts = self._spec.lane, self._backend.starts
        if lane.services:
            self._control.spend_on("services")
        # A service may yet write what the lane mounts or copies.
        is_early = bool(lane.services) and not lane.mounts
        is_early &= all(mount.read_only for each in lane.services.values() for mount in each.all_mounts)
        await self._services.start(self._create_beside_services if is_early else None)
        self._control.spend_on("starting")
        async with starts:
            if not is_early:
                await self._create(self._control.spend_on, ahead=bool(self._spec.hold))
            if not (self._spec.hold or self._waits_inside):
                await self._start_command()
        if self._spec.hold:
            await self._catch_up(await self._held(self._spec.hold))
        if not self._has_command:
            await self._start_command()
        return await self._services.addresses()

    async def _create_beside_services(self) -> None:
        async with self._backend.starts:
            await self._create(lambda _: None, ahead=True)

    async def _create(self, spend_on: Callable[[Task], None], *, ahead: bool = False) -> None:
        """Create the container and fill it. If that is `ahead` of its command, and its shell can wait, start it."""
        spec, lane = self._spec, self._spec.lane
        config = self._config = await self._configure()
        # Each archive in or out costs a sixth of a short lane, and root's shell can do without both.
        is_root = (await launch.user_of(self._backend, config)).partition(":")[0] in ("0", "root")
        has_files = lane.mounts or spec.hold or container_files.brings_files(spec)
        bare = is_root and isinstance(lane.run, str) and not has_files
        own_artifacts = bare or (is_root and bool(spec.hold) and not lane.mounts)
        config["Entrypoint"] = container_files.command_line(
            spec.command, self._folder, own_artifacts=own_artifacts
        )
        # A running container would not see that a mounted path outside the project was replaced.
        sees_changes = all(mount.in_project or not mount.is_path for mount in lane.all_mounts)
        self._waits_inside = ahead and isinstance(lane.run, str) and not lane.tty and sees_changes
        if self._waits_inside:
            config["Entrypoint"] = container_files.after_input(config["Entrypoint"], self._folder)
            config["OpenStdin"] = True
        await launch.create(self._container, config)
        if not bare:
            spend_on("copying")
            await self._send_files()
        if self._waits_inside:
            await self._container.start(self._control.output.write, self._control.output.note)
            self._waits_since = time.monotonic()

    async def _send_files(self, variables: Mapping[str, str] | None = None) -> None:
        """Send the files that the container does not have yet, and the `variables` for a shell that waits."""
        spec, backend, container, config = self._spec, self._backend, self._container, self._config
        # While the attempt is held, another run may use the cache.
        volume = None if spec.hold else self._volume
        if volume:
            owner = await launch.owner_of(backend, container, config)
            if not await caches.hand_over(backend, spec, config["Image"], volume, owner):
                self._control.output.note("the image's chown could not give the cache to the lane's user")

        def fill(packer: container_files.Packer) -> None:
            packer.add_lane(spec, self._sent)
            self._sent = packer.copied
            if variables is not None:
                packer.add_variables(variables, self._folder)

        self._stamps |= await launch.copy_in(
            backend, container, config, fill, [self._cache] if volume else []
        )

    async def _held(self, hold: Callable[[AttemptSpec], Awaitable[AttemptSpec]]) -> AttemptSpec:
        held = anyio.CancelScope()

        async def raise_if_stopped() -> None:
            with held:
                await self._container.wait()
                raise SetupError("the container stopped before its command had started")

        if self._waits_inside:
            self._control.spawn(raise_if_stopped)
        try:
            return await hold(self._spec)
        finally:
            held.cancel()

    async def _catch_up(self, spec: AttemptSpec) -> None:
        """Give a container that was filled ahead what has changed since. If that cannot be done, replace it."""
        before, self._spec = await self._environment(), spec
        changed = dict((await self._environment()).items() - before.items())
        self._control.spend_on("copying")
        can_set = all(self._waits_inside and name.isidentifier() and name.isascii() for name in changed)
        now = await anyio.to_thread.run_sync(container_files.copied_paths, spec)
        if can_set and self._sent is not None and self._sent.keys() <= now:
            await self._send_files(changed if self._waits_inside else None)
            return
        await self._container.remove()
        self._container, self._sent = Container(self._backend.engine, spec.key), None
        await self._create(self._control.spend_on)

    async def _start_command(self) -> None:
        await self._note_older_files(self._stamps)
        self._control.spend_on("starting")
        if self._waits_inside:
            if self._waited is not None:
                self._waited = time.monotonic() - self._waits_since
            await self._container.send_line()
        else:
            self._waited = 0
            await self._container.start(self._control.output.write, self._control.output.note)
        self._has_command = True

    async def wait(self) -> Exit:
        state = await self._container.wait()
        if state["ExitCode"] == 127 and "exec sh failed" in self._control.output.tail():
            self._control.output.note("the image has no sh; write `run` as a list of arguments")
        ran = datetime.fromisoformat(state["FinishedAt"]) - datetime.fromisoformat(state["StartedAt"])
        return Exit(
            state["ExitCode"],
            bool(state.get("OOMKilled")),
            None if self._waited is None else ran.total_seconds() - self._waited,
        )

    async def stop(self, *, force: bool) -> None:
        await (self._container.signal("KILL") if force else self._container.terminate_all())

    async def check_services(self) -> None:
        await self._services.confirm_alive()

    async def collect(self) -> AttemptOutput:
        try:
            if self._has_command:
                await self._fetch_files()
        except (DockerlanesError, OSError) as problem:
            return AttemptOutput(problem)
        return AttemptOutput()

    async def close(self, teardown: Teardown) -> str | None:
        async def close_own() -> None:
            # What cannot be removed now is tried again, and reported, when the run ends.
            with suppress(DockerlanesError):
                keep = teardown.keep and self._has_command
                await (self._restart_idle() if keep else self._container.remove())

        return await self._services.close(teardown, close_own)

    async def _restart_idle(self) -> None:
        """Start the container again with a folder that makes its shell only sleep, so that it can be entered."""
        container, flag = self._container, f"{self._folder}/kept"
        if isinstance(self._spec.lane.run, str):
            container.detach()
            await launch.copy_in(
                self._backend, container, self._config, lambda packer: packer.add_folder(flag)
            )
            await container.restart()

    async def _environment(self) -> dict[str, str]:
        return container_files.lane_environment(
            self._spec, self._control.begin(), await self._services.addresses()
        )

    async def _configure(self) -> Json:
        spec, lane = self._spec, self._spec.lane
        assert lane.image
        # Docker's init then passes TERM on to the whole group, as on the host.
        env = {} if self._backend.engine.is_podman else {"TINI_KILL_PROCESS_GROUP": "1"}
        env |= await self._environment()
        config = launch.container_config(
            self._backend, spec, lane, lane.image, env, self._services.layout.host_config()
        )
        config |= {"Cmd": [], "Healthcheck": {"Test": ["NONE"]}}
        # For `docker stop` and an engine that shuts down: on TERM a lane might exit 0 and seem to have passed.
        config["StopSignal"] = "SIGKILL"
        config["HostConfig"]["Init"] = lane.init is not False
        if lane.cache:
            self._volume = await caches.cache_volume(self._backend, spec)
            config["HostConfig"]["Mounts"].append(
                {"Type": "volume", "Source": self._volume, "Target": self._cache}
            )
        return config

    async def _note_older_files(self, copied: set[artifacts.Stamp]) -> None:
        """Note what the image, a mount or `copy` brought, which must not pass for the attempt's own artifacts."""
        lane, folder = self._spec.lane, f"{self._folder}/artifacts"
        if not (lane.artifacts or lane.mounts):
            return
        image = (await self._backend.image(self._config["Image"]))["Config"]
        mounts = {
            posixpath.normpath(f"/{path.lstrip('/')}"): {"Type": "volume"}
            for path in image.get("Volumes") or ()
        }
        mounts |= await launch.real_mounts(self._container, self._config)
        if any(is_within(target, folder) or is_within(folder, target) for target in mounts):
            self._in_artifacts = Downloads(self._container, folder, ["."], mounts)
            await self._in_artifacts.begin()
        if lane.artifacts:
            workdir = self._config["WorkingDir"] or image.get("WorkingDir") or "/"
            left_out = None if is_within(workdir, self._folder) else self._folder
            self._in_workdir = Downloads(self._container, workdir, lane.artifacts, mounts, left_out)
            await self._in_workdir.begin(copied)

    async def _fetch_files(self) -> None:
        spec = self._spec
        for place in spec.login_places:
            if login := await self._container.get(f"{self._folder}/home/{place}"):
                with login:
                    self._control.add_secrets(await anyio.to_thread.run_sync(archived_secrets, login))
        if self._in_artifacts:
            await self._in_artifacts.collect(spec.inbox("container"), spec.inbox("touched"))
        elif archive := await self._container.get(f"{self._folder}/artifacts"):
            with archive:
                await anyio.to_thread.run_sync(artifacts.unpack, archive, spec.inbox("container"))
        if self._in_workdir:
            await self._in_workdir.collect(spec.inbox("run"), spec.inbox("touched"))
        if spec.output_is_wanted and (output := await self._container.get(f"{self._folder}/output")):
            with output:
                await anyio.to_thread.run_sync(unpack_output, output, spec.run.outputs.draft(spec.serial))
