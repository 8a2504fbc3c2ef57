"""Removes a run's Jobs, and with them their pods and Secrets."""

import json
from dataclasses import asdict
from pathlib import Path

import anyio

from dockerlanes.cluster.api import Api, Json, Place
from dockerlanes.store.claims import OWNER_LABEL, Claim, owner_is_dead
from dockerlanes.store.layout import write_whole

# The Job then outlasts all that it owns, so one list shows whether anything is left.
_WITH_DEPENDENTS = {"propagationPolicy": "Foreground"}
_POLL_SECONDS = 0.25


def owner_value(owner: str) -> str:
    """A label's value cannot hold a colon."""
    return owner.replace(":", ".")


def selector(owner: str) -> str:
    return f"{OWNER_LABEL}={owner_value(owner)}"


def leave_mark(mark: Path, place: Place) -> None:
    write_whole(mark, json.dumps(asdict(place)))


async def remove_job(api: Api, name: str) -> None:
    await api.find("remove a Job", "DELETE", f"{api.jobs}/{name}", _WITH_DEPENDENTS)


async def clear(api: Api, owner: str, patience: float) -> list[str]:
    """Returns what is still there after that many seconds."""
    give_up = anyio.current_time() + patience
    while jobs := await _jobs(api, selector(owner)):
        if not all("deletionTimestamp" in job for job in jobs):
            query = _WITH_DEPENDENTS | {"labelSelector": selector(owner)}
            await api.send("remove Jobs", "DELETE", api.jobs, query)
        elif anyio.current_time() >= give_up or api.hurried():
            break
        await anyio.sleep(_POLL_SECONDS)
    # Once it is asked to, the cluster finishes the removal without us.
    return [] if api.hurried() else [f"Job {api.place.namespace}/{job['name']}" for job in jobs]


async def clear_marked(claim: Claim, mark: Path, timeout: float) -> list[str]:
    """For a run that is dead, in the namespace that it noted."""
    api = await Api.return_to(Place(**json.loads(mark.read_bytes())), timeout)
    return await clear(api, claim.owner, timeout)


async def dead_owners(api: Api) -> set[str]:
    """Runs of this machine, from any checkout, that have died and still have Jobs."""
    marks = (job.get("annotations", {}) for job in await _jobs(api, OWNER_LABEL))
    return {each[OWNER_LABEL] for each in marks if owner_is_dead(each)}


async def _jobs(api: Api, labels: str) -> list[Json]:
    listing = await api.send("list Jobs", "GET", api.jobs, {"labelSelector": labels})
    return [job["metadata"] for job in listing["items"]]
