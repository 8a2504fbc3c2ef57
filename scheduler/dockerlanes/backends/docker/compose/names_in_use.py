"""Refuses to start a service under a host name that another container has. Half the tests would reach that one."""

from dockerlanes.backends.docker.container_mounts import inspect_if_present
from dockerlanes.backends.docker.data_in_use import others_containers
from dockerlanes.clients.docker.client import Engine, Json
from dockerlanes.inputs.compose_files import host_names
from dockerlanes.store.run_lock import RunLock
from dockerlanes.util.errors import SetupError


async def refuse_names_in_use(engine: Engine, run_lock: RunLock, model: Json, project: str) -> None:
    """Check the networks that are not the project's own."""
    wanted = {network: names for network, names in host_names(model).items() if project not in network}
    for container in await others_containers(engine, run_lock) if wanted else ():
        shared = wanted.keys() & (container["NetworkSettings"]["Networks"] or {}).keys()
        # A listing leaves the aliases out.
        if not (shared and (details := await inspect_if_present(engine, container["Id"]))):
            continue
        name = details["Name"].lstrip("/")
        for network in shared:
            aliases = details["NetworkSettings"]["Networks"].get(network, {}).get("Aliases") or ()
            if taken := wanted[network].intersection([name, *aliases]):
                raise SetupError(
                    f"the container {name} is also the host {min(taken)} on the network {network}; "
                    "stop it, or give the lane's stack a network with no fixed name"
                )
