"""Where things are stored, and how a file is replaced whole."""

import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

ARTIFACTS = ".artifacts/docker-tests"
TIMINGS = "lane-timings.json"
_DRAFT = ".draft"


class Store:
    """A project's `.artifacts/docker-tests`. Names that start with a dot are never run ids."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / ARTIFACTS
        self.live = self.folder / ".live"
        self.builds = self.folder / ".builds"
        self.caches = self.folder / ".caches"
        # Held to choose builds and caches for removal, and shared to start using one.
        self.pruning = self.folder / ".pruning"
        # They exist once a run may have left images or caches in Docker, and containers for `--keep`.
        self.docker_mark = self.folder / ".docker"
        self.kept_mark = self.folder / ".kept"

    def timings(self, configured: str | None) -> Path:
        return self.root / configured if configured else self.folder / TIMINGS

    def create(self) -> None:
        self.live.mkdir(parents=True, exist_ok=True)
        if not (self.folder / ".gitignore").exists():
            write_whole(self.folder / ".gitignore", "*\n")


def lane_log(folder: Path, lane: str) -> Path:
    return folder / f"{lane}.log"


def phase_log(folder: Path, phase: str) -> Path:
    # No lane's name can start with an underscore.
    return folder / f"_{re.sub(r'[^A-Za-z0-9._-]', '-', phase)[-200:]}.log"


def write_whole(path: Path, text: str) -> None:
    """No reader ever sees a part of the file."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}{_DRAFT}")
    try:
        draft.write_text(text, encoding="utf-8", errors="replace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """What `write_whole` leaves when it is killed."""
    for draft in folder.glob(f".*{_DRAFT}"):
        draft.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, *, shared: bool = False) -> Iterator[None]:
    with path.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield


def remove_tree(folder: Path) -> bool:
    """Removes a folder with its read-only parts, or a file, and tells whether it is gone. It follows no link."""
    if folder.is_symlink() or not folder.is_dir():
        with suppress(OSError):
            folder.unlink()
        return not os.path.lexists(folder)
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        with suppress(OSError):
            folder.chmod(0o700)
        for parent, inner, _ in os.walk(folder):
            for path in (Path(parent, name) for name in inner):
                with suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
    return not folder.exists()
