"""The commands that run lanes."""

from dataclasses import replace
from typing import Annotated

import typer

from dockerlanes.cli.completion import lane_names
from dockerlanes.cli.flags import RUN_FLAGS, Flags, with_flags
from dockerlanes.cli.project import Project, find_project, open_project, say, split_names, warn
from dockerlanes.cli.selecting import plan_for, select, show
from dockerlanes.engine.endpoint import share_engine
from dockerlanes.errors import InputError
from dockerlanes.execution.conductor import Finished, Request
from dockerlanes.execution.session import execute
from dockerlanes.planning.plan import Plan
from dockerlanes.planning.rerun import blind_spots, unproven
from dockerlanes.planning.saved import read_plan
from dockerlanes.planning.selection import Selection
from dockerlanes.registry.overrides import Overrides
from dockerlanes.store.layout import Store
from dockerlanes.store.record import rerun_command
from dockerlanes.store.results import RerunOptions
from dockerlanes.store.runs import find_run, read_runs
from dockerlanes.text import one_line


@with_flags(*RUN_FLAGS, "changed", "shard", "plan")
def run_all(flags: Flags) -> None:
    """Run every lane that is not manual.

    Example: dockerlanes all --live-mode skip -j 6
    """
    project = open_project(flags)
    _run(project, select(project, project.names_from_environment))


@with_flags(*RUN_FLAGS, "changed", "shard", "plan", "file")
def run(
    flags: Flags,
    names: Annotated[
        list[str],
        typer.Argument(metavar="NAME", help="Lanes, groups or globs.", autocompletion=lane_names),
    ],
) -> None:
    """Run the lanes that are named.

    Example: dockerlanes run api 'upgrade-*'
    """
    # An empty variable in a CI script must not come to mean every lane.
    if not (names := split_names(names)):
        raise InputError("no lane is named")
    project = open_project(flags)
    _run(project, select(project, names))


@with_flags(*RUN_FLAGS, "plan")
def rerun(
    flags: Flags,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, folder or summary.")] = "latest",
    only_print: Annotated[bool, typer.Option("--print", help="Only print the commands.")] = False,
) -> None:
    """Run each lane of a run that is not known to have passed.

    Example: dockerlanes rerun latest
    """
    location = find_project(flags)
    summaries = [each.summary for each in read_runs(find_run(Store(location.root), run), warn)]
    stored = summaries[0].options
    # The plan only tells which lanes there were to run; it selects nothing.
    project = open_project(
        replace(flags, plan=None), location, Overrides(stored.settings, stored.limits), stored.matrix
    )
    planned = read_plan(flags.plan).names if flags.plan else None
    names = unproven(summaries, planned or ())
    doubts = blind_spots(summaries, project.registry) if planned is None else []
    if doubts and not names:
        raise InputError("\n".join(doubts))
    for doubt in doubts:
        warn(doubt)
    if not names:
        if summaries[-1].status != "passed" and summaries[-1].reason:
            warn(f"that run did not pass, for a reason that no rerun mends: {one_line(summaries[-1].reason)}")
        say(f"Nothing to rerun: every lane of {one_line(summaries[-1].run_id) or run} passed.")
        return
    if gone := [name for name in names if name not in project.registry.lanes]:
        raise InputError(f"the registry no longer has these lanes of that run: {', '.join(gone)}")
    selection = select(project, names)
    if selection.skipped and "live-mode" not in flags.settings:
        # A green rerun would hide that they have still not passed.
        raise InputError(
            "\n".join(f"{name} cannot be rerun: {why}" for name, why in selection.skipped.items())
        )
    if only_print:
        for lane in selection.lanes:
            print(rerun_command(lane.name, _carried(project), project.registry_arguments))
    else:
        _run(project, selection)


def _run(project: Project, selection: Selection) -> None:
    plan = plan_for(project, selection)
    if project.options.dry_run:
        show(plan)
        return
    if selection.empty_because:
        say(selection.empty_because)
    raise typer.Exit(carry_out(project, plan).exit_code)


def carry_out(project: Project, plan: Plan) -> Finished:
    supplied = project.prebuilt
    share_engine(project.access.environ, warn)
    if project.flags.import_from:
        from dockerlanes.builds.transfer import verify_import

        verify_import(project.flags.import_from, supplied, plan, project.access.environ)
    return execute(Request(plan, project.access, supplied, _carried(project), project.registry_arguments))


def _carried(project: Project) -> RerunOptions:
    carried = project.configuration.carried
    return RerunOptions(settings=dict(carried.settings), limits=dict(carried.limits), matrix=project.matrix)
