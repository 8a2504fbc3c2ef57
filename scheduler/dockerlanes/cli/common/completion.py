"""Shell completion of lane and group names."""

from pathlib import Path

import typer

from dockerlanes.cli.common.flags import Flags
from dockerlanes.cli.common.project import open_project
from dockerlanes.util.errors import DockerlanesError


def lane_names(context: typer.Context, incomplete: str) -> list[str]:
    """List matching lanes and groups, or none for a broken registry: an error would garble the prompt."""
    given = context.params.get("registry")
    try:
        registry = open_project(Flags(registry=Path(given).expanduser() if given else None)).registry
    except DockerlanesError:
        return []
    return [name for name in (*registry.lanes, *registry.groups) if name.startswith(incomplete)]
