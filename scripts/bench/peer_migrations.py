"""The snapshot benchmark as a Testcontainers user would write it. Arguments: lanes, how many at once, services."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer
from testcontainers.core.network import Network
from testcontainers.core.wait_strategies import ExecWaitStrategy

# Its reaper would have to be pulled. Without it Testcontainers is only faster.
testcontainers_config.ryuk_disabled = True
count, at_once, services = map(json.loads, sys.argv[1:])


def container(name: str, network: Network) -> DockerContainer:
    keys = services[name]
    return DockerContainer(
        keys["image"],
        command=keys.get("command"),
        env=keys.get("environment"),
        network=network,
        network_aliases=[name],
    )


def run(name: str, network: Network) -> int:
    with container(name, network) as started:
        return started.get_wrapped_container().wait()["StatusCode"]


def lane(_: int) -> int:
    ready = ExecWaitStrategy(services["db"]["healthcheck"]["test"].split()).with_poll_interval(0.1)
    with Network() as network, container("db", network).waiting_for(ready):
        return run("migrate", network) or run("test", network)


with ThreadPoolExecutor(at_once) as pool:
    sys.exit(max(pool.map(lane, range(count))))
