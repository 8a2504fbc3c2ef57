"""`doctor`."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import anyio
import typer

from dockerlanes.cli.flags import Flags, with_flags
from dockerlanes.cli.project import Project, find_project, open_project
from dockerlanes.cli.selecting import select
from dockerlanes.cli.stores import find_store
from dockerlanes.errors import EngineError, InputError
from dockerlanes.onboarding import checkup
from dockerlanes.onboarding.findings import Finding
from dockerlanes.reports.findings import render
from dockerlanes.text import counted

_INPUTS = {"registry", "credentials"}


@with_flags("env_file", "live_mode", "runner")
def doctor(flags: Flags) -> None:
    """Check this machine, and say how to mend what is wrong.

    Example: dockerlanes doctor --env-file .env
    """
    project, about_registry = _open(flags)
    findings = [about_registry, *_check(flags, project)]
    print(project.access.masker.text(render(findings)) if project else render(findings))
    if broken := {finding.subject for finding in findings if finding.state == "problem"}:
        raise typer.Exit(InputError.exit_code if broken <= _INPUTS else EngineError.exit_code)


def _open(flags: Flags) -> tuple[Project | None, Finding]:
    try:
        location = find_project(flags)
    except InputError:
        if flags.registry or flags.env_file:
            raise
        return None, Finding("registry", "warning", "none found", "Write one with `dockerlanes init`.")
    try:
        project = open_project(flags, location)
    except InputError as error:
        remedy = "Mend these. `dockerlanes schema` lets an editor check the files as you type."
        return None, Finding("registry", "problem", str(error), remedy)
    return project, Finding(
        "registry", "ok", f"{counted(len(project.registry.lanes), 'lane')} in {location.root}"
    )


def _check(flags: Flags, project: Project | None) -> Iterator[Finding]:
    registry, store = project.registry if project else None, find_store(flags)
    if project and project.options.runner == "kubernetes":
        yield anyio.run(checkup.check_cluster, project.options)
    needed = not project or checkup.uses_docker(project.registry, project.options)
    about_engine, left = anyio.run(partial(checkup.check_engine, needed=needed))
    yield from about_engine
    yield checkup.check_store(store)
    yield from checkup.check_programs(registry, docker_needed=needed)
    if project:
        selected = []
        with suppress(InputError):
            selected = select(project, ()).lanes
        yield from checkup.check_credentials(project.registry, project.access, selected)
    yield checkup.check_leftovers(store, left)
