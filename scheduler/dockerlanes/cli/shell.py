"""`shell`."""

from dataclasses import replace
from typing import Annotated

import typer

from dockerlanes.cli.completion import lane_names
from dockerlanes.cli.flags import Flags, with_flags
from dockerlanes.cli.project import open_project
from dockerlanes.cli.selecting import plan_for, select
from dockerlanes.errors import InputError
from dockerlanes.execution.conductor import Request
from dockerlanes.execution.visit import visit
from dockerlanes.text import some

# The lane is named, so no live mode may skip it, and a terminal reaches only Docker's containers.
_FORCED = {"live-mode": "all", "runner": "docker"}


@with_flags("env_file", "matrix", "image", "package", "build", "pull")
def shell(
    flags: Flags,
    lane: Annotated[str, typer.Argument(metavar="LANE", help="One lane.", autocompletion=lane_names)],
) -> None:
    """Open a shell in a lane, with its services and files.

    Example: dockerlanes shell api
    """
    project = open_project(replace(flags, settings=flags.settings | _FORCED))
    selection = select(project, [lane])
    if len(names := [each.name for each in selection.lanes]) > 1:
        raise InputError(f"{lane} stands for {len(names)} lanes; name one of {some(names, 8)}")
    raise typer.Exit(visit(Request(plan_for(project, selection), project.access, project.prebuilt)))
