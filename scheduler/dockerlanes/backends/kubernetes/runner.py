"""Runs a lane in a pod."""

import asyncio
from contextlib import suppress
from functools import partial

import anyio
import anyio.lowlevel

from dockerlanes.backends import container_files
from dockerlanes.backends.kubernetes import entrypoint, pod_spec, users
from dockerlanes.backends.kubernetes.backend import KubernetesBackend
from dockerlanes.backends.kubernetes.file_transfer import Files
from dockerlanes.backends.kubernetes.job import NO_REASON, STATUS_LAG_SECONDS, PodJob
from dockerlanes.backends.kubernetes.services import Sidecars
from dockerlanes.backends.kubernetes.start_groups import LANE, SEEDER, start_groups
from dockerlanes.backends.protocol import AttemptControl, AttemptOutput, BlamelessError, Exit, Teardown
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.clients.kubernetes import status
from dockerlanes.clients.kubernetes.logs import Log
from dockerlanes.services.addresses import by_host_name
from dockerlanes.util.errors import DockerlanesError, RefusedError, SetupError

_KILLED = 137


class PodRunner:
    def __init__(self, spec: AttemptSpec, control: AttemptControl, backend: KubernetesBackend) -> None:
        self._spec = spec
        self._control = control
        self._backend = backend
        self._groups = start_groups(spec.lane)
        self._job = PodJob(backend, spec, control, pod_spec.lifetime(spec, self._groups))
        self._files = Files(spec, control, self._job)
        self._sidecars = Sidecars(spec, control, backend.api, self._job, self._files)
        self._released = False
        self._exit: Exit | None = None

    async def start(self) -> dict[str, str]:
        spec, control, job, files = self._spec, self._control, self._job, self._files
        slot = control.begin()
        identities = await users.identities(self._backend, spec, control)
        await job.place(
            lambda name: pod_spec.PodSpecBuilder(spec, name, identities).lane_pod(self._groups, slot)
        )
        control.spawn(self._watch_pod)
        if spec.lane.copy_paths:
            await job.shell_started(SEEDER)
        for group in self._groups:
            control.spend_on("services" if spec.lane.services else "starting")
            await self._sidecars.start(group)
            if group is self._groups[0]:
                control.spend_on("copying")
                await files.send_services(group.gate, [one for each in self._groups for one in each.members])
            if group.gate != LANE:
                control.spend_on("services")
                await self._pass_gate(group.gate)
        loop = asyncio.get_running_loop()
        report = entrypoint.Report(
            control.output.write, lambda ended: loop.call_soon_threadsafe(self._end, ended)
        )
        command = container_files.command_line(spec.command)
        control.spend_on("copying")
        await files.send_lane(entrypoint.command_file(report.sentinel, command))
        control.spend_on("starting")
        log = Log(self._backend.api, job.pod_name, LANE, report.feed, control.output.note)
        control.spawn(partial(self._follow, log))
        control.spawn(partial(self._watch_container, log))
        await anyio.lowlevel.checkpoint()
        # Once the command may be running, it must be stopped in order and its artifacts kept.
        with anyio.CancelScope(shield=True):
            await files.release(LANE)
        self._released = True
        return by_host_name(spec.lane.services)

    async def wait(self) -> Exit:
        return await self._job.state.until(lambda: self._exit)

    async def stop(self, *, force: bool) -> None:
        if not self._exit:
            await self._job.execute(
                "signal the lane", LANE, entrypoint.shell(entrypoint.SIGNAL, "KILL" if force else "TERM")
            )

    async def check_services(self) -> None:
        with self._spec.run.abort_cleanup.scope():
            await self._job.refresh()
            self._job.check_present()
            await self._sidecars.confirm_alive()

    async def collect(self) -> AttemptOutput:
        if not self._released:
            return AttemptOutput()
        try:
            with self._spec.run.abort_cleanup.scope():
                return await self._fetch_files()
            raise SetupError("its artifacts were left behind")
        except (DockerlanesError, OSError) as problem:
            return AttemptOutput(problem=problem)

    async def close(self, teardown: Teardown) -> None:
        try:
            await self._sidecars.close(
                read_logs=not (self._job.disruption() or self._spec.run.skip_grace.reason)
            )
        finally:
            await self._job.remove()

    async def _pass_gate(self, gate: str) -> None:
        job = self._job
        # A gate that opens takes the command that opened it along, so only its own end counts.
        with suppress(SetupError, RefusedError):
            await self._files.release(gate)
        with self._control.waiting(NO_REASON), anyio.move_on_after(STATUS_LAG_SECONDS):
            await job.state.until(lambda: job.ending(gate))
        job.check_present()
        if (job.ending(gate) or {}).get("exitCode") != 0:
            raise SetupError("the pod did not go on to its next services")

    def _end(self, ended: Exit) -> None:
        self._exit = self._exit or ended
        self._job.state.notify()

    async def _follow(self, log: Log) -> None:
        try:
            await log.follow()
        except DockerlanesError:
            # Without the log its end can never be known.
            self._end(Exit(_KILLED))
            raise

    async def _watch_pod(self) -> None:
        reason = await self._job.state.until(self._job.disruption)
        self._end(Exit(_KILLED))
        raise BlamelessError(reason)

    async def _watch_container(self, log: Log) -> None:
        """Notice the end of process 1. It never exits, but under cgroup v2 a lack of memory kills it too."""
        ended = await self._job.state.until(lambda: self._job.ending(LANE))
        try:
            self._job.check_present()
            await log.finish()
            if not status.ran_out_of_memory(ended):
                raise BlamelessError(
                    f"the lane's container was ended from outside (exit {ended['exitCode']})"
                )
        finally:
            self._end(Exit(_KILLED, status.ran_out_of_memory(ended)))

    async def _fetch_files(self) -> AttemptOutput:
        job = self._job
        job.check_present()
        try:
            await self._files.collect()
        except SetupError as problem:
            job.check_present()
            if not (ended := job.ending(LANE)):
                raise
            if not status.ran_out_of_memory(ended):
                raise BlamelessError("the lane's container ended before its artifacts were out") from None
            self._control.output.note("the node killed the whole container, and its artifacts went with it")
            return AttemptOutput(problem_if_passed=problem)
        return AttemptOutput()
