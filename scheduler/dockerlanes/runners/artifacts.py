"""Brings back what an attempt wrote. Archives and links are untrusted: nothing may lead out of the folder."""

import itertools
import os
import posixpath
import shutil
import stat
import tarfile
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from dockerlanes import tree
from dockerlanes.credentials.masking import Masker
from dockerlanes.credentials.views import is_text
from dockerlanes.errors import SetupError

# A file's name with what changes when it is written.
Stamp = tuple[str, float, int]
_CHUNK = 1 << 20
_SNIFFED_BYTES = 8000


def download_roots(patterns: Sequence[str]) -> list[str]:
    """The fewest paths, relative to the workdir, that hold all that the globs can match."""
    roots = sorted({PurePosixPath(tree.fixed_part(pattern)) for pattern in patterns})
    return [str(root) for root in roots if not any(other in root.parents for other in roots)]


def _members(archive: IO[bytes], root: str) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo, str]]:
    """An archive's top entry stands for `root`. Names that climb out of it are passed over."""
    try:
        with tarfile.open(fileobj=archive) as tar:
            for member in tar:
                name = PurePosixPath(member.name)
                if not name.is_absolute() and ".." not in name.parts:
                    yield tar, member, str(PurePosixPath(root, *name.parts[1:]))
    except tarfile.TarError as error:
        raise SetupError(f"the archive of artifacts is damaged: {error}") from error


def stamps_in(archive: IO[bytes], root: str) -> set[Stamp]:
    return {(path, member.mtime, member.size) for _, member, path in _members(archive, root)}


def unpack(
    archive: IO[bytes],
    target: Path,
    root: str = ".",
    wanted: Callable[[str], bool] = lambda _: True,
    older: Container[Stamp] = (),
) -> None:
    """Writes the wanted files that are not among the older ones."""
    for tar, member, path in _members(archive, root):
        if path == "." or member.isdir() or not wanted(path) or (path, member.mtime, member.size) in older:
            continue
        if member.issym():
            _free_place(target, path).symlink_to(member.linkname)
        elif content := _content(tar, member):
            with (place := _free_place(target, path)).open("xb") as file:
                shutil.copyfileobj(content, file, _CHUNK)
            place.chmod(member.mode & 0o755 | 0o600)


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes] | None:
    """None for what is no file, such as a second name for a link that leads nowhere or to itself."""
    try:
        return tar.extractfile(member) if member.isfile() or member.islnk() else None
    except (KeyError, RecursionError):
        return None


def _free_place(top: Path, path: str) -> Path:
    """Where a new file goes, with its parents made. A name that is taken gets a number, so no link is followed."""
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


def host_stamps(folder: Path, patterns: Sequence[str]) -> set[Stamp]:
    stamps: set[Stamp] = set()
    for path in tree.files(folder, patterns):
        with suppress(FileNotFoundError):
            found = (folder / path).lstat()
            stamps.add((path, found.st_mtime_ns, found.st_size))
    return stamps


def copy_written(folder: Path, patterns: Sequence[str], older: set[Stamp], target: Path) -> None:
    for path, _, _ in host_stamps(folder, patterns) - older:
        source = folder / path
        if source.is_symlink() or source.is_file():
            with suppress(FileNotFoundError):
                shutil.copy(source, _free_place(target, path), follow_symlinks=False)


def deliver(source: Path, target: Path, masker: Masker, note: Callable[[str], None]) -> None:
    """Copies collected files into the attempt's folder, as the caller's own and with secrets masked in text."""
    if source.is_symlink() or not source.is_dir():
        note("left out all artifacts: their folder was replaced by a link or a file")
        return
    for path, is_folder in tree.walk(source, "."):
        if is_folder:
            continue
        file, name = source / path, masker.text(path)
        mode = file.lstat().st_mode
        if stat.S_ISLNK(mode):
            real = os.path.realpath(file)
            if Path(real).is_relative_to(source.resolve()) and os.access(file, os.F_OK):
                _free_place(target, name).symlink_to(
                    masker.text(posixpath.relpath(real, file.parent.resolve()))
                )
            else:
                note(f"left out the artifact {path}: it is a link that leads nowhere, or out of the folder")
        elif stat.S_ISREG(mode):
            if not mode & stat.S_IRUSR:
                file.chmod(mode | stat.S_IRUSR)
            copy = _free_place(target, name)
            _copy_masked(file, copy, masker)
            copy.chmod(mode & 0o755 | 0o600)


def _copy_masked(source: Path, target: Path, masker: Masker) -> None:
    with source.open("rb") as original, target.open("wb") as copy:
        head = original.read(_SNIFFED_BYTES)
        original.seek(0)
        stream = (masker if is_text(head) else Masker()).stream()
        while chunk := original.read(_CHUNK):
            copy.write(stream.feed(chunk))
        copy.write(stream.flush())
