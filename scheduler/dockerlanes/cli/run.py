"""The `run` command: runs the lanes, test files or cases that are named."""

from dataclasses import replace
from typing import Annotated

import typer

from dockerlanes.cli.common.flags import RUN_FLAGS, Flags, with_flags
from dockerlanes.cli.common.project import open_project
from dockerlanes.cli.common.running import run_selection
from dockerlanes.cli.common.targets import CommandWithArguments, TargetWords, select_targets
from dockerlanes.registry.settings import LOCAL
from dockerlanes.util.errors import InputError

COMMAND_CLASS = CommandWithArguments


@with_flags(*RUN_FLAGS, "changed", "shard", "plan", "file", "case")
def run(
    flags: Flags,
    context: typer.Context,
    targets: TargetWords = None,
    attach: Annotated[bool, typer.Option("--attach", help="Use the services that `up` started.")] = False,
) -> None:
    """Run the lanes, test files or cases that are named.

    Example: dockerlanes run 'upgrade-*' tests/api/test_login.py::test_logout
    """
    # What is up is in Docker.
    project = open_project(
        replace(flags, settings=flags.settings | {"runner": "docker"}) if attach else flags
    )
    selection = select_targets(project, context, targets or ())
    if attach:
        if project.options.on != LOCAL:
            raise InputError("--attach uses what is up on this machine; add --on local")
        from dockerlanes.cli.common import attaching

        selection = attaching.attach(project, selection)
    run_selection(project, selection)
