"""Reads what the engine reports about the containers that carry a label."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

import anyio

from dockerlanes.clients.docker.client import Engine, Json
from dockerlanes.clients.retrying import BROKEN_CONNECTION
from dockerlanes.util.errors import EngineError, EngineLostError, RefusedError

_RECONNECT_SECONDS = 0.5


@dataclass(frozen=True, order=True)
class ContainerEvent:
    # By the engine's clock.
    time: float
    container: str
    action: str
    # The container's name and labels, and details such as `exitCode` and `signal`.
    attributes: Mapping[str, str] = field(compare=False)

    @classmethod
    def of(cls, event: Json) -> "ContainerEvent":
        # API 1.52 dropped the older `id` and `status`.
        actor = event["Actor"]
        return cls(event["timeNano"] / 1e9, actor["ID"], event["Action"], actor["Attributes"])


def engine_time(text: str) -> float:
    """Read a timestamp such as a container's `StartedAt`."""
    return datetime.fromisoformat(text).timestamp()


class Events:
    def __init__(self, engine: Engine, label: str, actions: Sequence[str]) -> None:
        self._engine = engine
        filters = {"type": "container", "label": label, "event": list(actions)}
        # With `since` the engine first repeats what it remembers: its last 256 events of any kind.
        self._request = partial(engine.api.events, since=1, filters=filters, decode=True)

    async def follow(self, sink: Callable[[ContainerEvent], None]) -> None:
        """Pass on each event until cancelled. After a broken connection some come again."""
        threads = anyio.CapacityLimiter(math.inf)
        while True:
            with suppress(EngineError, ValueError, *BROKEN_CONNECTION):
                stream = await self._engine.call("report events", self._request)
                try:
                    while event := await anyio.to_thread.run_sync(
                        next, stream, None, abandon_on_cancel=True, limiter=threads
                    ):
                        sink(ContainerEvent.of(event))
                finally:
                    stream.close()
            await anyio.sleep(_RECONNECT_SECONDS)

    async def recent(self) -> list[ContainerEvent]:
        """List the newest events up to this moment, which `follow` may not have passed on yet."""
        engine = self._engine
        # A time that lay in the engine's future would be waited for.
        until = f"{engine_time((await engine.info())['SystemTime']):.6f}"
        # The SDK gives this request no time limit.
        with anyio.move_on_after(engine.timeout):
            try:
                events = await engine.call("report events", lambda: list(self._request(until=until)))
            except RefusedError:
                events = []
            return [ContainerEvent.of(event) for event in events]
        raise EngineLostError(f"Docker at {engine.address} did not answer when asked to report events")
