"""The steps of `clean`, in the order in which things depend on each other."""

from contextlib import suppress

from dockerlanes.cleaning.chore import Chore
from dockerlanes.cleaning.files import clean_files
from dockerlanes.cleaning.resources import clean_resources
from dockerlanes.engine.client import Engine
from dockerlanes.errors import DockerlanesError
from dockerlanes.execution.clustered import sweep_namespace
from dockerlanes.execution.recovery import recover
from dockerlanes.registry.settings import Options
from dockerlanes.store.claims import claims, live_claims


async def clean_up(chore: Chore, options: Options) -> None:
    engine_timeout = options.engine_timeout
    store, engine, absence = chore.store, None, None
    try:
        engine = await Engine.connect(engine_timeout)
    except DockerlanesError as problem:
        absence = problem
    for claim in claims(store):
        if claim.is_dead():
            what = f"what the dead run {claim.run_folder.resolve().name} left"
            stuck = [] if chore.dry_run else await recover(claim, engine, engine_timeout, chore.warn)
            chore.settle(what, "; ".join(stuck))
    if engine:
        idle = not live_claims(store)
        try:
            await clean_resources(chore, engine)
        except DockerlanesError as problem:
            chore.stuck.append(f"what is in Docker: {problem}")
        if idle and not chore.stuck and not chore.dry_run:
            with suppress(FileNotFoundError):
                store.kept_mark.unlink()
    elif store.kept_mark.exists() or ((chore.builds or chore.caches) and store.docker_mark.exists()):
        chore.stuck.append(f"what is in Docker: {absence}")
    elif store.docker_mark.exists():
        chore.warn(f"Docker was not checked: {absence}")
    await _clean_cluster(chore, options)
    clean_files(chore)


async def _clean_cluster(chore: Chore, options: Options) -> None:
    if chore.dry_run:
        if options.runner == "kubernetes":
            chore.warn("the Jobs of dead runs in the cluster would go too, and are not listed")
        return
    try:
        chore.stuck += await sweep_namespace(options, chore.warn)
    except DockerlanesError as problem:
        chore.stuck.append(f"what is in the cluster: {problem}")
