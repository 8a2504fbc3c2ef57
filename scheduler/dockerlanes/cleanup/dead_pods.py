"""Reaches the pod of an attempt whose scheduler has died, so that its files can be fetched."""

from collections.abc import Sequence
from typing import IO

from dockerlanes.backends.kubernetes import entrypoint
from dockerlanes.backends.kubernetes.cluster_platform import cluster_marker
from dockerlanes.backends.kubernetes.downloads import PodDownloads
from dockerlanes.backends.kubernetes.start_groups import LANE
from dockerlanes.clients.kubernetes import sweep
from dockerlanes.clients.kubernetes.commands import CommandResult, answers, execute
from dockerlanes.store.run_lock import JOB_LABEL, RunLock


async def stopped_pod(run_lock: RunLock, key: str, timeout: float) -> PodDownloads | None:
    """Kill the command of the attempt with this key, so that its files hold still. Return None if it has not run."""
    api = await sweep.connect_recorded(cluster_marker(run_lock), timeout)
    pods = await api.send(
        "list pods", "GET", f"{api.core}/pods", {"labelSelector": sweep.selector(run_lock.owner)}
    )
    names = [
        pod["metadata"]["name"]
        for pod in pods["items"]
        if pod["metadata"]["labels"][JOB_LABEL].rpartition("-")[0] == key
        # A lane starts as soon as its node answers, which may be before its status says that it runs.
        if pod["status"].get("phase") in ("Pending", "Running") and "deletionTimestamp" not in pod["metadata"]
    ]
    if not names or not await answers(api, names[0], LANE):
        return None

    async def run(
        action: str, command: Sequence[str], stdin: IO[bytes] | None, stdout: IO[bytes] | None
    ) -> CommandResult:
        return await execute(api, action, names[0], LANE, command, stdin, stdout)

    await run("signal the lane", entrypoint.shell(entrypoint.STOP_AND_WAIT), None, None)
    return PodDownloads(run)
