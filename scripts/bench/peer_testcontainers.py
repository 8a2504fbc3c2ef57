"""The service benchmark as a Testcontainers user would write it. Arguments: the image and three commands."""

import sys
from concurrent.futures import ThreadPoolExecutor

from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer
from testcontainers.core.network import Network
from testcontainers.core.wait_strategies import ExecWaitStrategy

# Its reaper would have to be pulled. Without it Testcontainers is only faster.
testcontainers_config.ryuk_disabled = True
image, service, ready, client = sys.argv[1:]


def lane(_: int) -> int:
    with Network() as network:
        web = DockerContainer(image, command=["sh", "-c", service], network=network, network_aliases=["web"])
        with (
            web.waiting_for(ExecWaitStrategy(["sh", "-c", ready]).with_poll_interval(0.1)),
            DockerContainer(image, command=client, network=network) as test,
        ):
            return test.get_wrapped_container().wait()["StatusCode"]


with ThreadPoolExecutor(7) as pool:
    sys.exit(max(pool.map(lane, range(21))))
