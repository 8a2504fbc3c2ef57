"""Keeps what lanes wrote to $LANE_OUTPUT for the lanes that need them.

Nothing in an output is masked, so it stays in the run's private folder, which CI does not upload and which goes
when the run ends.
"""

import os
import shutil
import stat
import tarfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

import anyio

from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.store.layout import remove_tree
from dockerlanes.store.run_lock import RunLock
from dockerlanes.util import hashing, tree
from dockerlanes.util.errors import SetupError

_REPLACED = "$LANE_OUTPUT was replaced by a link or a file"


class Outputs:
    def __init__(self, registry: Registry, lanes: Iterable[Lane], run_lock: RunLock) -> None:
        # The lanes whose output another lane of this run gets.
        self.wanted = frozenset(registry.all_prerequisites(lanes))
        self._registry = registry
        self._run_lock = run_lock
        self._drafts: dict[int, Path] = {}
        self.kept: dict[str, Path] = {}
        self._digests: dict[str, str] = {}

    def draft(self, serial: int) -> Path:
        """Return the folder on this machine that an attempt's output is written into."""
        if serial not in self._drafts:
            self._drafts[serial] = self._run_lock.private_folder() / f"{serial}-output"
            self._drafts[serial].mkdir()
        return self._drafts[serial]

    async def settle(self, lane: str, serial: int, *, passed: bool) -> None:
        """Keep an ended attempt's output if it passed and is wanted, and else remove it."""
        unwanted = self._drafts.get(serial)
        if passed and lane in self.wanted:
            await anyio.to_thread.run_sync(_make_copyable, output := self.draft(serial))
            # With `--repeat`, an earlier round has left one.
            unwanted, self.kept[lane] = self.kept.get(lane), output
        if not unwanted:
            return
        try:
            # Most lanes write nothing, and then no thread is needed.
            unwanted.rmdir()
        except OSError:
            await anyio.to_thread.run_sync(remove_tree, unwanted)

    def folders(self, need: str) -> dict[str, Path]:
        """Map each place in an input to its source. A group or a split has a folder for each of its lanes."""
        is_lane = need in self._registry.lanes
        found = {"" if is_lane else f"/{name}": self.kept[name] for name in self._registry.members(need)}
        if gone := [folder for folder in found.values() if not folder.is_dir()]:
            raise SetupError(f"the output of {need} was deleted during the run: {gone[0]}")
        return found

    def digest(self, need: str) -> str:
        """Hash the names, modes, bytes and links of an input. It blocks."""
        if need not in self._digests:
            self._digests[need] = hashing.digest(
                {
                    f"{place}/{path}": _hash(folder, path)
                    for place, folder in self.folders(need).items()
                    for path, _ in [(".", True), *tree.walk(folder, ".")]
                }
            )
        return self._digests[need]


def _hash(folder: Path, path: str) -> str:
    if (folder / path).is_symlink():
        return f"link {(folder / path).readlink()}"
    return f"{(folder / path).stat().st_mode:o} {hashing.hashes(folder, [path])[path]}"


def _make_copyable(top: Path) -> None:
    """Give the owner read access, drop setuid bits, and remove sockets, pipes and devices. No link is followed."""
    if not os.path.lexists(top):
        top.mkdir()
    if top.is_symlink() or not top.is_dir():
        raise SetupError(_REPLACED)
    top.chmod(0o755)
    # The walk lists a folder only after it has yielded it.
    for name, is_folder in tree.walk(top, "."):
        mode = (found := (path := top / name).lstat()).st_mode
        if is_folder or stat.S_ISREG(mode):
            wanted = stat.S_IMODE(mode) | 0o500 if is_folder else mode & 0o777 | 0o400
            # A file with another name may be the user's own.
            if wanted != stat.S_IMODE(mode) and (is_folder or found.st_nlink == 1):
                path.chmod(wanted)
        elif not stat.S_ISLNK(mode):
            path.unlink()


def unpack_output(archive: IO[bytes], target: Path) -> None:
    """Write a container's output over what `prepare` wrote, with its modes, times and links. It blocks.

    The archive is untrusted: an entry is written only into a folder that the archive has made.
    """
    folders: dict[Path, tarfile.TarInfo] = {}
    try:
        with tarfile.open(fileobj=archive) as tar:
            for member in tar:
                parts = PurePosixPath(member.name).parts[1:]
                path = target.joinpath(*parts)
                if not parts and (not member.isdir() or target.is_symlink()):
                    raise SetupError(_REPLACED)
                if parts and (".." in parts or path.parent not in folders or path in folders):
                    raise SetupError(
                        f"the archive of $LANE_OUTPUT is damaged: {member.name!r} is out of place"
                    )
                _write(tar, member, path)
                if member.isdir():
                    folders[path] = member
    except (tarfile.TarError, KeyError) as error:
        raise SetupError(f"the archive of $LANE_OUTPUT is damaged: {error}") from error
    # Last, since a folder may be read-only.
    for path, member in reversed(folders.items()):
        path.chmod(member.mode | 0o500)
        os.utime(path, (member.mtime, member.mtime))


def _write(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    if path.is_symlink() or not (member.isdir() and path.is_dir()):
        with suppress(FileNotFoundError):
            path.unlink()
    if member.isdir():
        path.mkdir(exist_ok=True)
    elif member.issym():
        path.symlink_to(member.linkname)
    elif (member.isfile() or member.islnk()) and (content := tar.extractfile(member)):
        with path.open("xb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(member.mode & 0o777)
        os.utime(path, (member.mtime, member.mtime))
