"""What a run, or one of its jobs, has in Docker."""

from collections.abc import Sequence

from dockerlanes.engine import sweep
from dockerlanes.engine.client import Engine
from dockerlanes.engine.images import inspect_image
from dockerlanes.runners.activity import job_prefix
from dockerlanes.store.claims import JOB_LABEL, OWNER_LABEL, Claim, owner_is_dead


async def of_job(engine: Engine, key: str) -> list[sweep.Resource]:
    own = await sweep.labelled(engine, f"{JOB_LABEL}={key}")
    composed = await sweep.labelled(engine, f"{sweep.COMPOSE_PROJECT_LABEL}={key}")
    return own + [each for each in composed if JOB_LABEL not in each.labels]


async def of_run(
    engine: Engine, claim: Claim, kinds: Sequence[sweep.Kind] = sweep.KINDS
) -> list[sweep.Resource]:
    own = await sweep.labelled(engine, f"{OWNER_LABEL}={claim.owner}", kinds)
    composed = await sweep.labelled(engine, sweep.COMPOSE_PROJECT_LABEL, kinds)
    prefix = job_prefix(claim.token)
    return own + [
        each for each in composed if OWNER_LABEL not in each.labels and str(each.job).startswith(prefix)
    ]


async def of_dead_runs(engine: Engine) -> list[sweep.Resource]:
    """From any checkout on this machine, kept ones too."""
    found = []
    for resource in await sweep.labelled(engine, OWNER_LABEL):
        if owner_is_dead(resource.labels) and not await _only_inherits_labels(engine, resource):
            found.append(resource)
    return found


async def _only_inherits_labels(engine: Engine, resource: sweep.Resource) -> bool:
    """An image committed from a lane's container hands our labels to anyone's containers."""
    image = await inspect_image(engine, resource.image) if resource.image else None
    labels = (image["Config"].get("Labels") or {}) if image else {}
    return labels.get(JOB_LABEL) is not None and labels[JOB_LABEL] == resource.labels.get(JOB_LABEL)
