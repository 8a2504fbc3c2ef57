"""Clears up after a run: by the run itself as it ends, or once it is dead by its watchdog, the next run or `clean`."""

import fcntl
from collections.abc import Callable
from typing import TYPE_CHECKING

import anyio

from dockerlanes.errors import DockerlanesError, StoreError
from dockerlanes.execution.lending import LEDGER
from dockerlanes.reports.files import write_results
from dockerlanes.runners import marks, shim
from dockerlanes.runners.activity import job_prefix
from dockerlanes.store.claims import Claim, claims
from dockerlanes.store.events import RunEnded
from dockerlanes.store.journal import JOURNAL, replay
from dockerlanes.store.layout import Store, remove_tree
from dockerlanes.store.runs import SUMMARY

if TYPE_CHECKING:
    from dockerlanes.engine.client import Engine

Warn = Callable[[str], None]
_GRACE_SECONDS = 1.0
# A create that was under way when the run died may land after the first sweep.
_LATE_ARRIVAL_SECONDS = 1.0


async def end_processes(claim: Claim) -> list[str]:
    return [f"process {pid}" for pid in await marks.end(marks.marks_of_run(claim.token), _GRACE_SECONDS)]


async def clear_docker(claim: Claim, engine: "Engine") -> list[str]:
    """Returns what could not be removed."""
    from dockerlanes.engine import sweep
    from dockerlanes.runners import owned

    stuck: list[str] = []
    # A network that was in use by a container that came late goes in the second round.
    for _ in range(2):
        if not (resources := sweep.without_kept(await owned.of_run(engine, claim))):
            return []
        stuck = await sweep.remove(engine, resources)
    return stuck


def discard(claim: Claim) -> list[str]:
    """Removes the run's private files and its claim. Returns what could not be removed."""
    folders = [claim.private.resolve()] if claim.private.is_symlink() else []
    ours = [folder for folder in folders if folder.name.startswith(job_prefix(claim.token))]
    return [f"folder {folder}" for folder in [*ours, claim.folder] if not remove_tree(folder)]


async def recover(
    claim: Claim, engine: "Engine | None", timeout: float, warn: Warn, *, wait: bool = False
) -> list[str]:
    """If the run is dead, removes all that it left and gives it a summary. Returns what could not be removed."""
    try:
        lock = claim.lock.open()
    except OSError:
        return []
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return []
        stuck = await end_processes(claim)
        async with anyio.create_task_group() as tasks:
            if (claim.private / LEDGER).is_dir():
                from dockerlanes.credentials.leases import release_orphans

                tasks.start_soon(anyio.to_thread.run_sync, release_orphans, claim.private / LEDGER)
            if shim.may_have_used_docker(claim):
                stuck += await _clear_dead_docker(claim, engine, timeout, settle=wait)
        _write_summary(claim, stuck, warn)
        if not stuck:
            return discard(claim)
        # The claim stays, so that a later run tries again. The credentials need not.
        remove_tree(claim.private.resolve())
        return stuck


async def _clear_dead_docker(
    claim: Claim, engine: "Engine | None", timeout: float, *, settle: bool
) -> list[str]:
    from dockerlanes.builds.catalog import repository_prefix
    from dockerlanes.engine.client import Engine
    from dockerlanes.engine.images import list_tags, untag_image

    try:
        engine = engine or await Engine.connect(timeout)
        stuck = await clear_docker(claim, engine)
        if settle:
            await anyio.sleep(_LATE_ARRIVAL_SECONDS)
            stuck = await clear_docker(claim, engine)
        for tag in await list_tags(engine, repository_prefix(claim.store.root)):
            if f":{job_prefix(claim.token)}" in tag:
                await untag_image(engine, tag)
    except DockerlanesError as problem:
        return [unreachable(claim, problem)]
    return stuck


def unreachable(claim: Claim, problem: DockerlanesError) -> str:
    return f"whatever has the label dockerlanes.owner={claim.owner}: {problem}"


def _write_summary(claim: Claim, leftovers: list[str], warn: Warn) -> None:
    folder = claim.run_folder.resolve()
    if (folder / SUMMARY).exists() or not (folder / JOURNAL).exists():
        return
    if record := replay(folder, warn):
        if not record.end:
            record.apply(RunEnded(status="interrupted", reason="the scheduler died", leftovers=leftovers))
        try:
            write_results(folder, record.summary())
        except StoreError as problem:
            warn(str(problem))


async def sweep_dead_runs(store: Store, engine: "Engine | None", timeout: float, warn: Warn) -> list[str]:
    """This checkout's dead runs, and with an engine what any dead run of this machine has in it."""
    stuck = [each for claim in claims(store) for each in await recover(claim, engine, timeout, warn)]
    if engine:
        from dockerlanes.engine import sweep
        from dockerlanes.runners import owned

        if resources := sweep.without_kept(await owned.of_dead_runs(engine)):
            warn(f"removing what dead runs left: {', '.join(map(str, resources))}")
            stuck += await sweep.remove(engine, resources)
    return stuck
