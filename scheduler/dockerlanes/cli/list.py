"""The `list` command: shows the registry's lanes."""

from typing import Annotated

import typer

from dockerlanes.cli.common.flags import Flags, with_flags
from dockerlanes.cli.common.project import open_project
from dockerlanes.registry.lanes import Lane
from dockerlanes.store.json_files import to_json
from dockerlanes.terminal.tables import table


@with_flags("matrix")
def list_lanes(
    flags: Flags, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """Show the registry's lanes.

    Example: dockerlanes list --json
    """
    registry = open_project(flags).registry
    groups: dict[str, list[str]] = {name: [] for name in registry.lanes}
    for group, members in sorted(registry.groups.items()):
        for name in members:
            groups[name].append(group)
    if as_json:
        lanes = [
            {
                "name": lane.name,
                "description": lane.description,
                "image": lane.image,
                "weight": lane.weight,
                "pools": lane.all_pools,
                "stage": lane.stage,
                "live": lane.is_live,
                "manual": lane.manual,
                "groups": groups[lane.name],
            }
            for lane in registry.lanes.values()
        ]
        print(to_json({"version": 1, "lanes": lanes}), end="")
        return
    rows = [
        [
            lane.name,
            lane.image or "host",
            str(lane.weight),
            ", ".join(lane.all_pools),
            _when(lane),
            ", ".join(groups[lane.name]),
            lane.description,
        ]
        for lane in registry.lanes.values()
    ]
    print(table(["lane", "runs in", "weight", "pools", "when", "groups", "description"], rows))


def _when(lane: Lane) -> str:
    traits = {lane.stage: lane.stage != "main", "manual": lane.manual, "exclusive": lane.exclusive}
    return ", ".join(trait for trait, applies in traits.items() if applies)
