"""A run that is made ready ahead, and becomes a stored run only when it is released with what to test.

Until then it has its builds, its copies and the first attempts of a few lanes, which wait without their pools.
Its record is a provisional one among its lock's files, and nothing of it is shown.
"""

import signal
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import replace
from functools import partial

import anyio
from anyio.to_thread import run_sync

from dockerlanes.backends.built import Built
from dockerlanes.backends.container_platform import runs_in_pod
from dockerlanes.backends.protocol import NotStartedError
from dockerlanes.execution.input_tracker import PREFLIGHT
from dockerlanes.execution.lifecycle import Hold
from dockerlanes.execution.request import RunRequest, RunResult
from dockerlanes.execution.reservation import Reservation
from dockerlanes.execution.start import RunPlace, checked_files, open_record
from dockerlanes.execution.supervisor import Opening, RunSupervisor
from dockerlanes.inputs.checkout import Checkout, read_checkout
from dockerlanes.model import events
from dockerlanes.model.results import Summary, now
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.settings import Options
from dockerlanes.store.layout import lane_log, remove_tree


def can_wait(lane: Lane, options: Options) -> bool:
    """Tell whether an attempt has something to start ahead, and takes nothing by that which others may need."""
    services = lane.services.values()
    of_services = " ".join(value for each in services for value in each.env.values())
    return (
        bool(lane.image or lane.services)
        and not (lane.prepare or lane.cleanup or lane.compose or lane.providers or lane.needed_lanes)
        and lane.stage != "final"
        and not runs_in_pod(lane, options)
        and all(mount.read_only for each in services for mount in each.all_mounts)
        and "LANE_FILES" not in of_services
        # Another run may be given the slot of a lane that waits.
        and "LANE_SLOT" not in f"{of_services} {lane.command} {lane.env}"
    )


def _job_of(event: events.Event) -> str | None:
    if isinstance(event, events.PhaseEnded):
        return event.phase.name
    return next((getattr(event, key) for key in ("lane", "job", "name") if hasattr(event, key)), None)


class _NoDisplay:
    interval = 3600.0

    def show(self, event: events.Event) -> None: ...

    def tick(self) -> None: ...

    def echo(self, job: str, chunk: bytes) -> None: ...

    def close(self, summary: Summary | None) -> None: ...


