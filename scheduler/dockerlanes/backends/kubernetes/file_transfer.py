"""Sends an attempt's files into its pod, and collects its results."""

import tarfile
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from typing import IO

import anyio

from dockerlanes.backends import artifacts, container_files
from dockerlanes.backends.kubernetes import entrypoint, snapshot
from dockerlanes.backends.kubernetes.downloads import PodDownloads, checked_output
from dockerlanes.backends.kubernetes.job import PodJob
from dockerlanes.backends.kubernetes.start_groups import LANE, GroupMember
from dockerlanes.backends.outputs import unpack_output
from dockerlanes.backends.protocol import AttemptControl
from dockerlanes.backends.spec import AttemptSpec, archived_secrets
from dockerlanes.inputs.mounts import LANE_FOLDER, WORKSPACE
from dockerlanes.services import readiness
from dockerlanes.util.machine import architecture

# BusyBox's tar applies the umask for any user but root, even with -p.
_UNPACK = 'umask 0; head -c "$1" | tar -xpof - -C /'


class _Packer(container_files.Packer):
    """Packs for whichever user unpacks, and so leaves out the volumes' own folders, which are not theirs."""

    def __init__(self, file: IO[bytes], service: str | None) -> None:
        super().__init__(file, (0, 0))
        self._service = service
        self._folders |= {LANE_FOLDER, WORKSPACE, snapshot.FOLDER, f"{WORKSPACE}/."}

    def _entry(self, target: str, kind: bytes, mode: int, modified: float) -> tarfile.TarInfo:
        entry = super()._entry(target, kind, mode, modified)
        if self._service:
            entry.name = entrypoint.service_folder(self._service, target).lstrip("/")
            # A service may run as another user than the one that unpacks its files.
            entry.mode |= 0o777 if entry.isdir() else 0o555 if mode & 0o100 else 0o444
        return entry


class Files:
    def __init__(self, spec: AttemptSpec, control: AttemptControl, job: PodJob) -> None:
        self._spec = spec
        self._control = control
        self._job = job
        self._older: set[artifacts.Stamp] = set()
        self._downloads = PodDownloads(
            lambda action, command, stdin, stdout: job.execute(
                action, LANE, command, stdin=stdin, stdout=stdout
            )
        )

    async def send_lane(self, command_file: bytes) -> None:
        def fill(packer: _Packer) -> None:
            packer.add_lane(self._spec)
            packer.add_bytes(command_file, entrypoint.COMMAND_FILE, 0o600)

        await self._send(LANE, fill)
        # What the image or `copy` brought must not pass for the attempt's own artifacts.
        await self._downloads.matches(
            self._spec.lane.artifacts, lambda archive: self._older.update(artifacts.stamps_in(archive, "."))
        )

    async def send_services(self, gate: str, members: Iterable[GroupMember]) -> None:
        saved = self._spec.snapshot
        machine = await self._architecture(gate) if saved else ""
        for member in members:
            if saved:
                restore = partial(
                    snapshot.add_files, snapshot=saved, service=member.name, architecture=machine
                )
                await self._send(gate, restore, member.container)
            elif container_files.service_brings_files(member.service):
                fill = partial(_Packer.add_service, spec=self._spec, service=member.service)
                await self._send(gate, fill, member.container)

    async def send_probe(self, gate: str) -> None:
        probe = readiness.probe_for(await self._architecture(gate))
        await self._send(gate, lambda packer: packer.add_path(str(probe), entrypoint.PROBE, 0o755))

    async def release(self, gate: str) -> None:
        await self._script("start the lane", gate, entrypoint.RELEASE, gate)

    async def collect(self) -> None:
        spec, downloads = self._spec, self._downloads
        for place in spec.login_places:
            await downloads.login(place, lambda file: self._control.add_secrets(archived_secrets(file)))
        await downloads.artifacts(lambda archive: artifacts.unpack(archive, spec.inbox("container")))
        await downloads.matches(
            spec.lane.artifacts,
            lambda archive: artifacts.unpack(archive, spec.inbox("run"), older=self._older),
        )
        if spec.output_is_wanted:
            draft = spec.run.outputs.draft(spec.serial)
            await downloads.output(lambda archive: unpack_output(archive, draft))

    async def _architecture(self, gate: str) -> str:
        return architecture(await self._script("name its architecture", gate, "uname -m"))

    async def _send(
        self, container: str, fill: Callable[[_Packer], None], service: str | None = None
    ) -> None:
        with tempfile.TemporaryFile() as archive:
            await anyio.to_thread.run_sync(_Packer(archive, service).pack, fill)
            await self._script("copy files in", container, _UNPACK, str(archive.tell()), stdin=archive)

    async def _script(
        self,
        action: str,
        container: str,
        script: str,
        *arguments: str,
        stdin: IO[bytes] | None = None,
    ) -> str:
        command = entrypoint.shell(script, *arguments)
        return checked_output(action, await self._job.execute(action, container, command, stdin=stdin))
