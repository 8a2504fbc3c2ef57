"""Finds the paths that a selection names and the project lacks, where nothing in the run could make them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from dockerlanes import tree
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.registry.ownership import build_paths


def absent_paths(registry: Registry, lanes: Sequence[Lane], builds: Iterable[str]) -> list[str]:
    """`builds` names the packages and images that are to be built."""
    root, builds = registry.root, set(builds)

    @cache
    def is_there(pattern: str) -> bool:
        return os.path.lexists(root / pattern) or bool(tree.find(root, pattern))

    @cache
    def follows_a_command(names: tuple[str, ...]) -> bool:
        needed = builds.intersection(registry.with_needs(names))
        return any((registry.images.get(name) or registry.packages[name]).build for name in needed)

    def of_lane(lane: Lane) -> Iterator[tuple[str, str]]:
        yield from (("files", pattern) for pattern in lane.files)
        if lane.prepare or lane.stage == "final" or follows_a_command(registry.uses(lane)):
            return
        if lane.workdir and not lane.image:
            yield "workdir", lane.workdir
        for container in (lane, *lane.services.values()):
            yield from (("copy", pattern) for pattern in container.copy_paths)
            yield from (("mounts", each.source) for each in container.all_mounts if each.in_project)

    named = [(f"lanes.{lane.family}.{key}", path) for lane in lanes for key, path in of_lane(lane)]
    for name in sorted(builds):
        if not follows_a_command(registry.needs_of(name)):
            table = "images" if name in registry.images else "packages"
            named += [(f"{table}.{name}.{key}", path) for key, path in build_paths(registry, name)]
    problems = [
        f"{key}: {path} matches nothing in {root}" for key, path in dict.fromkeys(named) if not is_there(path)
    ]
    return problems + list(dict.fromkeys(_mistaken_volumes(registry, lanes)))


def _mistaken_volumes(registry: Registry, lanes: Sequence[Lane]) -> Iterator[str]:
    for lane in lanes:
        for container in (lane, *lane.services.values()):
            for mount in container.all_mounts:
                if not mount.is_path and (registry.root / mount.source).exists():
                    place, name = f"lanes.{lane.family}.mounts", mount.source
                    yield f"{place}: {name} would be an empty volume; for the project's, write ./{name}"
