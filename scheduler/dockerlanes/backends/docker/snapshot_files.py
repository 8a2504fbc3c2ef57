"""Stops a container cleanly, saves its files with their owners and modes, and puts them into another.

`docker commit` would leave the volumes out, which is where databases keep their data.
"""

import itertools
import math
import posixpath
import signal
import tarfile
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import closing
from graphlib import TopologicalSorter
from pathlib import Path
from typing import IO

import anyio

from dockerlanes.backends.docker.container_mounts import anonymous_volumes
from dockerlanes.backends.snapshot import SavedContainer, Snapshot
from dockerlanes.clients.docker import stopped_files
from dockerlanes.clients.docker.client import Json
from dockerlanes.clients.docker.containers import ADDED, DELETED, Container
from dockerlanes.inputs.mounts import is_within, mount_around
from dockerlanes.services import readiness
from dockerlanes.util.concurrency import run_together
from dockerlanes.util.durations import format_duration
from dockerlanes.util.errors import SetupError

# What Docker and we ourselves put into a container as it starts.
_NOT_THE_SERVICES = ("/sbin/docker-init", "/usr/sbin/docker-init", readiness.PROBE)
# Beyond this many requests, reading the whole container takes less time.
_MOST_REQUESTS = 150
_KILLED = 128 + signal.SIGKILL
_STOPPED_STATUSES = (0, *(128 + each for each in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)))


async def stop_in_order(earlier: Mapping[str, Iterable[str]], stop: Callable[[str], Awaitable[None]]) -> None:
    """Stop each service before those that it waited for."""
    sorter, groups = TopologicalSorter(earlier), []
    sorter.prepare()
    while names := sorter.get_ready():
        groups.append(names)
        sorter.done(*names)
    for names in reversed(groups):
        await run_together(stop, [name for name in names if name in earlier])


async def stop_cleanly(service: str, container: Container, grace: float) -> None:
    """Send its stop signal and wait. Raise unless it exits in order, since its files may then be incomplete."""
    config = (await container.inspect())["Config"]
    seconds = math.ceil(max(grace, config.get("StopTimeout") or 0))
    await container.engine.call(
        "stop the container", lambda: container.engine.api.stop(container.name, seconds)
    )
    state = await container.state()
    if state.get("OOMKilled"):
        problem = "was killed for lack of memory"
    elif state["ExitCode"] == _KILLED:
        problem = (
            f"had to be killed, {format_duration(seconds)} after {config.get('StopSignal') or 'SIGTERM'}"
            " (make it exit on that signal, give it an init, or raise stop-grace)"
        )
    elif state["ExitCode"] not in _STOPPED_STATUSES:
        problem = f"exited with {state['ExitCode']} when it was stopped"
    else:
        return
    raise SetupError(f"service {service}: {problem}, so its files may be incomplete and were not saved")


class SnapshotWriter:
    def __init__(self, folder: Path) -> None:
        self._paths = (folder / f"{number}.tar" for number in itertools.count())

    async def save_container(self, service: str, container: Container, *, was_filled: bool) -> SavedContainer:
        """Save a stopped container's own changes and its unnamed volumes. `was_filled`: a one-shot has run."""
        details, path = await container.inspect(), next(self._paths)
        tmpfs = [{"Type": "tmpfs", "Destination": each} for each in details["HostConfig"].get("Tmpfs") or ()]
        mounts = {await container.real_path(each["Destination"]): each for each in tmpfs + details["Mounts"]}
        own = await anonymous_volumes(container.engine, details)
        volumes = {
            target: mount
            for target, mount in sorted(mounts.items())
            if mount.get("Name") in own and mount["RW"]
        }
        in_memory = [each["Destination"] for each in mounts.values() if each["Type"] == "tmpfs"]
        for volume in (details["Config"].get("Volumes") or ()) if was_filled else ():
            if posixpath.normpath(volume) in map(posixpath.normpath, in_memory):
                raise SetupError(
                    f"service {service}: {volume}, where its image keeps its data, is a tmpfs, and a snapshot"
                    " cannot save memory; remove either `tmpfs` or `snapshot`"
                )
        with closing(_Archive(path)) as archive:
            deleted = await _save_changes(container, archive, [*mounts, *_NOT_THE_SERVICES])
            for target in volumes:
                inner = [each for each in mounts if each != target and is_within(each, target)]
                await archive.add(container, target, _outside(inner))
        return SavedContainer(
            archive=path.name,
            volumes=[mount["Destination"] for mount in volumes.values()],
            deleted=deleted,
            hostname=details["Config"]["Hostname"],
            command=[details["Path"], *details["Args"]],
        )

    async def save_folder(self, container: Container, folder: str) -> str:
        """Save one folder of a container, and return the archive's name."""
        with closing(_Archive(path := next(self._paths))) as archive:
            await archive.add(container, folder, lambda _: True)
        return path.name


def _outside(folders: Collection[str]) -> Callable[[str], bool]:
    prefixes = tuple(f"{folder}/" for folder in folders)
    return lambda path: not f"{path}/".startswith(prefixes)


