"""A container lane's cache: its volume, and handing its files over from one user to the next."""

from contextlib import suppress
from pathlib import Path

import anyio

from dockerlanes.backends.docker.backend import DockerBackend
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.clients.docker.containers import Container
from dockerlanes.clients.docker.images import create_volume
from dockerlanes.store.run_lock import PROJECT_LABEL, checkout
from dockerlanes.util.errors import RefusedError


def cache_prefix(root: Path) -> str:
    """Return how the names of a checkout's cache volumes begin."""
    return f"dockerlanes-{checkout(root)}-cache-"


async def cache_volume(backend: DockerBackend, spec: AttemptSpec) -> str:
    """Create the lane's volume if it is new, and return its name."""
    root = spec.run.registry.root
    volume = f"{cache_prefix(root)}{spec.lane.cache}"
    await anyio.to_thread.run_sync(spec.run.run_lock.use, volume)
    await create_volume(backend.engine, volume, {PROJECT_LABEL: checkout(root)})
    return volume


async def hand_over(
    backend: DockerBackend, spec: AttemptSpec, image: str, volume: str, owner: tuple[int, int]
) -> bool:
    """Give the cache's files to the lane's user, if another had it last. Return whether that succeeded."""
    record = spec.run.run_lock.store.folder / ".cache-users" / str(spec.lane.cache)
    ids = "{}:{}".format(*owner)
    with suppress(FileNotFoundError):
        if record.read_text() == ids:
            return True
    if owner[0] and not await _change_owner(backend, spec, image, volume, ids):
        return False
    record.parent.mkdir(parents=True, exist_ok=True)
    record.write_text(ids)
    return True


async def _change_owner(backend: DockerBackend, spec: AttemptSpec, image: str, volume: str, ids: str) -> bool:
    # A container of its own, which has none of the user's mounts.
    container, target = Container(backend.engine, f"{spec.key}-cache.owner"), "/.dockerlanes-cache"
    config = {
        "Image": image,
        "User": "0:0",
        "Entrypoint": ["chown", "-Rh", ids, target],
        "Cmd": [],
        "Labels": spec.labels,
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            "NetworkMode": "none",
            "Mounts": [{"Type": "volume", "Source": volume, "Target": target}],
        },
    }
    try:
        await container.create(config)
        await container.start(lambda _: None, lambda _: None)
        return not (await container.wait())["ExitCode"]
    except RefusedError:
        return False
    finally:
        with anyio.CancelScope(shield=True):
            await container.remove()
