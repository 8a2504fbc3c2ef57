"""Clears up after a run: by the run itself as it ends, or once it is dead by its watchdog, the next run or `clean`.

Every step may be repeated, and several processes may take the same steps at once.
"""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from dockerlanes.errors import DockerlanesError
from dockerlanes.execution.clustered import clear_dead_run
from dockerlanes.execution.lending import LEDGER
from dockerlanes.reports.files import WRITTEN_LAST, write_results
from dockerlanes.runners import marks, shim
from dockerlanes.runners.activity import job_prefix
from dockerlanes.store.claims import OWNER_LABEL, Claim, claims
from dockerlanes.store.events import RunEnded
from dockerlanes.store.journal import JOURNAL, replay
from dockerlanes.store.layout import Store, locked, remove_drafts, remove_tree
from dockerlanes.store.runs import SUMMARY, read_run

if TYPE_CHECKING:
    from dockerlanes.engine.client import Engine
    from dockerlanes.engine.sweep import Resource

Warn = Callable[[str], None]
_GRACE_SECONDS = 1.0


async def end_processes(claim: Claim) -> list[str]:
    return [f"process {pid}" for pid in await marks.end(marks.marks_of_run(claim.token), _GRACE_SECONDS)]


async def clear_docker(
    claim: Claim, engine: "Engine | None", timeout: float, *, long_dead: bool = False
) -> list[str]:
    """Returns what could not be removed."""
    from dockerlanes.builds.catalog import repository_prefix
    from dockerlanes.engine import images, sweep
    from dockerlanes.engine.client import Engine
    from dockerlanes.runners import owned
    from dockerlanes.runners.reclaim import reclaim

    stuck: list[str] = []
    try:
        engine = engine or await Engine.connect(timeout)
        if long_dead:
            await owned.disown_restarted_projects(engine, claim)
        # A network that was in use by a container that came late goes in the second round.
        for _ in range(2):
            found = await owned.of_run(engine, claim)
            resources = sweep.without_kept(found)
            with suppress(OSError):
                claim.store.docker_mark.touch()
                if len(resources) < len(found):
                    claim.store.kept_mark.touch()
            stuck = await sweep.remove(engine, resources)
            if not resources:
                break
        await owned.untag_project_images(engine, job_prefix(claim.token))
        # Those of images that were still being built.
        for tag in await images.list_tags(engine, repository_prefix(claim.store.root)):
            if f":{job_prefix(claim.token)}" in tag:
                await images.untag_image(engine, tag)
        await reclaim(engine, [claim.folder, claim.private.resolve()], claim.labels(""))
    except DockerlanesError as problem:
        return [*stuck, unreachable(claim, problem)]
    return stuck


def unreachable(claim: Claim, problem: object) -> str:
    return f"whatever has the label {OWNER_LABEL}={claim.owner}: {problem}"


def discard(claim: Claim, *, retry_later: bool = False) -> list[str]:
    """Removes the run's private files, and its claim unless something is left. Returns what could not be removed."""
    private = claim.private.resolve()
    folders = [private] if private.name.startswith(job_prefix(claim.token)) else []
    if not retry_later:
        folders += [each for each in claim.folder.glob("*") if each != claim.lock]
    stuck = [folder for folder in folders if not remove_tree(folder)]
    # The lock goes last, since it is the proof of death.
    if not stuck and not retry_later and not remove_tree(claim.folder):
        stuck.append(claim.folder)
    return [f"folder {folder}" for folder in stuck]


async def recover(
    claim: Claim, engine: "Engine | None", timeout: float, warn: Warn, *, died_at: datetime | None = None
) -> list[str]:
    """Removes all that a dead run left and gives it a summary. Returns what could not be removed."""
    # A checkout may be wiped under a run, and then nothing says what the run used.
    used_docker = shim.may_have_used_docker(claim) or not claim.lock.exists()
    stuck = await end_processes(claim)
    # First, since a hung engine must not hold up `rerun`.
    _write_summary(claim, died_at, warn)
    strays = set(Path(tempfile.gettempdir()).glob(f"{job_prefix(claim.token)}*"))
    async with anyio.create_task_group() as tasks:
        for private in {claim.private.resolve(), *strays}:
            if (private / LEDGER).is_dir():
                from dockerlanes.credentials.broker import release_orphans

                tasks.start_soon(anyio.to_thread.run_sync, release_orphans, private / LEDGER)
        if used_docker:
            stuck += await clear_docker(claim, engine, timeout, long_dead=not died_at)
        stuck += await clear_dead_run(claim, timeout)
    stuck += [f"folder {folder}" for folder in strays if not remove_tree(folder)]
    return stuck + discard(claim, retry_later=bool(stuck))


def _write_summary(claim: Claim, died_at: datetime | None, warn: Warn) -> None:
    folder = claim.run_folder.resolve()
    if not (folder / JOURNAL).exists():
        return
    try:
        with locked(folder / JOURNAL):
            remove_drafts(folder)
            if (folder / SUMMARY).exists():
                # It may have died between one result file and the next.
                if not (folder / WRITTEN_LAST).exists():
                    write_results(folder, read_run(folder, warn).summary)
            elif record := replay(folder, warn):
                if not record.end:
                    at = died_at or _last_sign_of_life(folder)
                    record.apply(RunEnded(at=at, status="interrupted", reason="the scheduler died"))
                write_results(folder, record.close())
            elif not (folder / JOURNAL).stat().st_size:
                # It died before its first event, so it is no run.
                (folder / JOURNAL).unlink()
    except (DockerlanesError, OSError) as problem:
        warn(f"cannot complete the results of {folder}: {problem}")


def _last_sign_of_life(folder: Path) -> datetime:
    written = [file.stat().st_mtime for file in (folder / JOURNAL, *folder.glob("*.log"))]
    return datetime.fromtimestamp(max(written), UTC)


async def left_by_dead_runs(engine: "Engine") -> list["Resource"]:
    """From any checkout on this machine, kept ones too."""
    from dockerlanes.runners import owned

    dead = {each.labels.get(OWNER_LABEL) for each in await owned.of_dead_runs(engine)}
    # A run may have kept a container and ended since that list was made. A dead run changes nothing more.
    return (
        [each for each in await owned.of_dead_runs(engine) if each.labels.get(OWNER_LABEL) in dead]
        if dead
        else []
    )


async def sweep_dead_runs(store: Store, engine: "Engine | None", timeout: float, warn: Warn) -> list[str]:
    """This checkout's dead runs, and with an engine what any dead run of this machine has in it."""
    stuck = []
    for claim in claims(store):
        if claim.is_dead():
            stuck += await recover(claim, engine, timeout, warn)
    if engine:
        from dockerlanes.engine import sweep

        if resources := sweep.without_kept(await left_by_dead_runs(engine)):
            warn(f"removing what dead runs left: {', '.join(map(str, resources))}")
            stuck += await sweep.remove(engine, resources)
    return list(dict.fromkeys(stuck))
