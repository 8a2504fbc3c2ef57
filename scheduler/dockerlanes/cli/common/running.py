"""Runs a selection, or shows its plan."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import typer

from dockerlanes.cli.common.project import Project, say, warn
from dockerlanes.cli.common.reuse import new_lookup
from dockerlanes.cli.common.selection import document_of, plan_for, show
from dockerlanes.clients.docker.endpoint import share_engine
from dockerlanes.execution.request import OpenDisplay, RunRequest, RunResult
from dockerlanes.execution.start import execute
from dockerlanes.model.results import RerunOptions
from dockerlanes.planning.plan import Plan
from dockerlanes.planning.selection import Selection
from dockerlanes.registry.settings import LOCAL
from dockerlanes.terminal.progress import open_display


def run_selection(project: Project, selection: Selection) -> None:
    options = project.options
    if options.on != LOCAL and selection.lanes and not (options.dry_run or project.wants_plan_json):
        from dockerlanes.cli.common.remote import run_elsewhere

        raise typer.Exit(run_elsewhere(project, selection, request_for))
    plan = plan_for(project, selection, may_reuse=True)
    if project.wants_plan_json:
        print(document_of(project, plan).to_json(), end="")
        return
    if options.dry_run:
        show(plan)
        return
    if selection.empty_because:
        say(selection.empty_because)
    raise typer.Exit(run_plan(project, plan).exit_code)


def run_plan(project: Project, plan: Plan, display: OpenDisplay = open_display) -> RunResult:
    supplied = project.prebuilt
    share_engine(project.access.environ, warn)
    if project.flags.import_from:
        from dockerlanes.builds.import_archives import verify_import

        verify_import(project.flags.import_from, supplied, plan, project.access.environ)
    return execute(replace(request_for(project, plan), open_display=display))


def request_for(project: Project, plan: Plan) -> RunRequest:
    options, arguments = carried_options(project), project.registry_arguments
    return RunRequest(
        plan,
        project.access,
        project.store,
        open_display,
        project.prebuilt,
        options,
        arguments,
        attached=project.attached,
        lookup=project.lookup,
        new_lookup=partial(new_lookup, project),
    )


def carried_options(project: Project) -> RerunOptions:
    carried = project.configuration.carried
    supplied, imported = project.prebuilt, project.flags.import_from
    root, env_files = project.registry.root, map(Path, map(os.path.abspath, project.flags.env_file))
    return RerunOptions(
        settings={
            **carried.settings,
            **({"on": project.options.on} if "on" in project.flags.settings else {}),
        },
        limits=dict(carried.limits),
        matrix=project.matrix,
        images=dict(supplied.images) or None,
        packages={name: str(path) for name, path in supplied.packages.items()} or None,
        imported=str(imported.absolute()) if imported else None,
        env_files=[str(each.relative_to(root) if each.is_relative_to(root) else each) for each in env_files]
        or None,
        repeat=project.options.repeat if project.options.repeat > 1 else None,
        warmup=project.options.warmup or None,
        attached=bool(project.attached) or None,
    )
