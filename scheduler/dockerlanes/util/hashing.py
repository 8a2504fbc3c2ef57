"""Hashes files and combines hashes."""

import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path


def hashes(root: Path, paths: Iterable[str]) -> dict[str, str]:
    """Hash each file's content and executable bit. A link's hash includes the file that it leads to."""
    return {path: hash_file(f"{root}/{path}") for path in paths}


def hash_file(path: str | Path) -> str:
    try:
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            link = Path(path)
            return combine([str(link.readlink()), hash_file(link.resolve()) if link.is_file() else ""])
        if not stat.S_ISREG(mode):
            return "special"
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path for each of 50,000 files is slow)
            digest = hashlib.sha256(b"x" if mode & stat.S_IXUSR else b"-")
            while chunk := file.read(1 << 16):
                digest.update(chunk)
            return digest.hexdigest()
    except (FileNotFoundError, NotADirectoryError):
        return "missing"


def combine(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()


def digest(by_path: dict[str, str]) -> str:
    return combine(part for item in sorted(by_path.items()) for part in item)
