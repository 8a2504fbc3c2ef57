"""Collects what an attempt wrote. Archives and links are untrusted: nothing may lead out of the folder."""

import errno
import itertools
import math
import os
import posixpath
import re
import shutil
import stat
import tarfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO, Literal, NamedTuple, get_args

from dockerlanes.secrets.masking.files import copy_masked
from dockerlanes.secrets.masking.masker import Masker
from dockerlanes.store.layout import remove_tree
from dockerlanes.util import globs, tree
from dockerlanes.util.errors import SetupError

# A file in an archive: its name, time, size and checksum. A checksum of 0 stands for any content.
Stamp = tuple[str, float, int, int]
# $LANE_ARTIFACTS on the host and in the container, and what each step wrote under the `artifacts` globs.
# Of two files with one name, that of the earlier source keeps it.
# The last has files that were rewritten with their old size and time. One may as well have been left alone but
# for a `chmod` to its own mode, so it is no evidence.
Source = Literal["artifacts", "container", "run", "cleanup", "prepare", "touched"]
SOURCES: tuple[Source, ...] = get_args(Source)
_CHUNK = 1 << 20
_NOT_UPLOADABLE = re.compile(r'[":<>|*?\r\n]')


def inbox(run_lock_folder: Path, serial: int, source: Source) -> Path:
    """Return where an attempt's files from one source wait until they are masked and delivered."""
    return run_lock_folder / f"{serial}-{source}"


def download_roots(patterns: Sequence[str]) -> list[str]:
    """List the fewest paths, relative to the workdir, that hold all that the globs can match."""
    roots = sorted({PurePosixPath(globs.fixed_part(pattern)) for pattern in globs.inclusions(patterns)})
    return [str(root) for root in roots if not any(other in root.parents for other in roots)]


def _members(archive: IO[bytes], root: str) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo, str]]:
    """List an archive, whose top entry stands for `root`. Names that lead out of it are skipped."""
    try:
        with tarfile.open(fileobj=archive) as tar:
            for member in tar:
                name = PurePosixPath(member.name)
                if ".." not in name.parts:
                    yield tar, member, str(PurePosixPath(root, *name.parts[1:]))
    except tarfile.TarError as error:
        raise SetupError(f"the archive of artifacts is damaged: {error}") from error


def stamps_in(archive: IO[bytes], root: str) -> set[Stamp]:
    files = (each for each in _members(archive, root) if not each[1].isdir())
    return {(path, member.mtime, member.size, _checksum(tar, member)) for tar, member, path in files}


def _checksum(tar: tarfile.TarFile, member: tarfile.TarInfo) -> int:
    checksum, content = 0, _content(tar, member)
    while content and (chunk := content.read(_CHUNK)):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def unpack(
    archive: IO[bytes],
    target: Path,
    root: str = ".",
    wanted: Callable[[str], bool] = lambda _: True,
    older: Collection[Stamp] = (),
    since: Callable[[str], float] = lambda _: -math.inf,
) -> None:
    """Write the wanted files that are not among the older ones, and were modified `since` a time."""
    checksums = {stamp[:3]: stamp[3] for stamp in older}
    for tar, member, path in _members(archive, root):
        if path == "." or member.isdir() or not wanted(path):
            continue
        before = checksums.get((path, member.mtime, member.size))
        if before is not None and (not before or before == _checksum(tar, member)):
            continue
        if member.mtime < since(path):
            continue
        if member.issym():
            free_path(target, path).symlink_to(member.linkname)
        elif content := _content(tar, member):
            with (place := free_path(target, path)).open("xb") as file:
                shutil.copyfileobj(content, file, _CHUNK)
            place.chmod(member.mode & 0o755 | 0o600)


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes] | None:
    """Open a member. Return None for what is no file, such as a hard link to a broken link."""
    try:
        return tar.extractfile(member) if member.isfile() or member.islnk() else None
    except (KeyError, RecursionError):
        return None


