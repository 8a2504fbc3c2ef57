"""The socket behind a host command's DOCKER_HOST, which makes what the command creates belong to its job.

A job that never connects pays for one listening socket and one link, and loads nothing of Docker's.
"""

import asyncio
import os
import shlex
import shutil
import socket
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import anyio.lowlevel

from dockerlanes.backends.activity import job_prefix
from dockerlanes.backends.docker.tox_overrides import tox_overrides
from dockerlanes.backends.docker.unlabelled_resources import ProxiedJob
from dockerlanes.clients.docker.endpoint import ADDRESS_VARIABLES, USUAL_SOCKET, Endpoint, configured
from dockerlanes.store.layout import remove_tree
from dockerlanes.store.run_lock import RunLock
from dockerlanes.store.temporary import snap_folder
from dockerlanes.util.errors import InputError

if TYPE_CHECKING:
    from dockerlanes.backends.docker.labelling import Labeller
    from dockerlanes.clients.docker.relay import Relay

_SCRIPTS = Path(__file__).with_name("bin")
# A socket's path has room for about 100 bytes, and ours add up to 50 to their folder's parent.
_LONGEST_PARENT = 50
_POLL_SECONDS = 0.01
# How the names of the links to the folders of sockets begin.
_LINK = "sockets"
# The folders of sockets that this process made, by run. Their links go if the store is deleted.
_folders: dict[str, Path] = {}


@dataclass(frozen=True)
class _Route:
    """What the proxies of a run share."""

    endpoint: Endpoint
    folder: str
    # The folders of bin/ whose programs are installed.
    scripts: tuple[str, ...]


def discard_sockets(run_lock: RunLock) -> None:
    """Remove the folders of the run's sockets: the scheduler's, and those of whoever ran `cleanup` after its death."""
    linked = {link.resolve() for link in run_lock.folder.glob(f"{_LINK}*")}
    for folder in filter(None, {_folders.pop(run_lock.token, None), *linked}):
        if folder.name.startswith(job_prefix(run_lock.token)):
            remove_tree(folder)


@cache
def _route(run_lock: RunLock, settings: tuple[tuple[str, str], ...]) -> _Route | None:
    variables = dict(settings)
    try:
        endpoint = configured(variables)
    except InputError:
        return None
    parent = tempfile.gettempdir()
    if snap := snap_folder(variables.get("PATH")):
        snap.mkdir(parents=True, exist_ok=True)
        parent = str(snap)
    elif len(os.fsencode(parent)) > _LONGEST_PARENT:
        parent = "/tmp"
    # The link comes first, so that the watchdog finds the folder whenever we are killed.
    # A dead scheduler's folder stays until the end: no file can be copied out of a container whose mount is gone.
    unique = os.urandom(4).hex()
    folder = Path(parent, f"{job_prefix(run_lock.token)}s{unique}")
    (run_lock.folder / f"{_LINK}-{unique}").symlink_to(folder)
    folder.mkdir(mode=0o700)
    _folders[run_lock.token] = folder
    direct = [f"{name}={variables[name]}" for name in ADDRESS_VARIABLES if name in variables]
    words = {"engine": [endpoint.address], "context": [endpoint.context or "default"], "direct": direct}
    lines = "".join(f"run_{name}=({shlex.join(each)})\n" for name, each in words.items())
    (folder / "settings").write_bytes(os.fsencode(lines))
    # Scripts choose between the two Composes by whether `docker-compose` is found.
    scripts = {"docker": "", "docker-compose": "/standalone"}
    # Root's `docker` uses the usual socket, and the proxy can serve it only if we may use that too.
    if endpoint.has_socket_at(USUAL_SOCKET) and os.access(USUAL_SOCKET, os.W_OK):
        scripts["sudo"] = "/root"
    installed = (place for name, place in scripts.items() if shutil.which(name, path=variables.get("PATH")))
    return _Route(endpoint, str(folder), tuple(installed))


