"""The engine's machine as seen from this one: where its published ports are, and which folders it sees."""

import ipaddress
import os
import socket
from dataclasses import dataclass
from pathlib import Path

from dockerlanes.clients.docker.client import Engine
from dockerlanes.clients.docker.endpoint import configured
from dockerlanes.util.errors import RefusedError

LOOPBACK = "127.0.0.1"
_NO_IMAGE = f"sha256:{'0' * 64}"


@dataclass(frozen=True)
class EngineMachine:
    # Set where it is another machine, reached over TCP.
    name: str | None = None
    # The one address of its own on which we publish ports.
    publish_on: str = LOOPBACK
    # Set where it is reached over ssh.
    ssh: str | None = None


def find_machine() -> EngineMachine:
    """Find where the engine is. It blocks. Ports are never published on an address that the internet can reach."""
    endpoint = configured(os.environ)
    if not endpoint.machine:
        return EngineMachine(ssh=endpoint.host if endpoint.host.startswith("ssh://") else None)
    family, _, _, _, (address, *_) = min(socket.getaddrinfo(endpoint.machine, 0, type=socket.SOCK_STREAM))
    try:
        with socket.socket(family) as own:
            # Only an address of this machine can be bound.
            own.bind((address, 0))
    except OSError:
        return EngineMachine(
            endpoint.machine, LOOPBACK if ipaddress.ip_address(address).is_global else str(address)
        )
    return EngineMachine()


async def shares_socket(engine: Engine, path: str) -> bool:
    """Tell whether a container can use a private socket of ours. No socket works across a VM's shared folder."""
    info = await engine.info()
    local = info.get("Name") == os.uname().nodename and os.access(info["DockerRootDir"], os.F_OK)
    # With remapped users, the runtime cannot enter our folder.
    remapped = "name=userns" in (info.get("SecurityOptions") or ())
    return local and not remapped and await sees(engine, path)


async def sees(engine: Engine, path: Path | str) -> bool:
    """Tell whether the engine has this path. It creates nothing: mounts are checked before the image is."""
    mount = {"Type": "bind", "Source": str(path), "Target": "/seen"}
    config = {"Image": _NO_IMAGE, "HostConfig": {"Mounts": [mount]}}
    try:
        await engine.call(
            f"look for {path}", lambda: engine.api.create_container_from_config(config), retry=lambda _: False
        )
    except RefusedError as error:
        return "source path does not exist" not in error.explanation
    return True
