"""A run's use of the cluster: the connection, the watch, and what its lanes wait for together."""

import math
from collections import defaultdict

import anyio

from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.kubernetes.cluster_platform import ClusterPlatform, cluster_marker, unremoved_jobs
from dockerlanes.clients.kubernetes import status, sweep
from dockerlanes.clients.kubernetes.access import check_access
from dockerlanes.clients.kubernetes.api import Api
from dockerlanes.clients.kubernetes.watch import Watch
from dockerlanes.util.errors import DockerlanesError

_CREATES_AT_ONCE = 8
_REFUSALS_FRESH_SECONDS = 0.5


class KubernetesBackend:
    def __init__(self, run: RunEnvironment, api: Api) -> None:
        self.api = api
        self.watch = Watch(api, sweep.selector(run.run_lock.owner))
        # A Secret must follow its Job closely, or the node starts without it and backs off.
        self.creates = anyio.CapacityLimiter(_CREATES_AT_ONCE)
        # Lanes that a quota turned away try again one at a time, in order.
        self.quota_queue = anyio.Lock()
        # The text of /etc/passwd and /etc/group in each image.
        self.accounts: dict[str, dict[str, str]] = {}
        self.reading_accounts: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self.room_freed = -math.inf
        self._run = run
        self._refusals: dict[str, str] = {}
        self._refusals_read = -math.inf
        self._reading_refusals = anyio.Lock()
        self._watching = anyio.CancelScope()

    @classmethod
    async def open(cls, run: RunEnvironment) -> "KubernetesBackend":
        api = await ClusterPlatform(run.options).connect()
        await check_access(api)
        sweep.record_location(cluster_marker(run.run_lock), api.place)
        return cls(run, api)

    def held_room(self, since: float) -> bool:
        """Tell whether a pod of the run has been on a node since then, and so makes room by ending."""
        return self.room_freed > since or any(
            status.is_placed(each.pod) for each in self.watch.pods_by_job.values()
        )

    async def refusal(self, job_uid: str) -> str | None:
        """Return why the Job was not allowed a pod. Only an event tells, and one list serves all who ask."""
        async with self._reading_refusals:
            if anyio.current_time() - self._refusals_read >= _REFUSALS_FRESH_SECONDS:
                query = {"fieldSelector": "reason=FailedCreate,involvedObject.kind=Job"}
                events = await self.api.send("list events", "GET", f"{self.api.core}/events", query)
                self._refusals = {
                    each["involvedObject"].get("uid"): each.get("message", "") for each in events["items"]
                }
                self._refusals_read = anyio.current_time()
        return self._refusals.get(job_uid)

    async def run_background(self) -> None:
        with self._watching:
            try:
                await self.watch.run_forever()
            except DockerlanesError as problem:
                self._run.fail_run(problem)

    def hurry(self) -> None:
        self.api.hurry()

    async def sweep_dead_runs(self) -> list[str]:
        return await ClusterPlatform(self._run.options).sweep_dead_runs(self._run.notice, api=self.api)

    async def remove_leftovers(self) -> list[str]:
        self._watching.cancel()
        run_lock = self._run.run_lock
        try:
            return await sweep.clear(self.api, run_lock.owner, self._run.options.cleanup_timeout)
        except DockerlanesError as problem:
            return [unremoved_jobs(run_lock, problem)]
