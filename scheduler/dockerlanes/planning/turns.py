"""Finds lanes that would collide if they ran together."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from dockerlanes.errors import InputError
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry

_Wants = tuple[str, ...]


def turns(registry: Registry, lanes: Sequence[Lane]) -> dict[str, list[str]]:
    """Each thing that only one lane can have at a time, with the lanes that want it, where there are several."""
    # Lanes that want the same are counted as one group, since a range can hold thousands of ports.
    groups: dict[_Wants, list[str]] = {}
    for name, wants in _shared_reports(lanes).items():
        groups.setdefault(wants, []).append(name)
    if composed := [lane for lane in lanes if lane.compose]:
        for wants, names in _compose_groups(registry, composed):
            groups.setdefault(wants, []).extend(names)

    members = list(groups.values())
    wanted: dict[str, tuple[int, ...]] = {}
    for number, wants in enumerate(groups):
        for resource in dict.fromkeys(wants):
            wanted[resource] = (*wanted.get(resource, ()), number)
    return {
        resource: [name for number in numbers for name in members[number]]
        for resource, numbers in _with_port_ranges(wanted).items()
        if len(numbers) > 1 or len(members[numbers[0]]) > 1
    }


def _shared_reports(lanes: Sequence[Lane]) -> dict[str, _Wants]:
    """Host lanes share the checkout, so where their globs can overlap one could pass on another's report."""
    starts: dict[str, list[Lane]] = {}
    for lane in lanes:
        for pattern in () if lane.image else lane.artifacts:
            path = os.path.normpath(f"{lane.workdir or '.'}/{pattern}")
            start = "" if path == "." else re.split(r"[*?\[{]", f"{path}/", maxsplit=1)[0]
            starts.setdefault(start, []).append(lane)
    overlapping: dict[str, list[Lane]] = {}
    widest = None
    for start in sorted(starts):
        widest = widest if widest is not None and start.startswith(widest) else start
        overlapping.setdefault(widest, []).extend(starts[start])
    wants: dict[str, _Wants] = {}
    for start, members in overlapping.items():
        if any(lane.junit for lane in members):
            for lane in members:
                wants[lane.name] = (*wants.get(lane.name, ()), f"files {start.rstrip('/') or '.'}")
    return wants


def _compose_groups(registry: Registry, lanes: Sequence[Lane]) -> Iterator[tuple[_Wants, list[str]]]:
    from dockerlanes.planning.compose_files import UNIQUE, ComposeFiles, UnreadableError, foreseen_variables

    files, root = ComposeFiles(), registry.root
    unique = dict.fromkeys(("LANE_NAME", "LANE_SLOT"), UNIQUE)
    found: dict[object, tuple[_Wants, list[str]]] = {}

    def situation(lane: Lane, variables: Mapping[str, str]) -> object:
        mentioned = frozenset(item for item in variables.items() if item[0] in files.words)
        return lane.compose, lane.workdir, bool(lane.prepare), len(files.words), mentioned

    for lane in lanes:
        variables = foreseen_variables(registry, lane, unique)
        if situation(lane, variables) not in found:
            paths = [root / path for path in lane.compose]
            # `prepare` may be what writes it.
            if not lane.prepare and (missing := [path for path in paths if not path.is_file()]):
                raise InputError(f"lanes.{lane.family}.compose: {missing[0]} is not a file")
            try:
                everything = {**os.environ, **variables, "COMPOSE_PROJECT_NAME": UNIQUE}
                wants = files.fixed(paths, root / (lane.workdir or "."), everything)
            except UnreadableError:
                wants = [f"whatever {path} fixes" for path in lane.compose]
            found[situation(lane, variables)] = (tuple(wants), [])
        found[situation(lane, variables)][1].append(lane.name)
    yield from found.values()


def _with_port_ranges(wanted: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """Joins neighbouring ports that the same groups want."""
    joined = {}
    for resource, groups in wanted.items():
        if match := re.fullmatch(r"port (\d+)(.*)", resource):
            first = last = int(match[1])
            if wanted.get(f"port {first - 1}{match[2]}") == groups:
                continue
            while wanted.get(f"port {last + 1}{match[2]}") == groups:
                last += 1
            resource = f"ports {first}-{last}{match[2]}" if last > first else resource
        joined[resource] = groups
    return joined
