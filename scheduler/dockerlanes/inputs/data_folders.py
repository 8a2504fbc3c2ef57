"""Tells the mounts in which a service keeps data from those that bring it source.

Two attempts that write one database's files at once damage them, and each sees the other's rows.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from dockerlanes.registry.lanes import Lane
from dockerlanes.util import tree
from dockerlanes.util.git import git, split_paths

# Where the images of databases and queues keep their files.
DATA_TARGET = re.compile(r"/var/(?:lib|opt)/.+|/bitnami(?:/.*)?|/data/.+|.*/data/?")


class DataFolders:
    def __init__(self, root: Path) -> None:
        self._root = root

    def turn(self, base: Path, source: str, target: str) -> str | None:
        """Name the turn for a writable bind mount, if it shows a folder of the project that holds data."""
        folder = Path(os.path.realpath(base / source))
        if self._real_root not in folder.parents or (os.path.lexists(folder) and not os.path.isdir(folder)):  # noqa: PTH112 (may be unreadable)
            return None
        path = folder.relative_to(self._real_root)
        holds_data = DATA_TARGET.fullmatch(target) or _is_empty(folder) or self._is_ignored(path)
        return f"folder {folder}" if holds_data else None

    def of_services(self, lane: Lane) -> Iterator[str]:
        for mount in (mount for service in lane.services.values() for mount in service.all_mounts):
            if not mount.read_only and DATA_TARGET.fullmatch(mount.target):
                turn = (
                    self.turn(self._root, mount.source, mount.target)
                    if mount.is_path
                    else f"volume {mount.source}"
                )
                yield from filter(None, [turn])

    def _is_ignored(self, path: Path) -> bool:
        return not self._ignored.isdisjoint(map(str, (path, *path.parents)))

    @cached_property
    def _real_root(self) -> Path:
        return self._root.resolve()

    @cached_property
    def _ignored(self) -> set[str]:
        return tree.ignored(self._root)


def is_untracked_folder(root: Path, source: str) -> bool:
    """Tell whether it is a folder, other than the project, in which git tracks nothing but files such as .gitkeep."""
    if root.resolve().is_relative_to(source) or not os.path.isdir(source):  # noqa: PTH112 (may be unreadable)
        return False
    # Asked from inside, since it may be another repository's. A database closes its folder to us.
    tracked = split_paths(git(Path(source), "ls-files", "-z")) if os.access(source, os.X_OK) else []
    return all(Path(each).name.startswith(".") for each in tracked)


def _is_empty(folder: Path) -> bool:
    """One that is absent counts, and so does one that a container's user has made unreadable."""
    with suppress(OSError):
        return all(each.name.startswith(".") for each in folder.iterdir())
    return True
