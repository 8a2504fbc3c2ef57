"""Refuses to start a service on data that another container is running on. Two databases would damage it."""

from collections.abc import Iterable

import anyio

from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.clients.docker.client import Engine
from dockerlanes.inputs.data_folders import DATA_TARGET, is_untracked_folder
from dockerlanes.store.run_lock import OWNER_LABEL
from dockerlanes.util.errors import SetupError


async def refuse_data_in_use(engine: Engine, run: RunEnvironment, mounts: Iterable[tuple[str, str]]) -> None:
    """Check writable mounts, each as a volume's name or an absolute path, and its target."""
    wanted = {(source, target.rstrip("/")) for source, target in mounts if DATA_TARGET.fullmatch(target)}
    for container in await engine.call("list its containers", engine.api.containers) if wanted else ():
        # This run's own lanes take turns.
        if (container["Labels"] or {}).get(OWNER_LABEL) == run.run_lock.owner:
            continue
        for mount in container.get("Mounts") or ():
            # Docker Desktop shows a Mac's folders under this prefix.
            source = mount.get("Name") or mount.get("Source", "").removeprefix("/host_mnt")
            if (
                mount.get("RW")
                and (source, mount["Destination"]) in wanted
                and (
                    mount.get("Name")
                    or await anyio.to_thread.run_sync(is_untracked_folder, run.registry.root, source)
                )
            ):
                raise SetupError(
                    f"the container {container['Names'][0].lstrip('/')} is running on the data in {source}; "
                    "stop it, or give the lane's service data of its own"
                )
