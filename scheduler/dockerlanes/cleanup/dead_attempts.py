"""Finishes the attempts of a dead run: it runs their `cleanup` and keeps their artifacts."""

import json
import posixpath
import shutil
import subprocess
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from dockerlanes.backends import artifacts
from dockerlanes.backends.activity import job_key
from dockerlanes.backends.docker.proxy import Proxy
from dockerlanes.backends.docker.unlabelled_resources import ProxiedJob
from dockerlanes.backends.host import process_tags
from dockerlanes.backends.host.processes import next_tag, tagged_command
from dockerlanes.backends.host.workspace import home_secrets, read_lane_env
from dockerlanes.backends.spec import archived_secrets
from dockerlanes.cleanup.attempt_record import SECRETS, SUFFIX, Cleanup, Unfinished, cleanup_file
from dockerlanes.secrets.masking.encodings import to_bytes
from dockerlanes.secrets.masking.masker import Masker
from dockerlanes.store.layout import lane_log, remove_tree, write_atomically
from dockerlanes.store.run_lock import RunLock
from dockerlanes.util import globs
from dockerlanes.util.durations import format_duration
from dockerlanes.util.errors import DockerlanesError
from dockerlanes.util.writes import CLOCK_TICK

if TYPE_CHECKING:
    from dockerlanes.clients.docker.client import Engine

Connect = Callable[[], Awaitable["Engine"]]
_GRACE_SECONDS = 1.0
_CHUNK = 1 << 20
_UNCLEANED = ".uncleaned"
_SHORTEST_SECRET = 8
_MOST_FETCHED_BYTES = 2 << 30


def dead_attempts(run_lock: RunLock) -> list["DeadAttempt"]:
    found = []
    for file in run_lock.folder.glob(f"*{SUFFIX}"):
        # The scheduler may have died while it wrote the file.
        with suppress(OSError, ValueError, TypeError):
            found.append(DeadAttempt(run_lock, file, Unfinished(**json.loads(file.read_bytes()))))
    return found


async def finish(attempts: list["DeadAttempt"], engine: "Engine | None", timeout: float) -> None:
    """Run the attempts' `cleanup` commands, and fetch the artifacts that are in their containers."""

    async def connect() -> "Engine":
        from dockerlanes.clients.docker.client import Engine

        nonlocal engine
        engine = engine or await Engine.connect(timeout)
        return engine

    async with anyio.create_task_group() as tasks:
        for attempt in attempts:
            tasks.start_soon(attempt.clean_up, connect)
            tasks.start_soon(attempt.fetch_artifacts, connect)
            tasks.start_soon(attempt.fetch_from_pod, timeout)


def uncleaned(run_lock: RunLock) -> list[str]:
    """List, as leftovers, the `cleanup` commands that could not run or did not succeed."""
    return sorted(file.read_text() for file in run_lock.folder.glob(f"*{_UNCLEANED}"))


