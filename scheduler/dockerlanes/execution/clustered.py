"""Clears up after runs in a cluster. A run that used none never loads the Kubernetes client."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from dockerlanes.builds.shipping import PUSH_MARK
from dockerlanes.errors import DockerlanesError
from dockerlanes.registry.settings import Options
from dockerlanes.runners.activity import job_prefix
from dockerlanes.runners.context import RunContext, cluster_mark
from dockerlanes.store.claims import OWNER_LABEL, Claim

if TYPE_CHECKING:
    from dockerlanes.cluster.api import Api


def _unreachable(claim: Claim, problem: DockerlanesError) -> str:
    return f"Jobs with the annotation {OWNER_LABEL}={claim.owner}: {problem}"


async def clear_run(run: RunContext) -> list[str]:
    """Like the others here, it returns what could not be removed."""
    try:
        return await run.open_fleet.close() if run.open_fleet else []
    except DockerlanesError as problem:
        return [_unreachable(run.claim, problem)]


async def clear_dead_run(claim: Claim, timeout: float) -> list[str]:
    if not cluster_mark(claim).exists():
        return []
    try:
        from dockerlanes.cluster import sweep

        stuck = await sweep.clear_marked(claim, cluster_mark(claim), timeout)
        await _untag_pushed(claim, timeout)
    except FileNotFoundError:
        # Another process has finished the job, and removed the claim.
        return []
    except DockerlanesError as problem:
        return [_unreachable(claim, problem)]
    return stuck


async def _untag_pushed(claim: Claim, timeout: float) -> None:
    from dockerlanes.engine.client import Engine
    from dockerlanes.engine.images import untag_image

    for mark in claim.folder.glob(f"{PUSH_MARK}*"):
        if (tag := mark.read_text()).rpartition(":")[2].startswith(job_prefix(claim.token)):
            await untag_image(await Engine.connect(timeout), tag)


async def sweep_namespace(
    options: Options, warn: Callable[[str], None], api: "Api | None" = None
) -> list[str]:
    """Removes the Jobs of this machine's dead runs, even those whose checkout is gone."""
    if options.runner != "kubernetes":
        return []
    from dockerlanes.cluster import sweep
    from dockerlanes.cluster.api import Api

    settings, stuck = options.kubernetes, []
    api = api or await Api.connect(settings.context, settings.namespace, options.engine_timeout)
    for owner in sorted(await sweep.dead_owners(api)):
        warn(f"removing the Jobs that a dead run left: {sweep.selector(owner)}")
        stuck += await sweep.clear(api, owner, options.engine_timeout)
    return stuck
