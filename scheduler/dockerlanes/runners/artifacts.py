"""Brings back what an attempt wrote. Archives and links are untrusted: nothing may lead out of the folder."""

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
    """Writes the wanted files that are not among the older ones. Links come last, so none is written through."""
    links = []
    for tar, member, path in _members(archive, root):
        if path == "." or member.isdir() or not wanted(path) or (path, member.mtime, member.size) in older:
            continue
        if member.issym():
            links.append((target / path, member.linkname))
        elif (content := _content(tar, member)) and _make_room(target, target / path):
            with (target / path).open("wb") as file:
                shutil.copyfileobj(content, file, _CHUNK)
            (target / path).chmod(member.mode & 0o755 | 0o600)
    for link, points_to in links:
        if _make_room(target, link):
            link.symlink_to(points_to)


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes] | None:
    """None for what is no file, such as a second name for a link that leads nowhere or to itself."""
    try:
        return tar.extractfile(member) if member.isfile() or member.islnk() else None
    except (KeyError, RecursionError):
        return None


def _make_room(top: Path, path: Path) -> bool:
    """Makes the parents of a new file. False where it exists already, or where a link leads its way astray."""
    if os.path.lexists(path) or not Path(os.path.realpath(path.parent)).is_relative_to(top.resolve()):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        return False
    return True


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
        if (source.is_symlink() or source.is_file()) and _make_room(target, target / path):
            with suppress(FileNotFoundError):
                shutil.copy(source, target / path, follow_symlinks=False)


def deliver(source: Path, target: Path, masker: Masker, note: Callable[[str], None]) -> None:
    """Copies collected files into the attempt's folder, as the caller's own and with secrets masked in text."""
    if source.is_symlink() or not source.is_dir():
        note("left out all artifacts: their folder was replaced by a link or a file")
        return
    for path, is_folder in tree.walk(source, "."):
        if is_folder:
            continue
        file, copy = source / path, target / masker.text(path)
        if os.path.lexists(copy):
            copy = copy.with_name(f"{copy.stem}-2{copy.suffix}")
        mode = file.lstat().st_mode
        if stat.S_ISLNK(mode):
            real = os.path.realpath(file)
            is_inside = Path(real).is_relative_to(source.resolve()) and os.access(file, os.F_OK)
            if is_inside and _make_room(target, copy):
                copy.symlink_to(masker.text(posixpath.relpath(real, file.parent.resolve())))
            else:
                note(f"left out the artifact {path}: it is a link that leads nowhere, or out of the folder")
        elif stat.S_ISREG(mode) and _make_room(target, copy):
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
