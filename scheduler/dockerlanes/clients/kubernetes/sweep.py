"""Removes a run's Jobs, and with them their pods and Secrets."""

import json
from dataclasses import asdict
from pathlib import Path

import anyio

from dockerlanes.clients.kubernetes.api import Api, ClusterLocation, Json
from dockerlanes.store.layout import write_atomically
from dockerlanes.store.run_lock import OWNER_LABEL, RunLock, is_abandoned

# The Job then outlasts all that it owns, so one list shows whether anything is left.
_WITH_DEPENDENTS = {"propagationPolicy": "Foreground"}
_POLL_SECONDS = 0.25


def owner_value(owner: str) -> str:
    """Spell an owner as a label's value, which cannot hold a colon."""
    return owner.replace(":", ".")


def selector(owner: str) -> str:
    return f"{OWNER_LABEL}={owner_value(owner)}"


def record_location(file: Path, place: ClusterLocation) -> None:
    write_atomically(file, json.dumps(asdict(place)))


async def remove_job(api: Api, name: str) -> None:
    await api.find("remove a Job", "DELETE", f"{api.jobs}/{name}", _WITH_DEPENDENTS)


async def clear(api: Api, owner: str, timeout: float) -> list[str]:
    """Remove a run's Jobs. Return those that are still there after the timeout."""
    give_up = anyio.current_time() + timeout
    while jobs := await _jobs(api, selector(owner)):
        if not all("deletionTimestamp" in job for job in jobs):
            query = _WITH_DEPENDENTS | {"labelSelector": selector(owner)}
            await api.send("remove Jobs", "DELETE", api.jobs, query)
        elif anyio.current_time() >= give_up or api.hurried:
            break
        await anyio.sleep(_POLL_SECONDS)
    # Once it is asked to, the cluster finishes the removal without us.
    return [] if api.hurried else [f"Job {api.place.namespace}/{job['name']}" for job in jobs]


async def connect_recorded(file: Path, timeout: float) -> Api:
    """Connect to the namespace that a run recorded."""
    return await Api.return_to(ClusterLocation(**json.loads(file.read_bytes())), timeout)


async def clear_recorded(run_lock: RunLock, file: Path, timeout: float) -> list[str]:
    """Remove a dead run's Jobs from the namespace that it recorded."""
    return await clear(await connect_recorded(file, timeout), run_lock.owner, timeout)


async def dead_owners(api: Api) -> set[str]:
    """List the runs of this machine, from any checkout, that have died and still have Jobs."""
    annotations = (job.get("annotations", {}) for job in await _jobs(api, OWNER_LABEL))
    return {each[OWNER_LABEL] for each in annotations if is_abandoned(each)}


async def _jobs(api: Api, labels: str) -> list[Json]:
    listing = await api.send("list Jobs", "GET", api.jobs, {"labelSelector": labels})
    return [job["metadata"] for job in listing["items"]]
