"""A Job with its one pod: how it gets into the cluster and onto a node, and how it goes."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO

import anyio

from dockerlanes.cluster import status, sweep
from dockerlanes.cluster.api import Json, RefusedError
from dockerlanes.cluster.commands import Done, execute
from dockerlanes.cluster.watch import Sighting
from dockerlanes.durations import format_duration
from dockerlanes.errors import EngineError, SetupError
from dockerlanes.runners.attempt import Attempt, WithdrawnError
from dockerlanes.runners.pods import holder
from dockerlanes.runners.pods.fleet import Fleet
from dockerlanes.runners.pods.spec import Blueprint
from dockerlanes.store.claims import JOB_LABEL, LANE_LABEL, OWNER_LABEL, RUN_LABEL

# How long a node may take to report that a container has ended.
STATUS_LAG_SECONDS = 20.0
# Every pod waits a little. That is not the lane's time, but it is no news either.
UNSPOKEN = ""
_ROUTINE_SECONDS = 5.0
_REFUSAL_POLL_SECONDS = 0.5
_QUOTA_POLL_SECONDS = 5.0
_QUOTA_RECOUNT_SECONDS = 0.2


class PodLostError(SetupError):
    """The cluster took the pod away, through no fault of the lane."""


def _label_value(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "-", text)[:63].strip("._-")


class PodJob:
    """`design` gets the Job's name, which is its Secret's too."""

    def __init__(
        self, fleet: Fleet, attempt: Attempt, design: Callable[[str], Blueprint], lifetime: int
    ) -> None:
        self.sighting = Sighting()
        self._fleet = fleet
        self._api = fleet.api
        self._attempt = attempt
        self._design = design
        self._lifetime = lifetime
        self._patience = attempt.run.options.kubernetes.start_timeout
        self._name: str | None = None

    @property
    def pod_name(self) -> str:
        return str(self.sighting.pod["metadata"]["name"])

    def ending(self, container: str) -> Json | None:
        return status.ending(self.sighting.pod, container)

    def check_present(self) -> None:
        if reason := status.disruption(self.sighting.pod, gone=self.sighting.gone):
            raise PodLostError(reason)

    async def place(self) -> None:
        """Returns once the pod is on a node. Until then a run that halts withdraws it."""
        with self._attempt.run.halted.scope():
            while True:
                await self._admit()
                if await self._wait(status.wait_for_node):
                    return
                # Its deadline is running, so it goes to the back of the cluster's queue as a new Job.
                await self.remove()
        raise WithdrawnError

    async def started(self, container: str) -> None:
        """Returns once the container runs, or has run."""
        await self._wait(lambda pod: status.wait_for_container(pod, container))

    async def holding(self, container: str) -> None:
        """The same for one of our own shells."""
        await self.started(container)
        if failure := status.start_failure(self.ending(container) or {}):
            raise SetupError(f"on Kubernetes the image needs {holder.TOOLS}: {failure}")

    async def refresh(self) -> None:
        """The watch may be a moment behind."""
        pod = await self._api.find("read a pod", "GET", f"{self._api.core}/pods/{self.pod_name}")
        self.sighting.see(pod or self.sighting.pod, gone=not pod)

    async def execute(
        self,
        action: str,
        container: str,
        command: Sequence[str],
        *,
        stdin: IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
        listener: Callable[[bytes], None] | None = None,
    ) -> Done:
        """A container that has ended, or a pod that has gone, is not waited for."""
        outcome: Done | EngineError | None = None
        async with anyio.create_task_group() as race:

            async def watch() -> None:
                seen = self.sighting
                await seen.until(
                    lambda: self.ending(container) or status.disruption(seen.pod, gone=seen.gone)
                )
                race.cancel_scope.cancel()

            race.start_soon(watch)
            try:
                outcome = await execute(
                    self._api,
                    action,
                    self.pod_name,
                    container,
                    command,
                    stdin=stdin,
                    stdout=stdout,
                    listener=listener,
                )
            except EngineError as problem:
                outcome = problem
            race.cancel_scope.cancel()
        if isinstance(outcome, Done):
            return outcome
        if outcome:
            await self.refresh()
        self.check_present()
        raise outcome or SetupError(f"could not {action}: the container has ended")

    async def answers(self, container: str) -> bool:
        """The node takes a command only for a container that runs, and knows sooner than the pod's status."""
        try:
            await execute(self._api, "reach a container", self.pod_name, container, ["true"], insist=False)
        except RefusedError:
            return False
        return True

    async def remove(self) -> None:
        if name := self._name:
            self._name = None
            del self._fleet.watch.sightings[name]
            if status.is_placed(self.sighting.pod):
                self._fleet.room_freed = anyio.current_time()
            # What cannot be removed now is tried again, and reported, when the run ends.
            with anyio.CancelScope(shield=True), suppress(EngineError):
                await sweep.remove_job(self._api, name)

    async def _wait(self, read: Callable[[Json], status.Wait | None]) -> bool:
        """False where the time ran out only because the run's own pods fill the cluster."""
        seen, wait, began = self.sighting, None, anyio.current_time()
        with anyio.move_on_after(self._patience):
            while wait := read(seen.pod):
                self.check_present()
                if wait.hopeless:
                    raise SetupError(wait.reason)
                speaks_at = began + _ROUTINE_SECONDS * wait.routine
                quiet = anyio.current_time() < speaks_at
                with (
                    self._attempt.waiting(UNSPOKEN if quiet else wait.reason),
                    anyio.CancelScope(deadline=speaks_at if quiet else math.inf),
                ):
                    while read(seen.pod) == wait:
                        await seen.next()
                        self.check_present()
            return True
        assert wait
        if wait.crowded and self._fleet.held_room(began):
            return False
        raise SetupError(f"the pod did not start within {format_duration(self._patience)}: {wait.reason}")

    async def _admit(self) -> None:
        """Returns once the Job has a pod. The Job's own retries would back off for minutes, under its deadline."""
        fleet, reason = self._fleet, "waiting for the quota"
        if not fleet.quota_queue.locked():
            with self._attempt.waiting(UNSPOKEN):
                if not (wait := await self._submit()):
                    return
            reason = wait.reason
        with self._attempt.waiting(reason):
            async with fleet.quota_queue:
                while await self._submit():
                    with anyio.move_on_after(_QUOTA_POLL_SECONDS):
                        await fleet.watch.departures.next()
                    await anyio.sleep(_QUOTA_RECOUNT_SECONDS)

    async def _submit(self) -> status.Wait | None:
        """A Job that a quota turns away is removed, so that it holds no part of what another one needs."""
        try:
            async with self._fleet.creates:
                uid = await self._create()
            refusal = await self._await_pod(uid)
        except RefusedError as error:
            refusal = error.explanation
        if not refusal:
            return None
        await self.remove()
        if (wait := status.wait_for_quota(refusal)).hopeless:
            raise SetupError(f"the cluster refused the pod: {wait.reason}")
        return wait

    async def _await_pod(self, uid: str) -> str | None:
        with anyio.move_on_after(self._patience):
            while True:
                with anyio.move_on_after(_REFUSAL_POLL_SECONDS):
                    await self.sighting.until(lambda: self.sighting.pod)
                    return None
                if refusal := await self._fleet.refusal(uid):
                    return refusal.removeprefix("Error creating: ")
        raise SetupError(f"the Job got no pod within {format_duration(self._patience)}")

    async def _create(self) -> str:
        attempt, api, run = self._attempt, self._api, self._attempt.run
        name = self._name = f"{attempt.key}-{next(run.serials)}"
        self.sighting = self._fleet.watch.sightings[name] = Sighting()
        blueprint = self._design(name)
        labels = {
            OWNER_LABEL: sweep.owner_value(run.claim.owner),
            RUN_LABEL: _label_value(run.run_id),
            LANE_LABEL: _label_value(attempt.lane.name),
            JOB_LABEL: name,
        }
        spec = {
            "backoffLimit": 0,
            "activeDeadlineSeconds": self._lifetime,
            "ttlSecondsAfterFinished": math.ceil(run.options.cleanup_timeout),
            "template": {"metadata": {"labels": labels}, "spec": blueprint.pod},
        }
        metadata = {"name": name, "labels": labels}
        job = await self._post(
            "create a Job", api.jobs, {"metadata": metadata | {"annotations": attempt.labels}, "spec": spec}
        )
        uid = str((job or await api.send("read a Job", "GET", f"{api.jobs}/{name}"))["metadata"]["uid"])
        if blueprint.variables:
            owner = {
                "apiVersion": "batch/v1",
                "kind": "Job",
                "name": name,
                "uid": uid,
                "blockOwnerDeletion": True,
            }
            secret = {
                "metadata": metadata | {"ownerReferences": [owner]},
                "immutable": True,
                "data": blueprint.variables,
            }
            await self._post("create a Secret", f"{api.core}/secrets", secret)
        return uid

    async def _post(self, action: str, path: str, body: Json) -> Json | None:
        """None where an earlier try, whose answer was lost, has made it."""
        try:
            return await self._api.send(action, "POST", path, {"fieldValidation": "Strict"}, body)
        except RefusedError as error:
            if error.reason == "AlreadyExists":
                return None
            raise
