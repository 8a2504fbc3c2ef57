"""The `exec` command: runs a command in a container of a lane."""

import os
import re
import shlex
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import anyio
import typer

from dockerlanes.backends.container_platform import runs_in_pod
from dockerlanes.cli.common.completion import lane_names
from dockerlanes.cli.common.flags import Flags, with_flags
from dockerlanes.cli.common.one_lane import one_lane
from dockerlanes.cli.common.project import open_project
from dockerlanes.cli.common.store import find_store
from dockerlanes.registry.settings import Options
from dockerlanes.store.up_lanes import up_lanes
from dockerlanes.util.errors import InputError

if TYPE_CHECKING:
    from dockerlanes.backends.docker.exec_containers import LaneContainer

_BEST_SHELL = "if command -v bash >/dev/null; then exec bash; else exec sh; fi"


@with_flags("env_file", "matrix", "image", "package", "build")
def exec_in(
    flags: Flags,
    lane: Annotated[str, typer.Argument(metavar="LANE", help="One lane.", autocompletion=lane_names)],
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND]", help="By default a shell.")
    ] = None,
    service: Annotated[
        str | None, typer.Option(metavar="NAME", help="Enter this one of its services.")
    ] = None,
) -> None:
    """Enter a lane, or a service of it, that is running, kept or up.

    Example: dockerlanes exec api --service db -- psql -U postgres
    """
    name, container = anyio.run(_find, flags, lane, service)
    if not container:
        raise typer.Exit(_enter_attached(flags, name, command))
    terminal = "-it" if os.isatty(0) and os.isatty(1) else "-i"
    arguments = ["docker", "exec", terminal, container, *(command or ["sh", "-c", _BEST_SHELL])]
    try:
        os.execvpe("docker", arguments, os.environ | {"DOCKER_CLI_HINTS": "false"})
    except FileNotFoundError:
        raise InputError("`exec` needs Docker's command line, and there is none on PATH") from None


async def _find(flags: Flags, word: str, service: str | None) -> tuple[str, str | None]:
    """Return the lane and the container to enter. A lane that is only up has no container of its own."""
    from dockerlanes.backends.docker.exec_containers import is_running, lane_containers
    from dockerlanes.clients.docker.client import Engine

    store, engine = find_store(flags), await Engine.connect(Options().engine_timeout)
    up, containers = up_lanes(store), await lane_containers(engine, store.root)
    # A split is up as a whole, though its containers are labelled with a part.
    whole = {name: each.record.lane for each in up.values() for name in each.record.containers}
    containers = [
        replace(each, lane=whole.get(each.name, each.lane))
        for each in containers
        if not each.up or each.name in whole
    ]
    name = _resolve(flags, word, {*up, *(each.lane for each in containers)})
    own = [each for each in containers if each.lane == name]
    matching = [each for each in own if each.service == service]
    if service is None and name in up:
        matching = [each for each in matching if not each.kept]
    for each in matching:
        if await is_running(engine, each):
            return name, each.name
    if service is None and name in up:
        return name, None
    raise InputError(_why_not(name, service, own, matching))


def _resolve(flags: Flags, word: str, present: Collection[str]) -> str:
    """Find the one lane that is meant. Only a name that no container has needs the registry."""
    if word in present:
        return word
    # The parts of an automatic split are in no registry.
    candidates = sorted(name for name in present if re.fullmatch(rf"{re.escape(word)}-\d+", name))
    if not candidates:
        project = open_project(flags)
        named = project.lanes_named([word])
        candidates = [x for x in sorted(present) if any(x in (each.name, each.split_name) for each in named)]
        if not candidates and any(runs_in_pod(each, project.options) for each in named):
            raise InputError(
                "`exec` does not enter pods; use `kubectl exec`, or `dockerlanes shell` in Docker"
            )
    if not candidates:
        raise InputError(
            f"{word} has no container that is running, kept or up; "
            f"start one with `dockerlanes up` or `dockerlanes shell`"
        )
    return one_lane(word, candidates)


def _why_not(
    name: str, service: str | None, own: list["LaneContainer"], stopped: list["LaneContainer"]
) -> str:
    if stopped:
        return f"{stopped[0].name} is not running; copy its files with `docker cp {stopped[0].name}:/PATH .`"
    services = ", ".join(sorted({each.service for each in own if each.service})) or "none"
    if service is not None:
        return f"{name} has no container for the service {service}; its services: {services}"
    return f"{name} has no container of its own now; name one of its services with --service: {services}"


def _enter_attached(flags: Flags, name: str, command: list[str] | None) -> int:
    from dockerlanes.cli.common.attaching import FORCED, attach
    from dockerlanes.cli.common.selection import plan_for, select
    from dockerlanes.cli.common.splits import deal_as_before
    from dockerlanes.execution.request import RunRequest
    from dockerlanes.execution.shell import open_shell
    from dockerlanes.terminal.progress import open_shell_display

    project = open_project(replace(flags, settings=flags.settings | FORCED))
    deal_as_before(project, {})
    selection = attach(project, select(project, [project.lanes_named([name])[0].name]))
    plan, access = plan_for(project, selection), project.access
    request = RunRequest(
        plan, access, project.store, open_shell_display, project.prebuilt, attached=project.attached
    )
    return open_shell(request, selection.lanes[0].name, f"exec {shlex.join(command)}" if command else None)
