"""A run's use of the cluster: the connection, the watch, and what its lanes wait for together."""

import asyncio
import math
from collections import defaultdict
from contextlib import suppress

import anyio

from dockerlanes.cluster import status, sweep
from dockerlanes.cluster.access import check_access
from dockerlanes.cluster.api import Api
from dockerlanes.cluster.watch import Watch
from dockerlanes.errors import DockerlanesError
from dockerlanes.runners.context import RunContext, cluster_mark

_CREATES_AT_ONCE = 8
_REFUSALS_FRESH_SECONDS = 0.5


class Fleet:
    def __init__(self, run: RunContext, api: Api) -> None:
        self.api = api
        self.watch = Watch(api, sweep.selector(run.claim.owner))
        # A Secret must follow its Job closely, or the node starts without it and backs off.
        self.creates = anyio.CapacityLimiter(_CREATES_AT_ONCE)
        # Lanes that a quota turned away try again one at a time, in order.
        self.quota_queue = anyio.Lock()
        # The text of /etc/passwd and /etc/group in each image.
        self.accounts: dict[str, tuple[str, str]] = {}
        self.reading_accounts: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self.room_freed = -math.inf
        self._run = run
        self._refusals: dict[str, str] = {}
        self._refusals_read = -math.inf
        self._reading_refusals = anyio.Lock()
        self._watching = asyncio.create_task(self._keep_watch())

    @classmethod
    async def open(cls, run: RunContext) -> "Fleet":
        settings = run.options.kubernetes
        api = await Api.connect(settings.context, settings.namespace, run.options.engine_timeout)
        api.hurried = lambda: run.hurried.reason
        await check_access(api)
        sweep.leave_mark(cluster_mark(run.claim), api.place)
        return cls(run, api)

    def held_room(self, since: float) -> bool:
        """Some pod of the run has been on a node, and makes room by ending."""
        return self.room_freed > since or any(
            status.is_placed(each.pod) for each in self.watch.sightings.values()
        )

    async def refusal(self, job_uid: str) -> str | None:
        """Why the Job was not allowed a pod. Only an event tells, and one list serves all who ask."""
        async with self._reading_refusals:
            if anyio.current_time() - self._refusals_read >= _REFUSALS_FRESH_SECONDS:
                query = {"fieldSelector": "reason=FailedCreate,involvedObject.kind=Job"}
                events = await self.api.send("list events", "GET", f"{self.api.core}/events", query)
                self._refusals = {
                    each["involvedObject"].get("uid"): each.get("message", "") for each in events["items"]
                }
                self._refusals_read = anyio.current_time()
        return self._refusals.get(job_uid)

    async def close(self) -> list[str]:
        """Returns what could not be removed."""
        self._watching.cancel()
        with suppress(asyncio.CancelledError):
            await self._watching
        return await sweep.clear(self.api, self._run.claim.owner, self._run.options.cleanup_timeout)

    async def _keep_watch(self) -> None:
        try:
            await self.watch.run_forever()
        except DockerlanesError as problem:
            self._run.break_down(problem)
