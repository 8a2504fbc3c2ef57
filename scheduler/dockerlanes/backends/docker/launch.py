"""Creates a lane's or a service's container from its registry keys, with its files in it."""

import os
import posixpath
import tarfile
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path

import anyio

from dockerlanes.backends import container_files
from dockerlanes.backends.artifacts import Stamp
from dockerlanes.backends.docker.backend import DockerBackend
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.clients.accounts import user_and_group_ids
from dockerlanes.clients.docker.client import Engine, Json
from dockerlanes.clients.docker.containers import Container, spool
from dockerlanes.inputs import mounts
from dockerlanes.registry.lanes import ContainerOptions, Mount
from dockerlanes.store.run_lock import PROJECT_LABEL, checkout
from dockerlanes.util.errors import SetupError

# The bit of Go's file modes that marks a folder.
_FOLDER = 1 << 31
_LONGEST_FILE_BYTES = 16 << 20
# For each limit in HostConfig: its registry key, and the flag by which Docker says that it can enforce it.
_LIMITS = {
    "Memory": ("memory", "MemoryLimit"),
    "NanoCpus": ("cpus", "CpuCfsQuota"),
    "PidsLimit": ("pids-limit", "PidsLimit"),
}


def container_config(
    backend: DockerBackend,
    spec: AttemptSpec,
    options: ContainerOptions,
    image: str,
    env: Mapping[str, str],
    network: Json,
) -> Json:
    """Return the body of a create request. `network` holds the HostConfig keys that place it on the network."""
    proxies = backend.engine.proxy_variables()
    if proxies and (hosts := spec.attached.hosts if spec.attached else list(spec.lane.services)):
        direct = ",".join(filter(None, [proxies.get("no_proxy"), "localhost,127.0.0.1", *hosts]))
        proxies |= {"no_proxy": direct, "NO_PROXY": direct}
    root = spec.run.registry.root
    return {
        "Image": spec.built.images[image].id,
        "Env": [f"{name}={value}" for name, value in {**proxies, **env}.items()],
        "Labels": spec.labels,
        "User": options.user,
        "WorkingDir": mounts.workdir(options),
        "Tty": options.tty,
        "HostConfig": {
            # The output comes through attach. A log driver would only slow it and keep secrets on the engine.
            # Nothing of ours reads the output of a service that is up, so `docker logs` must show it.
            "LogConfig": {"Type": "" if spec.stays_up else "none"},
            # Without a size, wizards draw nothing or divide by zero.
            "ConsoleSize": list(container_files.TERMINAL_SIZE) if options.tty else None,
            "Init": bool(options.init),
            "Memory": options.memory,
            # With swap a limit would make a lane crawl where it should fail.
            "MemorySwap": options.memory,
            "NanoCpus": options.cpus and round(options.cpus * 1e9),
            "ShmSize": options.shm_size,
            "Tmpfs": options.tmpfs_options,
            "PidsLimit": options.pids_limit,
            "Privileged": options.privileged,
            "Mounts": [
                _mount(mount._replace(source=spec.mount_sources.get(mount.source, mount.source)), root)
                for mount in options.all_mounts
            ],
            **(spec.attached.network if spec.attached else network),
        },
    }


def _mount(mount: Mount, root: Path) -> Json:
    """Describe a mount. Unlike `Binds`, this refuses a missing source, which the engine would make as root."""
    config = {"Source": mount.source, "Target": posixpath.normpath(mount.target), "ReadOnly": mount.read_only}
    if not mount.is_path:
        # The engine sets the label only on a volume that it has to create, so `clean` never takes the user's own.
        return config | {"Type": "volume", "VolumeOptions": {"Labels": {PROJECT_LABEL: checkout(root)}}}
    if not mount.source.startswith("/"):
        config["Source"] = mounts.mount_source(root, mount)
    return config | {"Type": "bind"}


async def real_mounts(container: Container, config: Json) -> dict[str, Json]:
    """Map the container's mounts by where they land, which the image's links can change."""
    if container.mounts is None:
        declared = config["HostConfig"]["Mounts"]
        container.mounts = {await container.real_path(mount["Target"]): mount for mount in declared}
    return container.mounts


