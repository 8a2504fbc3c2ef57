"""Moves files in and out of a pod, as archives through the lane image's own tar."""

import io
import os
import posixpath
import shlex
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import IO

import anyio

from dockerlanes import tree
from dockerlanes.errors import SetupError
from dockerlanes.machine import architecture
from dockerlanes.runners import artifacts, readiness, staging
from dockerlanes.runners.attempt import Attempt
from dockerlanes.runners.pods import holder
from dockerlanes.runners.pods.job import PodJob
from dockerlanes.runners.pods.layout import LANE, Member

_NOT_FOUND = 127
_UNPACK = 'head -c "$1" | tar -xpof - -C /'
# The link gives the workdir's files the one top folder that `artifacts.unpack` expects.
_LIST = f"""ln -sfn "$PWD" {holder.CONTROL}/work || exit
for root; do [ ! -e "$root" ] && [ ! -h "$root" ] || find "$root" -xdev ! -type d -print0 2>/dev/null; done
command -v find >/dev/null || exit {_NOT_FOUND}"""
_NAMES_AT_ONCE = 2000
_PACK_ARTIFACTS = f"cd {staging.LANE_FOLDER} && if [ -e artifacts ]; then tar -cf - artifacts; fi"


class _Packer(staging.Packer):
    """Whoever unpacks the archive owns its files. The volumes' own folders are not theirs to change."""

    def __init__(self, file: IO[bytes], workspace: str) -> None:
        super().__init__(file, (0, 0))
        self._workspace = workspace
        self._folders |= {staging.LANE_FOLDER, staging.WORKSPACE, f"{staging.WORKSPACE}/."}

    def add_bytes(self, content: bytes, target: str) -> None:
        entry = self._entry(target, tarfile.REGTYPE, 0o600, time.time())
        entry.size = len(content)
        self._tar.addfile(entry, io.BytesIO(content))

    def _entry(self, target: str, kind: bytes, mode: int, modified: float) -> tarfile.TarInfo:
        entry = super()._entry(target, kind, mode, modified)
        if self._workspace != staging.WORKSPACE:
            entry.name = self._workspace.lstrip("/") + target.removeprefix(staging.WORKSPACE)
            # A service may run as another user than the one that unpacks its files.
            entry.mode |= 0o777 if entry.isdir() else 0o555 if mode & 0o100 else 0o444
        return entry


class Files:
    def __init__(self, attempt: Attempt, job: PodJob) -> None:
        self._attempt = attempt
        self._job = job
        self._older: set[artifacts.Stamp] = set()

    async def send_lane(self, command_file: bytes) -> None:
        def fill(packer: _Packer) -> None:
            packer.add_lane(self._attempt)
            packer.add_bytes(command_file, holder.COMMAND_FILE)

        await self._send(LANE, fill)
        # What the image or `copy` brought must not pass for the attempt's own artifacts.
        await self._fetch_matches(lambda archive: self._older.update(artifacts.stamps_in(archive, ".")))

    async def send_services(self, gate: str, members: Iterable[Member]) -> None:
        for member in members:
            if patterns := member.service.copy_paths:
                fill = partial(_Packer.add_project, root=self._attempt.run.registry.root, patterns=patterns)
                await self._send(gate, fill, holder.service_workspace(member.container))

    async def send_probe(self, gate: str) -> None:
        machine = await self._script("name its architecture", gate, "uname -m")
        probe = readiness.probe_for(architecture(machine))
        await self._send(gate, lambda packer: packer.add_path(str(probe), holder.PROBE, 0o755))

    async def release(self, gate: str) -> None:
        await self._script("start the lane", gate, holder.RELEASE, gate)

    async def collect(self) -> None:
        inbox = self._attempt.inbox
        for place in self._attempt.login_places:
            login = shlex.quote(f"{staging.HOME}/{place}")
            await self._fetch(f"if [ -f {login} ]; then cat {login}; fi", self._attempt.conceal_login)
        await self._fetch(_PACK_ARTIFACTS, lambda archive: artifacts.unpack(archive, inbox))
        await self._fetch_matches(lambda archive: artifacts.unpack(archive, inbox, older=self._older))

    async def _fetch_matches(self, use: Callable[[IO[bytes]], None]) -> None:
        """Only the files that `artifacts` matches cross the network."""
        if not (patterns := self._attempt.lane.artifacts):
            return
        listing, wanted = io.BytesIO(), tree.matcher(patterns)
        roots = [posixpath.join(".", root) for root in artifacts.download_roots(patterns)]
        await self._script("list the artifacts", LANE, _LIST, *roots, stdout=listing)
        paths = [posixpath.normpath(os.fsdecode(path)) for path in listing.getvalue().split(b"\0") if path]
        names = [f"work/{path}" for path in paths if wanted(path)]
        for first in range(0, len(names), _NAMES_AT_ONCE):
            # The names are too many for a URL, and not every tar can read them from a file.
            command = shlex.join(["tar", "-cf", "-", *names[first : first + _NAMES_AT_ONCE]])
            await self._fetch(
                f"cd {holder.CONTROL} && exec sh", use, io.BytesIO(os.fsencode(f"exec {command}\n"))
            )

    async def _fetch(
        self, script: str, use: Callable[[IO[bytes]], None], stdin: IO[bytes] | None = None
    ) -> None:
        with tempfile.TemporaryFile() as archive:
            await self._script("copy the artifacts out", LANE, script, stdin=stdin, stdout=archive)
            if archive.tell():
                archive.seek(0)
                await anyio.to_thread.run_sync(use, archive)

    async def _send(
        self, container: str, fill: Callable[[_Packer], None], workspace: str = staging.WORKSPACE
    ) -> None:
        with tempfile.TemporaryFile() as archive:

            def pack() -> None:
                packer = _Packer(archive, workspace)
                fill(packer)
                packer.close()

            await anyio.to_thread.run_sync(pack)
            await self._script("copy files in", container, _UNPACK, str(archive.tell()), stdin=archive)

    async def _script(
        self,
        action: str,
        container: str,
        script: str,
        *arguments: str,
        stdin: IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
    ) -> str:
        command = holder.shell(script, *arguments)
        done = await self._job.execute(action, container, command, stdin=stdin, stdout=stdout)
        if done.status in (None, _NOT_FOUND) or (done.status and "not found" in done.said):
            raise SetupError(f"on Kubernetes the image needs {holder.TOOLS}: {done.said}")
        if done.status:
            raise SetupError(f"could not {action}: {done.said or f'exit {done.status}'}")
        return done.said
