"""The `up` command: starts a lane's services and leaves them running."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import anyio
import typer

from dockerlanes.backends.docker.attached import inspect_services, why_broken
from dockerlanes.cli.common.attaching import FORCED, inputs_now, warn_if_outdated, whole_name
from dockerlanes.cli.common.completion import lane_names
from dockerlanes.cli.common.flags import Flags, with_flags
from dockerlanes.cli.common.one_lane import one_lane
from dockerlanes.cli.common.project import Project, open_project, say, warn
from dockerlanes.cli.common.selection import plan_for, select
from dockerlanes.cli.common.splits import deal_as_before
from dockerlanes.cli.down import take_all_down
from dockerlanes.clients.docker.client import Engine
from dockerlanes.clients.docker.endpoint import share_engine
from dockerlanes.execution.request import RunRequest
from dockerlanes.execution.up import bring_up
from dockerlanes.registry.lanes import Lane
from dockerlanes.store.json_files import to_json
from dockerlanes.store.layout import locked
from dockerlanes.store.up_lanes import UpLane, UpVariables, up_lanes
from dockerlanes.terminal.progress import open_shell_display


@with_flags("env_file", "matrix", "image", "package", "build", "pull", "verbose")
def up(
    flags: Flags,
    lane: Annotated[str, typer.Argument(metavar="LANE", help="One lane.", autocompletion=lane_names)],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of dotenv.")] = False,
) -> None:
    """Start a lane's services, leave them running, and print its variables.

    Example: dockerlanes up api > .env.test
    """
    project = open_project(replace(flags, settings=flags.settings | FORCED))
    deal_as_before(project, {})
    named = project.lanes_named([lane])
    name = one_lane(lane, list(dict.fromkeys(map(whole_name, named))))
    project.store.create()
    # A second `up` of the lane waits here, and then finds it up.
    with locked(project.store.folder / f".up-{name}.lock"):
        if found := _still_up(project, name):
            outdated = warn_if_outdated(project, named[0], found)
            say(f"{name} is up already.")
        else:
            found, outdated = _start(project, named[0]), []
            say(
                f"{name} is up. Use it with `dockerlanes run {name} --attach`, and end it with `dockerlanes down`."
            )
    assert found.variables
    if as_json:
        shown, hidden = found.variables.shown, found.variables.hidden
        document = {"version": 1, "lane": name, "variables": shown, "secrets": hidden, "outOfDate": outdated}
        print(to_json(document), end="")
    else:
        print("\n".join(dotenv_lines(found.variables)))


def _still_up(project: Project, name: str) -> UpLane | None:
    """Return the lane if it is up and whole. One that is broken is taken down."""

    async def check(found: UpLane) -> str | None:
        engine = await Engine.connect(project.options.engine_timeout)
        return why_broken(found, await inspect_services(engine, found))

    found = up_lanes(project.store).get(name)
    if found and (problem := anyio.run(check, found)):
        warn(f"starting {name} anew: {problem.partition(' (see ')[0]}")
        for each in take_all_down([found], project.options.engine_timeout):
            warn(f"could not remove {each}")
        return None
    return found


def _start(project: Project, lane: Lane) -> UpLane:
    plan = plan_for(project, select(project, [lane.name]))
    share_engine(project.access.environ, warn)
    request = RunRequest(plan, project.access, project.store, open_shell_display, project.prebuilt)
    code = bring_up(request, lane, inputs_now(project, lane))
    found = up_lanes(project.store).get(whole_name(lane))
    if found and not code:
        return found
    if found:
        # A signal came at the very end.
        take_all_down([found], project.options.engine_timeout)
    raise typer.Exit(code or 1)


def dotenv_lines(variables: UpVariables) -> Iterator[str]:
    """Spell the variables so that a shell and dotenv readers get the same values."""
    for name, value in variables.shown.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            yield f"# {name!r} is not a name that a shell can set; see --json"
        elif re.fullmatch(r"[\w@%+=:,./-]*", value, re.ASCII):
            yield f"{name}={value}"
        elif "'" not in value:
            yield f"{name}='{value}'"
        else:
            yield name + '="' + re.sub(r'([\\"$`])', r"\\\1", value) + '"'
    for name in variables.hidden:
        yield f"# {name!r} is a secret, and is not printed".replace("'", "")
