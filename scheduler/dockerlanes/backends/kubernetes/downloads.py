"""Fetches files from a lane's container in a pod, as archives that its own tar writes."""

import io
import os
import posixpath
import shlex
import tempfile
from collections.abc import Callable, Sequence
from typing import IO, Protocol

import anyio

from dockerlanes.backends import artifacts
from dockerlanes.backends.kubernetes import entrypoint
from dockerlanes.clients.kubernetes.commands import CommandResult
from dockerlanes.inputs.mounts import LANE_FOLDER
from dockerlanes.util import globs
from dockerlanes.util.errors import SetupError

_NOT_FOUND = 127
# The link gives the workdir's files the one top folder that `artifacts.unpack` expects.
_LIST = f"""ln -sfn "$PWD" {entrypoint.CONTROL}/work || exit
for root; do [ ! -e "$root" ] && [ ! -h "$root" ] || find "$root" -xdev ! -type d -print0 2>/dev/null; done
command -v find >/dev/null || exit {_NOT_FOUND}"""
_NAMES_AT_ONCE = 2000
_PACK_ARTIFACTS = f"cd {LANE_FOLDER} && if [ -e artifacts ]; then tar -cf - artifacts; fi"
_PACK_OUTPUT = f"cd {LANE_FOLDER} && if [ -e output ] || [ -h output ]; then tar -cf - output; fi"
# It gets each archive, in a thread.
_Use = Callable[[IO[bytes]], None]


class Execute(Protocol):
    """Runs a command in the lane's container."""

    async def __call__(
        self, action: str, command: Sequence[str], stdin: IO[bytes] | None, stdout: IO[bytes]
    ) -> CommandResult: ...


def checked_output(action: str, done: CommandResult) -> str:
    """Return what one of our scripts printed. Raise SetupError if it failed."""
    if done.status in (None, _NOT_FOUND) or (done.status and "not found" in done.output):
        raise SetupError(f"on Kubernetes the image needs {entrypoint.TOOLS}: {done.output}")
    if done.status:
        raise SetupError(f"could not {action}: {done.output or f'exit {done.status}'}")
    return done.output


class PodDownloads:
    def __init__(self, execute: Execute) -> None:
        self._execute = execute

    async def login(self, place: str, use: _Use) -> None:
        login = shlex.quote(f"{LANE_FOLDER}/home/{place}")
        await self._fetch(f"if [ -e {login} ]; then tar -chf - {login} 2>/dev/null || :; fi", use)

    async def artifacts(self, use: _Use) -> None:
        await self._fetch(_PACK_ARTIFACTS, use)

    async def output(self, use: _Use) -> None:
        await self._fetch(_PACK_OUTPUT, use)

    async def matches(self, patterns: Sequence[str], use: _Use) -> None:
        """Fetch only the files in the workdir that the globs match."""
        if not patterns:
            return
        listing, wanted, action = io.BytesIO(), globs.matcher(patterns), "list the artifacts"
        roots = [posixpath.join(".", root) for root in artifacts.download_roots(patterns)]
        checked_output(action, await self._execute(action, entrypoint.shell(_LIST, *roots), None, listing))
        paths = (posixpath.normpath(os.fsdecode(path)) for path in listing.getvalue().split(b"\0") if path)
        names = await anyio.to_thread.run_sync(lambda: [f"work/{path}" for path in paths if wanted(path)])
        for first in range(0, len(names), _NAMES_AT_ONCE):
            # The names are too many for a URL, and not every tar can read them from a file.
            command = shlex.join(["tar", "-cf", "-", *names[first : first + _NAMES_AT_ONCE]])
            await self._fetch(
                f"cd {entrypoint.CONTROL} && exec sh", use, io.BytesIO(os.fsencode(f"exec {command}\n"))
            )

    async def _fetch(self, script: str, use: _Use, stdin: IO[bytes] | None = None) -> None:
        action = "copy the artifacts out"
        with tempfile.TemporaryFile() as archive:
            checked_output(action, await self._execute(action, entrypoint.shell(script), stdin, archive))
            if archive.tell():
                archive.seek(0)
                await anyio.to_thread.run_sync(use, archive)
