"""The targets of `watch` as they are now, and the runs that it makes of them."""

import math
import os
import signal
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import anyio
from anyio.to_thread import run_sync

from dockerlanes.cli.common.project import Project
from dockerlanes.cli.common.running import request_for
from dockerlanes.cli.common.selection import plan_for
from dockerlanes.execution.checks import lane_files
from dockerlanes.execution.request import RunRequest, RunResult
from dockerlanes.execution.standby import Standby, can_wait
from dockerlanes.execution.start import checked_files, explaining_store_errors, open_place, open_record
from dockerlanes.execution.supervisor import RunSupervisor
from dockerlanes.inputs.checkout import read_checkout
from dockerlanes.model.jobs import LANE_SLOTS
from dockerlanes.planning.selection import Selection
from dockerlanes.reuse.onbuild import inherits_onbuild
from dockerlanes.selection.by_save import Unit, Watched
from dockerlanes.store.layout import Store, remove_tree
from dockerlanes.store.runs import live_folders, run_folders
from dockerlanes.util import hashing
from dockerlanes.util.errors import DockerlanesError

_ROUNDS_KEPT = 20
_ROUND_MARKER = ".watch"
# Each holds a network and its services' memory while it waits.
_MOST_LANES_AHEAD = 4
# Every round has a folder of its own, and leaves nothing.
_FORCED = {"keep": False, "run_id": None, "log_dir": None}


class WatchedLanes:
    """Its methods block, so call them in a thread."""

    def __init__(self, project: Project, selection: Selection) -> None:
        selection = plan_for(project, selection).selection
        self.project = project
        self.registry_files = {
            os.path.relpath(each, project.registry.root) for each in project.location.files
        }
        root = project.registry.root
        self.env_files = {os.path.relpath(each, root) for each in project.flags.env_file}
        self._variable_files = self._hash_variable_files()
        files = lane_files(project.registry, selection)
        onbuild = partial(inherits_onbuild, project.registry, project.options.engine_timeout)
        self.watched = Watched(project.registry, selection, files, self.registry_files, onbuild)

    def changed_variable_files(self) -> set[str]:
        """List the env files, and the files with secrets to mask, that have changed since the targets were loaded."""
        return {path for path, _ in self._hash_variable_files().items() ^ self._variable_files.items()}

    def _hash_variable_files(self) -> dict[str, str]:
        root = self.project.registry.root
        secret = (
            os.path.relpath(each, root)
            for each in self.project.access.secret_files()
            if os.access(each, os.R_OK)
        )
        return hashing.hashes(root, (*self.env_files, *secret))

    def request(self, wanted: Collection[Unit], failed: Collection[Unit]) -> RunRequest:
        """Plan a round, with the lanes that have failed first."""
        plan = plan_for(self.project, self.watched.narrowed(wanted, failed))
        if first := self._lanes_with(failed):
            plan = replace(
                plan, jobs=sorted(plan.jobs, key=lambda job: job.is_lane and job.name not in first)
            )
        return request_for(self.project, replace(plan, options=plan.options.model_copy(update=_FORCED)))

    def standby(
        self, likely: Collection[Unit], failed: Collection[Unit]
    ) -> tuple[RunRequest, list[str]] | None:
        """Plan the run that waits for the next save, and choose the lanes to start ahead. There may be none."""
        watched = self.watched
        watched.search_ahead()
        usable = [units for name, units in watched.units.items() if name not in watched.always_rebuilt]
        if not usable or self.project.prebuilt.packages:
            return None
        request = self.request(set[Unit]().union(*usable), failed)
        plan, recent, failing = request.plan, self._lanes_with(likely), self._lanes_with(failed)
        names = [lane.name for lane in plan.lanes if can_wait(lane, plan.options)]
        names.sort(key=lambda name: (name not in recent, name not in failing))
        most = min(_MOST_LANES_AHEAD, plan.graph.limits.get(LANE_SLOTS, 1))
        return (request, names[:most]) if names else None

    def _lanes_with(self, units: Collection[Unit]) -> set[str]:
        return {name for name, own in self.watched.units.items() if not own.isdisjoint(units)}


class Round:
    """One run: from its start, or made ready ahead."""

    def __init__(self) -> None:
        self.ended = anyio.Event()
        self.result: RunResult | None = None
        self.error: DockerlanesError | None = None
        self._opened = anyio.Event()
        self._supervisor: RunSupervisor | None = None
        self._cancel_reason: str | None = None
        self._send_signal, self._signals = anyio.create_memory_object_stream[signal.Signals](math.inf)

    async def run(
        self, request: RunRequest, ahead: Sequence[str] = (), on_ready: Callable[[], None] = lambda: None
    ) -> None:
        """With lanes `ahead`, it waits for `release`."""
        try:
            with (
                explaining_store_errors(request.store),
                ExitStack() as stack,
                self._send_signal,
                self._signals,
            ):
                files = await run_sync(checked_files, request)
                place = await open_place(request, stack)
                (place.folder / _ROUND_MARKER).touch()
                if ahead:
                    self._supervisor = Standby(request, files, place, stack, ahead, on_ready)
                else:
                    opening = open_record(
                        request, place, read_checkout(request.plan.registry.root), files, stack
                    )
                    self._supervisor = RunSupervisor(opening, place.run_lock)
                self._opened.set()
                if self._cancel_reason:
                    self._supervisor.cancel(self._cancel_reason)
                self.result = await self._supervisor.run(self._signals)
                if self.result.left_nothing:
                    place.dismiss_watchdog()
        except DockerlanesError as error:
            self.error = error
        finally:
            self._opened.set()
            self.ended.set()

    async def release(self, request: RunRequest, saved: Collection[str]) -> bool:
        await self._opened.wait()
        if self.ended.is_set() or not isinstance(self._supervisor, Standby):
            return False
        with explaining_store_errors(request.store):
            return await self._supervisor.release(request, saved)

    def cancel(self, reason: str) -> None:
        self._cancel_reason = reason
        if self._supervisor and not self.ended.is_set():
            self._supervisor.cancel(reason)

    def signal(self, number: signal.Signals) -> None:
        if not self.ended.is_set():
            self._send_signal.send_nowait(number)


def remove_old_rounds(store: Store) -> None:
    """Keep only this checkout's last rounds, also those of earlier sessions."""
    rounds = [each for each in run_folders(store) if (each / _ROUND_MARKER).exists() and store.ran_here(each)]
    live = live_folders(store)
    for folder in rounds[:-_ROUNDS_KEPT]:
        if folder.resolve() not in live:
            remove_tree(folder)
