"""Takes back files that a script's container wrote into one of our folders as another user, usually root.

We could neither read nor remove them. The engine can, and so they pass through it once, as an archive.
"""

import itertools
import os
import secrets
import tarfile
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

import anyio

from dockerlanes.clients.docker.client import Engine
from dockerlanes.clients.docker.containers import Container, spool
from dockerlanes.clients.docker.images import any_image
from dockerlanes.util.errors import DockerlanesError

_MOUNT = "/dockerlanes-reclaimed"
# An empty folder of ours, which gives our ids as the engine sees them.
_SAMPLE = "/dockerlanes-owner"


async def reclaim(engine: Engine, folders: Iterable[Path], labels: Mapping[str, str]) -> None:
    """What it cannot take back is reported by whatever then fails to read or remove it."""
    for folder in folders:
        with suppress(DockerlanesError, OSError, tarfile.TarError):
            if not folder.is_symlink() and await anyio.to_thread.run_sync(_holds_foreign, folder):
                with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as sample:
                    await _pass_through(engine, folder, sample, labels)


def _holds_foreign(folder: Path) -> bool:
    inside = (Path(parent, name) for parent, folders, files in os.walk(folder) for name in folders + files)
    return any(path.lstat().st_uid != os.getuid() for path in itertools.chain([folder], inside))


async def _pass_through(engine: Engine, folder: Path, sample: str, labels: Mapping[str, str]) -> None:
    # It is never started, so any image will do.
    container = Container(engine, f"dockerlanes-reclaim-{secrets.token_hex(6)}")
    mounts = [
        {"Type": "bind", "Source": str(folder), "Target": _MOUNT},
        {"Type": "bind", "Source": sample, "Target": _SAMPLE},
    ]
    config = {
        "Image": await any_image(engine),
        "Cmd": ["none"],
        "Labels": dict(labels),
        "HostConfig": {"Mounts": mounts},
    }
    try:
        await container.create(config)
        if (own := await container.get(_SAMPLE)) and (theirs := await container.get(_MOUNT)):
            with own, theirs, tarfile.open(fileobj=own) as owner, spool() as ours:
                await anyio.to_thread.run_sync(_change_owner, theirs, ours, owner.getmembers()[0])
                await container.put(ours)
    finally:
        with anyio.CancelScope(shield=True):
            await container.remove()


def _change_owner(theirs: IO[bytes], ours: IO[bytes], own: tarfile.TarInfo) -> None:
    with tarfile.open(fileobj=theirs) as source, tarfile.open(fileobj=ours, mode="w") as target:
        # Our own files stay as they are: one may be a lock, or a second name for a file of the user's.
        for member in (each for each in source if each.uid != own.uid):
            member.uid, member.gid, member.uname, member.gname = own.uid, own.gid, "", ""
            member.mode &= 0o777
            member.pax_headers = {}
            target.addfile(member, source.extractfile(member) if member.isfile() else None)
