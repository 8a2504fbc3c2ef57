"""The project that `init` looks at: its files, and which of them git knows."""

import os
import posixpath
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from dockerlanes.util import globs, tree
from dockerlanes.util.git import git, split_paths

# What tools install or generate. None of it is the project's source.
GENERATED = (".venv", "venv", "node_modules", "__pycache__", ".tox", ".nox", ".artifacts")


class Project:
    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def files(self) -> list[str]:
        """All files but those that git ignores and those that tools install."""
        if self.tracked is None:
            return tree.files(self.root, [".", *(f"!**/{name}" for name in GENERATED)])
        listing = git(self.root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        paths = sorted(set(split_paths(listing)))
        return [path for path in paths if not set(GENERATED) & set(path.split("/")) and self.has(path)]

    @cached_property
    def tracked(self) -> set[str] | None:
        """The files that git tracks, or None where git does not look after the project."""
        if git(self.root, "check-ignore", "."):
            return None
        listing = git(self.root, "ls-files", "-z")
        return None if listing is None else set(split_paths(listing))

    def has(self, path: str) -> bool:
        return (self.root / path).is_file()

    def holds_files(self, path: str) -> bool:
        """Tell whether a path is a file or has any in it, even ones that git ignores."""
        whole = self.root / path
        return os.path.isfile(whole) or any(names for _, _, names in os.walk(whole))  # noqa: PTH113

    def read(self, path: str) -> str:
        """Return a file's text, or nothing if there is no such file."""
        return (self.root / path).read_text("utf-8-sig", "replace") if self.has(path) else ""

    def matching(self, patterns: Iterable[str], folder: str = ".") -> list[str]:
        """List the files that match globs, which count from a folder."""
        return list(filter(globs.matcher([joined(folder, each) for each in patterns]), self.files))

    def unwanted(self, folder: str) -> list[str]:
        """List what a container should not get and git does not hide: this machine's packages and settings."""
        paths = {joined(each, name) for each in (".", folder) for name in (*GENERATED[:3], ".tox", ".env")}
        found = {path for path in paths if (self.root / path).exists()} - (self.tracked or set())
        return sorted(found if self.tracked is None else found - tree.ignored(self.root))


def joined(folder: str, path: str) -> str:
    """Join two project paths. A `!` before a glob stays in front."""
    sign = "!" if path.startswith("!") else ""
    return sign + posixpath.normpath(posixpath.join(folder, path.removeprefix(sign)))


def is_inside(path: str) -> bool:
    """Tell whether a normalized path stays within the project."""
    return not path.startswith(("/", "~")) and path.split("/")[0] != ".." and ":" not in path
