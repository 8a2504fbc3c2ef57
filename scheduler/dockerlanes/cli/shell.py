"""The `shell` command: opens a shell in a lane."""

from dataclasses import replace
from typing import Annotated

import typer

from dockerlanes.cli.common.completion import lane_names
from dockerlanes.cli.common.flags import Flags, with_flags
from dockerlanes.cli.common.one_lane import one_lane
from dockerlanes.cli.common.project import open_project
from dockerlanes.cli.common.selection import plan_for, select
from dockerlanes.cli.common.splits import deal_as_before
from dockerlanes.execution.request import RunRequest
from dockerlanes.execution.shell import open_shell
from dockerlanes.terminal.progress import open_shell_display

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
    deal_as_before(project, {})
    selection = select(project, [lane])
    name = one_lane(lane, [each.name for each in selection.lanes])
    plan = plan_for(project, selection)
    raise typer.Exit(
        open_shell(
            RunRequest(plan, project.access, project.store, open_shell_display, project.prebuilt), name
        )
    )
