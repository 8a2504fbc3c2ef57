"""What a run, or one of its jobs, has in Docker."""

from collections.abc import Collection, Sequence
from datetime import datetime

from dockerlanes.engine import sweep
from dockerlanes.engine.client import Engine
from dockerlanes.engine.containers import Container
from dockerlanes.engine.images import inspect_image, list_tags, untag_image
from dockerlanes.runners import shim
from dockerlanes.runners.activity import job_prefix
from dockerlanes.store.claims import JOB_LABEL, OWNER_LABEL, Claim, owner_is_dead

COMPOSE_ONE_OFF_LABEL = "com.docker.compose.oneoff"
# How long after a run's last output a container of its own may still have started.
_START_SECONDS = 30


async def of_job(engine: Engine, key: str, adopted: Collection[str]) -> list[sweep.Resource]:
    """`adopted` are the Compose projects that its scripts started under names of their own."""
    found = await sweep.labelled(engine, f"{JOB_LABEL}={key}")
    for project in (key, *adopted):
        found += [each for each in await of_project(engine, project) if JOB_LABEL not in each.labels]
    return found


async def of_project(
    engine: Engine, project: str, kinds: Sequence[sweep.Kind] = sweep.KINDS
) -> list[sweep.Resource]:
    return _made_by_compose(await sweep.labelled(engine, f"{sweep.COMPOSE_PROJECT_LABEL}={project}", kinds))


async def of_run(
    engine: Engine, claim: Claim, kinds: Sequence[sweep.Kind] = sweep.KINDS
) -> list[sweep.Resource]:
    own = await sweep.labelled(engine, f"{OWNER_LABEL}={claim.owner}", kinds)
    composed = _made_by_compose(await sweep.labelled(engine, sweep.COMPOSE_PROJECT_LABEL, kinds))
    prefix, adopted = job_prefix(claim.token), shim.adoptions(claim)
    return own + [
        each
        for each in composed
        if OWNER_LABEL not in each.labels and (str(each.job).startswith(prefix) or each.job in adopted)
    ]


def _made_by_compose(resources: list[sweep.Resource]) -> list[sweep.Resource]:
    """An image that Compose built hands the project's label on to anyone's containers."""
    return [each for each in resources if each.kind != "container" or COMPOSE_ONE_OFF_LABEL in each.labels]


async def untag_project_images(engine: Engine, *prefixes: str) -> None:
    """Compose names the images that it builds after the project, so those of attempts would pile up."""
    for prefix in prefixes:
        for tag in await list_tags(engine, prefix):
            await untag_image(engine, tag)


async def disown_restarted_projects(engine: Engine, claim: Claim) -> None:
    """Long after a run died, a Compose project that it had adopted may have become someone's own."""
    for project, record in shim.adoptions(claim).items():
        signs_of_life = [record, *claim.run_folder.glob("*.log")]
        last_alive = max(path.stat().st_mtime for path in signs_of_life)
        for container in await of_project(engine, project, ("container",)):
            state = await Container(engine, container.id).state()
            if datetime.fromisoformat(state["StartedAt"]).timestamp() > last_alive + _START_SECONDS:
                record.unlink(missing_ok=True)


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
