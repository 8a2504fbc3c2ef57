"""Finds the addresses at which a host lane reaches its services' published ports, once they answer there."""

import ipaddress
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import anyio

from dockerlanes.clients.docker import tunnel
from dockerlanes.clients.docker.client import Engine, Json
from dockerlanes.clients.docker.containers import Container
from dockerlanes.clients.docker.machine import LOOPBACK, EngineMachine
from dockerlanes.registry.lanes import Service, ServicePort, port_number
from dockerlanes.services import addresses, host_ports
from dockerlanes.services.addresses import Address
from dockerlanes.services.host_ports import Answer, Expectation
from dockerlanes.util.errors import DockerlanesError, EngineError, SetupError

_EVERY_ADDRESS = ("", "0.0.0.0", "::")
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Publisher:
    """A service, with the container that publishes its ports."""

    name: str
    container: Container
    # None for a service of Compose.
    options: Service | None = None
    has_health_check: bool = False

    def expectation(self, port: ServicePort) -> Expectation:
        if not self.options:
            return Expectation(self.has_health_check)
        ready = self.options.ready
        checked = bool(self.has_health_check or ready.run or ready.log or ready.target)
        return Expectation(checked, ready.timeout if ready.target and ready.target[0] == port else None)


def has_health_check(config: Json) -> bool:
    """Read it from an image's or a container's `Config`."""
    return (config.get("Healthcheck") or {}).get("Test") not in (None, [], ["NONE"])


def is_loopback(address: str) -> bool:
    return address not in _EVERY_ADDRESS and ipaddress.ip_address(address).is_loopback


@dataclass
class PublishedPorts:
    machine: EngineMachine
    note: Callable[[str], None]
    _forwardings: list[str] = field(default_factory=list)

    async def variables(self, publishers: Iterable[Publisher]) -> dict[str, str]:
        """Wait for all of their ports, and return LANE_SERVICE_*. Among replicas, the first one's count."""
        found, waits = [], []
        for each in publishers:
            found.append((each.name, reachable := await self.addresses(each)))
            if not (each.options and each.options.one_shot):
                waits += [
                    (each, port, address) for port, address in reachable.items() if isinstance(port, int)
                ]
        problems: list[DockerlanesError] = []

        async def wait(publisher: Publisher, port: int, address: Address) -> None:
            try:
                await self._wait(publisher, port, address)
            except DockerlanesError as problem:
                problems.append(problem)
                tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            for arguments in waits:
                tasks.start_soon(wait, *arguments)
        if problems:
            raise problems[0]
        return {key: value for each in reversed(found) for key, value in addresses.variables(*each).items()}

    async def close(self) -> None:
        while self.machine.ssh and self._forwardings:
            with suppress(EngineError):
                await anyio.to_thread.run_sync(tunnel.cancel, self.machine.ssh, self._forwardings.pop())

    async def addresses(self, publisher: Publisher) -> dict[ServicePort, Address]:
        wanted = publisher.options.published if publisher.options else None
        bound = await _bindings(publisher.container) if wanted != () else {}
        reachable = {}
        for port in bound if wanted is None else wanted:
            if port not in bound:
                raise SetupError(
                    f"service {publisher.name} has no port {port} to reach: Docker does not publish it"
                )
            if address := await self._from_here(port, *bound[port]):
                reachable[port] = address
                continue
            why = "ssh forwards no UDP" if self.machine.ssh else "the engine's address is public; use ssh://"
            problem = f"service {publisher.name}: port {port} stays on the engine's loopback, since {why}"
            if wanted:
                raise SetupError(problem)
            self.note(problem)
        return reachable

    async def _from_here(self, port: ServicePort, host: str, number: int) -> Address | None:
        machine = self.machine
        if machine.name:
            own = host in (*_EVERY_ADDRESS, machine.publish_on)
            return None if is_loopback(host) else (machine.name if own else host, number)
        address = (LOOPBACK if host in _EVERY_ADDRESS else host, number)
        if not machine.ssh:
            return address
        if not isinstance(port, int):
            return None
        local, forwarding = await anyio.to_thread.run_sync(
            tunnel.forward, machine.ssh, addresses.host_and_port(address)
        )
        self._forwardings.append(forwarding)
        return LOOPBACK, local

    async def _wait(self, publisher: Publisher, port: int, address: Address) -> None:
        async def ask() -> Answer | None:
            # Podman publishes a port before its container starts, so a refusal is the service's own.
            forwarded = not (self.machine.name or publisher.container.engine.is_podman)
            answer = await host_ports.knock(address, forwarded=forwarded)
            return answer if answer == "open" or (await publisher.container.state())["Running"] else None

        try:
            answered = await host_ports.until_answering(address, publisher.expectation(port), ask)
        except SetupError as problem:
            raise SetupError(f"service {publisher.name}: {problem}") from None
        if not answered:
            where = addresses.host_and_port(address)
            self.note(
                f"service {publisher.name}: port {port} does not answer at {where} yet; the lane starts anyway"
            )


async def _can_publish(engine: Engine, networks: Iterable[str]) -> bool:
    """Tell whether any of these is a bridge that is not internal."""
    for name in networks:
        found = await engine.call_unless(
            {404}, "inspect a network", partial(engine.api.inspect_network, name)
        )
        if found and found["Driver"] == "bridge" and not found["Internal"]:
            return True
    return False


async def _bindings(container: Container) -> dict[ServicePort, Address]:
    """Read where the engine publishes each port. Docker Desktop lists one only some time after the start."""
    deadline = anyio.current_time() + host_ports.FORWARDER_SECONDS
    while True:
        details = await container.inspect()
        settings = details["NetworkSettings"]
        listed: Mapping[str, list[Json]] = {port: on for port, on in (settings["Ports"] or {}).items() if on}
        missing = (details["HostConfig"]["PortBindings"] or {}).keys() - listed.keys()
        awaited = missing and details["State"]["Running"] and anyio.current_time() < deadline
        if not (awaited and await _can_publish(container.engine, settings["Networks"] or {})):
            return {
                port_number(port) if port.endswith("/tcp") else port: (
                    on[0]["HostIp"],
                    int(on[0]["HostPort"]),
                )
                for port, on in listed.items()
            }
        await anyio.sleep(_POLL_SECONDS)
