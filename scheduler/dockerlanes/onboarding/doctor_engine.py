"""`doctor`'s checks of what an engine cannot do for a project: enforce limits, and see this machine's folders."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from dockerlanes.backends.docker import shared_folder
from dockerlanes.clients.docker.client import Engine, Json
from dockerlanes.clients.docker.machine import sees
from dockerlanes.inputs.mounts import mount_source
from dockerlanes.onboarding.findings import Finding
from dockerlanes.registry.lanes import ContainerOptions, Lane
from dockerlanes.registry.models import Registry
from dockerlanes.store.layout import Store
from dockerlanes.store.temporary import temporary_folders
from dockerlanes.util.text import name_list

# Our key, the field of `docker info` that says whether it is enforced, and the cgroup controller.
_LIMITS = (
    ("memory", "MemoryLimit", "memory"),
    ("cpus", "CpuCfsQuota", "cpu"),
    ("pids-limit", "PidsLimit", "pids"),
)
_NAMED = 5


def _containers(lane: Lane) -> list[ContainerOptions]:
    return [lane, *lane.services.values()]


def _needed_by(subject: str, detail: str, remedy: str, lanes: Sequence[Lane]) -> Finding:
    names = f", needed by {name_list([lane.name for lane in lanes], _NAMED)}" if lanes else ""
    return Finding.missing(subject, detail + names, remedy, needed=not all(lane.manual for lane in lanes))


def check_limits(info: Json, lanes: Sequence[Lane]) -> Iterator[Finding]:
    for key, enforced, controller in _LIMITS:
        if info.get(enforced) is False:
            field = key.replace("-", "_")
            users = [lane for lane in lanes if any(getattr(each, field, None) for each in _containers(lane))]
            remedy = (
                f"Give Docker the {controller} cgroup controller (rootless: cgroup v2, delegated by systemd), "
                f"or leave out `{key}`."
            )
            yield _needed_by("engine", f"it cannot enforce `{key}`", remedy, users)


async def check_folders(
    engine: Engine, registry: Registry, lanes: Sequence[Lane], store: Store
) -> list[Finding]:
    sources: dict[str, dict[str, Lane]] = {}
    for lane in lanes:
        for mount in (mount for each in _containers(lane) for mount in each.all_mounts if mount.in_project):
            sources.setdefault(mount_source(registry.root, mount), {})[lane.name] = lane
    remedy = "Share it with the engine (Colima shares only your home), or use `copy` in place of `mounts`."
    found = [
        _needed_by("folders", f"the engine cannot see {source}", remedy, list(users.values()))
        for source, users in sources.items()
        if Path(source).exists() and not await sees(engine, source)
    ]
    if any(not lane.image for lane in lanes):
        for folder, content in ((registry.root, "the project's files"), (store.folder, "$LANE_ARTIFACTS")):
            if folder.exists() and not await sees(engine, folder):
                detail = f"the engine cannot see {folder}, so scripts and Compose cannot mount {content}"
                found.append(Finding("folders", "warning", detail, "Share it with the engine, or move it."))
    if shared_folder.users(registry, lanes) and not await shared_folder.first_seen(
        engine, temporary_folders(store)
    ):
        detail = "the engine sees no temporary folder, so scripts cannot mount a package, a home or $LANE_FILES_LIST"
        found.append(Finding("folders", "warning", detail, shared_folder.REMEDY))
    return found
