"""A lane's services as containers of its pod, under the same rules of readiness as on Docker."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio

from dockerlanes.cluster import status
from dockerlanes.cluster.api import Api, Json
from dockerlanes.cluster.logs import Log
from dockerlanes.durations import format_duration
from dockerlanes.errors import EngineError, EngineLostError, SetupError
from dockerlanes.runners import readiness
from dockerlanes.runners.attempt import Attempt
from dockerlanes.runners.pods import holder
from dockerlanes.runners.pods.files import Files
from dockerlanes.runners.pods.job import STATUS_LAG_SECONDS, PodJob, PodLostError
from dockerlanes.runners.pods.layout import Member, Wave
from dockerlanes.runners.services import death, one_shot_limit, show_service_log
from dockerlanes.store.logs import Output

# Runs a task beside the lane. Its failure aborts the attempt.
Spawn = Callable[[Callable[[], Awaitable[None]]], None]
_CHECK_PAUSE_SECONDS = 0.1
_LAST_LOG_SECONDS = 5.0


class _Sidecar:
    def __init__(self, member: Member, output: Output, api: Api, pod: str) -> None:
        self.member = member
        self.output = output
        self.watch = readiness.LogWatch(member.service.ready.log)
        self.log = Log(api, pod, member.container, self._hear, output.note)
        self.ready = False

    def _hear(self, chunk: bytes) -> None:
        self.output.write(chunk)
        self.watch.feed(chunk)

    async def read_to_end(self) -> None:
        with suppress(EngineError), anyio.move_on_after(_LAST_LOG_SECONDS):
            await self.log.finish()


class Sidecars:
    def __init__(self, attempt: Attempt, api: Api, job: PodJob, files: Files, spawn: Spawn) -> None:
        self._attempt = attempt
        self._api = api
        self._job = job
        self._files = files
        self._spawn = spawn
        self._started: list[_Sidecar] = []
        self._probe_sent = False

    async def start(self, wave: Wave) -> None:
        """Returns once its services are ready and its gate runs."""
        sidecars = [await self._launch(member) for member in wave.members]
        await self._job.holding(wave.gate)
        if not self._probe_sent and any(each.service.ready.target for each in wave.members):
            await self._files.send_probe(wave.gate)
            self._probe_sent = True
        for sidecar in sidecars:
            if not sidecar.ready:
                self._spawn(partial(self._await_ready, sidecar, wave.gate))
        await self._job.sighting.until(lambda: all(each.ready for each in sidecars))

    async def confirm_alive(self) -> None:
        """A service may have died in the very moment in which the lane ended, and its status lags behind."""
        for sidecar in self._started:
            if not sidecar.member.service.one_shot:
                container = sidecar.member.container
                if not await self._job.answers(container):
                    with anyio.move_on_after(STATUS_LAG_SECONDS):
                        await self._job.sighting.until(partial(self._job.ending, container))
                await self._check_alive(sidecar)

    async def close(self, *, read_logs: bool) -> None:
        async with anyio.create_task_group() as readers:
            for sidecar in self._started if read_logs else ():
                readers.start_soon(sidecar.read_to_end)
        for sidecar in self._started:
            sidecar.output.close()

    async def _launch(self, member: Member) -> _Sidecar:
        attempt, job = self._attempt, self._job
        try:
            await job.started(member.container)
        except (PodLostError, EngineError):
            raise
        except SetupError as problem:
            raise SetupError(f"service {member.name}: {problem}") from problem
        attempt.folder.mkdir(parents=True, exist_ok=True)
        output = attempt.run.open_log(attempt.folder / f"{member.name}.log")
        sidecar = _Sidecar(member, output, self._api, job.pod_name)
        self._started.append(sidecar)
        self._spawn(sidecar.log.follow)
        self._spawn(partial(self._tend, sidecar))
        if member.service.one_shot:
            limit = one_shot_limit(attempt, member.service)
            with anyio.move_on_after(limit) as timer:
                await job.sighting.until(lambda: sidecar.ready)
            if timer.cancelled_caught:
                await self._blame(sidecar, f"did not end within {format_duration(limit)}")
        return sidecar

    async def _tend(self, sidecar: _Sidecar) -> None:
        await self._job.sighting.until(partial(self._job.ending, sidecar.member.container))
        await self._check_alive(sidecar)
        sidecar.log.stop()
        self._mark_ready(sidecar)

    async def _check_alive(self, sidecar: _Sidecar) -> None:
        # Services end with a pod that is taken away, and are not to blame.
        self._job.check_present()
        one_shot, ended = sidecar.member.service.one_shot, self._job.ending(sidecar.member.container)
        if ended and (ended["exitCode"] or not one_shot):
            when = "while the lane ran" if sidecar.ready else "before it was ready"
            await self._blame(
                sidecar, _death(ended, "and a one-shot service must exit 0" if one_shot else when)
            )

    def _mark_ready(self, sidecar: _Sidecar) -> None:
        sidecar.ready = True
        self._job.sighting.announce()

    async def _await_ready(self, sidecar: _Sidecar, gate: str) -> None:
        member, ready, check = sidecar.member, sidecar.member.service.ready, readiness.Check()
        with anyio.move_on_after(ready.timeout) as timer:
            if ready.target:
                await self._repeat(
                    sidecar, gate, readiness.probe_command(holder.PROBE, "127.0.0.1", ready.target), check
                )
            elif ready.log:
                await sidecar.watch.wait()
            elif command := readiness.check_command(
                ready, self._attempt.run.pod_images[member.service.image].config
            ):
                await self._repeat(sidecar, member.container, command, check)
        # Its death is the better thing to report, and `_tend` is about to.
        if self._job.ending(member.container):
            return
        if timer.cancelled_caught:
            await self._blame(sidecar, check.verdict(ready.timeout))
        self._mark_ready(sidecar)

    async def _repeat(
        self, sidecar: _Sidecar, container: str, command: list[str], check: readiness.Check
    ) -> None:
        while True:
            try:
                done = await self._job.execute("check a service", container, command, listener=check.hear)
            except (PodLostError, EngineLostError):
                raise
            except (SetupError, EngineError):
                if self._job.ending(sidecar.member.container):
                    return
                raise
            if done.status == 0:
                return
            if done.status is None:
                check.hear(f"{done.said}\n".encode())
            await anyio.sleep(_CHECK_PAUSE_SECONDS)

    async def _blame(self, sidecar: _Sidecar, problem: str) -> None:
        attempt, name = self._attempt, sidecar.member.name
        await sidecar.read_to_end()
        if not attempt.aborted:
            attempt.fault(SetupError(f"service {name}: {problem}"))
            show_service_log(attempt, name, sidecar.output)
        raise SetupError(f"service {name}: {problem}")


def _death(ended: Json, when: str) -> str:
    if failure := status.start_failure(ended):
        return f"could not start: {failure}"
    return death({"ExitCode": ended["exitCode"], "OOMKilled": status.ran_out_of_memory(ended)}, when)