async def create(container: Container, config: Json) -> None:
    await refuse_ignored(container.engine, config["HostConfig"])
    if container.engine.is_podman:
        await _share_hosts_file(container, config["HostConfig"])
    # An engine that cannot enforce a limit only warns, and the lane would pass without it.
    for warning in await container.create(config):
        if "discarded" in warning.lower():
            raise SetupError(f"Docker rejected a limit: {warning}")
    if config["HostConfig"]["Mounts"] and not await container.stat("/"):
        await _recreate_with_real_targets(container, config)
    if config["WorkingDir"] and any(mount["Type"] == "bind" for mount in config["HostConfig"]["Mounts"]):
        real = await real_mounts(container, config)
        # The engine would create it, as root, among the user's files.
        workdir = await container.real_path(config["WorkingDir"])
        around = mounts.mount_around(workdir, real)
        if around and around != workdir and real[around]["Type"] == "bind":
            found = await container.stat(workdir)
            if not found or not found["mode"] & _FOLDER:
                raise SetupError(f"workdir: {real[around]['Source']}{workdir[len(around) :]} is not a folder")


async def _share_hosts_file(container: Container, host_config: Json) -> None:
    """Give a container the services' names. Podman shares them only in a namespace that has a network."""
    kind, _, name = host_config["NetworkMode"].partition(":")
    if kind == "container":
        anchor = await Container(container.engine, name).inspect()
        if anchor["HostConfig"]["NetworkMode"] == "none":
            host_config["Binds"] = [f"{anchor['HostsPath']}:/etc/hosts:ro,z"]


async def _recreate_with_real_targets(container: Container, config: Json) -> None:
    """Avoid a fault of some engines: they reach no file of a container that has a mount behind an absolute link."""

    async def recreate(mounts: list[Json]) -> None:
        await container.remove()
        await container.create(config | {"HostConfig": config["HostConfig"] | {"Mounts": mounts}})

    await recreate([])
    real = await real_mounts(container, config)
    await recreate([mount | {"Target": target} for target, mount in real.items()])


async def copy_in(
    backend: DockerBackend,
    container: Container,
    config: Json,
    fill: Callable[[container_files.Packer], None],
    ours: Collection[str] = (),
) -> set[Stamp]:
    """Send files, but none into a mount, unless its target is among `ours`. Return their stamps."""
    owner = await owner_of(backend, container, config)
    # The archive may replace a link of the image by a folder, and then the mount lands where it was declared.
    targets = {mount["Target"] for mount in config["HostConfig"]["Mounts"]} - {*ours}
    if targets:
        targets |= {
            real for real, each in (await real_mounts(container, config)).items() if each["Target"] in targets
        }
    with spool() as archive:
        packer = container_files.Packer(archive, owner, targets)
        await anyio.to_thread.run_sync(packer.pack, fill)
        await container.put(archive)
    return packer.stamps


async def user_of(backend: DockerBackend, config: Json) -> str:
    return str(config["User"] or (await backend.image(config["Image"]))["Config"].get("User") or "0:0")


async def owner_of(backend: DockerBackend, container: Container, config: Json) -> tuple[int, int]:
    key = (config["Image"], await user_of(backend, config))
    if key not in backend.owners:
        backend.owners[key] = await user_and_group_ids(key[1], partial(_read_text, container))
    return backend.owners[key]


async def _read_text(container: Container, path: str) -> str:
    return (await read_file(container, path)).decode(errors="replace")


async def read_file(container: Container, path: str) -> bytes:
    """Return the content of a file in a container, which is empty if there is no such file."""
    if archive := await container.get(path):
        with archive, tarfile.open(fileobj=archive) as tar:
            if (entry := tar.next()) and entry.isfile() and (file := tar.extractfile(entry)):
                return file.read(_LONGEST_FILE_BYTES)
    return b""


async def refuse_ignored(engine: Engine, host_config: Json) -> None:
    """Refuse the settings that some engines accept without a word and then do not apply."""
    info = await engine.first_info()
    for field, (key, flag) in _LIMITS.items():
        if host_config.get(field) and not _enforces(engine, info, flag):
            raise SetupError(
                f"the engine cannot enforce `{key}`: it has no cgroup controller for that, "
                "which a rootless engine gets only from systemd on cgroup v2"
            )
    if engine.is_podman:
        # It makes an empty folder in place of a missing source. In a VM it shares only our home folder.
        is_local = info.get("Name") == os.uname().nodename
        for source in (Path(each["Source"]) for each in host_config["Mounts"] if each["Type"] == "bind"):
            if (is_local or source.is_relative_to(Path.home())) and not source.exists():
                raise SetupError(f"mounts: {source} does not exist")


def _enforces(engine: Engine, info: Json, flag: str) -> bool:
    if engine.is_podman:
        # Its flags do not cover cgroup v2, where its runtime fails on a limit that it cannot set.
        return not (info.get("Rootless") and info.get("CgroupVersion") == "1")
    return info.get(flag) is not False
