"""One container, from create to remove."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import IO, Any

import anyio

from dockerlanes.engine.client import Engine, Json, RefusedError
from dockerlanes.engine.streams import Sink, Stream
from dockerlanes.errors import EngineError, SetupError, StoreError

_NEVER_STARTED = "0001-"
# The engine ends the output a moment before it reports the exit.
_EXIT_LAG_SECONDS = 3.0
_SLOW_POLL_SECONDS = 0.25
_NOT_RUN = 125
_IN_MEMORY_BYTES = 1 << 20
_OUTPUT_LOST = "the engine's output stream broke; some output may be missing"


def spool() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)


class Container:
    """It is known by a name of our own, so that one whose create timed out can still be removed."""

    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name
        self.requested = False
        self.started = False
        self._api = engine.api
        self._tty = False
        self._reattached = False
        self._stream: Stream | None = None
        self._sink: Sink = lambda _: None
        self._note: Callable[[str], None] = lambda _: None

    async def create(self, config: Json) -> list[str]:
        """Returns the engine's warnings."""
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
                if (
                    error.status != 409
                    or self.name not in error.explanation
                    or anyio.current_time() > deadline
                ):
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

    async def get(self, path: str) -> IO[bytes] | None:
        """A tar archive of the path, read whole so that a cut download is retried. None if there is no such path."""

        def request() -> IO[bytes]:
            url = self._api._url("/containers/{0}/archive", self.name)
            plain = {"Accept-Encoding": "identity"}
            with self._api._get(url, params={"path": path}, headers=plain, stream=True) as response:
                self._api._raise_for_status(response)
                archive = spool()
                for chunk in response.iter_content(_IN_MEMORY_BYTES):
                    try:
                        archive.write(chunk)
                    except OSError as error:
                        raise StoreError(f"cannot store {path} of the container: {error.strerror}") from error
            # An answer that is cut within its headers looks like a whole one with no body.
            if not archive.tell():
                raise ConnectionResetError("the answer was cut short")
            archive.seek(0)
            return archive

        return await self.engine.call_unless({404}, f"copy {path} out of the container", request)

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

    async def wait(self) -> Json:
        """The container's final state, once its output has been passed on. It may be cancelled and called again."""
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
            {404, 409}, "stop the container", lambda: self._api.kill(self.name, name)
        )

    async def execute(self, command: Sequence[str], sink: Sink) -> int:
        created = await self.engine.call(
            "run a command in the container", lambda: self._api.exec_create(self.name, list(command))
        )
        path = f"/exec/{created['Id']}/start"
        body = {"Detach": False, "Tty": False}
        action = "run a command in the container"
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
        if self._stream:
            self._stream.close()

    async def _attach(self) -> None:
        path = f"/containers/{self.name}/attach?stream=1&stdout=1&stderr=1"
        self._stream = await Stream.open(
            self.engine, "attach to the container", path, self._sink, framed=not self._tty
        )


async def remove_container(engine: Engine, name: str) -> None:
    """With its anonymous volumes. A removal that is already under way is waited for."""
    deadline = anyio.current_time() + engine.timeout
    while True:
        try:
            await engine.call(
                "remove a container", lambda: engine.api.remove_container(name, v=True, force=True)
            )
        except RefusedError as error:
            if error.status == 409 and anyio.current_time() < deadline:
                await anyio.sleep(0.05)
                continue
            if error.status != 404:
                raise
        return
