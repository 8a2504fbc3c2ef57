"""Finds lanes that would collide if they ran together."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from dockerlanes.inputs.data_folders import DataFolders
from dockerlanes.inputs.shared_reports import shared_reports
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.util.errors import InputError

_Wants = tuple[str, ...]


def turns(registry: Registry, lanes: Sequence[Lane]) -> dict[str, list[str]]:
    """Return each thing that several lanes want and only one can have at a time, with those lanes."""
    # Lanes that want the same are counted as one group, since a range can hold thousands of ports.
    groups: dict[_Wants, list[str]] = {}
    for name, wants in shared_reports(registry.root, lanes).items():
        groups.setdefault(wants, []).append(name)
    if composed := [lane for lane in lanes if lane.compose]:
        for wants, names in _compose_groups(registry, composed, ("LANE_NAME", "LANE_SLOT")):
            groups.setdefault(wants, []).extend(names)

    for name, wants in _service_data(registry, lanes).items():
        groups.setdefault(wants, []).append(name)

    members = list(groups.values())
    wanted: dict[str, tuple[int, ...]] = {}
    for number, wants in enumerate(groups):
        for resource in dict.fromkeys(wants):
            wanted[resource] = (*wanted.get(resource, ()), number)
    return {
        resource: names
        for resource, numbers in _with_port_ranges(wanted).items()
        if len(names := list(dict.fromkeys(name for number in numbers for name in members[number]))) > 1
    }


def fixed_resources(registry: Registry, lanes: Sequence[Lane]) -> dict[str, _Wants]:
    """Map each lane that fixes ports, names or the place of a service's data to those."""
    composed = [lane for lane in lanes if lane.compose]
    # Another run may have a lane of the same name.
    groups = _compose_groups(registry, composed, ("LANE_SLOT",)) if composed else ()
    fixed, data = (
        {name: wants for wants, names in groups if wants for name in names},
        _service_data(registry, lanes),
    )
    return fixed | {name: (*fixed.get(name, ()), *wants) for name, wants in data.items()}


def _service_data(registry: Registry, lanes: Sequence[Lane]) -> dict[str, _Wants]:
    """Map lanes to the folders and volumes in which their `services` keep data."""
    data = DataFolders(registry.root)
    found = {lane.name: tuple(data.of_services(lane)) for lane in lanes if lane.services}
    return {name: wants for name, wants in found.items() if wants}


def _compose_groups(
    registry: Registry, lanes: Sequence[Lane], distinct: Sequence[str]
) -> Iterator[tuple[_Wants, list[str]]]:
    """Group lanes by what they fix. Whatever holds one of the `distinct` variables is not fixed."""
    from dockerlanes.inputs.compose_files import UNIQUE, ComposeFiles, UnreadableError, foreseen_variables

    files, root, data = ComposeFiles(), registry.root, DataFolders(registry.root)
    unique = dict.fromkeys(distinct, UNIQUE)
    found: dict[object, tuple[_Wants, list[str]]] = {}
    unreadable: list[list[str]] = []

    def situation(lane: Lane, variables: Mapping[str, str]) -> object:
        mentioned = frozenset(item for item in variables.items() if item[0] in files.words)
        return lane.compose, lane.workdir, bool(lane.prepare), len(files.words), mentioned

    for lane in lanes:
        variables = foreseen_variables(registry, lane, unique)
        if situation(lane, variables) not in found:
            paths = [root / path for path in lane.compose]
            # `prepare` may be what writes it.
            if (missing := [path for path in paths if not path.is_file()]) and not lane.prepare:
                raise InputError(f"lanes.{lane.family}.compose: {missing[0]} is not a file")
            names: list[str] = []
            try:
                everything = {**os.environ, **variables, "COMPOSE_PROJECT_NAME": UNIQUE}
                wants = files.fixed(paths, root / (lane.workdir or "."), everything, data)
            except UnreadableError:
                wants = [f"whatever {path} fixes" for path in lane.compose]
                unreadable += [] if missing else [names]
            found[situation(lane, variables)] = (tuple(wants), names)
        found[situation(lane, variables)][1].append(lane.name)
    # Compose may accept a file that we cannot read, and that file may fix anything that another does.
    anything = tuple(dict.fromkeys(each for wants, _ in found.values() for each in wants))
    for wanted, names in found.values():
        yield anything if names in unreadable else wanted, names


def _with_port_ranges(wanted: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """Join neighbouring ports that the same groups want."""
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
