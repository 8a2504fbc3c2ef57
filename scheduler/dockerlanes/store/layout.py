"""Where things are stored, and how files there are replaced, locked and removed."""

import errno
import fcntl
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from dockerlanes.util.errors import StoreError
from dockerlanes.util.store_names import DEFAULT_STORE, RESULTS_MARKER

TIMINGS = "lane-timings.json"
MOVE_THE_STORE = "name another folder with --store, DOCKERLANES_STORE or `store` in [settings]"
_SUBFOLDER = "dockerlanes-store"
_IGNORED_NAMES = {".gitkeep", ".DS_Store", "lost+found"}
_TEMPORARY = ".temporary"


class Store:
    """The folder for a project's runs, timings and builds. Names that start with a dot are never run ids."""

    def __init__(self, root: Path, folder: Path | None = None) -> None:
        self.root = root
        self.folder = folder or root / DEFAULT_STORE
        self.live = self.folder / ".live"
        # Checkouts that share a store outside them each have their own builds, caches and latest run.
        inside = self.folder.is_relative_to(root)
        self._checkout = "" if inside else hashlib.sha256(os.fsencode(root)).hexdigest()[:12]
        self.checkouts = self.folder / ".checkouts"
        own = self.folder if inside else self.checkouts / self._checkout
        self.builds = own / ".builds"
        self.caches = own / ".caches"
        # The failures that overturn reusable passes. Outside git it is also the default `reuse-dir`.
        self.passes = self.folder / ".passes"
        self.downloads = self.folder / ".downloads"
        self.failures = self.folder / ".failures"
        # Held to choose builds and caches for removal, and shared to start using one.
        self.pruning = self.folder / ".pruning"
        # They exist once a run may have left images or caches in Docker, and containers for `--keep`.
        self.docker_marker = self.folder / ".docker"
        self.kept_marker = self.folder / ".kept"

    @classmethod
    def named(cls, root: Path, setting: str | None) -> Self:
        """Find the store that the `store` setting names.

        A folder that holds other things gets a subfolder, since all in a store is hidden from git and lanes.
        """
        folder = Path(os.path.realpath(root / os.path.expanduser(setting or DEFAULT_STORE)))  # noqa: PTH111
        if folder == Path(os.path.realpath(root / DEFAULT_STORE)):
            return cls(root)
        while _holds_other_things(folder):
            folder /= _SUBFOLDER
        return cls(root, folder)

    def timings(self, configured: str | None) -> Path:
        return self.root / os.path.expanduser(configured) if configured else self.folder / TIMINGS  # noqa: PTH111

    def create(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if not os.access(self.folder, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            if not (self.folder / RESULTS_MARKER).exists():
                (self.folder / RESULTS_MARKER).touch()
            self.live.mkdir(exist_ok=True)
            if not (self.folder / ".gitignore").exists():
                write_atomically(self.folder / ".gitignore", "*\n")
        except OSError as error:
            raise StoreError(
                f"cannot store the run in {self.folder}: {error.strerror}; {MOVE_THE_STORE}"
            ) from error

    def write_run_marker(self, folder: Path) -> None:
        """Write a new run's marker file, which names this checkout, unless the folder's place says as much."""
        if self._checkout or folder.parent != self.folder:
            (folder / RESULTS_MARKER).write_text(self._checkout)

    def ran_here(self, folder: Path) -> bool:
        """Tell whether a run is of this checkout, and not of another that shares the store."""
        try:
            return (folder / RESULTS_MARKER).read_text(errors="replace") == self._checkout
        except OSError:
            return not self._checkout


def _holds_other_things(folder: Path) -> bool:
    """Tell whether a folder is in use for something other than a store. A CI cache may restore only the timings."""
    try:
        names = {each.name for each in folder.iterdir()}
    except OSError:
        return False
    others = {name for name in names - _IGNORED_NAMES if not name.startswith(TIMINGS)}
    # A store of an earlier version has no marker file.
    return bool(others) and RESULTS_MARKER not in names and not folder.match(DEFAULT_STORE)


def lane_log(folder: Path, lane: str) -> Path:
    return folder / f"{lane}.log"


def phase_log(folder: Path, phase: str) -> Path:
    # No lane's name can start with an underscore.
    return folder / f"_{re.sub(r'[^A-Za-z0-9._-]', '-', phase)[-200:]}.log"


def write_atomically(path: Path, text: str) -> None:
    """Replace a file in one step, so that no reader sees a part of it."""
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}{_TEMPORARY}")
    try:
        temporary.write_text(text, encoding="utf-8", errors="replace")
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def remove_temporaries(folder: Path) -> None:
    """Remove what `write_atomically` leaves when it is killed."""
    for temporary in folder.glob(f".*{_TEMPORARY}"):
        temporary.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, *, shared: bool = False) -> Iterator[None]:
    with path.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield


def remove_tree(folder: Path) -> bool:
    """Remove a file, or a folder with its read-only parts, and tell whether it is gone. Follow no link."""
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