class Proxy:
    def __init__(self, job: ProxiedJob) -> None:
        self.project = job.key
        self._job = job
        self._listener: socket.socket | None = None
        self._base = ""
        self._labeller: Labeller | None = None
        self._relays: set[Relay] = set()

    @property
    def is_open(self) -> bool:
        return self._listener is not None

    @property
    def used(self) -> bool:
        """Tell whether a command asked the engine to change anything."""
        return bool(self._labeller and self._labeller.used)

    def environment(self, env: dict[str, str], cwd: Path) -> dict[str, str]:
        """Point a command's variables at the proxy, unless they name another engine than the run's."""
        job = self._job
        env["COMPOSE_PROJECT_NAME"] = self.project
        route = self._route()
        if not (route and _names_engine(env, job.variables, route.endpoint)):
            return env
        if not self._listener:
            self._listen(route)
        for name in ADDRESS_VARIABLES:
            env.pop(name, None)
        env["DOCKER_HOST"] = f"unix://{self._base}.sock"
        if route.endpoint.machine:
            # It would take a unix socket to mean that published ports are on this machine.
            env.setdefault("TESTCONTAINERS_HOST_OVERRIDE", route.endpoint.machine)
        folders = [self._base + folder for folder in route.scripts]
        env["PATH"] = os.pathsep.join([*folders, env.get("PATH", os.defpath)])
        env["TOX_OVERRIDE"] = ";".join(filter(None, [env.get("TOX_OVERRIDE"), tox_overrides(cwd)]))
        return env

    async def in_place_of(self, source: str) -> str | None:
        """Return the proxy's socket, if a container that is to mount `source` should get that in its place."""
        route = self._route()
        if self._job.may_outlive or not (route and route.endpoint.has_socket_at(source)):
            return None
        from dockerlanes.clients.docker.machine import shares_socket

        if not self._listener:
            self._listen(route)
        return (
            f"{self._base}.sock"
            if await shares_socket(await self._job.engine(), f"{self._base}.sock")
            else None
        )

    async def close(self, timeout: float) -> None:
        """Stop serving. A create that is under way gets `timeout` seconds, so that the sweep finds its result."""
        if not self._listener:
            return
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()
        self._listener = None
        for path in (f"{self._base}.sock", self._base):
            with suppress(FileNotFoundError):
                os.unlink(path)  # noqa: PTH108 (this runs after every lane)
        if not self._labeller:
            return
        with anyio.move_on_after(timeout):
            while any(relay.creating for relay in self._relays.copy()):
                await anyio.sleep(_POLL_SECONDS)
        for relay in self._relays.copy():
            relay.cut()
        await self._labeller.close()

    def _route(self) -> _Route | None:
        names, variables = (*ADDRESS_VARIABLES, "DOCKER_CONFIG", "PATH"), self._job.variables
        route = _route(
            self._job.run_lock, tuple((name, variables[name]) for name in names if name in variables)
        )
        # With no engine, a script is better served by the errors and the searches of its own client.
        return route if route and route.endpoint.is_reachable() else None

    def _listen(self, route: _Route) -> None:
        self._base = f"{route.folder}/{self._job.serial}"
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(f"{self._base}.sock")
        # A user in a container may be given the socket. Its folder keeps this machine's other users out.
        os.chmod(f"{self._base}.sock", 0o666)  # noqa: PTH101
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        # bin/docker finds the socket by its own path, since tools such as tox pass on little more than PATH.
        os.symlink(_SCRIPTS, self._base)  # noqa: PTH211
        asyncio.get_running_loop().add_reader(listener, self._accept, listener, route.endpoint)
        self._listener = listener
        self._token = anyio.lowlevel.current_token()

    def _accept(self, listener: socket.socket, endpoint: Endpoint) -> None:
        from dockerlanes.backends.docker.labelling import Labeller
        from dockerlanes.clients.docker.relay import Relay

        try:
            client, _ = listener.accept()
        except OSError:
            return
        client.setblocking(True)
        self._labeller = self._labeller or Labeller(self._job, f"{self._base}.sock", endpoint, self._token)
        self._relays.add(relay := Relay(client, endpoint, self._labeller.see))
        threading.Thread(target=self._serve, args=(relay,), daemon=True).start()

    def _serve(self, relay: "Relay") -> None:
        try:
            relay.serve()
        finally:
            self._relays.discard(relay)


def _names_engine(env: Mapping[str, str], run: Mapping[str, str], endpoint: Endpoint) -> bool:
    host, context = env.get("DOCKER_HOST"), env.get("DOCKER_CONTEXT")
    if host:
        return host in (run.get("DOCKER_HOST"), endpoint.address)
    return not run.get("DOCKER_HOST") and (context or endpoint.context or "default") == (
        endpoint.context or "default"
    )
