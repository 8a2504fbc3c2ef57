"""The service benchmark as a Testcontainers user would write it. Arguments: image, service script, client command."""

import sys
from concurrent.futures import ThreadPoolExecutor

from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer
from testcontainers.core.network import Network
from testcontainers.core.wait_strategies import LogMessageWaitStrategy

# Its reaper would have to be pulled. Without it Testcontainers is only faster.
testcontainers_config.ryuk_disabled = True
image, service, client = sys.argv[1:]


def lane(_: int) -> int:
    with Network() as network:
        web = DockerContainer(image, command=["sh", "-c", service], network=network, network_aliases=["web"])
        with (
            web.waiting_for(LogMessageWaitStrategy("ready")),
            DockerContainer(image, command=client, network=network) as test,
        ):
            return test.get_wrapped_container().wait()["StatusCode"]


with ThreadPoolExecutor(7) as pool:
    sys.exit(max(pool.map(lane, range(21))))
