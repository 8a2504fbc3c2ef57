"""Host commands: starting them, logging their output, and ending all that they leave behind."""

import asyncio
import itertools
import math
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import anyio

from dockerlanes.errors import SetupError
from dockerlanes.runners import marks, shim
from dockerlanes.runners.activity import Activity
from dockerlanes.runners.attended import Attended
from dockerlanes.runners.protocol import Exit, Verdict

_READ_SIZE = 1 << 16
# More than a pipe can hold, so a drain gets all that an ended command wrote and still ends beside a chatty child.
_DRAIN_READS = 17
# For a `tee` at the end of a pipeline to write its last lines.
_FLUSH_SECONDS = 0.1
_STRAGGLER_GRACE_SECONDS = 1.0
_command_numbers = itertools.count()


class HostProcess:
    def __init__(self, popen: subprocess.Popen[bytes], mark: int, host: "Host") -> None:
        self._popen = popen
        self._marks = {mark}
        self._host = host
        self._stopping = False

    async def wait(self) -> Exit:
        if self._popen.poll() is None:
            await _until_exit(self._popen)
        if self._stopping:
            await marks.until_gone(self._marks)
        self._host.drain()
        status = self._popen.wait()
        return Exit(status if status >= 0 else 128 - status)

    async def stop(self, *, force: bool) -> None:
        self._stopping = True
        number = signal.SIGKILL if force else signal.SIGTERM
        found = marks.marked(self._marks)
        # A command that has only just started is not marked yet.
        pids = {*found, *([self._popen.pid] if self._popen.poll() is None else [])}
        marks.send(marks.with_descendants(pids) if force else pids, number)
        if force and self._popen.poll() is None:
            with suppress(OSError):
                os.killpg(self._popen.pid, number)


async def _until_exit(popen: subprocess.Popen[bytes]) -> None:
    try:
        descriptor = os.pidfd_open(popen.pid)
    except (AttributeError, OSError):
        # Only Linux 5.3 and later can wait for a process without a thread.
        await anyio.to_thread.run_sync(
            popen.wait, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(math.inf)
        )
        return
    try:
        await anyio.wait_readable(descriptor)
    finally:
        os.close(descriptor)


class Host:
    """The host commands of one build or attempt. What they leave running lives until `close`."""

    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._marks: set[int] = set()
        self._pipe: tuple[int, int] | None = None

    def environment(self, own: Mapping[str, str]) -> dict[str, str]:
        return shim.with_shim(self._activity, {**self._activity.run.inherited, **own})

    def spawn(
        self, command: str | Sequence[str], env: Mapping[str, str], cwd: Path | None = None
    ) -> HostProcess:
        """A string is a bash script. A list is a program and its arguments, which no shell reads."""
        run = self._activity.run
        available = marks.marks_of_run(run.claim.token)
        mark = available[next(_command_numbers) % len(available)]
        script, arguments = (
            (command, []) if isinstance(command, str) else ('exec -- "$@"', ["bash", *command])
        )
        if not self._pipe:
            self._pipe = os.pipe()
            os.set_blocking(self._pipe[0], False)
            # A task for each pipe would cost more than the shortest lanes do.
            asyncio.get_running_loop().add_reader(self._pipe[0], self._read)
        self._marks.add(mark)
        attended = isinstance(command, Attended)
        popen = subprocess.Popen(
            ["bash", "-eo", "pipefail", "-c", marks.marking(mark) + script, *arguments],
            executable=_bash(),
            cwd=cwd or run.registry.root,
            env=self.environment(env),
            stdin=None if attended else subprocess.DEVNULL,
            stdout=None if attended else self._pipe[1],
            stderr=None if attended else self._pipe[1],
            start_new_session=not attended,
        )
        return HostProcess(popen, mark, self)

    async def run(
        self,
        command: str | Sequence[str],
        env: Mapping[str, str],
        timeout: float,
        *,
        idle: float | None = None,
        cleaning: bool = False,
    ) -> Verdict:
        if self._activity.aborted and not cleaning:
            return self._activity.aborted
        return await self._activity.supervise(self.spawn(command, env), timeout, idle=idle, cleaning=cleaning)

    def folders(self) -> list[Path]:
        """Those of ours that its commands were given to write in."""
        return []

    def drain(self) -> None:
        for _ in range(_DRAIN_READS):
            if not self._read():
                return

    async def close(self) -> None:
        if not self._pipe:
            return
        run = self._activity.run
        if marks.marked(self._marks):
            with anyio.move_on_after(_FLUSH_SECONDS):
                await marks.until_gone(self._marks)
            grace = 0 if run.hurried.reason else min(run.options.stop_grace, _STRAGGLER_GRACE_SECONDS)
            await marks.end(self._marks, grace)
        self.drain()
        asyncio.get_running_loop().remove_reader(self._pipe[0])
        for descriptor in self._pipe:
            os.close(descriptor)
        self._pipe = None
        await shim.sweep(self._activity, self.folders())

    def _read(self) -> bool:
        assert self._pipe
        try:
            self._activity.output.write(os.read(self._pipe[0], _READ_SIZE))
        except BlockingIOError:
            return False
        return True


@cache
def _bash() -> str:
    if not (path := shutil.which("bash")):
        raise SetupError("host commands need bash, and there is none on PATH")
    return path
