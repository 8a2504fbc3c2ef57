"""Cleans up after a run: the run does so as it ends; if it dies, its watchdog, the next run or `clean` does.

Every step may be repeated.
"""

import fcntl
import os
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from dockerlanes.backends.activity import job_prefix
from dockerlanes.backends.docker import unlabelled_resources
from dockerlanes.backends.docker.proxy import discard_sockets
from dockerlanes.backends.host import process_tags
from dockerlanes.backends.kubernetes.cluster_platform import PUSH_MARKER, cluster_marker, unremoved_jobs
from dockerlanes.backends.stray_folders import folders_of_run
from dockerlanes.model.events import RunEnded
from dockerlanes.reports.result_files import WRITTEN_LAST, write_results
from dockerlanes.store.journal import JOURNAL, replay
from dockerlanes.store.layout import Store, locked, remove_temporaries, remove_tree
from dockerlanes.store.open_failures import record_failures
from dockerlanes.store.run_lock import RunLock, run_locks, try_lock
from dockerlanes.store.runs import SUMMARY, read_run
from dockerlanes.util.errors import DockerlanesError

if TYPE_CHECKING:
    from dockerlanes.cleanup.dead_attempts import DeadAttempt
    from dockerlanes.clients.docker.client import Engine

Warn = Callable[[str], None]
# The folder, among a run's private files, that records its leases.
LEDGER = "leases"
_GRACE_SECONDS = 1.0
_POLL_SECONDS = 0.05


async def end_processes(run_lock: RunLock) -> list[str]:
    """End the run's host processes. Return those that survive."""
    survivors = await process_tags.end(process_tags.tags_of_run(run_lock.token), _GRACE_SECONDS)
    return [f"process {pid}" for pid in survivors]


def discard(run_lock: RunLock, *, retry_later: bool = False) -> list[str]:
    """Remove the run's private files, and its lock unless something is left. Return what could not be removed."""
    discard_sockets(run_lock)
    private = run_lock.private.resolve()
    folders = [private] if private.name.startswith(job_prefix(run_lock.token)) else []
    if run_lock.standby_marker.exists():
        folders.append(run_lock.run_folder.resolve())
    if not retry_later:
        folders += [each for each in run_lock.folder.glob("*") if each != run_lock.lock]
    stuck = [folder for folder in folders if not remove_tree(folder)]
    # The lock goes last, since it is the proof of death.
    if not stuck and not retry_later and not remove_tree(run_lock.folder):
        stuck.append(run_lock.folder)
    return [f"folder {folder}" for folder in stuck]


async def recover(
    run_lock: RunLock, engine: "Engine | None", timeout: float, warn: Warn, *, died_at: datetime | None = None
) -> list[str]:
    """Remove all that a dead run left, and give it a summary. Return what could not be removed."""
    from dockerlanes.cleanup.dead_attempts import dead_attempts, finish, uncleaned

    async with _recovery_lock(run_lock):
        # An `up` may be killed just after it has written this.
        run_lock.up_record.unlink(missing_ok=True)
        process_tags.recall(
            {run_lock.private.resolve(), *folders_of_run(run_lock.store, run_lock.token)},
            long_dead=not died_at,
        )
        stuck = await end_processes(run_lock)
        # First, since a hung engine must not hold up `rerun`.
        _write_summary(run_lock, died_at, warn)
        attempts = dead_attempts(run_lock)
        # While the attempts still have their leases and their containers.
        await finish(attempts, engine, timeout)
        stuck += await _remove_everything(run_lock, engine, timeout, attempts, long_dead=not died_at)
        failed = uncleaned(run_lock)
        if attempts:
            _complete_results(run_lock, failed, warn)
        if died_at:
            # Nobody reads the watchdog's output, so the run lock stays for `doctor`, `clean` or a run to report.
            return stuck + discard(run_lock, retry_later=bool(stuck or failed))
        stuck += await anyio.to_thread.run_sync(partial(discard, run_lock, retry_later=bool(stuck)))
        return failed + stuck


@asynccontextmanager
async def _recovery_lock(run_lock: RunLock) -> AsyncIterator[None]:
    """Let one process at a time recover a run, so that no `cleanup` runs twice or is ended by another."""
    with ExitStack() as held:
        # The folder may be gone. NFS locks no folder, and the recovery must go on there too.
        with suppress(OSError):
            held.callback(os.close, folder := os.open(run_lock.folder, os.O_RDONLY))
            while not try_lock(folder, fcntl.LOCK_EX):
                await anyio.sleep(_POLL_SECONDS)
        yield


