"""What a real project's maintainer could use instead. Each starts its own service and removes it."""

import json
import shlex
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import Timed, timed
from suite_checkouts import Prepared

REPORT = "report.xml"
# The image has the distribution's build of Python too. Builds differ in speed by a fifth.
_PYTHON = "/usr/bin/python3"
_MOST_SECONDS = 150

# Runs pytest with these arguments.
Pytest = Callable[[str], Timed]


class Peers:
    def __init__(self, prepared: Prepared) -> None:
        self._prepared = prepared
        self._suite = suite = prepared.suite
        self._service = suite.lane["services"][suite.service]
        self._name = f"bench-{uuid.uuid4().hex[:8]}"
        self._compose = (
            f"TESTS_IMAGE={prepared.image} SERVICE_IMAGE={prepared.server} docker compose -p {self._name}"
        )

    def with_docker_run(self, root: Path, arguments: str) -> Timed:
        return timed(f"{self._start()}; trap '{self._remove()}' EXIT; {self._on_host(arguments)}", root)

    def with_testcontainers(self, root: Path, arguments: str) -> Timed:
        service = self._service
        described = [self._prepared.server, service.get("env", {}), self._suite.port, service["ready"]["run"]]
        variable = f"PEER_SERVICE={shlex.quote(json.dumps(described))}"
        return timed(f"{variable} {self._on_host(f'-p peer_service {arguments}')}", root)

    def with_compose(self, root: Path, arguments: str) -> Timed:
        run = f"{self._compose} run --rm -T tests {_pytest('python3', arguments)}"
        return timed(f"trap '{self._compose} down -v -t 0' EXIT; {run}", root)

    @contextmanager
    def service_up(self, root: Path) -> Iterator[Pytest]:
        timed(self._start(), root)
        try:
            yield lambda arguments: timed(self._on_host(f"{self._suite.keep} {arguments}"), root)
        finally:
            timed(self._remove(), root)

    @contextmanager
    def stack_up(self, root: Path) -> Iterator[Pytest]:
        name = f"{self._name}-tests"
        try:
            timed(f"{self._compose} run -d --name {name} tests sleep infinity", root)
            yield lambda arguments: timed(
                f"docker exec {name} {_pytest('python3', f'{self._suite.keep} {arguments}')}", root
            )
        finally:
            timed(f"docker rm -fv {name}; {self._compose} down -v -t 0", root)

    def _start(self) -> str:
        """It fails if the port is taken, so that the tests never empty another server."""
        port, env = self._suite.port, self._service.get("env", {})
        options = " ".join([f"-p 127.0.0.1:{port}:{port}", *(f"-e {key}={env[key]}" for key in env)])
        return (
            f"docker run -d --name {self._name} {options} {self._prepared.server} || {{ {self._remove()}; exit 1; }}; "
            f"timeout 60 sh -c 'until docker exec {self._name} {self._service['ready']['run']}; do sleep 0.1; done'"
        )

    def _remove(self) -> str:
        return f"docker rm -fv {self._name}"

    def _on_host(self, arguments: str) -> str:
        env = {
            name: value.replace(f"@{self._suite.service}:", "@127.0.0.1:")
            for name, value in self._suite.lane.get("env", {}).items()
        }
        # This folder comes last, for the plugin.
        paths = [env.get("PYTHONPATH", "."), self._prepared.site, Path(__file__).parent]
        env["PYTHONPATH"] = ":".join(map(str, paths))
        return f"{shlex.join(['env', *map('='.join, env.items())])} {_pytest(_PYTHON, arguments)}"


def _pytest(python: str, arguments: str) -> str:
    return f"timeout -k 5 {_MOST_SECONDS} {python} -m pytest --junitxml {REPORT} {arguments}"
