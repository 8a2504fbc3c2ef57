"""A pytest plugin that starts a suite's service as a Testcontainers user would. $PEER_SERVICE describes it."""

import json
import os

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    # The workers of pytest-xdist share the server, and each has a database in it.
    if hasattr(config, "workerinput"):
        return
    from testcontainers.core.config import testcontainers_config
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import ExecWaitStrategy

    # Its reaper would have to be pulled. Without it Testcontainers is only faster.
    testcontainers_config.ryuk_disabled = True
    image, env, port, ready = json.loads(os.environ["PEER_SERVICE"])
    container = DockerContainer(image, env=env)
    # `with_bind_ports` would publish it on every interface.
    container.ports[f"{port}/tcp"] = ("127.0.0.1", port)
    container.waiting_for(ExecWaitStrategy(ready.split()).with_poll_interval(0.1))
    config.add_cleanup(container.stop)
    container.start()
