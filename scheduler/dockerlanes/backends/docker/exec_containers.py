"""Finds the containers that `exec` can enter: those of this checkout's lanes that are running, up or kept."""

from dataclasses import dataclass
from pathlib import Path

from dockerlanes.backends.docker import ownership
from dockerlanes.backends.docker.compose.service_logs import service_of
from dockerlanes.clients.docker import sweep
from dockerlanes.clients.docker.client import Engine
from dockerlanes.clients.docker.containers import Container
from dockerlanes.store.run_lock import LANE_LABEL, LOCK_LABEL, OWNER_LABEL, UP_RECORD, checkout, machine


@dataclass(frozen=True)
class LaneContainer:
    name: str
    lane: str
    # None for the lane's own container.
    service: str | None
    up: bool
    kept: bool


async def lane_containers(engine: Engine, root: Path) -> list[LaneContainer]:
    """List those of running lanes, then those that are up, then the kept ones; the newest of each first."""
    found = []
    for each in await sweep.labelled(engine, LANE_LABEL, ["container"]):
        labels = each.labels
        if not labels.get(OWNER_LABEL, "").startswith(f"{machine()}:{checkout(root)}:"):
            continue
        if ownership.is_of_script(labels) or labels.get(ownership.COMPOSE_ONE_OFF_LABEL) == "True":
            continue
        name = each.name.replace(sweep.KEPT_PREFIX, "dockerlanes-", 1)
        composed = ownership.COMPOSE_ONE_OFF_LABEL in labels
        service = service_of(each) if composed else name.removeprefix(str(each.job))[1:] or None
        up = (Path(labels[LOCK_LABEL]).parent / UP_RECORD).exists()
        found.append(LaneContainer(each.name, labels[LANE_LABEL], service, up, each.kept))
    return sorted(found, key=lambda each: (each.kept, each.up))


async def is_running(engine: Engine, container: LaneContainer) -> bool:
    return bool((await Container(engine, container.name).state())["Running"])
