"""Puts a run's private folder where the engine sees it, so that a host command can mount what is in it."""

import os
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dockerlanes.clients.docker.endpoint import USUAL_SOCKET, configured
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.store.layout import Store
from dockerlanes.store.temporary import snap_folder, temporary_folders
from dockerlanes.util.errors import DockerlanesError

if TYPE_CHECKING:
    from dockerlanes.clients.docker.client import Engine

REMEDY = "Set TMPDIR to a folder that the engine shares, or copy the files in with `docker cp`."
_TIMEOUT_SECONDS = 10.0


def users(registry: Registry, lanes: Iterable[Lane]) -> list[Lane]:
    """List the lanes whose host commands get a package, a list of files, a home or a Compose override."""
    return [
        lane
        for lane in lanes
        if (not lane.image or lane.prepare or lane.cleanup)
        and (
            any((lane.compose, lane.files, lane.state, lane.providers))
            or any(name in registry.packages for name in registry.uses(lane))
        )
    ]


async def choose(store: Store) -> Path | None:
    """Return the private folder's parent, or None for TMPDIR. Linux's own engine is not asked."""
    with suppress(DockerlanesError, OSError):
        if (snap := snap_folder()) and snap.resolve() in temporary_folders(store):
            snap.mkdir(parents=True, exist_ok=True)
            return snap
        endpoint = configured(os.environ)
        if endpoint.is_reachable() and (sys.platform != "linux" or endpoint.socket_path != USUAL_SOCKET):
            from dockerlanes.clients.docker.client import Engine

            engine = await Engine.connect(_TIMEOUT_SECONDS)
            with engine.api:
                return await first_seen(engine, temporary_folders(store))
    return None


async def first_seen(engine: "Engine", folders: Iterable[Path]) -> Path | None:
    """Find the first that the engine shares. It asks for a new entry, since the engine has a /tmp of its own."""
    from dockerlanes.clients.docker.machine import sees

    for folder in folders:
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix="dockerlanes-", dir=folder) as sample:
                if await sees(engine, os.path.realpath(sample)):
                    return folder
    return None
