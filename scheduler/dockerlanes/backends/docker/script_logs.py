"""Keeps the logs and exit states of the containers that an attempt's host commands started.

They are saved in the private folder before the containers go, since the attempt may still fail after that.
"""

import json
import shutil
from collections.abc import Callable
from contextlib import aclosing, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from dockerlanes.backends.artifacts import free_path
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.secrets.masking.log import MaskedLog
from dockerlanes.store.layout import remove_tree
from dockerlanes.store.run_lock import RunLock
from dockerlanes.util.errors import EngineError

if TYPE_CHECKING:
    from dockerlanes.clients.docker.client import Engine, Json
    from dockerlanes.clients.docker.streams import Stream

STATES = "containers.json"
# Of a log that is saved in case the attempt fails. A lane that passes should not wait for more.
_LAST_LINES = 10_000
_SHOWN_CONTAINERS = 3
_SHOWN_LINES = 8
_DRAIN_SECONDS = 0.05


def _folder(run_lock: RunLock, serial: int) -> Path:
    return run_lock.private / f"{serial}-containers"


class ContainerLogs:
    def __init__(self, run_lock: RunLock, serial: int, open_log: Callable[[Path], MaskedLog]) -> None:
        self._run_lock = run_lock
        self._folder = _folder(run_lock, serial)
        self._open_log = open_log
        # By id: the container as it was, its output, its log, and the engine's pending answer to `wait`.
        self._followed: dict[str, tuple[Json, Stream, MaskedLog, Any]] = {}

    async def save(self, engine: "Engine", details: "Json", *, whole: bool) -> None:
        def read() -> None:
            for chunk in engine.api.logs(
                details["Id"], stream=True, follow=False, tail="all" if whole else _LAST_LINES
            ):
                log.write(chunk)

        if details["Id"] in self._followed:
            await self._unfollow(engine, details["Id"])
        async with aclosing(self._open(details)) as log:
            try:
                await engine.call("read a container's log", read, retry=lambda _: False)
            except EngineError as problem:
                log.note(str(problem))
        self._save_state(details, details["State"])

    async def follow(self, engine: "Engine", details: "Json") -> None:
        """Read a container that is about to start, and that the engine removes the moment that it ends."""
        from dockerlanes.clients import internals
        from dockerlanes.clients.docker.streams import Stream

        api, path, log = engine.api, f"/containers/{details['Id']}", self._open(details)
        self._engine = engine
        try:
            ended = await engine.call(
                "wait for a container",
                lambda: internals.docker_request(api, "POST", f"{path}/wait?condition=next-exit"),
            )
            attach, framed = f"{path}/attach?stream=1&stdout=1&stderr=1", not details["Config"]["Tty"]
            stream = await Stream.open(engine, "attach to a container", attach, log.write, framed=framed)
            self._followed[details["Id"]] = (details, stream, log, ended)
        except EngineError:
            log.close()

    async def close(self) -> None:
        for container in list(self._followed):
            await self._unfollow(self._engine, container)

    async def _unfollow(self, engine: "Engine", container: str) -> None:
        details, stream, log, ended = self._followed.pop(container)
        with closing(ended), closing(stream), suppress(EngineError, KeyError):
            with anyio.move_on_after(_DRAIN_SECONDS):
                await stream.ended.wait()
            if stream.ended.is_set():
                with anyio.move_on_after(1):
                    answer = await engine.call("wait for a container", ended.json, outage=0)
                    self._save_state(details, {"Status": "exited", "ExitCode": answer["StatusCode"]})
        await log.aclose()

    def _open(self, details: "Json") -> MaskedLog:
        self._run_lock.private_folder()
        self._folder.mkdir(exist_ok=True)
        return self._open_log(self._folder / f"{details['Id']}.log")

    def _save_state(self, details: "Json", state: "Json") -> None:
        record = {
            "name": details["Name"].lstrip("/"),
            "image": details["Config"]["Image"],
            "createdAt": details["Created"],
            "status": state["Status"],
            "exitCode": state["ExitCode"] if state["Status"] != "running" else None,
            "outOfMemory": bool(state.get("OOMKilled")),
            "health": (state.get("Health") or {}).get("Status") if state["Status"] == "running" else None,
        }
        (self._folder / f"{details['Id']}.json").write_text(json.dumps(record))


async def publish_container_logs(spec: AttemptSpec, output: MaskedLog, *, failed: bool) -> None:
    """Move what was saved into the folder of an attempt that failed, and show the useful end. Otherwise drop it."""
    if (folder := _folder(spec.run.run_lock, spec.serial)).exists():
        if failed:
            await anyio.to_thread.run_sync(_publish, spec, output, folder)
        await anyio.to_thread.run_sync(remove_tree, folder)


def _publish(spec: AttemptSpec, output: MaskedLog, folder: Path) -> None:
    saved = [(json.loads(file.read_bytes()), file.with_suffix(".log")) for file in folder.glob("*.json")]
    if not saved:
        return
    masker, tails = spec.run.masker, []
    saved.sort(key=lambda each: each[0]["createdAt"])
    for state, source in saved:
        state |= {key: masker.text(state[key]) for key in ("name", "image")}
        target = free_path(spec.folder, f"{state['name'][:200]}.log")
        # Masked again, since the attempt may have learned more secrets by now.
        with source.open("rb") as file, closing(spec.run.open_log(target)) as log:
            shutil.copyfileobj(file, log)
        state["log"] = target.name
        tails.append((state, log.tail().splitlines()[-_SHOWN_LINES:]))
    states = free_path(spec.folder, STATES)
    states.write_text(json.dumps([state for state, _ in saved], indent=2) + "\n")
    # What went wrong comes last, where the end of the lane's log shows it.
    suspects = [each for each in tails if _has_failed(each[0])] or [
        each for each in tails if each[0]["status"] == "running" and each[1]
    ]
    output.note(f"the logs and states of its containers are in {spec.folder}")
    for state, lines in suspects[-_SHOWN_CONTAINERS:]:
        head = f"container {state['name']} {_describe(state)}"
        output.note("\n".join([f"{head}; its log ends:", *lines]) if lines else head)


def _has_failed(state: "Json") -> bool:
    return bool(state["exitCode"] or state["outOfMemory"] or state["health"] == "unhealthy")


def _describe(state: "Json") -> str:
    if state["outOfMemory"]:
        return "ran out of memory"
    if state["status"] == "running":
        return "was unhealthy" if state["health"] == "unhealthy" else "was running"
    return f"exited with {state['exitCode']}"
