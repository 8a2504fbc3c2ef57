"""Follows a container's log, and resumes a broken stream with nothing lost or repeated."""

import re
from collections import Counter
from collections.abc import Callable

import anyio

from dockerlanes.clients.kubernetes.api import Api

_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)\.\d+(Z|[+-]\d\d:\d\d) ")
_LONGEST_STAMP = 40
# Lines from stdout and stderr can be a little out of order, so the second before the newest counts too.
_SECONDS_KEPT = 2
_PAUSE_SECONDS = 0.5


class Replay:
    """Strips the timestamps off a log's lines, and leaves out what an earlier stream has brought.

    A stream can only resume at a whole second, so it keeps how many bytes came with each recent timestamp.
    """

    def __init__(self) -> None:
        self._delivered: dict[bytes, Counter[bytes]] = {}
        self.resume()

    def resume(self) -> str | None:
        """Prepare for a new stream, and return the time that it must start from."""
        self._known = {stamp: size for second in self._delivered.values() for stamp, size in second.items()}
        self._held = b""
        self._stamp = b""
        self._counts: Counter[bytes] | None = None
        # The new stream has shown a line that we had, so nothing lies between the two.
        self.joined = not self._known
        return min(self._delivered).decode() if self._delivered else None

    def feed(self, chunk: bytes) -> bytes:
        data, self._held, at, fresh = self._held + chunk, b"", 0, []
        while at < len(data):
            end = data.find(b"\n", at) + 1 or len(data)
            whole = data[end - 1] == ord("\n")
            if not self._stamp:
                if not (match := _STAMP.match(data, at, end)):
                    # A line without a time is the kubelet's own complaint.
                    self._held, at = b"" if whole else data[at : at + _LONGEST_STAMP], end
                    continue
                self._stamp, at = match[0], match.end()
                self._counts = self._second(match[1] + match[2])
            if known := self._known.get(self._stamp):
                skipped = min(known, end - at)
                self._known[self._stamp] -= skipped
                self.joined, at = True, at + skipped
            if at < end:
                assert self._counts is not None
                self._counts[self._stamp] += end - at
                fresh.append(data[at:end])
            self._stamp, at = b"" if whole else self._stamp, end
        return b"".join(fresh)

    def _second(self, second: bytes) -> Counter[bytes]:
        if (counts := self._delivered.get(second)) is None:
            counts = self._delivered[second] = Counter()
            if len(self._delivered) > _SECONDS_KEPT:
                del self._delivered[min(self._delivered)]
        return counts


class Log:
    def __init__(
        self, api: Api, pod: str, container: str, sink: Callable[[bytes], None], note: Callable[[str], None]
    ) -> None:
        self._api = api
        self._path = f"{api.core}/pods/{pod}/log"
        self._container = container
        self._sink = sink
        self._note = note
        self._replay = Replay()
        self._reading = anyio.Lock()
        self._following = anyio.CancelScope()

    async def follow(self) -> None:
        """Copy the log until `stop` or `finish`. A stream that ends does not prove that the container has."""
        with self._following:
            while True:
                await self._read(follow=True)
                await anyio.sleep(_PAUSE_SECONDS)

    def stop(self) -> None:
        self._following.cancel()

    async def finish(self) -> None:
        """Fetch all that has been written so far."""
        self.stop()
        while not await self._read(follow=False):
            await anyio.sleep(_PAUSE_SECONDS)

    async def _read(self, *, follow: bool) -> bool:
        async with self._reading:
            query = {"container": self._container, "timestamps": 1, "follow": int(follow)}
            if since := self._replay.resume():
                query["sinceTime"] = since
            return await self._api.stream("read a log", self._path, query, self._feed, early=(400, 404))

    def _feed(self, chunk: bytes) -> None:
        replay = self._replay
        fresh = replay.feed(chunk)
        if fresh and not replay.joined:
            replay.joined = True
            self._note(
                "the node rotated this log while the connection was down, so output may be missing here"
            )
        self._sink(fresh)
