"""Finds what a run, or one of its jobs, has in Docker."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from dockerlanes.backends.activity import job_prefix
from dockerlanes.backends.docker import unlabelled_resources
from dockerlanes.clients.docker import sweep
from dockerlanes.clients.docker.client import Engine
from dockerlanes.clients.docker.containers import Container
from dockerlanes.clients.docker.events import engine_time
from dockerlanes.clients.docker.images import inspect_image, list_tags, untag_image
from dockerlanes.store.run_lock import JOB_LABEL, OWNER_LABEL, RunLock, is_abandoned, owner_is_dead

COMPOSE_ONE_OFF_LABEL = "com.docker.compose.oneoff"
# On what the proxy labelled, as opposed to a lane's own container and services.
SCRIPT_LABEL = "dockerlanes.script"
# On what a job created in a Compose project that it named itself, and that others may join.
CREATOR_LABEL = "dockerlanes.creator"
# How long after a run's last output a container of its own may still have started.
_START_SECONDS = 30


def is_of_script(labels: Mapping[str, str]) -> bool:
    """Tell whether one of a job's containers was started by a host command."""
    return SCRIPT_LABEL in labels or OWNER_LABEL not in labels


async def of_job(
    engine: Engine, key: str, notes: unlabelled_resources.Notes, kinds: Sequence[sweep.Kind] = sweep.KINDS
) -> list[sweep.Resource]:
    found = await sweep.labelled(engine, f"{JOB_LABEL}={key}", kinds)
    found += [each for each in await of_project(engine, key, kinds) if JOB_LABEL not in each.labels]
    for project in notes.read("projects"):
        found += _share_of(await of_project(engine, project, kinds), key.__eq__)
    return await without_inherited(engine, found) if notes.has("images") else found


def _share_of(project: list[sweep.Resource], is_ours: Callable[[str], bool]) -> list[sweep.Resource]:
    """Pick our containers of a shared project. Its networks and volumes go with the last container."""
    containers = [each for each in project if each.kind == "container"]
    ours = [each for each in containers if is_ours(each.labels.get(CREATOR_LABEL, ""))]
    return ours if ours != containers else [each for each in project if CREATOR_LABEL in each.labels]


async def of_inner_runs(engine: Engine, owners: Iterable[str]) -> list[sweep.Resource]:
    """List what runs inside a job left, as when they were killed with it and their watchdogs too."""
    found = [each for owner in owners for each in await sweep.labelled(engine, f"{OWNER_LABEL}={owner}")]
    return [each for each in sweep.without_kept(found) if owner_is_dead(each.labels)]


async def remove_unused_volumes(engine: Engine, names: Iterable[str]) -> None:
    """Remove the volumes, except those that a container still uses and so has taken over."""
    for name in names:
        await engine.call_unless({404, 409}, "remove a volume", partial(engine.api.remove_volume, name))


async def of_project(
    engine: Engine, project: str, kinds: Sequence[sweep.Kind] = sweep.KINDS
) -> list[sweep.Resource]:
    return _made_by_compose(await sweep.labelled(engine, f"{sweep.COMPOSE_PROJECT_LABEL}={project}", kinds))


async def of_run(
    engine: Engine, run_lock: RunLock, kinds: Sequence[sweep.Kind] = sweep.KINDS
) -> list[sweep.Resource]:
    own = await sweep.labelled(engine, f"{OWNER_LABEL}={run_lock.owner}", kinds)
    composed = _made_by_compose(await sweep.labelled(engine, sweep.COMPOSE_PROJECT_LABEL, kinds))
    prefix, adopted = job_prefix(run_lock.token), unlabelled_resources.of_run(run_lock, "projects")
    own += [each for each in composed if OWNER_LABEL not in each.labels and str(each.job).startswith(prefix)]
    for project in adopted:
        own += _share_of(
            [each for each in composed if each.job == project], lambda job: job.startswith(prefix)
        )
    return own


def _made_by_compose(resources: list[sweep.Resource]) -> list[sweep.Resource]:
    """Drop the containers that have a project's label only because Compose built their image."""
    return [each for each in resources if each.kind != "container" or COMPOSE_ONE_OFF_LABEL in each.labels]


async def untag_project_images(engine: Engine, *prefixes: str) -> None:
    """Remove the tags that Compose named after attempts' projects, which would otherwise pile up."""
    for prefix in prefixes:
        for tag in await list_tags(engine, prefix):
            await untag_image(engine, tag)


async def disown_restarted_projects(engine: Engine, run_lock: RunLock) -> None:
    """Forget a dead run's Compose projects that someone has started again since."""
    for project, record in unlabelled_resources.of_run(run_lock, "projects").items():
        signs_of_life = [record, *run_lock.run_folder.glob("*.log")]
        last_alive = max(path.stat().st_mtime for path in signs_of_life)
        for container in await of_project(engine, project, ("container",)):
            state = await Container(engine, container.id).state()
            if engine_time(state["StartedAt"]) > last_alive + _START_SECONDS:
                record.unlink(missing_ok=True)


async def of_dead_runs(engine: Engine) -> list[sweep.Resource]:
    """List what dead runs of any checkout on this machine left, including what `--keep` kept."""
    owned = await sweep.labelled(engine, OWNER_LABEL)
    dead = {each.labels[OWNER_LABEL] for each in owned if is_abandoned(each.labels)}
    # A run may have kept a container and ended since that list was made. A dead run changes nothing more.
    found = await sweep.labelled(engine, OWNER_LABEL) if dead else []
    left = [each for each in found if each.labels[OWNER_LABEL] in dead and is_abandoned(each.labels)]
    return await without_taken_over(engine, await without_inherited(engine, left))


async def without_taken_over(engine: Engine, resources: list[sweep.Resource]) -> list[sweep.Resource]:
    """Drop the networks and volumes that another's container has joined. A later sweep takes such a network."""
    if not any(map(_may_be_taken_over, resources)):
        return resources
    ours = {each.id for each in resources}
    containers = await engine.call("list its containers", partial(engine.api.containers, all=True))
    others = [each for each in containers if each["Id"] not in ours]
    busy = {("volume", mount.get("Name")) for each in others for mount in each.get("Mounts") or ()}
    busy |= {
        ("network", each["HostConfig"].get("NetworkMode"))
        for each in others
        if each["State"] not in ("created", "exited", "dead")
    }
    return [
        each
        for each in resources
        if not _may_be_taken_over(each) or busy.isdisjoint([(each.kind, each.id), (each.kind, each.name)])
    ]


def _may_be_taken_over(resource: sweep.Resource) -> bool:
    """Tell whether it is a network that a script made, or a volume whose name a Compose file fixes."""
    if resource.kind == "volume" and (project := resource.labels.get(sweep.COMPOSE_PROJECT_LABEL)):
        return not resource.name.startswith(f"{project}_")
    return resource.kind == "network" and SCRIPT_LABEL in resource.labels


async def without_inherited(engine: Engine, resources: list[sweep.Resource]) -> list[sweep.Resource]:
    """Drop the containers that have our labels only because their image was committed from a lane's."""

    def ours(labels: Mapping[str, str]) -> tuple[str | None, str | None]:
        return labels.get(JOB_LABEL), labels.get(SCRIPT_LABEL)

    inherited = {}
    for name in {each.image for each in resources if each.image and JOB_LABEL in each.labels}:
        if image := await inspect_image(engine, name):
            inherited[name] = ours(image["Config"].get("Labels") or {})
    return [each for each in resources if inherited.get(each.image) != ours(each.labels)]
