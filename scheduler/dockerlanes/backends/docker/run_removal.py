"""Removes what a whole run has left in Docker, at its end or death. Each function returns what could not be removed."""

from contextlib import suppress

import anyio

from dockerlanes.backends.activity import job_prefix
from dockerlanes.backends.built import repository_prefix
from dockerlanes.backends.docker import ownership, unlabelled_resources
from dockerlanes.backends.docker.chown import reclaim
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.clients.docker import images, sweep
from dockerlanes.clients.docker.client import Engine
from dockerlanes.store.run_lock import OWNER_LABEL, RunLock
from dockerlanes.util.errors import DockerlanesError, RefusedError


async def remove_in_time(run: RunEnvironment, engine: Engine | None) -> list[str]:
    """Remove a live run's leftovers, until `cleanup-timeout` passes or the third signal comes."""
    with run.abort_cleanup.scope(), anyio.move_on_after(run.options.cleanup_timeout):
        return await remove_all(run.run_lock, engine, run.options.engine_timeout)
    return [_unremoved(run.run_lock, "the cleanup did not finish")]


async def remove_all(
    run_lock: RunLock, engine: Engine | None, timeout: float, *, long_dead: bool = False
) -> list[str]:
    stuck: list[str] = []
    try:
        engine = engine or await Engine.connect(timeout)
        if long_dead:
            await ownership.disown_restarted_projects(engine, run_lock)
        # A network that a late container was using goes in the second round.
        for _ in range(2):
            found = await ownership.without_inherited(engine, await ownership.of_run(engine, run_lock))
            found += await ownership.of_inner_runs(engine, unlabelled_resources.of_run(run_lock, "owners"))
            resources = sweep.without_kept(found)
            with suppress(OSError):
                run_lock.store.docker_marker.touch()
                if len(resources) < len(found):
                    run_lock.store.kept_marker.touch()
            stuck = await sweep.remove(engine, await ownership.without_taken_over(engine, resources))
            if not resources:
                break
        await ownership.remove_unused_volumes(engine, unlabelled_resources.of_run(run_lock, "volumes"))
        await ownership.untag_project_images(engine, job_prefix(run_lock.token))
        # The run's own tags: of referenced images, and of those that were still being built.
        for tag in await images.list_tags(engine, repository_prefix(run_lock.store.root)):
            if f":{job_prefix(run_lock.token)}" in tag:
                try:
                    await images.untag_image(engine, tag)
                except RefusedError as problem:
                    stuck.append(f"image {tag}: {problem}")
        await reclaim(engine, [run_lock.folder, run_lock.private.resolve()], run_lock.labels(""))
    except DockerlanesError as problem:
        return [*stuck, _unremoved(run_lock, problem)]
    return stuck


def _unremoved(run_lock: RunLock, problem: object) -> str:
    return f"whatever has the label {OWNER_LABEL}={run_lock.owner}: {problem}"