class DeadAttempt:
    def __init__(self, run_lock: RunLock, file: Path, record: Unfinished) -> None:
        self.lane = record.lane
        self._run_lock = run_lock
        self._file = file
        self._record = record
        self._private = run_lock.private / str(record.serial)
        self._prepared: dict[str, str] = {}
        self._masker: Masker | None = None
        with suppress(DockerlanesError, OSError):
            self._prepared = read_lane_env(self._private / "env")[0]
        with suppress(OSError, ValueError):
            known = record.has_secrets or (run_lock.private / SECRETS).exists()
            self._masker = Masker(json.loads((run_lock.private / SECRETS).read_bytes()) if known else ())
        if self._masker is not None and record.preparing:
            self._masker.add_all(each for each in self._prepared.values() if len(each) >= _SHORTEST_SECRET)

    async def clean_up(self, connect: Connect, *, announce: bool = True) -> str | None:
        """Run its `cleanup`, if that is due. Return what went wrong."""
        if not self._record.cleanup_due:
            return None
        if announce:
            self._note("the scheduler died; running cleanup")
        try:
            cleanup = Cleanup(**json.loads(cleanup_file(self._run_lock, self._record.serial).read_bytes()))
            problem = await self._run(cleanup, connect)
        except FileNotFoundError:
            problem = "could not run, since the run's temporary folder or its checkout is gone"
        except (OSError, ValueError, TypeError) as error:
            problem = f"could not run: {getattr(error, 'strerror', None) or 'its record is damaged'}"
        with suppress(OSError):
            if problem:
                self._note(f"cleanup {problem}")
                leftover = f"what the cleanup of lane {self._record.lane} removes: it {problem}"
                write_atomically(self._file.with_suffix(_UNCLEANED), leftover)
            write_atomically(self._file, json.dumps(vars(self._record) | {"cleanup_due": False}))
        return problem

    async def fetch_artifacts(self, connect: Connect) -> None:
        """Copy a container lane's artifacts out, before its container is removed."""
        record = self._record
        if not record.container_folder or self._masker is None:
            return
        from dockerlanes.clients.docker.containers import Container

        async def fetch(path: str, target: Path, root: str = ".", *rules: Any) -> None:
            if archive := await container.get(path, _MOST_FETCHED_BYTES):
                with archive:
                    await anyio.to_thread.run_sync(artifacts.unpack, archive, target, root, *rules)

        # A lane that had ended has no container any more.
        with suppress(DockerlanesError, OSError):
            container = Container(await connect(), job_key(self._run_lock.token, record.serial, record.lane))
            workdir = (await container.inspect())["Config"]["WorkingDir"] or "/"
            try:
                for source in ("container", "run"):
                    remove_tree(self._inbox(source))
                for place in record.login_places:
                    await fetch(f"{record.container_folder}/home/{place}", self._private / "home", place)
                await fetch(f"{record.container_folder}/artifacts", self._inbox("container"))
                rules = (globs.matcher(record.artifacts), (), lambda _: int(record.began))
                for root in artifacts.download_roots(record.artifacts):
                    await fetch(
                        posixpath.normpath(posixpath.join(workdir, root)), self._inbox("run"), root, *rules
                    )
            except DockerlanesError as problem:
                self._note(f"could not fetch all artifacts: {problem}")

    async def fetch_from_pod(self, timeout: float) -> None:
        """Copy a pod's artifacts out, before its Job is removed."""
        record = self._record
        if not record.in_pod or self._masker is None:
            return
        try:
            from dockerlanes.cleanup.dead_pods import stopped_pod

            key = job_key(self._run_lock.token, record.serial, record.lane)
            if not (pod := await stopped_pod(self._run_lock, key, timeout)):
                return
            for source in ("container", "run"):
                remove_tree(self._inbox(source))
            masker = self._masker
            for place in record.login_places:
                await pod.login(place, lambda archive: masker.add_all(archived_secrets(archive)))
            await pod.artifacts(partial(artifacts.unpack, target=self._inbox("container")))
            written = partial(artifacts.unpack, target=self._inbox("run"), since=lambda _: int(record.began))
            await pod.matches(record.artifacts, written)
        except (DockerlanesError, OSError) as problem:
            self._note(f"could not fetch all artifacts: {problem}")

    def keep_artifacts(self) -> None:
        """Move them into the attempt's folder, masked. It blocks."""
        record = self._record
        try:
            if (masker := self._learn_logins()) is None:
                self._note("left out all artifacts: the secrets to mask in them are no longer known")
                return
            if record.artifacts and not (record.container_folder or record.in_pod):
                self._copy_written()
            artifacts.deliver_all(self._inbox, Path(record.folder), masker, self._note)
        except (DockerlanesError, OSError) as problem:
            self._note(f"could not keep the artifacts: {problem}")
        finally:
            for source in artifacts.SOURCES:
                remove_tree(self._inbox(source))
            self._file.unlink(missing_ok=True)

    def _inbox(self, source: artifacts.Source) -> Path:
        return artifacts.inbox(self._run_lock.folder, self._record.serial, source)

    def _copy_written(self) -> None:
        """Collect what the globs match and is newer than the attempt, as the last step's."""
        workdir, target = self._run_lock.store.root / self._record.workdir, self._inbox("cleanup")
        for path, stamp in artifacts.host_stamps(workdir, self._record.artifacts, []).items():
            if stamp.modified / 1e9 >= self._record.began - CLOCK_TICK and not (workdir / path).is_symlink():
                with suppress(OSError):
                    (target / path).parent.mkdir(parents=True, exist_ok=True)
                    (target / path).unlink(missing_ok=True)
                    shutil.copy(workdir / path, target / path)

    async def _run(self, cleanup: Cleanup, connect: Connect) -> str | None:
        run_lock = self._run_lock
        proxy = Proxy(
            ProxiedJob(
                run_lock,
                self._record.serial,
                cleanup.labels,
                cleanup.inherited,
                connect,
                has_stack=cleanup.has_stack,
            )
        )
        variables = cleanup.inherited | cleanup.variables | self._prepared
        variables.pop("LANE_ENV", None)
        tag = next_tag(run_lock.token)
        with tempfile.TemporaryFile() as output:
            try:
                process = await anyio.open_process(
                    tagged_command(cleanup.command, tag, run_lock),
                    cwd=run_lock.store.root,
                    env=proxy.environment(variables, run_lock.store.root),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
                with anyio.move_on_after(cleanup.timeout):
                    await process.wait()
                status = process.returncode
            finally:
                with anyio.CancelScope(shield=True):
                    await process_tags.end({tag}, _GRACE_SECONDS)
                    await proxy.close(_GRACE_SECONDS)
            if (masker := self._learn_logins()) is not None:
                stream, room = masker.stream(), self._record.max_log_size
                output.seek(0)
                while (chunk := output.read(_CHUNK)) and output.tell() - len(chunk) < room:
                    self._append(stream.feed(chunk))
                if not chunk:
                    self._append(stream.flush())
        if status is None:
            return f"timed out after {format_duration(cleanup.timeout)}"
        return f"failed with exit {status}" if status else None

    def _learn_logins(self) -> Masker | None:
        """Add the tokens that the lane may have refreshed in its home, and return the masker."""
        if self._masker is not None:
            self._masker.add_all(home_secrets(self._private, self._record.login_places))
        return self._masker

    def _note(self, text: str) -> None:
        self._append(to_bytes(f"[dockerlanes] {self._masker.text(text) if self._masker else text}\n"))

    def _append(self, data: bytes) -> None:
        with suppress(OSError), lane_log(self._run_lock.run_folder, self._record.lane).open("ab") as log:
            log.write(data)
