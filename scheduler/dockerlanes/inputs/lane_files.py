"""Which lane owns which test file, and which other files lanes and builds name."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dockerlanes.registry.commands import paths_read
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Image, Registry
from dockerlanes.util import globs, tree
from dockerlanes.util.errors import InputError
from dockerlanes.util.git import git, split_paths


class FileFinder:
    """Finds files without what git ignores, which differs between machines and would shift a split's parts."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._found: dict[tuple[str, ...], list[str]] = {}

    def files(self, patterns: Iterable[str]) -> list[str]:
        return sorted({path for own in globs.per_entry(patterns).values() for path in self._matching(own)})

    def _matching(self, own: tuple[str, ...]) -> list[str]:
        if own not in self._found:
            found = tree.files(self._root, own)
            # A glob whose every match is ignored can only mean those.
            self._found[own] = [path for path in found if not self.is_ignored(path)] or found
        return self._found[own]

    def is_ignored(self, path: str) -> bool:
        ignored = self._ignored
        return bool(ignored) and not ignored.isdisjoint([path, *map(str, PurePosixPath(path).parents)])

    @cached_property
    def _ignored(self) -> set[str]:
        return tree.ignored(self._root)


def owned_files(
    registry: Registry, lanes: Sequence[Lane], finder: FileFinder | None = None
) -> dict[str, list[str]]:
    """Return for each lane with `files` those that are its own. A split with no deal shares them by name."""
    finder, dealt = finder or FileFinder(registry.root), registry.dealt_files(lanes)
    others = [lane for lane in lanes if lane.files and lane.name not in dealt]
    found = {patterns: finder.files(patterns) for patterns in {lane.files for lane in others}}
    return dealt | {
        lane.name: found[lane.files][lane.part.number :: lane.part.total or 1]
        if lane.part
        else found[lane.files]
        for lane in others
    }


def owners(registry: Registry) -> dict[str, list[str]]:
    """Return for each owned file its lanes."""
    found: dict[str, list[str]] = {}
    for lane, paths in owned_files(registry, list(registry.lanes.values())).items():
        for path in paths:
            found.setdefault(path, []).append(lane)
    return found


def project_path(root: Path, typed: str, *, folders: bool = False) -> str:
    """Spell a file as the registry would. It is typed from the current folder or from the root."""
    for path in (Path(typed).absolute(), root / typed):
        if path.is_file() or (folders and path.is_dir()):
            # Links are resolved only where the path would otherwise lie outside, so that a link keeps its name.
            inside = path if path.is_relative_to(root) else path.parent.resolve() / path.name
            return os.path.relpath(inside, root)
    raise InputError(f"{typed} is not a file{' or folder' if folders else ''}")


class PathList(NamedTuple):
    """The paths and globs of one registry key. A `!glob` applies to its own list only."""

    key: str
    patterns: tuple[str, ...]


def lane_path_lists(registry: Registry, lane: Lane) -> Iterator[PathList]:
    home = registry.states[lane.state].home if lane.state else None
    lists = [
        ("files", lane.files),
        ("paths", lane.paths),
        ("compose", lane.compose),
        ("state", (home,) if home else ()),
    ]
    for container in (lane, *lane.services.values()):
        mounted = tuple(each.source for each in container.all_mounts if each.in_project)
        lists += [("copy", container.copy_paths), ("mounts", mounted)]
    return (PathList(key, patterns) for key, patterns in lists if patterns)


def build_path_lists(registry: Registry, name: str) -> Iterator[PathList]:
    image = registry.images.get(name)
    if inputs := (image or registry.packages[name]).inputs:
        yield PathList("inputs", inputs)
    if image and not image.build:
        yield PathList("context", (image.context or ".",))
        yield PathList("dockerfile", (dockerfile_path(registry.root, image),))
    for key, paths in command_paths(registry, name):
        files = tuple(path for path in paths if os.path.isfile(f"{registry.root}/{path}"))  # noqa: PTH113 (a word may be too long for a name)
        if files := files and _unignored(registry.root, files):
            yield PathList(key, files)


def command_paths(registry: Registry, name: str) -> Iterator[PathList]:
    """List the paths that a build's `build` and `verify` may name, whether or not they exist."""
    build = registry.images.get(name) or registry.packages[name]
    for key, command in (("build", build.build), ("verify", build.verify)):
        if command:
            yield PathList(key, tuple(paths_read(command)))


@lru_cache(maxsize=1024)
def _unignored(root: Path, files: tuple[str, ...]) -> tuple[str, ...]:
    """Leave out what git ignores, which in a command is an output or an installed tool."""
    asked = b"".join(os.fsencode(f"./{path}\0") for path in files)
    ignored = split_paths(git(root, "check-ignore", "-z", "--stdin", stdin=asked))
    return tuple(path for path in files if f"./{path}" not in ignored)


def read_by_commands(lists: Iterable[PathList]) -> tuple[tuple[str, ...], ...]:
    """Pick those of a build's lists that its commands read. Docker keeps track of the others."""
    return tuple(each.patterns for each in lists if each.key in ("inputs", "build", "verify"))


def dockerfile_path(root: Path, image: Image) -> str:
    """Return an image's Dockerfile as a project path. `dockerfile` counts from the root, or else the context."""
    if image.dockerfile and (root / image.dockerfile).is_file():
        return image.dockerfile
    return str(PurePosixPath(image.context or ".", image.dockerfile or "Dockerfile"))


def keyed_paths(table: str, lists: Iterable[PathList]) -> list[tuple[str, str]]:
    """List each path or glob, without the `!` ones, after its place in the registry: `lanes.api.copy`."""
    return [(f"{table}.{key}", pattern) for key, patterns in lists for pattern in globs.inclusions(patterns)]


def build_paths(registry: Registry, name: str) -> list[tuple[str, str]]:
    table = "images" if name in registry.images else "packages"
    return keyed_paths(f"{table}.{name}", build_path_lists(registry, name))
