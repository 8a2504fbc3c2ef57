"""Packs a pass's log, artifacts and output, and unpacks them into a later run."""

import os
import posixpath
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from dockerlanes.secrets.masking.files import holds_secret
from dockerlanes.secrets.masking.masker import Masker
from dockerlanes.store.passes import LARGEST_PASS
from dockerlanes.util import tree

_FOLDERS = ("artifacts", "output")
_SHORT_LOG_BYTES = 1 << 20


def pack(target: IO[bytes], log: Path, kept: Path, output: Path | None, masker: Masker) -> str | None:
    """Write the archive, or return why it cannot be stored. The log and the artifacts are masked already."""
    members = {"log": log}
    for name, folder in zip(_FOLDERS, (kept, output), strict=True):
        if folder and folder.is_dir():
            members |= {name: folder} | {
                f"{name}/{path}": folder / path for path, _ in tree.walk(folder, ".")
            }
    if sum(path.lstat().st_size for path in members.values()) > LARGEST_PASS:
        return "its artifacts and output are too large"
    for name, path in members.items():
        if name.startswith("output/"):
            text = f"{name} {path.readlink() if path.is_symlink() else ''}"
            if masker.text(text) != text or (
                path.is_file() and not path.is_symlink() and holds_secret(path, masker)
            ):
                return "its output holds a secret"
    with tarfile.open(fileobj=target, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name, path in members.items():
            # A second name of a file is stored as a file of its own.
            tar.inodes.clear()  # type: ignore[attr-defined]
            tar.add(path, name, recursive=False)
    return None


@contextmanager
def _opened(archive: IO[bytes]) -> Iterator[tarfile.TarFile]:
    archive.seek(0)
    with tarfile.open(fileobj=archive, mode="r:") as tar:
        yield tar


def is_sound(archive: IO[bytes]) -> bool:
    """Tell whether each member lies in a folder that the archive has made, so that it can be unpacked."""
    folders, seen = set[str](), set[str]()
    try:
        with _opened(archive) as tar:
            for member in tar:
                parent, name = posixpath.split(member.name)
                if member.name in _FOLDERS or member.name == "log":
                    fits = member.isfile() if member.name == "log" else member.isdir()
                else:
                    fits = (
                        parent in folders
                        and name not in ("", ".", "..")
                        and "\0" not in name + member.linkname
                    )
                if not fits or member.name in seen or member.sparse or member.islnk() or member.isdev():
                    return False
                seen.add(member.name)
                folders.update([member.name] if member.isdir() else [])
    except (tarfile.TarError, ValueError, OSError):
        return False
    return "log" in seen


def only_log(archive: IO[bytes]) -> bytes | None:
    """Return the log of a sound archive if it is short and all that there is, as it mostly is."""
    with _opened(archive) as tar:
        log, *others = tar.getmembers()
        content = None if others or log.size > _SHORT_LOG_BYTES else tar.extractfile(log)
        return content.read() if content else None


def unpack(archive: IO[bytes], scratch: Path, *, with_output: bool) -> None:
    """Write `log`, `artifacts` and `output` of a sound archive into a new folder."""
    with _opened(archive) as tar:
        members = [each for each in tar if with_output or not each.name.startswith("output")]
        for member in members:
            path = scratch / member.name
            if member.isdir():
                path.mkdir()
            elif member.issym():
                path.symlink_to(member.linkname)
            elif content := tar.extractfile(member):
                with path.open("xb") as file:
                    shutil.copyfileobj(content, file)
        # Last, since a folder may be read-only.
        for member in reversed(members):
            if not member.issym():
                (scratch / member.name).chmod(member.mode & 0o1777 | (0o500 if member.isdir() else 0o400))
                os.utime(scratch / member.name, (0, min(max(member.mtime, 0), 2**32)))
