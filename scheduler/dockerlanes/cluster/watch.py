"""One watch on all the pods of a run."""

import asyncio
import json
from collections.abc import Callable
from typing import TypeVar

import anyio

from dockerlanes.cluster.api import Api, Json, RefusedError
from dockerlanes.store.claims import JOB_LABEL

_Found = TypeVar("_Found")
_PAUSE_SECONDS = 0.2
_EXPIRED = 410


class Changes:
    """Lets tasks wait for a condition that can only come true when `announce` is called."""

    def __init__(self) -> None:
        self._event = anyio.Event()

    def announce(self) -> None:
        self._event.set()
        self._event = anyio.Event()

    async def next(self) -> None:
        await self._event.wait()

    async def until(self, condition: Callable[[], _Found | None]) -> _Found:
        while not (found := condition()):
            await self.next()
        return found


class Sighting(Changes):
    """The latest state of a Job's first pod. A pod that replaces it is never looked at."""

    def __init__(self) -> None:
        super().__init__()
        self.pod: Json = {}
        self.gone = False

    def see(self, pod: Json, *, gone: bool = False) -> None:
        if not self.pod or self.pod["metadata"]["uid"] == pod["metadata"]["uid"]:
            self.pod, self.gone = pod, self.gone or gone
            self.announce()


class Watch:
    def __init__(self, api: Api, selector: str) -> None:
        # By the name of the Job.
        self.sightings: dict[str, Sighting] = {}
        self.departures = Changes()
        self._api = api
        self._path = f"{api.core}/pods"
        self._query = {"labelSelector": selector}
        self._version: str | None = None

    async def run_forever(self) -> None:
        while True:
            if not self._version:
                await self._list()
            try:
                await self._watch()
            except RefusedError as error:
                if error.status != _EXPIRED:
                    raise
                self._version = None
            await anyio.sleep(_PAUSE_SECONDS)

    async def _list(self) -> None:
        listing = await self._api.send("list pods", "GET", self._path, self._query)
        present = {pod["metadata"]["uid"] for pod in listing["items"]}
        for sighting in self.sightings.values():
            if sighting.pod and sighting.pod["metadata"]["uid"] not in present:
                sighting.see(sighting.pod, gone=True)
        for pod in listing["items"]:
            self._see(pod)
        self._version = listing["metadata"]["resourceVersion"]

    async def _watch(self) -> None:
        loop, held = asyncio.get_running_loop(), b""

        def feed(chunk: bytes) -> None:
            nonlocal held
            *lines, held = (held + chunk).split(b"\n")
            for line in lines:
                loop.call_soon_threadsafe(self._apply, json.loads(line))

        query = self._query | {
            "watch": 1,
            "allowWatchBookmarks": 1,
            "resourceVersion": self._version,
            # The server ends it in good time, so a read that times out means a dead connection.
            "timeoutSeconds": max(1, int(self._api.timeout * 0.8)),
        }
        await self._api.stream("watch pods", self._path, query, feed)

    def _apply(self, event: Json) -> None:
        kind, pod = event["type"], event["object"]
        self._version = None if kind == "ERROR" else pod["metadata"]["resourceVersion"]
        if kind in ("ADDED", "MODIFIED", "DELETED"):
            self._see(pod, gone=kind == "DELETED")
        if kind == "DELETED":
            self.departures.announce()

    def _see(self, pod: Json, *, gone: bool = False) -> None:
        if sighting := self.sightings.get(pod["metadata"]["labels"].get(JOB_LABEL)):
            sighting.see(pod, gone=gone)
