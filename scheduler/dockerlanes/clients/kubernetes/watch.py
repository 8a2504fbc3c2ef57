"""Keeps the latest state of all the pods of a run, with one watch."""

import asyncio
import json

import anyio

from dockerlanes.clients.kubernetes.api import Api, Json
from dockerlanes.store.run_lock import JOB_LABEL
from dockerlanes.util.concurrency import Broadcast
from dockerlanes.util.errors import RefusedError

_PAUSE_SECONDS = 0.2
_EXPIRED = 410


class PodState(Broadcast):
    """The latest state of a Job's first pod. A pod that replaces it is never looked at."""

    def __init__(self) -> None:
        super().__init__()
        self.pod: Json = {}
        self.gone = False

    def see(self, pod: Json, *, gone: bool = False) -> None:
        if not self.pod or self.pod["metadata"]["uid"] == pod["metadata"]["uid"]:
            self.pod, self.gone = pod, self.gone or gone
            self.notify()


class Watch:
    def __init__(self, api: Api, selector: str) -> None:
        # By the name of the Job.
        self.pods_by_job: dict[str, PodState] = {}
        self.departures = Broadcast()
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
        for state in self.pods_by_job.values():
            if state.pod and state.pod["metadata"]["uid"] not in present:
                state.see(state.pod, gone=True)
        for pod in listing["items"]:
            self._see(pod)
        self._version = listing["metadata"]["resourceVersion"]

    async def _watch(self) -> None:
        loop, held, streaming = asyncio.get_running_loop(), b"", anyio.CancelScope()
        crashes: list[Exception] = []

        def apply(event: Json) -> None:
            # The loop would only log an exception in a callback, and lanes would wait for news that never comes.
            try:
                self._apply(event)
            except Exception as crash:
                crashes.append(crash)
                streaming.cancel()

        def feed(chunk: bytes) -> None:
            nonlocal held
            *lines, held = (held + chunk).split(b"\n")
            for line in lines:
                loop.call_soon_threadsafe(apply, json.loads(line))

        query = self._query | {
            "watch": 1,
            "allowWatchBookmarks": 1,
            "resourceVersion": self._version,
            # The server ends it in good time, so a read that times out means a dead connection.
            "timeoutSeconds": max(1, int(self._api.timeout * 0.8)),
        }
        with streaming:
            await self._api.stream("watch pods", self._path, query, feed)
        if crashes:
            raise crashes[0]

    def _apply(self, event: Json) -> None:
        kind, pod = event["type"], event["object"]
        self._version = None if kind == "ERROR" else pod["metadata"]["resourceVersion"]
        if kind in ("ADDED", "MODIFIED", "DELETED"):
            self._see(pod, gone=kind == "DELETED")
        if kind == "DELETED":
            self.departures.notify()

    def _see(self, pod: Json, *, gone: bool = False) -> None:
        if state := self.pods_by_job.get(pod["metadata"]["labels"].get(JOB_LABEL)):
            state.see(pod, gone=gone)
