"""Waits until published ports answer from the host.

Docker Desktop and Colima begin to forward a port some seconds after the start. A forwarder, docker-proxy too,
accepts a connection even when the service does not listen yet, and then closes it.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

import anyio

from dockerlanes.services.addresses import Address, host_and_port
from dockerlanes.util.durations import format_duration
from dockerlanes.util.errors import SetupError

Answer = Literal["open", "closed", "unreachable"]

# How long a forwarder may take to appear.
FORWARDER_SECONDS = 30.0
# How long a service that nothing has checked may take to listen. It may be waiting for the lane.
_LISTEN_SECONDS = 5.0
_CONNECT_SECONDS = 2.0
_CLOSE_SECONDS = 0.05
_PAUSE_SECONDS = 0.05


@dataclass(frozen=True)
class Expectation:
    # The service has passed a check of its own, so a port that is still closed opens late on purpose.
    checked: bool
    # Set for the port that the check found open: how long it may take to be reachable from here too.
    required_within: float | None = None


async def knock(address: Address, *, forwarded: bool) -> Answer:
    """Connect, and send nothing. Without a forwarder on the way, a refusal is the service's own."""
    try:
        with anyio.fail_after(_CONNECT_SECONDS):
            stream = await anyio.connect_tcp(*address)
    except OSError as error:
        # The cause is a group where the name has several addresses.
        refused = BaseExceptionGroup("", [error.__cause__ or error]).subgroup(ConnectionRefusedError)
        return "closed" if refused and not forwarded else "unreachable"
    try:
        with anyio.move_on_after(_CLOSE_SECONDS):
            await stream.receive(1)
    except (anyio.EndOfStream, anyio.BrokenResourceError):
        return "closed"
    finally:
        await anyio.aclose_forcefully(stream)
    return "open"


async def until_answering(
    address: Address, expected: Expectation, ask: Callable[[], Awaitable[Answer | None]]
) -> bool:
    """Wait, and return False if the lane has to start without an answer. `ask` gives None for an ended service."""
    began, closed_since = anyio.current_time(), None
    while (answer := await ask()) not in ("open", None):
        now = anyio.current_time()
        if answer == "closed":
            closed_since = now if closed_since is None else closed_since
            if expected.checked and expected.required_within is None:
                break
            if now - closed_since > _LISTEN_SECONDS:
                return False
        elif now - began > (expected.required_within or FORWARDER_SECONDS):
            if expected.required_within is None:
                return False
            raise SetupError(
                f"is ready, but this machine could not reach it at {host_and_port(address)} within "
                f"{format_duration(expected.required_within)}; give the lane an `image` to run it beside its services"
            )
        await anyio.sleep(_PAUSE_SECONDS)
    return True
