"""Fetches the files that a container wrote and that globs match, without downloading the rest of it."""

import math
import posixpath
import tarfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import IO

import anyio
from anyio.to_thread import run_sync

from dockerlanes.backends import artifacts
from dockerlanes.backends.artifacts import HostStamp, Stamp
from dockerlanes.clients.docker.client import Json
from dockerlanes.clients.docker.containers import ADDED, DELETED, Container, TooLargeError
from dockerlanes.inputs.mounts import is_within, mount_around
from dockerlanes.util import globs
from dockerlanes.util.store_names import DEFAULT_STORE

# Up to this size, a folder is downloaded sooner than the engine compares the container with its image.
_SMALL_BYTES = 16 << 20
# What could be downloaded in the time that one more request takes.
_REQUEST_BYTES = 2 << 20


@dataclass
class _Area:
    """A path that can hold matches, as far as it lies in one mount, or in none."""

    # As the globs call it, and where it is in the container.
    name: str
    path: str
    mount: str | None
    # The same place on this machine, for a bind mount that we can see.
    local: Path | None = None
    # Its files before the start. None if there were too many to look at.
    older: set[Stamp] | None = None
    older_here: dict[str, HostStamp] = field(default_factory=dict)

    def name_of(self, path: str) -> str:
        return posixpath.normpath(f"{self.name}/{path.removeprefix(self.path)}")

    def path_of(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self.path, posixpath.relpath(f"/{name}", f"/{self.name}")))


