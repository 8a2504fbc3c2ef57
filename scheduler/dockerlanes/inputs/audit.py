"""Checks the registry against the project's files."""

import os
from collections.abc import Iterator

from dockerlanes.inputs.lane_files import (
    FileFinder,
    PathList,
    build_paths,
    keyed_paths,
    lane_path_lists,
    owners,
)
from dockerlanes.registry.models import Registry
from dockerlanes.util import tree
from dockerlanes.util.git import git, split_paths


def audit(registry: Registry) -> tuple[int, list[str]]:
    """Return how many test files there are, and what is wrong."""
    tests, owned = FileFinder(registry.root).files(registry.audit.files), owners(registry)
    problems = []
    for path in tests:
        # The lanes of one matrix run the same files on purpose.
        families = list(dict.fromkeys(registry.lanes[name].family for name in owned.get(path, ())))
        if not families:
            problems.append(f"{path} has no owner")
        elif len(families) > 1:
            problems.append(f"{path} has {len(families)} owners: {', '.join(families)}")
    problems += _missing(registry)
    busy = {name for names in owned.values() for name in names}
    problems += [
        f"lanes.{lane.family}.split: {lane.name} gets no file"
        for lane in registry.lanes.values()
        if lane.part and lane.files and lane.name not in busy
    ]
    problems += [f"groups.{name} has no lane" for name, lanes in registry.groups.items() if not lanes]
    return len(tests), problems


def _missing(registry: Registry) -> list[str]:
    root = registry.root
    named = dict.fromkeys(_named_paths(registry))
    patterns = {pattern for _, pattern in named}
    absent = {each for each in patterns if not (root / each).exists() and not tree.find(root, each)}
    # What git ignores is made by some earlier step, so a fresh checkout lacks it.
    inside = [each for each in absent if not os.path.relpath(root / each, root).startswith("..")]
    asked = b"".join(os.fsencode(f"{each}\0{each}/\0") for each in inside)
    ignored = split_paths(git(root, "check-ignore", "-z", "--stdin", stdin=asked))
    generated = {each.rstrip("/") for each in ignored}
    return [
        f"{place}: {pattern} matches no file"
        for place, pattern in named
        if pattern in absent and (place.endswith(".files") or pattern not in generated)
    ]


def _named_paths(registry: Registry) -> Iterator[tuple[str, str]]:
    yield from keyed_paths("audit", [PathList("files", registry.audit.files)])
    for lane in registry.lanes.values():
        # `prepare` may make what is then copied or mounted.
        later = ("copy", "mounts") if lane.prepare else ()
        lists = (each for each in lane_path_lists(registry, lane) if each.key not in later)
        yield from keyed_paths(f"lanes.{lane.family}", lists)
    for name in (*registry.packages, *registry.images):
        yield from build_paths(registry, name)
