"""Finds the paths that a selection names and the project lacks, where nothing in the run could make them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from dockerlanes.inputs.copies import copies_late
from dockerlanes.inputs.lane_files import (
    PathList,
    build_paths,
    keyed_paths,
    lane_path_lists,
)
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.util import tree


def absent_paths(registry: Registry, lanes: Sequence[Lane], builds: Iterable[str]) -> list[str]:
    """Return a message for each. `builds` names the packages and images that are to be built."""
    root, builds = registry.root, set(builds)

    @cache
    def is_there(pattern: str) -> bool:
        return os.path.lexists(root / pattern) or bool(tree.find(root, pattern))

    @cache
    def follows_a_command(names: tuple[str, ...]) -> bool:
        return not builds.isdisjoint(registry.built_by_commands(names))

    def checked(lane: Lane) -> list[PathList]:
        if copies_late(lane) or follows_a_command(registry.uses(lane)) or registry.follows_a_writer(lane):
            return [PathList("files", lane.files)]
        lists = [each for each in lane_path_lists(registry, lane) if each.key in ("files", "copy", "mounts")]
        return [*lists, PathList("workdir", (lane.workdir,))] if lane.workdir and not lane.image else lists

    named = [each for lane in lanes for each in keyed_paths(f"lanes.{lane.family}", checked(lane))]
    for name in sorted(builds):
        if not follows_a_command(registry.needs_of(name)):
            named += build_paths(registry, name)
    absent = [(key, path) for key, path in dict.fromkeys(named) if not is_there(path)]
    problems = [f"{key}: {path} matches nothing in {root}" for key, path in absent]
    return problems + list(dict.fromkeys(_mistaken_volumes(registry, lanes)))


def _mistaken_volumes(registry: Registry, lanes: Sequence[Lane]) -> Iterator[str]:
    for lane in lanes:
        for container in (lane, *lane.services.values()):
            for mount in container.all_mounts:
                if not mount.is_path and (registry.root / mount.source).exists():
                    place, name = f"lanes.{lane.family}.mounts", mount.source
                    yield f"{place}: {name} would be an empty volume; for the project's, write ./{name}"
