"""Which lane owns which test file, and which other files lanes and builds name."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from dockerlanes import tree
from dockerlanes.errors import InputError
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry


class Finder:
    """Finds files without what git ignores, which differs between machines and would shift a split's parts."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._found: dict[str, list[str]] = {}

    def files(self, patterns: Iterable[str]) -> list[str]:
        return sorted({path for pattern in patterns for path in self._matching(pattern)})

    def _matching(self, pattern: str) -> list[str]:
        if pattern not in self._found:
            found = tree.files(self._root, [pattern])
            # A glob whose every match is ignored can only mean those.
            self._found[pattern] = [path for path in found if not self._is_ignored(path)] or found
        return self._found[pattern]

    def _is_ignored(self, path: str) -> bool:
        return bool(self._ignored) and not self._ignored.isdisjoint(
            [path, *map(str, PurePosixPath(path).parents)]
        )

    @cached_property
    def _ignored(self) -> set[str]:
        return tree.ignored(self._root)


def owned_files(registry: Registry, lanes: Sequence[Lane]) -> dict[str, list[str]]:
    """For each lane with `files`, those that are its own."""
    finder = Finder(registry.root)
    found = {patterns: finder.files(patterns) for patterns in {lane.files for lane in lanes}}
    return {
        lane.name: found[lane.files][lane.part.number :: lane.part.total] if lane.part else found[lane.files]
        for lane in lanes
        if lane.files
    }


def owners(registry: Registry) -> dict[str, list[str]]:
    """For each owned file, its lanes."""
    found: dict[str, list[str]] = {}
    for lane, paths in owned_files(registry, list(registry.lanes.values())).items():
        for path in paths:
            found.setdefault(path, []).append(lane)
    return found


def project_path(root: Path, typed: str) -> str:
    """A file that is named from the current folder or from the root, as the registry would name it."""
    for path in (Path(typed).absolute(), root / typed):
        if path.is_file():
            # Links are resolved only where the path would otherwise lie outside, so that a link keeps its name.
            inside = path if path.is_relative_to(root) else path.parent.resolve() / path.name
            return os.path.relpath(inside, root)
    raise InputError(f"{typed} is not a file")


def focus_on(registry: Registry, lanes: Sequence[Lane], typed: Sequence[str]) -> dict[str, list[str]]:
    """The lanes that own any of these files, each with those that it owns."""
    selected, owned = {lane.name for lane in lanes}, owners(registry)
    focus: dict[str, list[str]] = {}
    for path in dict.fromkeys(project_path(registry.root, each) for each in typed):
        if not (own := [name for name in owned.get(path, ()) if name in selected]):
            others = f"; it belongs to {', '.join(owned[path][:8])}" if path in owned else ""
            raise InputError(f"--file: {path} is not among the `files` of a selected lane{others}")
        for name in own:
            focus.setdefault(name, []).append(path)
    return focus


def lane_paths(registry: Registry, lane: Lane) -> Iterator[tuple[str, str]]:
    """The paths and globs that a lane reads beside its `files`, each with its key."""
    yield from (("paths", pattern) for pattern in lane.paths)
    yield from (("compose", path) for path in lane.compose)
    if lane.state and (home := registry.states[lane.state].home):
        yield "state", home
    for container in (lane, *lane.services.values()):
        yield from (("copy", pattern) for pattern in container.copy_paths)
        yield from (("mounts", each.source) for each in container.all_mounts if each.in_project)


def build_paths(registry: Registry, name: str) -> Iterator[tuple[str, str]]:
    """The paths and globs that an image or a package is built from, each with its key."""
    image = registry.images.get(name)
    yield from (("inputs", pattern) for pattern in (image or registry.packages[name]).inputs)
    if image and not image.build:
        context = image.context or "."
        yield "context", context
        file = image.dockerfile or "Dockerfile"
        from_root = image.dockerfile and (registry.root / file).is_file()
        yield "dockerfile", file if from_root else str(PurePosixPath(context, file))
