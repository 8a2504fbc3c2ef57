"""The base class of a running build or attempt: how it is aborted, and how its processes are timed and stopped."""

import errno
import math
import re
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Protocol

import anyio
from anyio.abc import TaskGroup

from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.protocol import PASSED, Exit, NotStartedError, Process, Verdict, cancelled, error
from dockerlanes.secrets.masking.log import MaskedLog
from dockerlanes.store.record import STOPPED
from dockerlanes.store.run_lock import JOB_LABEL
from dockerlanes.util.concurrency import Trigger
from dockerlanes.util.durations import format_duration
from dockerlanes.util.errors import DockerlanesError, EngineLostError, StoreError

_KILL_SECONDS = 10.0
_CATCH_UP_SECONDS = 2.0
# With it a key, and the names that are made from it, still fit in a host name.
_LANE_IN_KEY = 20
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def job_prefix(token: str) -> str:
    """Return the text that begins the names of all that a run creates."""
    return f"dockerlanes-{token}-"


def job_key(token: str, serial: int, lane: str = "") -> str:
    """Name a build or an attempt, with only those characters that Compose and Kubernetes accept too."""
    spelled = re.sub(r"[^a-z0-9]+", "-", lane.lower())[:_LANE_IN_KEY].strip("-")
    return f"{job_prefix(token)}{serial}-{spelled}".removesuffix("-")


class HostCommands(Protocol):
    """Runs an activity's commands on this machine. `ProcessGroup` implements it."""

    activity: "Activity"

    def spawn(self, command: str, env: Mapping[str, str], *, interactive: bool) -> Process: ...

    async def run(self, command: str, env: Mapping[str, str], timeout: float) -> Verdict: ...


class Activity:
    def __init__(self, run: RunEnvironment, output: MaskedLog, lane: str = "") -> None:
        self.run = run
        self.output = output
        self.serial = next(run.serials)
        # Names its containers, its network and its Compose project.
        self.key = job_key(run.run_lock.token, self.serial, lane)
        self.labels = run.labels | {JOB_LABEL: self.key}
        self.stopping = Trigger()
        self.aborted: Verdict | None = None
        self._tasks: TaskGroup | None = None

    def abort(self, verdict: Verdict) -> None:
        """End it from outside. The first cause counts."""
        self.aborted = self.aborted or verdict
        self.stopping.fire(verdict.reason or verdict.outcome)

    def fault(self, problem: DockerlanesError | OSError) -> Verdict:
        """End it as `error`, and the run too if no other job could do better. The first cause's notes are logged."""
        for note in () if self.aborted else getattr(problem, "__notes__", ()):
            self.output.note(note)
        if isinstance(problem, OSError):
            message = f"{problem.strerror}: {problem.filename}" if problem.filename else str(problem)
            problem = StoreError(message) if problem.errno in _DISK_FULL else DockerlanesError(message)
        # After a signal we may have stopped waiting for the engine, which is no error of the job's.
        stop = self.aborted if isinstance(problem, EngineLostError) else None
        verdict = stop if stop and stop.outcome == "cancelled" else error(problem)
        self.abort(verdict)
        if isinstance(problem, EngineLostError | StoreError):
            self.run.fail_run(problem)
        return verdict

    @contextmanager
    def abort_on_error(self) -> Iterator[None]:
        try:
            yield
        except NotStartedError:
            self.abort(cancelled(str(self.run.stop_scheduling.reason)))
        except (DockerlanesError, OSError) as problem:
            self.fault(problem)

    @asynccontextmanager
    async def background_tasks(self) -> AsyncIterator[None]:
        """Allow `spawn` within the block, and cancel its tasks at the end."""
        async with anyio.create_task_group() as self._tasks:
            yield
            self._tasks.cancel_scope.cancel()

    def spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        async def guarded() -> None:
            with self.abort_on_error():
                await work()

        assert self._tasks
        self._tasks.start_soon(guarded)

    async def supervise(
        self,
        process: Process,
        timeout: float,
        *,
        idle: float | None = None,
        spent: float = 0,
        cleaning: bool = False,
    ) -> Verdict:
        """Wait for a process. One that we stop, or that ran past its timeout, never passes.

        `spent` is the part of the timeout that earlier steps used. Cleaning goes on though the activity was aborted.
        """
        began, allowed = time.monotonic(), timeout - spent
        trigger = self.run.abort_cleanup if cleaning else self.stopping
        verdict, overrun = None, Verdict("timed-out", STOPPED, f"timed out after {format_duration(timeout)}")

        def quiet_until() -> float:
            return max(self.output.last_write, began) + (idle or math.inf)

        # The shield leaves this the only cancellation, so that the process is always stopped in order.
        with anyio.CancelScope(shield=True), trigger.scope():
            while not verdict:
                if ended := await _wait_until(process, min(began + allowed, quiet_until())):
                    ran = time.monotonic() - began if ended.seconds is None else ended.seconds
                    return overrun if ran > allowed else _exit_verdict(ended)
                if time.monotonic() >= began + allowed:
                    verdict = overrun
                elif idle and time.monotonic() >= quiet_until():
                    verdict = Verdict(
                        "timed-out", STOPPED, f"no output for {format_duration(idle)}", silent=True
                    )
        verdict = verdict or (None if cleaning else self.aborted) or cancelled(str(trigger.reason))
        self.output.note(f"stopping: {verdict.reason}")
        with anyio.CancelScope(shield=True):
            await self._stop(process)
        return verdict

    async def _stop(self, process: Process) -> None:
        # What cannot be signalled is removed by force when its runner closes.
        with suppress(DockerlanesError):
            with self.run.skip_grace.scope(), anyio.move_on_after(self.run.options.stop_grace):
                await process.stop(force=False)
                await process.wait()
                return
            await process.stop(force=True)
            with anyio.move_on_after(_KILL_SECONDS):
                await process.wait()


async def _wait_until(process: Process, deadline: float) -> Exit | None:
    """Wait for the process to end. Return None if it has not by the deadline."""
    with anyio.move_on_after(deadline - time.monotonic()):
        return await process.wait()
    # If we woke late, an exit or output that came in time may still be on its way to us.
    with anyio.move_on_after(min(time.monotonic() - deadline, _CATCH_UP_SECONDS)):
        return await process.wait()
    return None


def _exit_verdict(ended: Exit) -> Verdict:
    if not ended.status:
        return PASSED
    if ended.out_of_memory:
        return Verdict("out-of-memory", ended.status, f"killed for lack of memory (exit {ended.status})")
    hint = " (command not found)" if ended.status == 127 else ""
    with suppress(ValueError):
        hint = f" ({signal.Signals(ended.status - 128).name})"
    return Verdict("failed", ended.status, f"exit {ended.status}{hint}")
