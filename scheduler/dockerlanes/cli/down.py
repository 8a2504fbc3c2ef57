"""The `down` command: removes what `up` left."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import anyio
import typer

from dockerlanes.cli.common.completion import lane_names
from dockerlanes.cli.common.flags import Flags, with_flags
from dockerlanes.cli.common.project import open_project, say, warn
from dockerlanes.cli.common.store import find_store
from dockerlanes.registry.settings import Options
from dockerlanes.store.up_lanes import UpLane, up_lanes
from dockerlanes.util.errors import DockerlanesError, InputError
from dockerlanes.util.text import plain


@with_flags("env_file")
def down(
    flags: Flags,
    lane: Annotated[
        str | None,
        typer.Argument(metavar="[LANE]", help="By default every lane that is up.", autocompletion=lane_names),
    ] = None,
) -> None:
    """Remove what `up` started, and run the lane's `cleanup`.

    Example: dockerlanes down api
    """
    up = up_lanes(find_store(flags))
    names = list(up) if lane is None else [lane] if lane in up else _members(flags, lane, list(up))
    if not names:
        say("Nothing is up." if lane is None else f"{lane} is not up.")
        return
    timeout = Options().engine_timeout
    with suppress(InputError):
        timeout = open_project(flags).options.engine_timeout
    if stuck := take_all_down([up[name] for name in names], timeout):
        raise DockerlanesError("\n".join(f"could not remove {each}" for each in stuck))
    say("\n".join(f"{name} is down." for name in names))


def take_all_down(lanes: Sequence[UpLane], timeout: float) -> list[str]:
    """Return what could not be removed."""
    from dockerlanes.cleanup.down import take_down
    from dockerlanes.clients.docker.client import Engine

    async def work() -> list[str]:
        engine = await Engine.connect(timeout)
        return [
            x for up in lanes for x in await take_down(up, engine, lambda text: warn(plain(text).strip()))
        ]

    return anyio.run(work)


def _members(flags: Flags, word: str, up: list[str]) -> list[str]:
    """List the lanes of a group or a glob that are up. Only this needs the registry."""
    try:
        named = {lane.split_name or lane.name for lane in open_project(flags).lanes_named([word])}
    except InputError as error:
        raise InputError(f"{error}\nup now: {', '.join(up) or 'nothing'}") from None
    return [name for name in up if name in named]
