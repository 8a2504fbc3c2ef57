"""The requests for Docker bridge networks."""

from collections.abc import Mapping

from dockerlanes.clients.docker.client import Engine
from dockerlanes.util.errors import RefusedError

_MTU = "com.docker.network.driver.mtu"


def is_exhaustion(message: str) -> bool:
    """Tell whether Docker is out of addresses for networks. Its wording changed after version 26."""
    return "non-overlapping" in message or "fully subnetted" in message


async def bridge_options(engine: Engine) -> dict[str, str]:
    """Return the default bridge's MTU. A new network would get 1500, which stalls downloads behind a VPN."""
    bridge = await engine.call_unless(
        {404}, "inspect its bridge", lambda: engine.api.inspect_network("bridge")
    )
    return {key: value for key, value in ((bridge or {}).get("Options") or {}).items() if key == _MTU}


async def create_network(
    engine: Engine, name: str, labels: Mapping[str, str], options: Mapping[str, str]
) -> bool:
    """Create a network. Return False if the engine has no addresses left for one."""
    try:
        await engine.call(
            "create a network",
            lambda: engine.api.create_network(
                name, driver="bridge", options=dict(options), labels=dict(labels), check_duplicate=True
            ),
            abandon=False,
            retry=lambda error: error.status >= 500 and not is_exhaustion(error.explanation),
        )
    except RefusedError as error:
        if is_exhaustion(error.explanation):
            return False
        # A try whose answer was lost has taken the name.
        if error.status != 409:
            raise
    return True


async def remove_network(engine: Engine, name: str) -> None:
    try:
        await engine.call_unless({404}, "remove a network", lambda: engine.api.remove_network(name))
    except RefusedError as error:
        if "active endpoints" not in error.explanation:
            raise

        def evict_and_remove() -> None:
            for container in engine.api.inspect_network(name)["Containers"]:
                engine.api.disconnect_container_from_network(container, name, force=True)
            engine.api.remove_network(name)

        await engine.call_unless({404}, "remove a network", evict_and_remove)