def free_path(top: Path, path: str) -> Path:
    """Make the parents of a new file, and return its path. A taken name gets a number, so no link is followed."""
    top.mkdir(parents=True, exist_ok=True)
    *folders, name = PurePosixPath(path).parts
    for folder in folders:
        top = next(each for each in _numbered(top / folder) if not each.is_symlink() and not each.is_file())
        top.mkdir(exist_ok=True)
    return next(each for each in _numbered(top / name) if not os.path.lexists(each))


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    for number in itertools.count(2):
        yield path.with_name(f"{path.stem}-{number}{path.suffix}")


class HostStamp(NamedTuple):
    modified: int
    size: int
    inode: int
    # Its mode, owner, group and number of names. A new one of these also moves the change time.
    attributes: tuple[int, ...]
    changed: int


def written_since(older: Mapping[str, HostStamp], now: Mapping[str, HostStamp]) -> tuple[set[str], set[str]]:
    """Return the files that were written, and those of which only an unexplained change time suggests it."""
    written = {path for path, stamp in now.items() if path not in older or stamp[:3] != older[path][:3]}
    rest = ((path, now[path], older[path]) for path in now.keys() - written)
    return written, {
        path for path, new, old in rest if new.changed != old.changed and new.attributes == old.attributes
    }


def host_stamps(folder: Path, patterns: Sequence[str], skipped: list[str]) -> dict[str, HostStamp]:
    """Stamp the files that match. Folders that cannot be read, or that vanish meanwhile, are added to `skipped`."""
    while True:
        try:
            paths = tree.files(folder, [*patterns, *(f"!{each}" for each in skipped)])
            break
        except (PermissionError, FileNotFoundError, NotADirectoryError) as error:
            if (unreadable := os.path.relpath(error.filename, folder)) in skipped:
                return {}
            skipped.append(unreadable)
    stamps = {}
    for path in paths:
        with suppress(OSError):
            found = (folder / path).lstat()
            attributes = found.st_mode, found.st_uid, found.st_gid, found.st_nlink
            stamps[path] = HostStamp(
                found.st_mtime_ns, found.st_size, found.st_ino, attributes, found.st_ctime_ns
            )
    return stamps


class HostWatch:
    """Keeps the files that each step of an attempt writes in a folder of the host. Its methods block."""

    def __init__(self, folder: Path, patterns: Sequence[str], note: Callable[[str], None]) -> None:
        self._folder = folder
        self._patterns = patterns
        self._note = note
        self._older: dict[str, HostStamp] = {}
        self._unreadable: list[str] = []

    def begin(self) -> None:
        """Take the files that are there now as not written by the attempt."""
        self._older = host_stamps(self._folder, self._patterns, self._unreadable)

    def collect(self, target: Path, touched_target: Path) -> None:
        """Copy what was written since the last call."""
        older, unreadable_before, self._unreadable = self._older, self._unreadable, []
        self.begin()
        for path in self._unreadable:
            if path not in unreadable_before and os.path.lexists(self._folder / path):
                self._note(f"left out the artifacts in {path}: the folder cannot be read")
        written, touched = written_since(older, self._older)
        for path in sorted(written | touched):
            source = self._folder / path
            try:
                if source.is_symlink() or source.is_file():
                    copy = free_path(target if path in written else touched_target, path)
                    shutil.copy(source, copy, follow_symlinks=False)
            except FileNotFoundError:
                continue
            except PermissionError:
                self._note(f"left out the artifact {path}: it cannot be read")


def _make_readable(top: Path) -> None:
    """Restore our access to every folder under one of our own. No link is followed."""
    pending = [top]
    while pending:
        folder = pending.pop()
        with suppress(OSError):
            if stat.S_ISDIR(mode := folder.lstat().st_mode):
                if ~mode & stat.S_IRWXU:
                    folder.chmod(mode | stat.S_IRWXU)
                with os.scandir(folder) as entries:
                    pending += [Path(each) for each in entries if each.is_dir(follow_symlinks=False)]