@dataclass
class Downloads:
    """Watches globs under `base`. `mounts` holds the mounts and volumes by their real targets."""

    _container: Container
    _base: str
    _patterns: Sequence[str]
    _mounts: Mapping[str, Json]
    _left_out: str | None = None

    def __post_init__(self) -> None:
        self._matches = globs.matcher(self._patterns)
        self._areas: list[_Area] = []
        self._copied: Collection[Stamp] = ()
        self._changes: dict[str, bool] | None = None

    async def begin(self, copied: Collection[Stamp] = ()) -> None:
        """Note what is there before the start, which must not pass for the attempt's own.

        `copied` stamps the files that were sent in, by their paths in the container.
        """
        self._copied = copied
        for name in artifacts.download_roots(self._patterns):
            path = posixpath.normpath(posixpath.join(self._base, name))
            if self._mounts:
                path = await self._resolve(name, path)
            area = _Area(name, path, self._mount_of(path))
            inner = [_Area(area.name_of(each), each, each) for each in self._mounts if is_within(each, path)]
            self._areas += [area, *(each for each in inner if each.path != path and self._may_match_in(each))]
        for area in self._areas:
            await self._note_older(area)

    async def collect(self, target: Path, touched_target: Path) -> None:
        for area in self._areas:
            if area.local:
                await self._collect_by_host_listing(area, target, touched_target)
                continue
            with suppress(TooLargeError):
                if area.older is not None:
                    limit = math.inf if area.mount or self._is_matched(area.name) else _SMALL_BYTES
                    if archive := await self._download(area, limit):
                        with archive:
                            wanted = self._wanted(area)
                            await run_sync(artifacts.unpack, archive, target, area.name, wanted, area.older)
                    continue
            await self._collect_by_changes(area, target)
        await self._collect_behind_links(target)

    async def _note_older(self, area: _Area) -> None:
        if local := await self._on_this_machine(area):
            area.local, area.older_here = local, await run_sync(_local_stamps, area, local, [])
            return
        with suppress(TooLargeError):
            archive = await self._download(area, math.inf if area.mount else _SMALL_BYTES)
            area.older = set()
            if archive:
                with archive:
                    area.older = await run_sync(artifacts.stamps_in, archive, area.name)
        if area.mount and area.older:
            # Archives keep whole seconds, so a file rewritten within its second would look untouched.
            newest = max((stamp[1] for stamp in area.older if self._matches(stamp[0])), default=0)
            await anyio.sleep(min(max(newest + 1 - time.time(), 0), 1))

    async def _collect_by_host_listing(self, area: _Area, target: Path, touched_target: Path) -> None:
        assert area.local
        unreadable: list[str] = []
        stamps = await run_sync(_local_stamps, area, area.local, unreadable)
        wanted = self._wanted(area)
        written, touched = await run_sync(
            lambda: [set(filter(wanted, each)) for each in artifacts.written_since(area.older_here, stamps)]
        )
        await self._fetch(area, written, target)
        await self._fetch(area, touched, touched_target)
        # Only the engine can look into a folder that the container's user has made unreadable.
        for name in unreadable:
            await self._collect_by_age(_Area(name, area.path_of(name), area.mount), target)

    async def _collect_behind_links(self, target: Path) -> None:
        """Collect from linked folders that a glob names, which no archive or listing around them enters."""
        for name in {globs.fixed_part(pattern) for pattern in globs.inclusions(self._patterns)}:
            around = next(area for area in self._areas if area.name == "." or is_within(name, area.name))
            if name == around.name:
                continue
            around.path = await self._resolve(around.name, around.path)
            if (real := await self._resolve(name, around.path_of(name))) != around.path_of(name):
                await self._collect_by_age(_Area(name, real, self._mount_of(real)), target)

    async def _collect_by_age(self, area: _Area, target: Path) -> None:
        if archive := await self._container.get(area.path):
            with archive:
                created, wanted = await self._created(), self._wanted(area)
                await run_sync(artifacts.unpack, archive, target, area.name, wanted, (), lambda _: created)

    async def _collect_by_changes(self, area: _Area, target: Path) -> None:
        area.path = await self._resolve(area.name, area.path)
        if self._changes is None:
            kinds = await self._container.changes()
            self._changes = {path: kind == ADDED for path, kind in kinds.items() if kind != DELETED}
        changes, wanted, created = self._changes, self._wanted(area), await self._created()

        def choose() -> tuple[set[str], set[Stamp]]:
            leaves = changes.keys() - {posixpath.dirname(path) for path in changes}
            names = (area.name_of(path) for path in leaves if is_within(path, area.path))
            copied = (stamp for stamp in self._copied if is_within(stamp[0], area.path))
            return set(filter(wanted, names)), {(area.name_of(stamp[0]), *stamp[1:]) for stamp in copied}

        names, older = await run_sync(choose)
        # A file of the image also counts as changed when only its mode or its owner is.
        await self._fetch(
            area, names, target, older, lambda name: -math.inf if changes[area.path_of(name)] else created
        )

    async def _fetch(
        self,
        area: _Area,
        names: set[str],
        target: Path,
        older: Collection[Stamp] = (),
        since: Callable[[str], float] = lambda _: -math.inf,
    ) -> None:
        """Fetch files in one request for their common folder, or if that holds much else, in smaller groups."""
        if not names:
            return
        top = await run_sync(posixpath.commonpath, list(names)) or "."
        with suppress(TooLargeError):
            limit = math.inf if len(names) == 1 else len(names) * _REQUEST_BYTES
            if archive := await self._get(area.path_of(top), limit):
                with archive:
                    await run_sync(artifacts.unpack, archive, target, top, names.__contains__, older, since)
            return
        groups: dict[str, set[str]] = {}
        for name in names:
            groups.setdefault(name.removeprefix(f"{top}/").partition("/")[0], set()).add(name)
        for group in groups.values():
            await self._fetch(area, group, target, older, since)

    async def _download(self, area: _Area, limit: float) -> IO[bytes] | None:
        archive = await self._get(area.path, limit)
        if archive and not self._is_matched(area.name) and _is_link(archive):
            archive.close()
            area.path = await self._container.real_path(area.path)
            return await self._get(area.path, limit)
        return archive

    async def _get(self, path: str, limit: float) -> IO[bytes] | None:
        if path == "/":
            # That is the whole image, and engines name its entries in different ways.
            raise TooLargeError
        return await self._container.get(path, limit)

    async def _resolve(self, name: str, path: str) -> str:
        """Follow the links on the way to the matches. A link that a glob matches is the artifact itself."""
        if not self._is_matched(name):
            return await self._container.real_path(path)
        folder, last = posixpath.split(path)
        return posixpath.join(await self._container.real_path(folder), last)

    async def _on_this_machine(self, area: _Area) -> Path | None:
        if not area.mount or (mount := self._mounts[area.mount])["Type"] != "bind":
            return None
        # A remote engine has other files under the same path.
        with suppress(OSError):
            there, here = await self._container.stat(area.mount), Path(mount["Source"]).stat()
            if there and abs(datetime.fromisoformat(there["mtime"]).timestamp() - here.st_mtime) < 1e-5:
                return Path(mount["Source"]).resolve() / posixpath.relpath(area.path, area.mount)
        return None

    async def _created(self) -> int:
        return int(datetime.fromisoformat((await self._container.inspect())["Created"]).timestamp())

    def _wanted(self, area: _Area) -> Callable[[str], bool]:
        def wanted(name: str) -> bool:
            if not self._matches(name):
                return False
            path = area.path_of(name)
            ours = f"/{DEFAULT_STORE}/" in path or (self._left_out and is_within(path, self._left_out))
            return not ours and self._mount_of(path) == area.mount

        return wanted

    def _is_matched(self, name: str) -> bool:
        return name != "." and self._matches(name)

    def _may_match_in(self, area: _Area) -> bool:
        if self._left_out and is_within(area.path, self._left_out):
            return False
        depth = area.name.count("/") + 1
        return any(
            "**" in pattern
            or "{" in pattern
            or globs.matcher(["/".join(pattern.split("/")[:depth])])(area.name)
            for pattern in globs.inclusions(self._patterns)
        )

    def _mount_of(self, path: str) -> str | None:
        return mount_around(path, self._mounts)


def _local_stamps(area: _Area, local: Path, unreadable: list[str]) -> dict[str, HostStamp]:
    """Stamp an area's files as this machine sees them, and add to `unreadable` the folders that are."""

    def name_of(path: str) -> str:
        return posixpath.normpath(f"{area.name}/{path.removeprefix(local.name)}")

    unread: list[str] = []
    stamps = artifacts.host_stamps(local.parent, [local.name], unread)
    unreadable += map(name_of, unread)
    return {name_of(path): stamp for path, stamp in stamps.items()}


def _is_link(archive: IO[bytes]) -> bool:
    with suppress(tarfile.TarError), tarfile.open(fileobj=archive) as tar:
        if (top := tar.next()) and top.issym():
            return True
    archive.seek(0)
    return False