class Standby(RunSupervisor):
    def __init__(
        self,
        request: RunRequest,
        files: Mapping[str, list[str]],
        place: RunPlace,
        stack: ExitStack,
        ahead: Collection[str],
        on_ready: Callable[[], None],
    ) -> None:
        """`ahead` names the lanes whose attempts are started. `on_ready` is called once they all wait."""
        place.run_lock.standby_marker.touch()
        # A lane's time would lack its set-up.
        plan = replace(request.plan, options=request.plan.options.model_copy(update={"timings": False}))
        request = replace(request, plan=plan, open_display=lambda *_: _NoDisplay())
        nothing = Checkout(plan.registry.root, None, {}, 0)
        opening = open_record(request, place, nothing, files, stack, place.run_lock.folder)
        super().__init__(opening, place.run_lock)
        self._place = place
        self._stack = stack
        self._ahead = set(ahead)
        self._not_ready = set(ahead)
        self._on_ready = on_ready
        self._past_preflight = anyio.Event()
        self._released = anyio.Event()
        self._jobs = {job.name for job in plan.jobs} | {PREFLIGHT}

    async def run(self, signals: AsyncIterator[signal.Signals]) -> RunResult:
        try:
            return await super().run(signals)
        finally:
            self._past_preflight.set()

    async def release(self, request: RunRequest, saved: Collection[str]) -> bool:
        """Run a part of its lanes on the files as they are now. Return False if it cannot, and must be cancelled."""
        own = {lane.name: lane for lane in self._request.plan.selection.lanes}
        if any(own.get(lane.name) != lane for lane in request.plan.selection.lanes):
            return False
        await self._past_preflight.wait()
        run, marker = self._run, self._place.run_lock.standby_marker
        if run.stop_scheduling.reason or await self._image_was_replaced():
            return False

        def read() -> tuple[dict[str, list[str]], Checkout]:
            # Each waits for git.
            with ThreadPoolExecutor() as threads:
                files = threads.submit(checked_files, request)
                checkout = threads.submit(read_checkout, run.registry.root)
                run.copies.refresh(saved)
                return files.result(), checkout.result()

        try:
            files, checkout = await run_sync(read)
            if run.stop_scheduling.reason or not run.folder.exists():
                return False
            marker.unlink()
        except OSError:
            # Its copies or the store are gone, as after `git clean`.
            return False
        self._become(open_record(request, self._place, checkout, files, self._stack))
        return True

    async def _image_was_replaced(self) -> bool:
        """Tell whether a reference in the registry, a Dockerfile or `--image` has come to mean another image."""
        from dockerlanes.clients.docker.images import inspect_image

        if not (docker := self._backends.open_docker):
            return False
        supplied, images = self._request.prebuilt.images, self._loop.built.images
        used = {pair for phase in self._record.phases for pair in (phase.references or {}).items()}
        used |= {
            (supplied[name], each.id) for name, each in images.items() if name in supplied and not each.pod
        }
        for reference, image_id in used:
            found = await inspect_image(docker.engine, reference)
            if not found or found["Id"] != image_id:
                return True
        return False

    def _become(self, opening: Opening) -> None:
        """Go over to the real record, in which all that has happened so far took no time."""
        before, at = self._record, opening.start.at
        self._open_record(opening)
        self._jobs = {job.name for job in opening.request.plan.jobs} | {PREFLIGHT}
        self._released.set()
        for phase in (each for each in before.phases if each.name in self._jobs):
            done = phase.model_copy(update={"started_at": at, "finished_at": at, "elapsed_seconds": 0})
            self._record.apply(event := events.PhaseEnded(at=at, phase=done, images=before.images))
            self._journal.append(event)
        self._display.show(opening.start)
        for job in before.pools.holders:
            self._emit(events.PoolsTaken(job=job))
        for name in before.building:
            self._emit(events.PhaseStarted(name=name))
        for started in before.running.values():
            self._emit(started.model_copy(update={"at": now()}))
        self._start_task(self._tracker.watch)

    def _emit(self, event: events.Event) -> None:
        if (job := _job_of(event)) and job not in self._jobs:
            self._throttle.apply(event)
        elif not (self._record.end and isinstance(event, events.CheckoutChanged)):
            super()._emit(event)
        failed = isinstance(event, events.PhaseEnded) and event.phase.status != "passed"
        if not self._released.is_set() and (failed or isinstance(event, events.AttemptEnded)):
            # The run that takes its place will meet the same fault, and show it.
            self.cancel("it could not be made ready")

    async def _preflight(self) -> None:
        await super()._preflight()
        self._past_preflight.set()

    async def _run_lane(
        self, name: str, built: Built, reservation: Reservation, hold: Hold | None = None
    ) -> bool:
        wait, passed = partial(self._wait, name, reservation), False
        async with AsyncExitStack() as later:
            if name in self._ahead and not self._released.is_set():
                hold = Hold(wait, lambda: (self._files.get(name, []), self._focus.get(name)), later)
            else:
                with suppress(NotStartedError):
                    await wait()
            if hold or name in self._jobs:
                passed = await super()._run_lane(name, built, reservation, hold)
        if name in self._jobs:
            return passed
        for unused in (lane_log(self._run.folder, name), self._run.folder / "lanes" / name):
            remove_tree(unused)
        # It is no part of the run, so it must not count as a failure.
        return True

    async def _wait(self, name: str, reservation: Reservation) -> None:
        """Wait for the release. Raise NotStartedError if that leaves the lane out."""
        if self._not_ready == {name} and not self._released.is_set():
            self._on_ready()
        self._not_ready.discard(name)
        if not self._released.is_set():
            async with reservation.vacated():
                await self._released.wait()
                # Before it waits for pools that it will not use.
                await self._wait(name, reservation)
        if name not in self._jobs:
            raise NotStartedError

    # What polls or counts time begins with the release.

    async def _sample(self) -> None:
        await self._released.wait()
        await super()._sample()

    async def _throttle_starts(self) -> None:
        await self._released.wait()
        await super()._throttle_starts()

    async def _cancel_after(self, seconds: float) -> None:
        await self._released.wait()
        await super()._cancel_after(seconds)

    async def _tick(self) -> None:
        await self._released.wait()
        await super()._tick()

    async def _store_results(self, summary: Summary) -> None:
        if self._released.is_set():
            await super()._store_results(summary)
        else:
            # A lock's folder that was deleted has been made again without it.
            self._place.run_lock.standby_marker.touch()
