"""What the shell offers on Tab."""

from pathlib import Path

import typer

from dockerlanes.cli.flags import Flags
from dockerlanes.cli.project import open_project
from dockerlanes.errors import DockerlanesError


def lane_names(context: typer.Context, incomplete: str) -> list[str]:
    """Lanes and groups. A broken registry offers nothing, since an error would land in the typed line."""
    given = context.params.get("registry")
    try:
        registry = open_project(Flags(registry=Path(given).expanduser() if given else None)).registry
    except DockerlanesError:
        return []
    return [name for name in (*registry.lanes, *registry.groups) if name.startswith(incomplete)]
