"""Runs a lane in a pod."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from dockerlanes.cluster import status
from dockerlanes.cluster.api import RefusedError
from dockerlanes.cluster.logs import Log
from dockerlanes.errors import DockerlanesError, SetupError
from dockerlanes.runners import staging
from dockerlanes.runners.attempt import Attempt
from dockerlanes.runners.pods import holder, spec, users
from dockerlanes.runners.pods.files import Files
from dockerlanes.runners.pods.fleet import Fleet
from dockerlanes.runners.pods.job import STATUS_LAG_SECONDS, UNSPOKEN, PodJob, PodLostError
from dockerlanes.runners.pods.layout import LANE, SEEDER, waves
from dockerlanes.runners.pods.sidecars import Sidecars
from dockerlanes.runners.protocol import Exit, error
from dockerlanes.runners.services import address_variable
from dockerlanes.runners.tending import tended

_KILLED = 137


@asynccontextmanager
async def pod_lane(attempt: Attempt) -> AsyncIterator["PodLane"]:
    fleet = await attempt.run.fleet()
    async with tended(lambda tasks: PodLane(attempt, fleet, tasks)) as lane:
        yield lane


class PodLane:
    def __init__(self, attempt: Attempt, fleet: Fleet, tasks: TaskGroup) -> None:
        self._attempt = attempt
        self._fleet = fleet
        self._tasks = tasks
        self._waves = waves(attempt.lane)
        self._identities: spec.Identities = {}
        self._job = PodJob(fleet, attempt, self._design, spec.lifetime(attempt, self._waves))
        self._files = Files(attempt, self._job)
        self._sidecars = Sidecars(attempt, fleet.api, self._job, self._files, self._spawn)
        self._released = False
        self._exit: Exit | None = None

    async def start(self) -> None:
        self._attempt.begin()
        with self._judged():
            await self._set_up()
            return
        # The attempt is aborted, which cancels this.
        await anyio.sleep_forever()

    async def wait(self) -> Exit:
        return await self._job.sighting.until(lambda: self._exit)

    async def stop(self, *, force: bool) -> None:
        if not self._exit:
            await self._job.execute(
                "signal the lane", LANE, holder.shell(holder.SIGNAL, "KILL" if force else "TERM")
            )

    async def close(self) -> None:
        attempt, job = self._attempt, self._job
        try:
            if self._released:
                with attempt.run.abandoned.scope() as collecting, self._judged():
                    await self._collect()
                if collecting.cancelled_caught:
                    attempt.abort(error("its artifacts were left behind"))
            present = not status.disruption(job.sighting.pod, gone=job.sighting.gone)
            await self._sidecars.close(read_logs=present and not attempt.run.hurried.reason)
        finally:
            await job.remove()

    def _design(self, secret: str) -> spec.Blueprint:
        return spec.Designer(self._attempt, secret, self._identities).lane_pod(self._waves)

    async def _set_up(self) -> None:
        attempt, job, files, lane = self._attempt, self._job, self._files, self._attempt.lane
        attempt.addresses = {
            address_variable(name, port): f"{name}:{port}"
            for name, service in lane.services.items()
            for port in service.published
        }
        self._identities = await users.identities(self._fleet, attempt)
        await job.place()
        self._spawn(self._notice_loss)
        if lane.copy_paths:
            await job.holding(SEEDER)
        for wave in self._waves:
            await self._sidecars.start(wave)
            if wave is self._waves[0]:
                await files.send_services(
                    wave.gate, [each for later in self._waves for each in later.members]
                )
            if wave.gate != LANE:
                await self._pass_gate(wave.gate)
        loop = asyncio.get_running_loop()
        report = holder.Report(
            attempt.output.write, lambda ended: loop.call_soon_threadsafe(self._end, ended)
        )
        await files.send_lane(holder.command_file(report.mark, staging.command_line(lane.run)))
        log = Log(self._fleet.api, job.pod_name, LANE, report.feed, attempt.output.note)
        self._spawn(lambda: self._follow(log))
        self._spawn(lambda: self._notice_death(log))
        await anyio.lowlevel.checkpoint()
        # Once the command may be running, it must be stopped in order and its artifacts kept.
        with anyio.CancelScope(shield=True):
            await files.release(LANE)
        self._released = True

    async def _pass_gate(self, gate: str) -> None:
        job = self._job
        # A gate that opens takes the command that opened it along, so only its own end counts.
        with suppress(SetupError, RefusedError):
            await self._files.release(gate)
        with self._attempt.waiting(UNSPOKEN), anyio.move_on_after(STATUS_LAG_SECONDS):
            await job.sighting.until(lambda: job.ending(gate))
        job.check_present()
        if (job.ending(gate) or {}).get("exitCode") != 0:
            raise SetupError("the pod did not go on to its next services")

    def _end(self, ended: Exit) -> None:
        self._exit = self._exit or ended
        self._job.sighting.announce()

    async def _follow(self, log: Log) -> None:
        try:
            await log.follow()
        except DockerlanesError as problem:
            # Without the log its end can never be known.
            self._attempt.fault(problem)
            self._end(Exit(_KILLED))

    async def _notice_loss(self) -> None:
        seen = self._job.sighting
        reason = await seen.until(lambda: status.disruption(seen.pod, gone=seen.gone))
        self._attempt.abort(error(reason, blameless=True))
        self._end(Exit(_KILLED))

    async def _notice_death(self, log: Log) -> None:
        """The holder never ends by itself. Under cgroup v2 a lack of memory kills it with the lane."""
        ended = await self._job.sighting.until(lambda: self._job.ending(LANE))
        try:
            self._job.check_present()
            await log.finish()
            if not status.ran_out_of_memory(ended):
                raise PodLostError(f"the lane's container was ended from outside (exit {ended['exitCode']})")
        finally:
            self._end(Exit(_KILLED, status.ran_out_of_memory(ended)))

    async def _collect(self) -> None:
        attempt, job = self._attempt, self._job
        job.check_present()
        try:
            await self._files.collect()
        except SetupError:
            job.check_present()
            if not (ended := job.ending(LANE)):
                raise
            if not status.ran_out_of_memory(ended):
                raise PodLostError("the lane's container ended before its artifacts were out") from None
            if attempt.verdict and attempt.verdict.passed:
                raise
            attempt.output.note("the node killed the whole container, and its artifacts went with it")
        if not attempt.aborted:
            await job.refresh()
            job.check_present()
            await self._sidecars.confirm_alive()

    def _spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        async def guarded() -> None:
            with self._judged():
                await work()

        self._tasks.start_soon(guarded)

    @contextmanager
    def _judged(self) -> Iterator[None]:
        """Turns a problem into the end of the attempt."""
        try:
            yield
        except PodLostError as loss:
            self._attempt.abort(error(loss, blameless=True))
        except (DockerlanesError, OSError) as problem:
            self._attempt.fault(problem)
