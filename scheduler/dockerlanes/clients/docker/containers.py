"""The requests for one Docker container, from its creation to its removal."""

import base64
import json
import math
import posixpath
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any

import anyio

from dockerlanes.clients import internals
from dockerlanes.clients.docker.client import Engine, Json
from dockerlanes.clients.docker.streams import UPGRADE, Sink, Stream
from dockerlanes.util.errors import EngineError, RefusedError, SetupError, StoreError

_NEVER_STARTED = "0001-"
# The engine ends the output a moment before it reports the exit.
_EXIT_LAG_SECONDS = 3.0
_SLOW_POLL_SECONDS = 0.25
_NOT_RUN = 125
# The kinds of change, beside 0 for a modified path.
ADDED, DELETED = 1, 2
_IN_MEMORY_BYTES = 1 << 20
_OUTPUT_LOST = "the engine's output stream broke; some output may be missing"


class TooLargeError(Exception):
    """A download passed the limit that its caller set."""


def spool() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)


class Container:
    """A container with a name that we chose, so that one whose create timed out can still be removed."""

    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name
        self.requested = False
        self.started = False
        # Its mounts by their real targets, once they have been looked up.
        self.mounts: dict[str, Json] | None = None
        self._api = engine.api
        self._archive_path = f"/containers/{name}/archive"
        self._tty = False
        self._reattached = False
        self._stream: Stream | None = None
        self._input = ExitStack()
        self._sink: Sink = lambda _: None
        self._note: Callable[[str], None] = lambda _: None

    async def create(self, config: Json) -> list[str]:
        """Create it, and return the engine's warnings."""
        self.requested, self._tty = True, bool(config.get("Tty"))
        deadline = anyio.current_time() + self.engine.timeout * 2
        while True:
            try:
                created = await self.engine.call(
                    "create the container",
                    lambda: self._api.create_container_from_config(config, self.name),
                    abandon=False,
                )
                return list(created.get("Warnings") or ())
            except RefusedError as error:
                name_taken = error.status == 409 and self.name in error.explanation
                if not name_taken or anyio.current_time() > deadline:
                    raise
            # A try whose answer was lost has taken the name, and may still be at work.
            if await self._find():
                return []
            await anyio.sleep(_SLOW_POLL_SECONDS)

    async def put(self, archive: IO[bytes]) -> None:
        def request() -> None:
            archive.seek(0)
            self._api.put_archive(self.name, "/", iter(lambda: archive.read(_IN_MEMORY_BYTES), b""))

        await self.engine.call("copy files into the container", request, abandon=False)

    async def get(self, path: str, limit: float = math.inf) -> IO[bytes] | None:
        """Download a path as a tar archive, whole, so that a cut download is retried. Return None if absent."""
        return await self._download(path, self._archive_path, {"path": path}, limit)

    async def export(self) -> IO[bytes] | None:
        """Download all its files but those in mounts."""
        return await self._download("/", f"/containers/{self.name}/export", {}, math.inf)

    async def _download(self, path: str, url: str, query: Json, limit: float) -> IO[bytes] | None:
        def request() -> IO[bytes]:
            options = {"params": query, "headers": {"Accept-Encoding": "identity"}}
            with internals.docker_request(self._api, "GET", url, **options) as response:
                archive = spool()
                for chunk in response.iter_content(_IN_MEMORY_BYTES):
                    try:
                        archive.write(chunk)
                    except OSError as error:
                        raise StoreError(f"cannot store {path} of the container: {error.strerror}") from error
                    if archive.tell() > limit:
                        archive.close()
                        raise TooLargeError
            # An answer that is cut within its headers looks like a whole one with no body.
            if not archive.tell():
                raise ConnectionResetError("the answer was cut short")
            archive.seek(0)
            return archive

        return await self.engine.call_unless({404}, f"copy {path} out of the container", request)

    async def stat(self, path: str) -> Json | None:
        """Return the `mode`, `mtime` and `linkTarget` of a path, mounts included, or None if it is absent."""

        def request() -> Json | None:
            url = internals.docker_url(self._api, self._archive_path)
            response = self._api.head(url, params={"path": path}, timeout=self._api.timeout)
            # An answer to HEAD has no explanation, and a path under a file gets 500.
            header = response.headers.get("X-Docker-Container-Path-Stat")
            return dict(json.loads(base64.b64decode(header))) if header else None

        return await self.engine.call(f"look for {path} in the container", request)

    async def real_path(self, path: str) -> str:
        """Resolve the container's links in a path, which need not exist."""
        real, parts = "/", list(PurePosixPath(posixpath.normpath(path)).parts[1:])
        while parts:
            real = posixpath.join(real, parts.pop(0))
            if not (found := await self.stat(real)):
                break
            real = found.get("linkTarget") or real
        return posixpath.join(real, *parts)

    async def changes(self) -> dict[str, int]:
        """Map the paths that differ from the image to their kinds of change. Mounts and volumes are not seen."""
        listed = await self.engine.call("list the container's changes", lambda: self._api.diff(self.name))
        return {each["Path"]: each["Kind"] for each in listed or ()}

    async def start(self, sink: Sink, note: Callable[[str], None]) -> None:
        self._sink, self._note = sink, note
        await self._attach()
        asked = False

        def request() -> None:
            nonlocal asked
            # Starting a container that has run would run it again.
            if not asked or self._api.inspect_container(self.name)["State"]["StartedAt"].startswith(
                _NEVER_STARTED
            ):
                asked = True
                self._api.start(self.name)

        await self.engine.call("start the container", request, abandon=False)
        self.started = True

    async def send_line(self) -> None:
        """Write an empty line to the input of a container that was created with `OpenStdin`."""

        def request() -> None:
            path = f"/containers/{self.name}/attach?stream=1&stdin=1"
            # It stays open, since a proxy may drop what a closed connection had not delivered.
            response = self._input.enter_context(
                internals.docker_request(self._api, "POST", path, headers=UPGRADE)
            )
            internals.hijack(response)[1].sendall(b"\n")

        await self.engine.call("write to the container", request, abandon=False)

    async def wait(self) -> Json:
        """Return its final state once its output has been copied. It may be cancelled and called again."""
        while True:
            assert self._stream
            # A silent stream may be a hung one, or one that came too late to see the end.
            with anyio.move_on_after(_SLOW_POLL_SECONDS if self._reattached else self.engine.timeout / 2):
                await self._stream.ended.wait()
            lag_ends, pause = anyio.current_time() + _EXIT_LAG_SECONDS, 0.005
            while (state := await self.state())["Running"] and self._stream.ended.is_set():
                if self._stream.broken or anyio.current_time() > lag_ends:
                    self._note(_OUTPUT_LOST)
                    self._reattached = True
                    await self._attach()
                await anyio.sleep(pause := min(pause * 2, _SLOW_POLL_SECONDS))
            if not state["Running"]:
                if state["StartedAt"].startswith(_NEVER_STARTED):
                    raise EngineError(f"the container never started: {state.get('Error')}")
                whole = await self._stream.drain(_EXIT_LAG_SECONDS)
                if not whole and not self._reattached:
                    self._note(_OUTPUT_LOST)
                return state

    async def inspect(self) -> Json:
        if (found := await self._find()) is None:
            raise SetupError("something else removed the container")
        return found

    async def _find(self) -> Json | None:
        return await self.engine.call_unless(
            {404}, "inspect the container", lambda: self._api.inspect_container(self.name)
        )

    async def state(self) -> Json:
        return dict((await self.inspect())["State"])

    async def signal(self, name: str) -> None:
        await self.engine.call_unless(
            {404, 409}, "stop the container", partial(self._api.kill, self.name, name)
        )

    async def terminate_all(self) -> None:
        """Send TERM to the command and its children. Podman's init passes a signal only to the command."""
        if self.engine.is_podman:
            with suppress(RefusedError):
                if await self.execute(["sh", "-c", "kill -TERM -1"], lambda _: None) == 0:
                    return
        await self.signal("TERM")

    async def execute(self, command: Sequence[str], sink: Sink) -> int:
        action, body = "run a command in the container", {"Detach": False, "Tty": False}
        created = await self.engine.call(action, lambda: self._api.exec_create(self.name, list(command)))
        path = f"/exec/{created['Id']}/start"
        with closing(await Stream.open(self.engine, action, path, sink, framed=True, body=body)) as stream:
            await stream.ended.wait()
        lag_ends = anyio.current_time() + _EXIT_LAG_SECONDS
        while True:
            state = await self.engine.call("inspect a command", lambda: self._api.exec_inspect(created["Id"]))
            if not state["Running"] and state["ExitCode"] is not None:
                return int(state["ExitCode"])
            # The engine drops a command whose connection breaks before it has started.
            if not state["Running"] and anyio.current_time() > lag_ends:
                return _NOT_RUN
            await anyio.sleep(0.01)

    async def stats(self) -> Any:
        return await self.engine.call(
            "measure the container", lambda: self._api.stats(self.name, stream=False, one_shot=True)
        )

    async def restart(self) -> None:
        await self.engine.call("start the container", lambda: self._api.start(self.name), abandon=False)

    async def remove(self) -> None:
        try:
            if self.requested:
                await remove_container(self.engine, self.name)
            if self._stream and self.started:
                await self._stream.drain(0.5)
        finally:
            self.detach()

    def detach(self) -> None:
        self._input.close()
        if self._stream:
            self._stream.close()

    async def _attach(self) -> None:
        path = f"/containers/{self.name}/attach?stream=1&stdout=1&stderr=1"
        self._stream = await Stream.open(
            self.engine, "attach to the container", path, self._sink, framed=not self._tty
        )


async def remove_container(engine: Engine, name: str) -> None:
    """Remove a container with its anonymous volumes, or wait for a removal that is under way."""
    if engine.is_podman:
        # Its forced removal sends the stop signal and waits ten seconds, where Docker's kills.
        with suppress(RefusedError):
            await engine.call("kill a container", lambda: engine.api.kill(name), retry=lambda _: False)
    deadline = anyio.current_time() + engine.timeout
    request = partial(engine.api.remove_container, name, v=True, force=True)
    while True:
        try:
            await engine.call_unless({404}, "remove a container", request)
            return
        except RefusedError as error:
            if error.status != 409 or anyio.current_time() >= deadline:
                raise
        await anyio.sleep(0.05)
