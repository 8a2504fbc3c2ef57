"""Checks the registry against the project's files."""

import os
from collections.abc import Iterator

from dockerlanes import tree
from dockerlanes.git import git, split_paths
from dockerlanes.registry.models import Registry
from dockerlanes.registry.ownership import Finder, build_paths, lane_paths, owners


def audit(registry: Registry) -> tuple[int, list[str]]:
    """How many test files there are, and what is wrong."""
    tests, owned = Finder(registry.root).files(registry.audit.files), owners(registry)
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
    root, named = registry.root, dict.fromkeys(_named_paths(registry))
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
    yield from (("audit.files", pattern) for pattern in registry.audit.files)
    for lane in registry.lanes.values():
        yield from ((f"lanes.{lane.family}.files", pattern) for pattern in lane.files)
        for key, pattern in lane_paths(registry, lane):
            # `prepare` may make what is then copied or mounted.
            if not (lane.prepare and key in ("copy", "mounts")):
                yield f"lanes.{lane.family}.{key}", pattern
    for section, builds in (("packages", registry.packages), ("images", registry.images)):
        for name in builds:
            yield from ((f"{section}.{name}.{key}", pattern) for key, pattern in build_paths(registry, name))
