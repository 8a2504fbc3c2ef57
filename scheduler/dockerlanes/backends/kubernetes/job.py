"""A Job with its one pod: its admission, its wait for a node, commands in it, and its removal."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO

import anyio

from dockerlanes.backends.kubernetes import entrypoint
from dockerlanes.backends.kubernetes.backend import KubernetesBackend
from dockerlanes.backends.kubernetes.pod_spec import PodSpec
from dockerlanes.backends.protocol import AttemptControl, BlamelessError, NotStartedError
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.clients.kubernetes import status, sweep
from dockerlanes.clients.kubernetes.api import Json
from dockerlanes.clients.kubernetes.commands import CommandResult, answers, execute
from dockerlanes.clients.kubernetes.watch import PodState
from dockerlanes.store.run_lock import JOB_LABEL, LANE_LABEL, OWNER_LABEL, RUN_LABEL
from dockerlanes.util.durations import format_duration
from dockerlanes.util.errors import EngineError, RefusedError, SetupError

# How long a node may take to report that a container has ended.
STATUS_LAG_SECONDS = 20.0
# Every pod waits a little. That is not the lane's time, but it is no news either.
NO_REASON = ""
_ROUTINE_SECONDS = 5.0
_REFUSAL_POLL_SECONDS = 0.5
_QUOTA_POLL_SECONDS = 5.0
_QUOTA_RECOUNT_SECONDS = 0.2


def _label_value(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "-", text)[:63].strip("._-")


class PodJob:
    _build_pod: Callable[[str], PodSpec]

    def __init__(
        self, backend: KubernetesBackend, spec: AttemptSpec, control: AttemptControl, lifetime: int
    ) -> None:
        self.state = PodState()
        self._backend = backend
        self._api = backend.api
        self._spec = spec
        self._control = control
        self._lifetime = lifetime
        self._start_timeout = spec.run.options.kubernetes.start_timeout
        self._name: str | None = None

    @property
    def pod_name(self) -> str:
        return str(self.state.pod["metadata"]["name"])

    def ending(self, container: str) -> Json | None:
        return status.ending(self.state.pod, container)

    def disruption(self) -> str | None:
        return status.disruption(self.state.pod, gone=self.state.gone)

    def check_present(self) -> None:
        if reason := self.disruption():
            raise BlamelessError(reason)

    async def place(self, build_pod: Callable[[str], PodSpec]) -> None:
        """Get the pod onto a node, unless the run halts. `build_pod` gets the name of the Job and its Secret."""
        self._build_pod = build_pod
        with self._spec.run.stop_scheduling.scope():
            while True:
                await self._admit()
                if await self._wait(status.wait_for_node):
                    return
                # Its deadline is running, so it goes to the back of the cluster's queue as a new Job.
                await self.remove()
        raise NotStartedError

    async def started(self, container: str) -> None:
        """Wait until the container runs, or has run."""
        await self._wait(lambda pod: status.wait_for_container(pod, container))

    async def shell_started(self, container: str) -> None:
        """Wait until one of our own shells runs."""
        await self.started(container)
        if failure := status.start_failure(self.ending(container) or {}):
            raise SetupError(f"on Kubernetes the image needs {entrypoint.TOOLS}: {failure}")

    async def refresh(self) -> None:
        """Read the pod's state, since the watch may be a moment behind."""
        pod = await self._api.find("read a pod", "GET", f"{self._api.core}/pods/{self.pod_name}")
        self.state.see(pod or self.state.pod, gone=not pod)

    async def execute(
        self,
        action: str,
        container: str,
        command: Sequence[str],
        *,
        stdin: IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
        listener: Callable[[bytes], None] | None = None,
    ) -> CommandResult:
        """Run a command in a container. Give up once the container has ended or the pod has gone."""
        outcome: CommandResult | EngineError | None = None
        async with anyio.create_task_group() as race:

            async def watch() -> None:
                await self.state.until(lambda: self.ending(container) or self.disruption())
                race.cancel_scope.cancel()

            race.start_soon(watch)
            try:
                outcome = await execute(
                    self._api, action, self.pod_name, container, command, stdin, stdout, listener
                )
            except EngineError as problem:
                outcome = problem
            race.cancel_scope.cancel()
        if isinstance(outcome, CommandResult):
            return outcome
        if outcome:
            await self.refresh()
        self.check_present()
        raise outcome or SetupError(f"could not {action}: the container has ended")

    async def answers(self, container: str) -> bool:
        return await answers(self._api, self.pod_name, container)

    async def remove(self) -> None:
        if name := self._name:
            self._name = None
            del self._backend.watch.pods_by_job[name]
            if status.is_placed(self.state.pod):
                self._backend.room_freed = anyio.current_time()
            # What cannot be removed now is tried again, and reported, when the run ends.
            with anyio.CancelScope(shield=True), suppress(EngineError):
                await sweep.remove_job(self._api, name)

    async def _wait(self, read: Callable[[Json], status.Pending | None]) -> bool:
        """Wait until `read` gives None. Return False if time ran out because the run's own pods fill the cluster."""
        seen, wait, began = self.state, None, anyio.current_time()
        with anyio.move_on_after(self._start_timeout):
            while wait := read(seen.pod):
                self.check_present()
                if wait.permanent:
                    raise SetupError(wait.reason)
                shown_at = began + _ROUTINE_SECONDS * wait.routine
                quiet = anyio.current_time() < shown_at
                with (
                    self._control.waiting(NO_REASON if quiet else wait.reason),
                    anyio.CancelScope(deadline=shown_at if quiet else math.inf),
                ):
                    while read(seen.pod) == wait:
                        await seen.wait()
                        self.check_present()
            return True
        assert wait
        if wait.cluster_full and self._backend.held_room(began):
            return False
        raise SetupError(
            f"the pod did not start within {format_duration(self._start_timeout)}: {wait.reason}"
        )

    async def _admit(self) -> None:
        """Submit the Job until it has a pod. Its own retries would back off for minutes, under its deadline."""
        backend, reason = self._backend, "waiting for the quota"
        if not backend.quota_queue.locked():
            with self._control.waiting(NO_REASON):
                if not (wait := await self._submit()):
                    return
            reason = wait.reason
        with self._control.waiting(reason):
            async with backend.quota_queue:
                while await self._submit():
                    with anyio.move_on_after(_QUOTA_POLL_SECONDS):
                        await backend.watch.departures.wait()
                    await anyio.sleep(_QUOTA_RECOUNT_SECONDS)

    async def _submit(self) -> status.Pending | None:
        """Create the Job. If a quota refuses its pod, remove it, so that it holds nothing, and return the wait."""
        try:
            async with self._backend.creates:
                uid = await self._create()
            refusal = await self._await_pod(uid)
        except RefusedError as error:
            refusal = error.explanation
        if not refusal:
            return None
        await self.remove()
        if (wait := status.wait_for_quota(refusal)).permanent:
            raise SetupError(f"the cluster refused the pod: {wait.reason}")
        return wait

    async def _await_pod(self, uid: str) -> str | None:
        with anyio.move_on_after(self._start_timeout):
            while True:
                with anyio.move_on_after(_REFUSAL_POLL_SECONDS):
                    await self.state.until(lambda: self.state.pod)
                    return None
                if refusal := await self._backend.refusal(uid):
                    return refusal.removeprefix("Error creating: ")
        raise SetupError(f"the Job got no pod within {format_duration(self._start_timeout)}")

    async def _create(self) -> str:
        spec, api, run = self._spec, self._api, self._spec.run
        name = self._name = f"{spec.key}-{next(run.serials)}"
        self.state = self._backend.watch.pods_by_job[name] = PodState()
        pod = self._build_pod(name)
        labels = {
            OWNER_LABEL: sweep.owner_value(run.run_lock.owner),
            RUN_LABEL: _label_value(run.run_id),
            LANE_LABEL: _label_value(spec.lane.name),
            JOB_LABEL: name,
        }
        job_spec = {
            "backoffLimit": 0,
            "activeDeadlineSeconds": self._lifetime,
            "ttlSecondsAfterFinished": math.ceil(run.options.cleanup_timeout),
            "template": {"metadata": {"labels": labels}, "spec": pod.pod},
        }
        metadata = {"name": name, "labels": labels}
        job = await self._post(
            "create a Job", api.jobs, {"metadata": metadata | {"annotations": spec.labels}, "spec": job_spec}
        )
        uid = str((job or await api.send("read a Job", "GET", f"{api.jobs}/{name}"))["metadata"]["uid"])
        if pod.variables:
            owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}
            owned = metadata | {"ownerReferences": [owner | {"blockOwnerDeletion": True}]}
            secret = {"metadata": owned, "immutable": True, "data": pod.variables}
            await self._post("create a Secret", f"{api.core}/secrets", secret)
        return uid

    async def _post(self, action: str, path: str, body: Json) -> Json | None:
        """Create an object. Return None if an earlier try, whose answer was lost, has made it."""
        try:
            return await self._api.send(action, "POST", path, {"fieldValidation": "Strict"}, body)
        except RefusedError as error:
            if error.reason == "AlreadyExists":
                return None
            raise
