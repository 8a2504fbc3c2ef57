"""Removes what this project has in Docker."""

from contextlib import nullcontext
from pathlib import Path

from dockerlanes.builds.catalog import repository_prefix
from dockerlanes.cleaning.chore import Chore
from dockerlanes.cleaning.files import current_builds
from dockerlanes.engine import sweep
from dockerlanes.engine.client import Engine
from dockerlanes.engine.images import list_tags, untag_image
from dockerlanes.execution.recovery import left_by_dead_runs
from dockerlanes.runners import owned
from dockerlanes.runners.activity import job_prefix
from dockerlanes.store.claims import (
    LOCK_LABEL,
    OWNER_LABEL,
    PROJECT_LABEL,
    Claim,
    checkout,
    in_use,
    live_claims,
)
from dockerlanes.store.layout import locked


async def clean_resources(chore: Chore, engine: Engine) -> None:
    await _remove(chore, engine, await _leftovers(chore, engine))
    store = chore.store
    if not (chore.builds or chore.caches):
        return
    with locked(store.pruning) if store.folder.is_dir() else nullcontext():
        spared = in_use(store)
        if chore.caches:
            volumes = await sweep.labelled(engine, f"{PROJECT_LABEL}={checkout(store.root)}", ["volume"])
            await _remove(chore, engine, [each for each in volumes if each.name not in spared])
        if chore.builds:
            await _clean_images(
                chore, engine, spared | (set() if chore.everything else current_builds(store))
            )


async def _leftovers(chore: Chore, engine: Engine) -> list[sweep.Resource]:
    """Of any dead run on this machine. What `--keep` left in another checkout stays while that checkout does."""
    store = chore.store
    dead = await left_by_dead_runs(engine)
    found = sweep.without_kept(dead)
    found += [each for each in dead if not Path(each.labels.get(LOCK_LABEL, "")).parent.parent.exists()]
    # After a restart of the machine no process id proves a death, but a checkout knows its own live runs.
    kept = [each for each in await sweep.labelled(engine, OWNER_LABEL, ["container"]) if each.kept]
    jobs = {each.job for each in kept}
    for owner in {each.labels[OWNER_LABEL] for each in kept} - {claim.owner for claim in live_claims(store)}:
        claim = Claim(store, f"{checkout(store.root)}-{owner.rpartition(':')[2]}")
        if claim.owner == owner:
            found += [each for each in await owned.of_run(engine, claim) if each.job in jobs]
    return list({(each.kind, each.id): each for each in found}.values())


async def _remove(chore: Chore, engine: Engine, resources: list[sweep.Resource]) -> None:
    stuck = [] if chore.dry_run else await sweep.remove(engine, resources)
    chore.stuck += stuck
    for resource in resources:
        if not any(each.startswith(f"{resource}:") for each in stuck):
            chore.settle(resource)


async def _clean_images(chore: Chore, engine: Engine, spared: set[str]) -> None:
    prefix = repository_prefix(chore.store.root)
    tags = await list_tags(engine, prefix)
    drafts = tuple(job_prefix(claim.token) for claim in live_claims(chore.store))
    doomed = [tag for tag in tags if tag not in spared and not tag.rpartition(":")[2].startswith(drafts)]
    for tag in () if chore.dry_run else doomed:
        await untag_image(engine, tag)
    left = [] if chore.dry_run else await list_tags(engine, prefix)
    for tag in doomed:
        chore.settle(f"image {tag}", "a container uses it" if tag in left else None)