def find_reports(folders: Sequence[Path], patterns: Sequence[str]) -> dict[str, list[Path]]:
    """List the reports of each glob. A link that leads out of its folder is no artifact, and so no evidence."""
    real = [folder for folder in folders if folder.is_dir() and not folder.is_symlink()]
    for folder in real:
        _make_readable(folder)
    return {
        pattern: [
            folder / path
            for folder in real
            for path in tree.files(folder, own)
            if Path(os.path.realpath(folder / path)).is_relative_to(folder.resolve())
        ]
        for pattern, own in globs.per_entry(patterns).items()
    }


def _drop_superseded(earlier: Path, later: Path) -> None:
    """Remove the copies from an earlier step that a later step left as they were, or only added to."""
    for path, is_folder in list(tree.walk(later, ".")):
        old, new = earlier.resolve() / path, later.resolve() / path
        plain = not is_folder and all(
            each.is_file() and os.path.realpath(each) == str(each) for each in (old, new)
        )
        if plain and _starts_with(new, old):
            old.unlink()


def _starts_with(whole: Path, start: Path) -> bool:
    with whole.open("rb") as long, start.open("rb") as short:
        return all(long.read(len(chunk)) == chunk for chunk in iter(lambda: short.read(_CHUNK), b""))


def deliver_all(
    inbox: Callable[[Source], Path],
    target: Path,
    masker: Masker,
    note: Callable[[str], None],
    had_secrets: bool = True,
) -> None:
    """Deliver what was collected from each source, and remove it."""
    steps = [inbox("prepare"), inbox("run"), inbox("cleanup")]
    for earlier, later in itertools.combinations([inbox("touched"), *steps], 2):
        _drop_superseded(earlier, later)
    for source in map(inbox, SOURCES):
        if os.path.lexists(source):
            deliver(source, target, masker, note, had_secrets)
            remove_tree(source)


def deliver(
    source: Path, target: Path, masker: Masker, note: Callable[[str], None], had_secrets: bool = True
) -> None:
    """Copy collected files into the attempt's folder, as the caller's own and with secrets masked in text."""
    if source.is_symlink() or not source.is_dir():
        note("left out all artifacts: their folder was replaced by a link or a file")
        return
    _make_readable(source)

    def is_unreadable(path: str) -> bool:
        folder = source / path
        is_folder = not folder.is_symlink() and folder.is_dir()
        if unreadable := is_folder and not os.access(folder, os.R_OK | os.X_OK):
            note(f"left out the artifacts in {path}: the folder cannot be read")
        return unreadable

    for path, is_folder in tree.walk(source, ".", is_unreadable):
        try:
            withheld = None if is_folder else _deliver_file(source, path, target, masker, had_secrets)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            withheld = error.strerror
        if withheld:
            note(f"left out the artifact {path}: {withheld}")


def _stored_name(path: str, masker: Masker) -> str:
    """Mask a path, and write `:` as `%3A` and so on: for one such name GitHub refuses the whole upload."""
    return _NOT_UPLOADABLE.sub(lambda found: f"%{ord(found[0]):02X}", masker.text(path))


def _deliver_file(source: Path, path: str, target: Path, masker: Masker, had_secrets: bool) -> str | None:
    """Copy one file, or return why it is left out."""
    file, name = source / path, _stored_name(path, masker)
    found = file.lstat()
    if stat.S_ISLNK(found.st_mode):
        real = os.path.realpath(file)
        if not Path(real).is_relative_to(source.resolve()) or not os.access(file, os.F_OK):
            return "it is a link that leads nowhere, or out of the folder"
        free_path(target, name).symlink_to(
            _stored_name(posixpath.relpath(real, file.parent.resolve()), masker)
        )
    elif stat.S_ISREG(found.st_mode):
        # A file with a second name may be one of the user's, whose mode is not ours to change.
        if not found.st_mode & stat.S_IRUSR and found.st_nlink == 1:
            file.chmod(found.st_mode | stat.S_IRUSR)
        copy = free_path(target, name)
        if withheld := copy_masked(file, copy, masker, had_secrets=had_secrets):
            return withheld
        copy.chmod(found.st_mode & 0o755 | 0o600)
    return None
