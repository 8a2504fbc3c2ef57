"""The loop of `watch`: saves and keys add to what is due, and rounds run it."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio
import anyio.lowlevel
from anyio.to_thread import run_sync

from dockerlanes.cli.common.project import say
from dockerlanes.cli.watching import keys, saves
from dockerlanes.cli.watching.rounds import Round, WatchedLanes, remove_old_rounds
from dockerlanes.execution.request import RunRequest
from dockerlanes.execution.start import stop_signals
from dockerlanes.inputs.checkout import read_checkout
from dockerlanes.model.results import Summary
from dockerlanes.selection.by_save import Unit, units_of
from dockerlanes.util.concurrency import Broadcast
from dockerlanes.util.errors import DockerlanesError
from dockerlanes.util.text import name_list, one_line, plain

_NAMES_SHOWN = 3
# The pause between scans grows with the project, so that they take this share of the time.
_SCAN_SHARE = 0.005
_SCAN_SECONDS, _MOST_SCAN_SECONDS = 2.0, 30.0
_SETTLE_SECONDS = 0.5
_KEYS = " Enter runs again, f the failures, a all; q quits."


class Session:
    def __init__(self, targets: WatchedLanes, load: Callable[[], WatchedLanes]) -> None:
        """`load` reads the registry and the targets again."""
        self._targets, self._load = targets, load
        self._root, self._store = targets.project.registry.root, targets.project.store
        self._saves = saves.Saves(self._root, self._store.folder, targets.watched)
        self._due = targets.watched.everything
        self._last: set[Unit] = set()
        # What a round that ended in an error was to run. It joins the next one.
        self._owed: set[Unit] = set()
        self._failed: set[Unit] = set()
        # While the targets are being loaded, or cannot be: the files that have been saved since they last were.
        self._unread: set[str] | None = None
        self._rounds: list[Round] = []
        self._running: Round | None = None
        self._standby: Round | None = None
        # Since the standby began: the files that were touched, and the lanes that it cannot serve for that.
        self._touched: set[str] = set()
        self._outdated: set[str] = set()
        self._exit_code: int | None = None
        self._unsaid: list[str] = []
        self._keyboard = keys.has_keyboard()
        self._changes = Broadcast()
        # Held while a save is read or a round is planned.
        self._deciding = anyio.Lock()
        self._tasks = anyio.create_task_group()

    async def run(self) -> int:
        with anyio.open_signal_receiver(*stop_signals()) as signals:
            async with self._tasks:

                async def pass_on_signals() -> None:
                    async for number in signals:
                        self._exit_code = self._exit_code or 128 + number
                        for each in self._rounds:
                            each.signal(number)
                        self._changes.notify()

                self._tasks.start_soon(pass_on_signals)
                self._tasks.start_soon(self._watch)
                self._tasks.start_soon(self._scan)
                if self._keyboard:
                    self._tasks.start_soon(keys.read_keys, self._on_key)
                # The watcher is in place before the first round reads a file.
                await anyio.lowlevel.checkpoint()
                await self._run_rounds()
                self._quit(0)
                for each in self._rounds:
                    await each.ended.wait()
                self._tasks.cancel_scope.cancel()
        left = [name for each in self._rounds if each.result for name in each.result.summary.leftovers]
        for name in left:
            self._say(f"could not remove: {name}")
        return self._exit_code or (DockerlanesError.exit_code if left else 0)

    async def _run_rounds(self) -> None:
        while self._exit_code is None:
            try:
                summary = await self._run_round()
                async with self._deciding:
                    is_idle = not self._has_work() and self._unread is None
                if is_idle:
                    self._name_earlier_failures()
                    self._say(f"\nWatching for changes.{_KEYS if self._keyboard else ''}")
                    await run_sync(remove_old_rounds, self._store)
                    # A build that has failed would only fail again.
                    if summary and all(phase.status == "passed" for phase in summary.phases):
                        await self._make_ready()
            except DockerlanesError as error:
                self._show(error)
            await self._changes.until(self._has_work)

    def _name_earlier_failures(self) -> None:
        """A round's verdict covers only what it ran."""
        if left := (self._failed - self._last) & self._targets.watched.everything:
            names = name_list(sorted({file or lane for lane, file in left}), _NAMES_SHOWN)
            self._say(f"\nNot passed in an earlier round: {names}")

    def _has_work(self) -> bool:
        return self._exit_code is not None or (bool(self._due) and self._unread is None)

    async def _run_round(self) -> Summary | None:
        async with self._deciding:
            if self._unread is not None or self._exit_code is not None:
                return None
            # No event tells of a file outside the project.
            if await run_sync(self._targets.changed_variable_files):
                await self._on_events(set())
            wanted, self._due = (self._due | self._owed) & self._targets.watched.everything, set()
            if not wanted:
                return None
            self._last = self._owed = wanted
            request = await run_sync(self._targets.request, wanted, self._failed)
            self._saves.round_began(time.time())
            running = self._running = await self._released(request) or self._start(request)
        await running.ended.wait()
        self._saves.round_ended(time.time())
        self._running = None
        self._say()
        if running.error:
            raise running.error
        assert running.result
        self._owed = set()
        async with self._deciding:
            self._learn(running.result.summary, wanted)
        return running.result.summary

    async def _released(self, request: RunRequest) -> Round | None:
        """Let the standby be this round, or else cancel it."""
        standby, self._standby = self._standby, None
        released = False
        try:
            if standby and self._outdated.isdisjoint(lane.name for lane in request.plan.selection.lanes):
                released = await standby.release(request, self._touched)
        finally:
            if standby and not released:
                standby.cancel("it is out of date")
        return standby if released else None

    def _start(self, request: RunRequest, ahead: list[str] | None = None) -> Round:
        started = Round()
        self._rounds = [each for each in self._rounds if not each.ended.is_set()] + [started]
        ready = f"Ready for the next save: {name_list(ahead or [], _NAMES_SHOWN)}"
        self._tasks.start_soon(started.run, request, ahead or [], lambda: self._say(ready))
        if self._exit_code is not None:
            started.cancel("watch is ending")
        return started

    async def _make_ready(self) -> None:
        async with self._deciding:
            if self._has_work() or self._unread is not None:
                return
            if planned := await run_sync(self._targets.standby, self._last, self._failed):
                self._touched, self._outdated = set(), set()
                self._standby = self._start(*planned)

    def _learn(self, summary: Summary, wanted: set[Unit]) -> None:
        """Note what has failed. What a cancelled round did not finish is due again."""
        unfinished = set(wanted)
        for lane in (each for each in summary.lanes if each.outcome != "cancelled"):
            ran = units_of(lane.name, lane.split, lane.files)
            unfinished -= ran
            self._failed -= ran
            if not lane.passed:
                files = lane.attempts[-1].failed_files if lane.attempts else None
                self._failed |= units_of(lane.name, lane.split, files or lane.files)
        if self._due or self._unread is not None:
            self._due |= unfinished
        else:
            self._failed |= unfinished

    async def _watch(self) -> None:
        try:
            async for touched in saves.events(self._folder(), self._root, self._store.folder):
                await self._take(touched)
        except DockerlanesError as error:
            self._show(error)
            self._quit(error.exit_code)

    async def _scan(self) -> None:
        """Find the saves that no event tells of."""
        cost = 0.0
        while True:
            await anyio.sleep(min(max(_SCAN_SECONDS, cost / _SCAN_SHARE), _MOST_SCAN_SECONDS))
            missed: set[str] = set()
            async with self._deciding:
                began = time.monotonic()
                # What fails here is shown with the next save.
                with suppress(DockerlanesError, OSError):
                    missed = await run_sync(self._saves.unreported)
                cost = time.monotonic() - began
            if missed:
                # It may have caught an editor in the middle of a save.
                await anyio.sleep(_SETTLE_SECONDS)
                await self._take(missed)

    async def _take(self, touched: set[str]) -> None:
        async with self._deciding:
            try:
                await self._on_events(touched)
            except (DockerlanesError, OSError) as error:
                self._show(error)
        self._changes.notify()

    def _folder(self) -> Path:
        """Return the project's folder, or the repository's if an input lies above the project."""
        above = any(each.startswith("..") for each in self._targets.watched.patterns)
        return read_checkout(self._root).top if above else self._root

    async def _on_events(self, touched: set[str]) -> None:
        batch = await run_sync(self._saves.read, touched)
        before, saved = self._targets, batch.saved | (self._unread or set())
        self._touched |= batch.touched
        self._outdated |= before.watched.outdated(batch.touched)
        if batch.outputs:
            names = name_list(sorted(batch.outputs), _NAMES_SHOWN)
            self._say(
                f"Taken for output of the round, and not for a save: {names}. Have git ignore such files."
            )
        variables = await run_sync(before.changed_variable_files)
        if self._unread is not None:
            variables |= touched & before.env_files
        if not batch.saved and not variables:
            return
        saved |= {path for path in variables & before.env_files if not self._saves.may_be_output(path)}
        folders = {each.rpartition("/")[0] for each in before.registry_files}
        in_registry = any(
            path.lower().endswith(".toml") and path.rpartition("/")[0] in folders for path in saved
        )
        was_broken = self._unread is not None
        if (
            in_registry
            or variables
            or was_broken
            or not batch.only_edits
            or before.watched.names_inputs(saved)
        ):
            self._unread = saved
            try:
                self._targets = await run_sync(self._load)
            except DockerlanesError:
                self._cancel_round(saved)
                raise
            await run_sync(self._saves.follow, self._targets.watched)
            self._unread = None
        watched = self._targets.watched
        due = watched.everything if saved & before.env_files else await run_sync(watched.affected, saved)
        if watched is not before.watched:
            due |= await run_sync(watched.redefined, before.watched)
        if in_registry or variables:
            self._outdated |= watched.units.keys()
        if due:
            self._due |= due
            self._cancel_round(saved)
            self._say(f"\nChanged: {name_list(sorted(saved), _NAMES_SHOWN)}")
        elif was_broken or in_registry:
            self._say("Nothing to run again. Watching for changes.")

    def _cancel_round(self, saved: set[str]) -> None:
        if self._running:
            self._running.cancel(f"{name_list(sorted(saved), _NAMES_SHOWN)} changed")

    def _on_key(self, key: str) -> None:
        everything = self._targets.watched.everything
        wanted = {"\n": self._last, "\r": self._last, "f": self._failed & everything, "a": everything}
        if key == "q":
            self._quit(0)
        elif key in wanted and self._unread is not None and not self._deciding.locked():
            self._say("Nothing can run until the error above is fixed.")
        elif wanted.get(key):
            self._due |= wanted[key]
            if self._running:
                self._running.cancel("another round was asked for")
            self._changes.notify()
        elif key == "f":
            self._say("Nothing has failed.")

    def _quit(self, exit_code: int) -> None:
        if self._exit_code is None:
            self._exit_code = exit_code
            for each in self._rounds:
                each.cancel("watch is ending")
            self._changes.notify()

    def _show(self, error: DockerlanesError | OSError) -> None:
        lines = plain(self._targets.project.access.masker.text(str(error))).splitlines()
        self._say("".join(f"\nerror: {one_line(line)}" for line in lines))
        if self._exit_code is None:
            self._say("Watching for changes.")

    def _say(self, message: str = "") -> None:
        """Print a message, or keep it until the running round has left the terminal."""
        self._unsaid += filter(None, [message])
        while self._unsaid and not self._running:
            # A terminal that has been closed sends SIGHUP, and the rounds must still be removed.
            with suppress(OSError):
                say(plain(self._unsaid.pop(0)))
