"""Turns `user` into the numbers that a pod's spec needs."""

import io

from dockerlanes.cluster.api import Json
from dockerlanes.errors import SetupError
from dockerlanes.registry.lanes import Lane, Service
from dockerlanes.runners.attempt import Attempt
from dockerlanes.runners.pods import holder, spec
from dockerlanes.runners.pods.fleet import Fleet
from dockerlanes.runners.pods.job import UNSPOKEN, PodJob
from dockerlanes.runners.pods.layout import LANE, Wave

_READ_ACCOUNTS = "cat /etc/passwd; echo; echo ::; cat /etc/group"


async def identities(fleet: Fleet, attempt: Attempt) -> spec.Identities:
    found: dict[tuple[str, str], Json] = {}
    every: list[Lane | Service] = [attempt.lane, *attempt.lane.services.values()]
    for options in every:
        if options.image and options.user:
            user, _, group = options.user.partition(":")
            ids = found[options.image, options.user] = {}
            for place, (key, kind, name) in enumerate(
                (("runAsUser", "user", user), ("runAsGroup", "group", group))
            ):
                if name.isdecimal():
                    ids[key] = int(name)
                elif name:
                    ids[key] = _look_up((await _accounts(fleet, attempt, options.image))[place], kind, name)
    return found


def _look_up(database: str, kind: str, name: str) -> int:
    for fields in (line.split(":") for line in database.splitlines()):
        if len(fields) > 2 and fields[0] == name and fields[2].isdecimal():
            return int(fields[2])
    raise SetupError(f"the image has no {kind} {name!r}")


async def _accounts(fleet: Fleet, attempt: Attempt, image: str) -> tuple[str, str]:
    """Only the image knows its names, so a pod reads them, once a run."""
    with attempt.waiting(UNSPOKEN):
        await fleet.reading_accounts[image].acquire()
    try:
        if image not in fleet.accounts:
            fleet.accounts[image] = await _read_accounts(fleet, attempt, image)
        return fleet.accounts[image]
    finally:
        fleet.reading_accounts[image].release()


async def _read_accounts(fleet: Fleet, attempt: Attempt, image: str) -> tuple[str, str]:
    lifetime = spec.lifetime(attempt, [Wave([], LANE)])
    job = PodJob(fleet, attempt, lambda name: spec.Designer(attempt, name, {}).idle_pod(image), lifetime)
    text = io.BytesIO()
    try:
        await job.place()
        await job.started(LANE)
        if job.ending(LANE):
            raise SetupError(f"{image} has no shell to look up a user's name with: give `user` as a number")
        await job.execute("read the image's users", LANE, holder.shell(_READ_ACCOUNTS), stdout=text)
    finally:
        await job.remove()
    users, _, groups = text.getvalue().decode(errors="replace").partition("\n::\n")
    return users, groups
