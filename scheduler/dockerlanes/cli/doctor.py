"""The `doctor` command: checks this machine and the registry."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import anyio
import typer

from dockerlanes.backends.container_platform import runs_in_pod
from dockerlanes.cli.common.flags import Flags, with_flags
from dockerlanes.cli.common.project import Project, find_project, open_project
from dockerlanes.cli.common.selection import select
from dockerlanes.cli.common.store import find_store
from dockerlanes.onboarding import doctor as checks
from dockerlanes.onboarding.doctor_up import check_up
from dockerlanes.onboarding.findings import Finding, render
from dockerlanes.util.errors import EngineError, InputError
from dockerlanes.util.text import plural

_INPUTS = {"registry", "credentials"}


@with_flags("env_file", "live_mode", "runner")
def doctor(flags: Flags) -> None:
    """Check this machine, and say how to fix what is wrong.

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
        remedy = "Fix these. `dockerlanes schema` lets an editor check the files as you type."
        return None, Finding("registry", "problem", str(error), remedy)
    return project, Finding(
        "registry", "ok", f"{plural(len(project.registry.lanes), 'lane')} in {location.root}"
    )


def _check(flags: Flags, project: Project | None) -> Iterator[Finding]:
    registry, store = project.registry if project else None, find_store(flags)
    if project:
        yield from anyio.run(checks.check_target, project.options)
    needed = not project or checks.uses_docker(project.registry, project.options)
    lanes = (
        [lane for lane in project.registry.lanes.values() if not runs_in_pod(lane, project.options)]
        if project
        else []
    )
    about_engine, left = anyio.run(partial(checks.check_engine, registry, lanes, store, needed=needed))
    yield from about_engine
    yield checks.check_store(store)
    yield from checks.check_programs(registry, docker_needed=needed)
    if project:
        selected = []
        with suppress(InputError):
            selected = select(project, ()).lanes
        yield from checks.check_credentials(project.registry, project.access, selected)
    yield from anyio.run(partial(check_up, store, has_engine=left is not None))
    yield checks.check_leftovers(store, left)
