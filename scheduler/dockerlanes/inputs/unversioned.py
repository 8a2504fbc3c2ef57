"""Finds the inputs whose history git does not know: ignored files, and paths outside the repository."""

import os
from functools import cached_property
from itertools import filterfalse
from pathlib import Path, PurePosixPath

from dockerlanes.inputs.build_context import BuildContext
from dockerlanes.inputs.lane_files import PathList
from dockerlanes.util import globs, tree
from dockerlanes.util.git import git, split_paths

# Caches that tools keep beside the source, and that change no result.
CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"})
# These lists skip ignored files, unless a pattern can only mean those.
_SKIP_IGNORED = ("copy", "files", "paths")


class Unversioned:
    def __init__(self, root: Path, top: Path, store: Path) -> None:
        """`top` is the repository's folder, and `store` holds our own results."""
        self._root = root
        self._top = top
        self._store = store
        self._found: dict[tuple[PathList, BuildContext | None], str | None] = {}

    def find(self, paths: PathList, context: BuildContext | None = None) -> str | None:
        """Return one unversioned path that the list reads, if there is any. `context` is the list's, if it is one."""
        if (paths, context) not in self._found:
            separate = globs.per_entry(paths.patterns)
            found = (self._find(paths, pattern, own, context) for pattern, own in separate.items())
            self._found[paths, context] = next(filter(None, found), None)
        return self._found[paths, context]

    def _find(
        self, paths: PathList, pattern: str, own: tuple[str, ...], context: BuildContext | None
    ) -> str | None:
        is_literal = os.path.lexists(self._root / pattern)
        start = os.path.normpath(pattern if is_literal else globs.fixed_part(pattern))
        real = (self._root / Path(start).expanduser()).resolve()
        # Compose reads a .env only if there is one.
        if real.name == ".env" and not real.exists():
            return None
        if not real.is_relative_to(self._top) or self._is_ignored(real):
            return pattern
        if paths.key in _SKIP_IGNORED:
            return pattern if start != pattern and self._matches_only_ignored(own) else None
        inside = [
            os.path.normpath(f"{start}/{path.relative_to(real)}")
            for path in self._ignored
            if real in path.parents
        ]
        if context:
            return next(filterfalse(context.leaves_out, inside), None)
        matches = globs.matcher((os.path.normpath(pattern), *own[1:]))
        # An ignored folder stands for all that is in it, and a glob may match only some of that.
        below = (file for path in inside for file, _ in tree.walk(self._root, path))
        return next(filter(matches, below), None)

    def _matches_only_ignored(self, own: tuple[str, ...]) -> bool:
        found = [self._root / path for path in tree.files(self._root, own)]
        if not found:
            # An earlier CI step may be about to make them.
            return self._is_ignored(self._root / own[0])
        return all(not self._ignored.isdisjoint([path, *path.parents]) for path in found)

    def _is_ignored(self, path: Path) -> bool:
        """Tell whether git ignores a path, or would once it exists."""
        if os.path.lexists(path):
            return not self._ignored.isdisjoint([path, *path.parents])
        asked = os.fsencode(f"{path}\0{path}/\0")
        return git(self._top, "check-ignore", "-z", "--stdin", stdin=asked) is not None

    @cached_property
    def _ignored(self) -> set[Path]:
        command = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        paths = split_paths(git(self._top, *command))
        found = (self._top / path for path in paths if CACHES.isdisjoint(PurePosixPath(path).parts))
        return {path for path in found if not self._is_ours(path) and not self._holds_only_caches(path)}

    def _is_ours(self, path: Path) -> bool:
        return path.is_relative_to(self._store) or path == self._store.parent

    def _holds_only_caches(self, path: Path) -> bool:
        names = {entry.name for entry in path.iterdir()} if path.is_dir() else set()
        return bool(names) and names <= CACHES
