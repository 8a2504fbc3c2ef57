"""Finds the files that a test runner loads from the folders above its tests, though nothing names them."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from dockerlanes.inputs.lane_files import FileFinder
from dockerlanes.registry.lanes import Lane
from dockerlanes.util import globs

# The extensions of a language's sources, and the names of the files that configure its runners.
_NAMES = {
    (".py",): re.compile(
        r"conftest\.py|\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg|\.coveragerc"
    ),
    (".js", ".cjs", ".mjs", ".jsx", ".ts", ".cts", ".mts", ".tsx"): re.compile(
        r"(jest|vitest|vite|playwright|cypress|babel|node)\.config\.\w+|vitest\.workspace\.\w+"
        r"|\.(mocha|babel|swc|nyc|c8)rc(\.\w+)?|package\.json|tsconfig\.json"
    ),
    (".go",): re.compile(r"go\.(mod|work)"),
    (".rb",): re.compile(r"\.rspec|\.simplecov|(spec|rails|test)_helper\.rb"),
    (".php",): re.compile(r"phpunit(\.dist)?\.xml(\.dist)?"),
    (".bats",): re.compile(r"setup_suite\.bash"),
    (".rs",): re.compile(r"Cargo\.toml"),
    (".java", ".kt", ".scala"): re.compile(r"pom\.xml|(build|settings)\.gradle(\.kts)?"),
}


def configuration_of(lane: Lane, finder: FileFinder) -> "RunnerConfiguration":
    """Return where the runner of a host lane looks. A container sees only what its lane lists."""
    files = [] if lane.image else [*finder.files(lane.files), *finder.files(lane.paths)]
    return RunnerConfiguration(files, lane.paths)


def is_configuration(path: str) -> bool:
    """Tell whether a file has a name that some runner looks for."""
    return any(names.fullmatch(posixpath.basename(path)) for names in _NAMES.values())


class RunnerConfiguration:
    """The places from which the runners of some project files take their configuration."""

    def __init__(self, files: Iterable[str], listed: Sequence[str] = ()) -> None:
        """What a `!glob` among `listed` leaves out is no configuration."""
        self._is_kept = globs.matcher([".", *(each for each in listed if each.startswith("!"))])
        files = [path for path in files if not path.startswith(("/", "../"))]
        self._places = [
            (names, _folders_above(path for path in files if path.endswith(extensions)))
            for extensions, names in _NAMES.items()
        ]

    def includes(self, path: str) -> bool:
        """The file need not exist."""
        folder, name = posixpath.split(path)
        found = any(folder in folders and names.fullmatch(name) for names, folders in self._places)
        return found and self._is_kept(path)

    def files(self, root: Path) -> list[str]:
        folders = {folder for _, folders in self._places for folder in folders}
        return sorted(filter(self.includes, _files_in(root, folders)))


def _folders_above(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while (path := posixpath.dirname(path)) not in found:
            found.add(path)
    return found


def _files_in(root: Path, folders: Iterable[str]) -> Iterator[str]:
    for folder in folders:
        with suppress(OSError), os.scandir(root / folder) as entries:
            yield from (posixpath.join(folder, each.name) for each in entries if each.is_file())