async def _save_changes(container: Container, archive: "_Archive", left_out: Collection[str]) -> list[str]:
    """Add what differs from the image to the archive, and return what the container removed."""
    is_own = _outside(left_out)
    kinds = {path: kind for path, kind in (await container.changes()).items() if is_own(path)}
    present = {path for path, kind in kinds.items() if kind != DELETED}
    # One request brings a new folder whole, unless a mount in it would come along.
    whole = {
        path for path in present if kinds[path] == ADDED and not any(is_within(x, path) for x in left_out)
    }
    requests = sorted(path for path in present if posixpath.dirname(path) not in whole)
    if len(requests) > _MOST_REQUESTS:
        await archive.add(container, "/", present.__contains__)
    else:
        for path in requests:
            if path not in whole and (entry := await stopped_files.read_entry(container, path)).isdir():
                archive.add_entry(entry, path)
            else:
                await archive.add(container, path, is_own)
    deleted = kinds.keys() - present
    return sorted(path for path in deleted if posixpath.dirname(path) not in deleted)


class _Archive:
    """An archive whose names count from a container's root."""

    def __init__(self, path: Path) -> None:
        path.touch(0o600)
        self._tar = tarfile.open(path, "w", format=tarfile.GNU_FORMAT)  # noqa: SIM115

    def close(self) -> None:
        self._tar.close()

    async def add(self, container: Container, path: str, wanted: Callable[[str], bool]) -> None:
        """Add the wanted paths at or under `path`. The root stands for all but the mounts."""
        if not (download := await (container.export() if path == "/" else container.get(path))):
            raise SetupError(f"{path} vanished from the container while it was saved")
        with download:
            await anyio.to_thread.run_sync(self._copy, download, posixpath.dirname(path), wanted)

    def add_entry(self, entry: tarfile.TarInfo, path: str, content: IO[bytes] | None = None) -> None:
        # The owners' names are those of the engine's machine.
        entry.name, entry.uname, entry.gname, entry.mtime = path[1:], "", "", int(entry.mtime)
        self._tar.addfile(entry, content)

    def _copy(self, download: IO[bytes], parent: str, wanted: Callable[[str], bool]) -> None:
        def absolute(name: str) -> str:
            return posixpath.normpath(posixpath.join(parent, name))

        with tarfile.open(fileobj=download) as source:
            for entry in source:
                if wanted(path := absolute(entry.name)):
                    if entry.islnk():
                        entry.linkname = absolute(entry.linkname)[1:]
                    self.add_entry(entry, path, source.extractfile(entry) if entry.isfile() else None)


def empty_volumes(saved: SavedContainer) -> list[Json]:
    """Return the mounts for a container that is to be restored. Docker would fill them from the image."""
    return [{"Type": "volume", "Target": each, "VolumeOptions": {"NoCopy": True}} for each in saved.volumes]


async def restore_container(container: Container, snapshot: Snapshot, saved: SavedContainer) -> None:
    """Put the saved files into a container that has not yet started."""
    await _check_mounts_are_spared(container, snapshot.folder / saved.archive, saved)
    for path in saved.deleted:
        await stopped_files.delete(container, path)
    await restore_archive(container, snapshot.folder / saved.archive)


async def _check_mounts_are_spared(container: Container, archive: Path, saved: SavedContainer) -> None:
    """Refuse to change anything in a mount. Behind a link that the snapshot holds, a mount now lands elsewhere."""
    mounts = (await container.inspect())["Mounts"]
    if not (
        targets := [
            each["Destination"]
            for each in mounts
            if each["Type"] != "tmpfs" and each["Destination"] not in saved.volumes
        ]
    ):
        return
    foreign, own = [[await container.real_path(each) for each in paths] for paths in (targets, saved.volumes)]

    def find() -> str | None:
        with tarfile.open(archive) as tar:
            entries = [(f"/{each.name}", each.isdir()) for each in tar] + [
                (path, False) for path in saved.deleted
            ]
        for path, is_folder in entries:
            # Docker removes what is in the way of any entry but a folder.
            above = not is_folder and any(is_within(each, path) for each in foreign)
            if above or mount_around(path, [*foreign, *own]) in foreign:
                return path
        return None

    if path := await anyio.to_thread.run_sync(find):
        raise SetupError(
            f"the snapshot cannot be restored, since its {path} would replace a mount; "
            "if that is a link, mount at the place that it leads to"
        )


async def empty_folder(container: Container, folder: str) -> None:
    """Remove the files that Docker has copied from the image into a new volume. Nothing may be mounted in it."""
    if download := await container.get(folder):
        with download, tarfile.open(fileobj=download) as archive:
            names = await anyio.to_thread.run_sync(archive.getnames)
        for name in (name.partition("/")[2] for name in names if name.count("/") == 1):
            await stopped_files.delete(container, f"{folder}/{name}")


async def restore_archive(container: Container, path: Path) -> None:
    with path.open("rb") as archive:
        await container.put(archive)
