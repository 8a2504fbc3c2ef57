"""The steps of `clean`, in the order in which things depend on each other, and those of them that are in Docker."""

from contextlib import nullcontext
from pathlib import Path

from dockerlanes.backends.activity import job_prefix
from dockerlanes.backends.built import repository_prefix
from dockerlanes.backends.connections import platform_of
from dockerlanes.backends.docker import ownership
from dockerlanes.backends.docker.caches import cache_prefix
from dockerlanes.backends.stray_folders import remove_orphaned_folders
from dockerlanes.cleanup.clean_files import clean_files, current_builds
from dockerlanes.cleanup.clean_request import CleanRequest
from dockerlanes.cleanup.down import take_down
from dockerlanes.cleanup.recovery import recover
from dockerlanes.clients.docker import sweep
from dockerlanes.clients.docker.client import Engine
from dockerlanes.clients.docker.images import list_tags, untag_image
from dockerlanes.registry.settings import Options
from dockerlanes.store.checkouts import removed_checkouts
from dockerlanes.store.layout import locked, remove_tree
from dockerlanes.store.run_lock import (
    LOCK_LABEL,
    OWNER_LABEL,
    PROJECT_LABEL,
    RunLock,
    checkout,
    in_use,
    live_run_locks,
    run_locks,
)
from dockerlanes.store.up_lanes import up_lanes
from dockerlanes.util.errors import DockerlanesError


async def clean_up(request: CleanRequest, options: Options) -> None:
    engine_timeout = options.engine_timeout
    store, engine, engine_problem = request.store, None, None
    try:
        engine = await Engine.connect(engine_timeout)
    except DockerlanesError as problem:
        engine_problem = problem
    for name, up in up_lanes(store).items():
        stuck = [str(engine_problem)] if engine_problem else []
        if engine and not request.dry_run:
            stuck = await take_down(up, engine, request.warn)
        request.record(f"what is up of {name}", "; ".join(stuck))
    for run_lock in run_locks(store):
        if run_lock.is_dead():
            what = f"what the dead run {run_lock.run_folder.resolve().name} left"
            stuck = [] if request.dry_run else await recover(run_lock, engine, engine_timeout, request.warn)
            request.record(what, "; ".join(stuck))
    if engine:
        idle = not live_run_locks(store)
        try:
            await _clean_docker(request, engine)
        except DockerlanesError as problem:
            request.stuck.append(f"what is in Docker: {problem}")
        if idle and not request.stuck and not request.dry_run:
            store.kept_marker.unlink(missing_ok=True)
    elif store.kept_marker.exists() or ((request.builds or request.caches) and store.docker_marker.exists()):
        request.stuck.append(f"what is in Docker: {engine_problem}")
    elif store.docker_marker.exists():
        request.warn(f"Docker was not checked: {engine_problem}")
    try:
        request.stuck += await platform_of(options).sweep_dead_runs(request.warn, dry_run=request.dry_run)
    except DockerlanesError as problem:
        request.stuck.append(f"what is in the cluster: {problem}")
    clean_files(request)


async def _clean_docker(request: CleanRequest, engine: Engine) -> None:
    store, left = request.store, await _leftovers(request, engine)
    await _remove(request, engine, left)
    if not request.dry_run:
        remove_orphaned_folders(store, (each.labels for each in left if OWNER_LABEL in each.labels))
    await _clean_removed_checkouts(request, engine)
    if not (request.builds or request.caches):
        return
    with locked(store.pruning) if store.folder.is_dir() else nullcontext():
        spared = in_use(store)
        if request.caches:
            volumes = await sweep.labelled(engine, f"{PROJECT_LABEL}={checkout(store.root)}", ["volume"])
            await _remove(request, engine, [each for each in volumes if each.name not in spared])
        if request.builds:
            spared |= set() if request.everything else current_builds(store)
            await _clean_images(request, engine, store.root, spared)


async def _clean_removed_checkouts(request: CleanRequest, engine: Engine) -> None:
    """Remove their images and caches. A volume that `mounts` created has the user's name, and may still be used."""
    for root, entry in removed_checkouts(request.store.root).items():
        stuck = len(request.stuck)
        volumes = await sweep.labelled(engine, f"{PROJECT_LABEL}={checkout(root)}", ["volume"])
        await _remove(request, engine, [each for each in volumes if each.name.startswith(cache_prefix(root))])
        await _clean_images(request, engine, root, set())
        if not request.dry_run and len(request.stuck) == stuck:
            remove_tree(entry)


async def _leftovers(request: CleanRequest, engine: Engine) -> list[sweep.Resource]:
    """List what this machine's dead runs left, except what `--keep` kept for another checkout that exists."""
    store = request.store
    dead = await ownership.of_dead_runs(engine)
    found = sweep.without_kept(dead)
    found += [each for each in dead if not Path(each.labels.get(LOCK_LABEL, "")).parent.parent.exists()]
    # After a restart of the machine no process id proves a death, but a checkout knows its own live runs.
    kept = [each for each in await sweep.labelled(engine, OWNER_LABEL, ["container"]) if each.kept]
    jobs = {each.job for each in kept}
    live = {run_lock.owner for run_lock in live_run_locks(store)}
    for owner in {each.labels[OWNER_LABEL] for each in kept} - live:
        run_lock = RunLock(store, f"{checkout(store.root)}-{owner.rpartition(':')[2]}")
        if run_lock.owner == owner:
            found += [each for each in await ownership.of_run(engine, run_lock) if each.job in jobs]
    return list({(each.kind, each.id): each for each in found}.values())


async def _remove(request: CleanRequest, engine: Engine, resources: list[sweep.Resource]) -> None:
    stuck = [] if request.dry_run else await sweep.remove(engine, resources)
    request.stuck += stuck
    for resource in resources:
        if not any(each.startswith(f"{resource}:") for each in stuck):
            request.record(resource)


async def _clean_images(request: CleanRequest, engine: Engine, root: Path, spared: set[str]) -> None:
    prefix = repository_prefix(root)
    tags = await list_tags(engine, prefix)
    drafts = tuple(job_prefix(run_lock.token) for run_lock in live_run_locks(request.store))
    unwanted = [tag for tag in tags if tag not in spared and not tag.rpartition(":")[2].startswith(drafts)]
    for tag in () if request.dry_run else unwanted:
        await untag_image(engine, tag)
    left = [] if request.dry_run else await list_tags(engine, prefix)
    for tag in unwanted:
        request.record(f"image {tag}", "a container uses it" if tag in left else None)
