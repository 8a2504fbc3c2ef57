"""Labels or records what a host command creates in Docker, as its requests pass through the proxy."""

import json
import os
import re
import secrets
from collections.abc import Awaitable, Callable, Container
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

import anyio
import anyio.from_thread
import anyio.lowlevel

from dockerlanes.backends.docker import ownership
from dockerlanes.backends.docker.container_mounts import (
    anonymous_volumes,
    inspect_if_present,
    mount_sources,
    writable_mounts,
)
from dockerlanes.backends.docker.data_in_use import refuse_data_in_use
from dockerlanes.backends.docker.script_logs import ContainerLogs
from dockerlanes.backends.docker.unlabelled_resources import Notes, ProxiedJob
from dockerlanes.backends.spec import mounted_secrets
from dockerlanes.clients.docker import sweep
from dockerlanes.clients.docker.client import Engine, Json
from dockerlanes.clients.docker.endpoint import ADDRESS_VARIABLES, USUAL_SOCKET, Endpoint
from dockerlanes.clients.docker.machine import sees, shares_socket
from dockerlanes.clients.docker.relay import HookError, InUseError, Request
from dockerlanes.secrets.env_file import dotenv_pairs
from dockerlanes.secrets.masking.extraction import configured_secrets
from dockerlanes.store.run_lock import JOB_LABEL, OWNER_LABEL
from dockerlanes.util.errors import DockerlanesError, SetupError

# What Compose puts on each kind, beside the project's name.
_COMPOSE_LABELS = (ownership.COMPOSE_ONE_OFF_LABEL, "com.docker.compose.network", "com.docker.compose.volume")
_COMPOSE_FOLDER_LABEL = "com.docker.compose.project.working_dir"
_NAMES_AN_IMAGE = re.compile(r"/build|/grpc|/commit|/images/.+|\*")
_CONTAINER = re.compile(r"/containers/(.+?)(/start)?")
# All lanes share a buildx builder, whichever of them starts it.
_BUILDER_PREFIX = "buildx_buildkit_"
# Testcontainers leaves these volumes to its reaper, which goes with the attempt before it can act.
_TESTCONTAINERS_SESSIONS = {"org.testcontainers.sessionId", "org.testcontainers.session-id"}


