"""Tells from file times what was written, since an edit that has been undone leaves no trace in the content."""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dockerlanes.util.git import git

# A file's time lags behind the clock by up to this much.
CLOCK_TICK = 0.01


def is_since(moment: float, since: float) -> bool:
    """Tell whether a file's time is of a write after `since`. One in the future is not."""
    return since <= moment <= time.time()


def was_written(path: str | Path, since: float) -> bool:
    with suppress(OSError):
        return is_since(os.lstat(path).st_mtime, since)
    return False


def git_moved(root: Path, since: float) -> bool:
    """Tell whether git has stashed, reset or switched a checkout."""
    flags = [word for name in ("HEAD", "ORIG_HEAD", "logs/HEAD") for word in ("--git-path", name)]
    paths = os.fsdecode(git(root, "rev-parse", *flags) or b"").splitlines()
    return any(was_written(root / path, since) for path in paths)


def _names_in(folder: str) -> set[str]:
    with suppress(OSError):
        return set(os.listdir(folder))  # noqa: PTH208 (for speed)
    return set()


class Watch:
    """Watches files, and the entries of folders, from now on. It blocks."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.since = time.time()
        own = set(map(os.path.normpath, paths))
        self._paths = own | {os.path.realpath(path) for path in filter(os.path.islink, own)}
        folders = {*filter(os.path.isdir, self._paths), *map(os.path.dirname, self._paths)}
        self._names = {folder: _names_in(folder) for folder in folders}
        time.sleep(CLOCK_TICK if own else 0)

    def written(self) -> dict[str, bool]:
        """Map each path that may have been written to whether that is sure.

        It is not where a folder has other entries than before, which is reason enough for its new time.
        """
        stirred: dict[str, bool] = {}
        written: dict[str, bool] = {}
        for folder, names in self._names.items():
            with suppress(OSError):
                if is_since(os.lstat(folder).st_ctime, self.since):
                    stirred[folder] = _names_in(folder) == names
        for path in self._paths:
            with suppress(OSError):
                found, folder = os.lstat(path), path.rpartition("/")[0]
                if stat.S_ISDIR(found.st_mode):
                    written |= {path: stirred[path]} if path in stirred else {}
                elif is_since(found.st_mtime, self.since):
                    written[path] = True
                # It was moved away and back. A build's hard links set the change time too, but not the folder's.
                elif folder in stirred and is_since(found.st_ctime, self.since):
                    written[path] = stirred[folder]
        return written
