"""Reads the stored log of a container that something else started."""

from contextlib import suppress

from dockerlanes.engine.client import BROKEN_CONNECTION, Engine
from dockerlanes.engine.streams import Sink


async def read_log(engine: Engine, container: str, sink: Sink, *, follow: bool) -> None:
    """From its first line. With `follow` it returns when the container stops."""

    def request() -> None:
        chunks = engine.api.logs(container, stream=True, follow=follow)
        # Another try would repeat what the sink already has.
        with suppress(*BROKEN_CONNECTION):
            for chunk in chunks:
                sink(chunk)

    await engine.call("read a container's log", request, retry=lambda _: False)
