"""Creates a lane's or a service's container from its registry keys, with its files in it."""

import tarfile
from collections.abc import Callable, Mapping
from pathlib import Path

import anyio

from dockerlanes.engine.client import Json
from dockerlanes.engine.containers import Container, spool
from dockerlanes.errors import SetupError
from dockerlanes.registry.lanes import ContainerOptions, Mount
from dockerlanes.runners import staging
from dockerlanes.runners.attempt import Attempt
from dockerlanes.runners.dock import Dock


def container_config(
    dock: Dock, attempt: Attempt, options: ContainerOptions, image: str, env: Mapping[str, str], network: Json
) -> Json:
    """`network` holds the keys of HostConfig that say where it is on the network."""
    proxies = dock.engine.proxy_variables()
    if proxies and attempt.lane.services:
        direct = ",".join(
            filter(None, [proxies.get("no_proxy"), "localhost,127.0.0.1", *attempt.lane.services])
        )
        proxies |= {"no_proxy": direct, "NO_PROXY": direct}
    root = attempt.run.registry.root
    return {
        "Image": attempt.run.images[image].id,
        "Env": [f"{name}={value}" for name, value in {**proxies, **env}.items()],
        "Labels": attempt.labels,
        "User": options.user,
        "WorkingDir": staging.workdir(options),
        "Tty": options.tty,
        "HostConfig": {
            # The output comes through attach. A log driver would only slow it and keep secrets on the engine.
            "LogConfig": {"Type": "none"},
            # Without a size, wizards draw nothing or divide by zero.
            "ConsoleSize": list(staging.TERMINAL_SIZE) if options.tty else None,
            "Init": bool(options.init),
            "Memory": options.memory,
            # With swap a limit would make a lane crawl where it should fail.
            "MemorySwap": options.memory,
            "NanoCpus": options.cpus and round(options.cpus * 1e9),
            "ShmSize": options.shm_size,
            "Privileged": options.privileged,
            "Mounts": [_mount(mount, root) for mount in options.all_mounts],
            **network,
        },
    }


def _mount(mount: Mount, root: Path) -> Json:
    """Unlike `Binds`, this form refuses a missing source, where the engine would make an empty one as root."""
    source = mount.source
    if mount.is_path and not source.startswith("/"):
        source = str((root / Path(source).expanduser()).resolve())
    kind = "bind" if mount.is_path else "volume"
    return {"Type": kind, "Source": source, "Target": mount.target, "ReadOnly": mount.read_only}


async def create(container: Container, config: Json) -> None:
    # An engine that cannot enforce a limit only warns, and the lane would pass without it.
    for warning in await container.create(config):
        if "discarded" in warning.lower():
            raise SetupError(f"Docker rejected a limit: {warning}")


async def copy_in(
    dock: Dock, container: Container, config: Json, fill: Callable[[staging.Packer], None]
) -> None:
    owner = await _owner(dock, container, config)
    with spool() as archive:

        def pack() -> None:
            packer = staging.Packer(archive, owner)
            fill(packer)
            packer.close()

        await anyio.to_thread.run_sync(pack)
        await container.put(archive)


async def user_of(dock: Dock, config: Json) -> str:
    return str(config["User"] or (await dock.image(config["Image"]))["Config"].get("User") or "0:0")


async def _owner(dock: Dock, container: Container, config: Json) -> tuple[int, int]:
    key = (config["Image"], await user_of(dock, config))
    if key not in dock.owners:
        user, _, group = key[1].partition(":")
        account = None if user.isdigit() and group else await _look_up(container, "/etc/passwd", user)
        if not account and not user.isdigit():
            raise SetupError(f"the image has no user {user!r}")
        if group and not group.isdigit():
            if not (entry := await _look_up(container, "/etc/group", group)):
                raise SetupError(f"the image has no group {group!r}")
            group = entry[2]
        dock.owners[key] = (
            int(account[2] if account else user),
            int(group or (account[3] if account else 0)),
        )
    return dock.owners[key]


async def _look_up(container: Container, database: str, name: str) -> list[str] | None:
    """The fields of the line that has this name or id."""
    if not (archive := await container.get(database)):
        return None
    with archive, tarfile.open(fileobj=archive) as tar:
        content = next((tar.extractfile(member) for member in tar if member.isfile()), None)
        lines = content.read().decode(errors="replace").splitlines() if content else []
    entries = (line.split(":") for line in lines)
    return next((fields for fields in entries if len(fields) > 3 and name in (fields[0], fields[2])), None)
