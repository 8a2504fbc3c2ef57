"""Host commands: starting them, logging their output, and ending all that they leave behind."""

import asyncio
import itertools
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from dockerlanes.backends.activity import Activity
from dockerlanes.backends.connections import Backends
from dockerlanes.backends.docker.proxy import Proxy
from dockerlanes.backends.docker.unlabelled_resources import ProxiedJob
from dockerlanes.backends.host import process_tags
from dockerlanes.backends.metering.processes import HostGauge
from dockerlanes.backends.protocol import Exit, Teardown, Verdict
from dockerlanes.registry.lanes import Lane
from dockerlanes.secrets.masking.log import MaskedLog
from dockerlanes.store.run_lock import RunLock
from dockerlanes.util.errors import EngineError, SetupError

if TYPE_CHECKING:
    from dockerlanes.clients.docker.client import Engine

_READ_SIZE = 1 << 16
# More than a pipe can hold, so a drain gets all that an ended command wrote and still ends beside a chatty child.
_DRAIN_READS = 17
# For a `tee` at the end of a pipeline to write its last lines.
_FLUSH_SECONDS = 0.1
_STRAGGLER_GRACE_SECONDS = 1.0
_CREATE_SECONDS = 3.0
# They create nothing that would get a label, so they need not pass through the proxy.
_DIRECT = [["docker", verb] for verb in ("build", "pull", "push", "load")]
_command_numbers = itertools.count()


class HostProcess:
    def __init__(
        self,
        popen: subprocess.Popen[bytes],
        tag: int,
        drain: Callable[[], None],
        gauge: HostGauge | None = None,
    ) -> None:
        self._popen = popen
        self._tags = {tag}
        self._drain = drain
        self._stopping = False
        self._seconds: float | None = None
        self._ended = anyio.Event()
        began, loop = time.monotonic(), asyncio.get_running_loop()

        def watch() -> None:
            # Where SIGCHLD is ignored there is nothing to wait for.
            with suppress(ChildProcessError):
                _, status, usage = os.wait4(popen.pid, 0)
                popen.returncode = os.waitstatus_to_exitcode(status)
                if gauge:
                    gauge.command_ended(popen.pid, usage)
            self._seconds = time.monotonic() - began
            # The loop may have closed.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(self._ended.set)

        # In a thread of its own, so that the time is right even if the event loop is held up.
        threading.Thread(target=watch, daemon=True).start()

    async def wait(self) -> Exit:
        await self._ended.wait()
        if self._stopping:
            await process_tags.until_gone(self._tags)
        process_tags.command_ended(self._tags)
        self._drain()
        status = self._popen.wait()
        return Exit(status if status >= 0 else 128 - status, seconds=self._seconds)

    async def stop(self, *, force: bool) -> None:
        self._stopping = True
        number = signal.SIGKILL if force else signal.SIGTERM
        found = process_tags.tagged(self._tags)
        # A command that has only just started is not tagged yet.
        pids = {*found, *([self._popen.pid] if self._popen.returncode is None else [])}
        process_tags.send(process_tags.with_descendants(pids) if force else pids, number)
        if force and self._popen.returncode is None:
            with suppress(OSError):
                os.killpg(self._popen.pid, number)