async def _remove_everything(
    run_lock: RunLock,
    engine: "Engine | None",
    timeout: float,
    attempts: list["DeadAttempt"],
    *,
    long_dead: bool,
) -> list[str]:
    # A checkout may be wiped under a run, and then nothing says what the run used.
    used_docker = unlabelled_resources.may_have_used_docker(run_lock) or not run_lock.lock.exists()
    strays = folders_of_run(run_lock.store, run_lock.token)
    stuck = []
    async with anyio.create_task_group() as tasks:
        for private in {run_lock.private.resolve(), *strays}:
            if (private / LEDGER).is_dir():
                from dockerlanes.secrets.broker import release_orphans

                tasks.start_soon(anyio.to_thread.run_sync, release_orphans, private / LEDGER)
        if used_docker:
            from dockerlanes.backends.docker import run_removal

            stuck += await run_removal.remove_all(run_lock, engine, timeout, long_dead=long_dead)
        stuck += await _remove_from_cluster(run_lock, timeout)
    # Last, since what containers wrote has been made ours by now.
    for attempt in attempts:
        await anyio.to_thread.run_sync(attempt.keep_artifacts)
    return stuck + [f"folder {folder}" for folder in strays if not remove_tree(folder)]


def _complete_results(run_lock: RunLock, leftovers: list[str], warn: Warn) -> None:
    """Write the results again, now with the artifacts and the `cleanup` commands that did not succeed."""
    folder = run_lock.run_folder.resolve()
    if (folder / SUMMARY).exists():
        try:
            summary = read_run(folder, warn).summary
            leftovers = list(dict.fromkeys(summary.leftovers + leftovers))
            write_results(folder, summary.model_copy(update={"leftovers": leftovers}))
        except (DockerlanesError, OSError) as problem:
            warn(f"cannot complete the results of {folder}: {problem}")


def _write_summary(run_lock: RunLock, died_at: datetime | None, warn: Warn) -> None:
    folder = run_lock.run_folder.resolve()
    if not (folder / JOURNAL).exists():
        return
    try:
        with locked(folder / JOURNAL):
            remove_temporaries(folder)
            if (folder / SUMMARY).exists():
                # It may have died between one result file and the next.
                if not (folder / WRITTEN_LAST).exists():
                    write_results(folder, read_run(folder, warn).summary)
            elif record := replay(folder, warn):
                if not record.end:
                    at = died_at or _last_sign_of_life(folder)
                    record.apply(RunEnded(at=at, status="interrupted", reason="the scheduler died"))
                write_results(folder, summary := record.close())
                # A `shell` has its folder among the private files, and is no result.
                if folder != run_lock.private.resolve():
                    record_failures(run_lock.store, summary)
            elif not (folder / JOURNAL).stat().st_size:
                # It died before its first event, so it is no run.
                (folder / JOURNAL).unlink()
    except (DockerlanesError, OSError) as problem:
        warn(f"cannot complete the results of {folder}: {problem}")


def _last_sign_of_life(folder: Path) -> datetime:
    written = [file.stat().st_mtime for file in (folder / JOURNAL, *folder.glob("*.log"))]
    return datetime.fromtimestamp(max(written), UTC)


async def recover_dead_runs(store: Store, timeout: float, warn: Warn) -> list[str]:
    """Recover this checkout's dead runs. Return what could not be removed."""
    dead = filter(RunLock.is_dead, run_locks(store))
    return [each for run_lock in dead for each in await recover(run_lock, None, timeout, warn)]


async def _remove_from_cluster(run_lock: RunLock, timeout: float) -> list[str]:
    """Remove the run's Jobs, and the tags of its unfinished pushes. Return what could not be removed."""
    # A run that used no cluster never loads the Kubernetes client.
    if not cluster_marker(run_lock).exists():
        return []
    try:
        from dockerlanes.clients.docker.client import Engine
        from dockerlanes.clients.docker.images import untag_image
        from dockerlanes.clients.kubernetes import sweep

        stuck = await sweep.clear_recorded(run_lock, cluster_marker(run_lock), timeout)
        for marker in run_lock.folder.glob(f"{PUSH_MARKER}*"):
            if (tag := marker.read_text()).rpartition(":")[2].startswith(job_prefix(run_lock.token)):
                await untag_image(await Engine.connect(timeout), tag)
    except FileNotFoundError:
        # Another process has finished the recovery, and removed the run lock's folder.
        return []
    except DockerlanesError as problem:
        return [unremoved_jobs(run_lock, problem)]
    return stuck
