"""`list`."""

from typing import Annotated

import typer

from dockerlanes.cli.flags import Flags, with_flags
from dockerlanes.cli.project import open_project
from dockerlanes.reports.tables import table
from dockerlanes.store.documents import to_json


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
            ", ".join(
                filter(
                    None,
                    [lane.stage.replace("main", ""), "manual" * lane.manual, "exclusive" * lane.exclusive],
                )
            ),
            ", ".join(groups[lane.name]),
            lane.description,
        ]
        for lane in registry.lanes.values()
    ]
    print(table(["lane", "runs in", "weight", "pools", "when", "groups", "description"], rows))
