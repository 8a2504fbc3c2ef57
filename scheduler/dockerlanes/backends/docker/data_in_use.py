"""Refuses to start a service on data that another container is running on. Two databases would damage it."""

from collections.abc import Iterable
from functools import partial

import anyio

from dockerlanes.backends.activity import job_prefix
from dockerlanes.clients.docker.client import Engine, Json
from dockerlanes.clients.docker.sweep import COMPOSE_PROJECT_LABEL
from dockerlanes.inputs.data_folders import DATA_TARGET, is_untracked_folder
from dockerlanes.store.run_lock import OWNER_LABEL, RunLock
from dockerlanes.util.errors import SetupError


async def refuse_data_in_use(engine: Engine, run_lock: RunLock, mounts: Iterable[tuple[str, str]]) -> None:
    """Check writable mounts, each as a volume's name or an absolute path, and its target."""
    wanted = {
        target.rstrip("/"): source
        for source, target in mounts
        # A folder that keeps its path, such as /var/lib/docker, is the machine's.
        if DATA_TARGET.fullmatch(target) and source != target
    }
    for container in await others_containers(engine, run_lock) if wanted else ():
        for mount in container.get("Mounts") or ():
            if not (mount.get("RW") and (ours := wanted.get(mount["Destination"]))):
                continue
            place = await _place(engine, ours)
            if place == await _place(engine, mount.get("Name") or mount.get("Source", "")) and (
                place[0] != "/"
                or await anyio.to_thread.run_sync(is_untracked_folder, run_lock.store.root, place)
            ):
                raise SetupError(
                    f"the container {container['Names'][0].lstrip('/')} is running on the data in {place}; "
                    "stop it, or give the lane's service data of its own"
                )


async def others_containers(engine: Engine, run_lock: RunLock) -> list[Json]:
    """List the running containers that are not this run's, whose lanes take turns."""
    return [
        each
        for each in await engine.call("list its containers", engine.api.containers)
        if (labels := each["Labels"] or {}).get(OWNER_LABEL) != run_lock.owner
        and not labels.get(COMPOSE_PROJECT_LABEL, "").startswith(job_prefix(run_lock.token))
    ]


async def _place(engine: Engine, source: str) -> str:
    """Return a mount's source, or for a volume that only stands for a folder, that folder."""
    if source and source[0] != "/":
        volume = await engine.call_unless(
            {404}, "inspect a volume", partial(engine.api.inspect_volume, source)
        )
        if "bind" in (options := (volume or {}).get("Options") or {}).get("o", ""):
            source = options.get("device", source).rstrip("/")
    # Docker Desktop shows a Mac's folders under this prefix.
    return source.removeprefix("/host_mnt")
