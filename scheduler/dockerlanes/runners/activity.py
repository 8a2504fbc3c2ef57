"""A build or an attempt while it lasts, and the supervision of the processes that it starts."""

import errno
import math
import signal
import time
from contextlib import suppress

import anyio

from dockerlanes.durations import format_duration
from dockerlanes.errors import DockerlanesError, EngineLostError, StoreError
from dockerlanes.runners.context import RunContext, Trigger
from dockerlanes.runners.protocol import PASSED, Exit, Process, Verdict, cancelled, error
from dockerlanes.store.claims import JOB_LABEL
from dockerlanes.store.logs import Output
from dockerlanes.store.record import STOPPED

_KILL_SECONDS = 10.0
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def job_prefix(token: str) -> str:
    """Begins the names of all that a run creates."""
    return f"dockerlanes-{token}-"


class Activity:
    def __init__(self, run: RunContext, output: Output) -> None:
        self.run = run
        self.output = output
        self.serial = next(run.serials)
        # Names its containers, its network and its Compose project.
        self.key = f"{job_prefix(run.claim.token)}{self.serial}"
        self.labels = run.labels | {JOB_LABEL: self.key}
        self.stopping = Trigger()
        self.aborted: Verdict | None = None

    def abort(self, verdict: Verdict) -> None:
        """Ends it from outside. The first cause counts."""
        self.aborted = self.aborted or verdict
        self.stopping.fire(verdict.reason or verdict.outcome)

    def fault(self, problem: DockerlanesError | OSError) -> Verdict:
        """Ends it as `error`, and the run too where no other job could do better."""
        if isinstance(problem, OSError):
            message = f"{problem.strerror}: {problem.filename}" if problem.filename else str(problem)
            problem = StoreError(message) if problem.errno in _DISK_FULL else DockerlanesError(message)
        # After a signal we may have stopped waiting for the engine, which is no error of the job's.
        stop = self.aborted if isinstance(problem, EngineLostError) else None
        verdict = stop if stop and stop.outcome == "cancelled" else error(problem)
        self.abort(verdict)
        if isinstance(problem, EngineLostError | StoreError):
            self.run.break_down(problem)
        return verdict

    async def supervise(
        self,
        process: Process,
        timeout: float,
        *,
        idle: float | None = None,
        spent: float = 0,
        cleaning: bool = False,
    ) -> Verdict:
        """Waits for a process. One that we stop never passes, whatever it exits with.

        `spent` is the part of the timeout that earlier steps used. Cleaning goes on though the activity was aborted.
        """
        began = time.monotonic()
        trigger = self.run.abandoned if cleaning else self.stopping
        verdict = None
        # The shield leaves this the only cancellation, so that the process is always stopped in order.
        with anyio.CancelScope(shield=True), trigger.scope():
            while not verdict:
                now = time.monotonic()
                left = began + timeout - spent - now
                quiet_left = max(self.output.last_write, began) + (idle or math.inf) - now
                if left <= 0:
                    verdict = Verdict("timed-out", STOPPED, f"timed out after {format_duration(timeout)}")
                elif idle and quiet_left <= 0:
                    verdict = Verdict(
                        "timed-out", STOPPED, f"no output for {format_duration(idle)}", silent=True
                    )
                else:
                    with anyio.move_on_after(min(left, quiet_left)):
                        return _judge(await process.wait())
        verdict = verdict or (None if cleaning else self.aborted) or cancelled(str(trigger.reason))
        self.output.note(f"stopping: {verdict.reason}")
        with anyio.CancelScope(shield=True):
            await self._stop(process)
        return verdict

    async def _stop(self, process: Process) -> None:
        # What cannot be signalled is removed by force when its runner closes.
        with suppress(DockerlanesError):
            with self.run.hurried.scope(), anyio.move_on_after(self.run.options.stop_grace):
                await process.stop(force=False)
                await process.wait()
                return
            await process.stop(force=True)
            with anyio.move_on_after(_KILL_SECONDS):
                await process.wait()


def _judge(ended: Exit) -> Verdict:
    if not ended.status:
        return PASSED
    if ended.out_of_memory:
        return Verdict("out-of-memory", ended.status, f"killed for lack of memory (exit {ended.status})")
    hint = " (command not found)" if ended.status == 127 else ""
    with suppress(ValueError):
        hint = f" ({signal.Signals(ended.status - 128).name})"
    return Verdict("failed", ended.status, f"exit {ended.status}{hint}")