class Labeller:
    def __init__(
        self, job: ProxiedJob, socket_path: str, endpoint: Endpoint, loop: anyio.lowlevel.EventLoopToken
    ) -> None:
        self.used = False
        self._job = job
        self._socket = socket_path
        self._endpoint = endpoint
        self._loop = loop
        self._notes = Notes(job.run_lock, job.serial)
        self._logs = ContainerLogs(job.run_lock, job.serial, job.open_log) if job.open_log else None
        self._adopting = anyio.Lock()
        self._under_way: set[anyio.CancelScope] = set()
        self._closed = False
        # Of containers that the engine will remove by itself, and whose output nobody reads.
        self._expects_unread = False
        self._secrets: set[str] = set()

    def see(self, request: Request) -> None:
        """Take a request before the engine does. A relay's thread calls it."""
        if request.method in ("GET", "HEAD"):
            return
        if not self.used:
            self._notes.mark_used()
            self.used = True
        container = _CONTAINER.fullmatch(request.path)
        if request.body is not None:
            self._learn_secrets(request.body)
            if request.path.endswith("/create"):
                self._on_loop(lambda engine: self._label(engine, request))
        elif _NAMES_AN_IMAGE.fullmatch(request.path):
            self._notes.add("images")
        elif request.path == "/containers/prune":
            self._on_loop(self._before_pruning)
        elif container and request.method == "DELETE":
            self._on_loop(lambda engine: self._before_removal(engine, container[1]))
        elif self._job.has_stack and request.method == "DELETE" and request.path.startswith("/volumes/"):
            self._on_loop(lambda engine: self._spare_volume(engine, request.path.removeprefix("/volumes/")))
        elif container and container[2] and self._expects_unread:
            self._on_loop(lambda engine: self._before_start(engine, container[1]))

    async def close(self) -> None:
        self._closed = True
        for scope in self._under_way:
            scope.cancel()
        if self._logs:
            await self._logs.close()

    def _learn_secrets(self, body: bytes) -> None:
        """Mask the secrets among a container's variables, and in Compose's `secrets` and .env."""
        # The engine will say what is wrong with a request.
        with suppress(ValueError, TypeError, AttributeError):
            config = json.loads(body)
            found = configured_secrets(each.partition("=")[::2] for each in _field(config, "Env") or ())
            for mount in (_field(config, "HostConfig") or {}).get("Mounts") or ():
                if mount.get("Target", "").startswith("/run/secrets/"):
                    found += mounted_secrets(Path(mount.get("Source")))
            if folder := (_field(config, "Labels") or {}).get(_COMPOSE_FOLDER_LABEL):
                found += configured_secrets(dotenv_pairs(Path(folder, ".env")))
            if self._job.add_secrets and (new := {*found} - self._secrets):
                self._job.add_secrets(list(new))
                self._secrets |= new

    def _on_loop(self, step: Callable[[Engine], Awaitable[None]]) -> None:
        """Run a step on the event loop. If that fails it raises, and the request must not reach the engine."""

        async def take() -> bool:
            with anyio.CancelScope() as scope:
                self._under_way.add(scope)
                try:
                    if not self._closed:
                        await step(await self._job.engine())
                finally:
                    self._under_way.remove(scope)
            return not self._closed

        with suppress(anyio.RunFinishedError, CancelledError):
            if anyio.from_thread.run(take, token=self._loop):
                return
        raise DockerlanesError("the lane has ended")

    async def _label(self, engine: Engine, request: Request) -> None:
        try:
            config = json.loads(request.body or b"")
            labels = dict(_field(config, "Labels") or {})
        except (ValueError, TypeError, AttributeError):
            # The engine will say what is wrong with it.
            return
        if request.path == "/containers/create":
            if parse_qs(request.query).get("name", [""])[0].startswith(_BUILDER_PREFIX):
                return
            host = _field(config, "HostConfig") or {}
            self._expects_unread |= bool(host.get("AutoRemove") and not config.get("AttachStdout"))
            await self._pass_engine_address(engine, config, host)
            await self._refuse_unseen(engine, host)
            if labels.get(sweep.COMPOSE_PROJECT_LABEL) == self._job.key:
                try:
                    await refuse_data_in_use(engine, self._job.run_lock, writable_mounts(host))
                except SetupError as problem:
                    raise HookError(str(problem)) from None
        project, is_ours = labels.get(sweep.COMPOSE_PROJECT_LABEL), True
        if owner := labels.get(OWNER_LABEL):
            if owner != self._job.run_lock.owner and owner not in self._notes.read("owners"):
                self._notes.add("owners", [owner])
        elif project and any(label in labels for label in _COMPOSE_LABELS):
            if await self._adopt(engine, project):
                config["Labels"] = labels | {ownership.CREATOR_LABEL: self._job.key}
            is_ours = project in self._projects()
            if not is_ours and labels.get(ownership.COMPOSE_ONE_OFF_LABEL) == "True":
                config["Labels"] = labels | self._own_labels()
        elif (
            request.path != "/volumes/create"
            or not _field(config, "Name")
            or _TESTCONTAINERS_SESSIONS & labels.keys()
        ):
            config["Labels"] = labels | self._own_labels()
        if is_ours and not self._job.may_outlive:
            await self._replace_engine_socket(engine, config.get("HostConfig") or {})
        request.body = json.dumps(config).encode()

    def _own_labels(self) -> dict[str, str]:
        # The value is new each time, which tells this label from one that an image hands on.
        return {**self._job.labels, ownership.SCRIPT_LABEL: secrets.token_hex(4)}

    async def _adopt(self, engine: Engine, project: str) -> bool:
        """Note a project that the script named, unless it has a container that no lane made: that is someone's."""
        async with self._adopting:
            if project not in self._projects():
                if any(
                    ownership.CREATOR_LABEL not in each.labels
                    for each in await ownership.of_project(engine, project, ("container",))
                ):
                    return False
                self._notes.add("projects", [project])
        return project != self._job.key

    def _projects(self) -> set[str]:
        return {self._job.key, *self._notes.read("projects")}

    async def _refuse_unseen(self, engine: Engine, host: Json) -> None:
        """Refuse to mount one of the attempt's folders where the engine would put an empty one in its place."""
        ours = (self._job.run_lock.folder, self._job.run_lock.private.resolve())
        for source in map(Path, mount_sources(host)):
            if any(map(source.is_relative_to, ours)):
                # The engine creates what a script names and does not make itself.
                existing = next(each for each in (source, *source.parents) if os.path.lexists(each))
                if not await sees(engine, existing):
                    raise HookError(f"the engine cannot see {source} to mount it: see `dockerlanes doctor`")

    async def _spare_volume(self, engine: Engine, name: str) -> None:
        """Refuse to remove another project's volume, which `down -v` finds by a name that the files fix."""
        project = (await sweep.labels_of(engine, "volumes", name) or {}).get(sweep.COMPOSE_PROJECT_LABEL)
        if project and project not in self._projects() and not name.startswith(f"{project}_"):
            raise InUseError(f"the volume {name} is the Compose project {project}'s, and not the lane's")

    async def _pass_engine_address(self, engine: Engine, config: Json, host: Json) -> None:
        """Let a container that is given our socket, or only our DOCKER_HOST, reach the engine."""
        env, ours = config.get("Env") or [], (self._socket, os.path.realpath(self._socket))
        if any(source in ours for source in mount_sources(host)):
            # Where the engine sees our disk the socket stays, and so the container's own containers are the job's.
            if not await shares_socket(engine, self._socket):
                _replace_sources(host, ours, USUAL_SOCKET)
        elif (passed := f"DOCKER_HOST=unix://{self._socket}") in env:
            run, given = self._job.variables, {each.partition("=")[0] for each in env if "=" in each}
            restored = [name for name in ADDRESS_VARIABLES if name == "DOCKER_HOST" or name not in given]
            config["Env"] = [each for each in env if each != passed and each not in restored] + [
                f"{name}={run[name]}" for name in restored if name in run and name != "DOCKER_CONTEXT"
            ]

    async def _replace_engine_socket(self, engine: Engine, host: Json) -> None:
        """Give a container our socket in place of the engine's, so that what it creates is the job's too."""
        sources = list(filter(self._endpoint.has_socket_at, mount_sources(host)))
        if sources and await shares_socket(engine, self._socket):
            _replace_sources(host, sources, self._socket)

    async def _ours(self, engine: Engine, name: str) -> Json | None:
        details = await inspect_if_present(engine, name)
        labels = (details["Config"]["Labels"] or {}) if details else {}
        composed = ownership.COMPOSE_ONE_OFF_LABEL in labels
        if labels.get(JOB_LABEL) == self._job.key or (
            composed and labels.get(sweep.COMPOSE_PROJECT_LABEL) in self._projects()
        ):
            return details
        return None

    async def _before_start(self, engine: Engine, name: str) -> None:
        if self._logs and (details := await self._ours(engine, name)):
            unread = details["HostConfig"]["AutoRemove"] and not details["Config"]["AttachStdout"]
            if unread and not details["State"]["Running"]:
                await self._logs.follow(engine, details)

    async def _before_pruning(self, engine: Engine) -> None:
        for container in await ownership.of_job(engine, self._job.key, self._notes, ("container",)):
            await self._before_removal(engine, container.id)

    async def _before_removal(self, engine: Engine, name: str) -> None:
        """Its volumes are only noted, since Compose hands them on to the container that replaces it."""
        if details := await self._ours(engine, name):
            self._notes.add("volumes", await anonymous_volumes(engine, details))
            if self._logs and ownership.is_of_script(details["Config"]["Labels"]):
                await self._logs.save(engine, details, whole=False)


def _replace_sources(host: Json, old: Container[str], new: str) -> None:
    for number, bind in enumerate(host.get("Binds") or ()):
        if bind.partition(":")[0] in old:
            host["Binds"][number] = f"{new}:{bind.partition(':')[2]}"
    for mount in host.get("Mounts") or ():
        if mount.get("Source") in old:
            mount["Source"] = new


def _field(config: Json, name: str) -> Any:
    """Return a key's value and restore its usual spelling, since the engine ignores case."""
    for key in [key for key in config if key.lower() == name.lower()]:
        config[name] = config.pop(key)
    return config.get(name)