class ProcessGroup:
    """The host commands of one build or attempt. What they leave running lives until `close`."""

    def __init__(
        self,
        activity: Activity,
        backends: Backends,
        before_spawn: Callable[[Mapping[str, str]], None] = lambda _: None,
        open_container_log: Callable[[Path], MaskedLog] | None = None,
        add_secrets: Callable[[list[str]], None] | None = None,
        *,
        has_stack: bool = False,
    ) -> None:
        self.activity = activity
        self._backends = backends
        self._before_spawn = before_spawn
        self._tags: set[int] = set()
        self._pipe: tuple[int, int] | None = None
        self._first_pid, self._began = 0, time.monotonic()
        run = activity.run
        job = ProxiedJob(
            run.run_lock,
            activity.serial,
            activity.labels,
            run.inherited,
            self._engine,
            open_container_log,
            add_secrets or run.masker.add_all,
            may_outlive=bool(run.up or run.options.keep),
            has_stack=has_stack,
        )
        self._proxy = Proxy(job)
        # What its commands get of the host's variables. A lane may narrow it.
        self.inherited = run.inherited

    def spawn(
        self,
        command: str | Sequence[str],
        env: Mapping[str, str],
        cwd: Path | None = None,
        *,
        interactive: bool = False,
    ) -> HostProcess:
        """Start a bash script, or a program with its arguments. An interactive one gets the terminal."""
        run = self.activity.run
        self._before_spawn(env)
        tag, variables = next_tag(run.run_lock.token), {**self.inherited, **env}
        if not self._pipe:
            self._pipe = os.pipe()
            os.set_blocking(self._pipe[0], False)
            # A task for each pipe would cost more than the shortest lanes do.
            asyncio.get_running_loop().add_reader(self._pipe[0], self._read)
        self._tags.add(tag)
        cwd = cwd or run.registry.root
        popen = subprocess.Popen(
            tagged_command(command, tag, run.run_lock),
            executable=_bash(),
            cwd=cwd,
            env=variables if list(command[:2]) in _DIRECT else self._proxy.environment(variables, cwd),
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=None if interactive else self._pipe[1],
            stderr=None if interactive else self._pipe[1],
            start_new_session=not interactive,
        )
        self._first_pid = self._first_pid or popen.pid
        account = run.meter.accounts.get(self.activity.key)
        gauge = account.add_command(popen.pid, partial(process_tags.tagged, self._tags)) if account else None
        return HostProcess(popen, tag, self._drain, gauge)

    async def run(
        self,
        command: str | Sequence[str],
        env: Mapping[str, str],
        timeout: float,
        *,
        idle: float | None = None,
        cleaning: bool = False,
    ) -> Verdict:
        if self.activity.aborted and not cleaning:
            return self.activity.aborted
        return await self.activity.supervise(self.spawn(command, env), timeout, idle=idle, cleaning=cleaning)

    async def proxied_mounts(self, lane: Lane) -> dict[str, str]:
        """Map each source by which the lane or a service mounts the engine's socket to the proxy's socket."""
        containers = (lane, *lane.services.values())
        sources = {mount.source for each in containers for mount in each.all_mounts if mount.source[0] == "/"}
        return {source: own for source in sources if (own := await self._proxy.in_place_of(source))}

    def join_project(self, name: str) -> None:
        """Point the commands' `docker compose` at the project of a lane that is up."""
        self._proxy.project = name

    async def leave(self) -> None:
        """Let what the commands started run on after this process has ended."""
        if not self._pipe:
            return
        self._drain()
        asyncio.get_running_loop().remove_reader(self._pipe[0])
        if process_tags.tagged(self._tags):
            # With no reader, their next output would kill them. This one ends when they do.
            os.set_blocking(self._pipe[0], True)
            quiet = subprocess.DEVNULL
            subprocess.call(
                ["sh", "-c", "exec 3<&0; cat <&3 &"],
                stdin=self._pipe[0],
                stdout=quiet,
                stderr=quiet,
                start_new_session=True,
            )
        for descriptor in self._pipe:
            os.close(descriptor)
        self._pipe = None
        await self._proxy.close(_CREATE_SECONDS)

    def _drain(self) -> None:
        for _ in range(_DRAIN_READS):
            if not self._read():
                return

    async def close(self, teardown: Teardown | None = None) -> str | None:
        """End all that the commands left. Return the commands that lead into containers that are kept."""
        run, was_open = self.activity.run, self._proxy.is_open
        await self._end_processes()
        await self._proxy.close(0 if run.skip_grace.reason else _CREATE_SECONDS)
        if was_open and self._proxy.used:
            from dockerlanes.backends.docker.job_removal import tear_down

            with suppress(EngineError):
                docker, activity = await self._backends.docker(), self.activity
                return await tear_down(docker, run, activity.key, activity.serial, teardown or Teardown())
        return None

    async def _end_processes(self) -> None:
        if not self._pipe:
            return
        run = self.activity.run
        if process_tags.any_tagged(self._tags, self._first_pid, time.monotonic() - self._began):
            with anyio.move_on_after(_FLUSH_SECONDS):
                await process_tags.until_gone(self._tags)
            grace = 0 if run.skip_grace.reason else min(run.options.stop_grace, _STRAGGLER_GRACE_SECONDS)
            await process_tags.end(self._tags, grace)
        self._drain()
        asyncio.get_running_loop().remove_reader(self._pipe[0])
        for descriptor in self._pipe:
            os.close(descriptor)
        self._pipe = None

    async def take_back(self, folders: Sequence[Path]) -> None:
        """Take ownership of what the job's containers wrote into these folders."""
        if self._proxy.used:
            from dockerlanes.backends.docker.chown import reclaim

            with suppress(EngineError):
                await reclaim(await self._engine(), folders, self.activity.labels)

    async def _engine(self) -> "Engine":
        return (await self._backends.docker()).engine

    def _read(self) -> bool:
        assert self._pipe
        try:
            self.activity.output.write(os.read(self._pipe[0], _READ_SIZE))
        except BlockingIOError:
            return False
        return True


def next_tag(token: str) -> int:
    available = process_tags.tags_of_run(token)
    return available[next(_command_numbers) % len(available)]


def tagged_command(command: str | Sequence[str], tag: int, run_lock: RunLock) -> list[str]:
    """Return the arguments that run a script, or a program with its arguments, under a tag."""
    script, arguments = (command, []) if isinstance(command, str) else ('exec -- "$@"', ["bash", *command])
    prefix = process_tags.tag_prefix(tag, run_lock.private_folder)
    return ["bash", "-eo", "pipefail", "-c", prefix + script, *arguments]


@cache
def _bash() -> str:
    if not (path := shutil.which("bash")):
        raise SetupError("host commands need bash, and there is none on PATH")
    return path
