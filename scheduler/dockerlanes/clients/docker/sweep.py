"""Finds and removes containers, networks and volumes by who owns them."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import anyio

from dockerlanes.clients.docker.client import Engine
from dockerlanes.clients.docker.containers import remove_container
from dockerlanes.clients.docker.images import remove_volume
from dockerlanes.clients.docker.networks import remove_network
from dockerlanes.store.run_lock import JOB_LABEL
from dockerlanes.util.errors import EngineError

Kind = Literal["container", "network", "volume"]
KINDS: tuple[Kind, ...] = ("container", "network", "volume")
COMPOSE_PROJECT_LABEL = "com.docker.compose.project"
# Labels cannot change, so `--keep` shows in a container's name.
KEPT_PREFIX = "dockerlanes-kept-"
_AT_ONCE = 32
_REMOVERS: dict[Kind, Callable[[Engine, str], Awaitable[None]]] = {
    "container": remove_container,
    "network": remove_network,
    "volume": remove_volume,
}


@dataclass(frozen=True)
class Resource:
    kind: Kind
    id: str
    name: str
    labels: Mapping[str, str]
    image: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def kept(self) -> bool:
        return self.kind == "container" and self.name.startswith(KEPT_PREFIX)

    @property
    def job(self) -> str | None:
        """The attempt or build that it belongs to. A Compose project is named after its job."""
        return self.labels.get(JOB_LABEL) or self.labels.get(COMPOSE_PROJECT_LABEL)


async def labelled(engine: Engine, label: str, kinds: Sequence[Kind] = KINDS) -> list[Resource]:
    """List what carries a label, given as KEY or KEY=VALUE."""
    # An empty filter would match everything.
    assert label.partition("=")[0]
    api, filters = engine.api, {"label": label}
    found: list[Resource] = []
    if "container" in kinds:
        for each in await engine.call(
            "list its containers", lambda: api.containers(all=True, filters=filters)
        ):
            name = min(each.get("Names") or [each["Id"]], key=lambda name: name.count("/")).lstrip("/")
            found.append(Resource("container", each["Id"], name, each["Labels"], each.get("ImageID", "")))
    if "network" in kinds:
        networks = await engine.call("list its networks", lambda: api.networks(filters=filters))
        found += [Resource("network", each["Id"], each["Name"], each["Labels"]) for each in networks]
    if "volume" in kinds:
        listing = await engine.call("list its volumes", lambda: api.volumes(filters=filters))
        volumes = listing["Volumes"] or ()
        found += [Resource("volume", each["Name"], each["Name"], each["Labels"]) for each in volumes]
    return found


async def labels_of(engine: Engine, kind: str, name: str) -> dict[str, str] | None:
    """Return the labels of the one among the `networks` or `volumes` that has this name, or else None."""
    inspect = engine.api.inspect_network if kind == "networks" else engine.api.inspect_volume
    found = await engine.call_unless({404}, f"inspect {name}", lambda: inspect(name))
    # The engine also finds a network by the start of its id, and "db" can be that.
    return dict(found["Labels"] or {}) if found and found["Name"] == name else None


def without_kept(resources: Sequence[Resource]) -> list[Resource]:
    kept = {each.job for each in resources if each.kept}
    return [each for each in resources if each.job not in kept]


async def keep(engine: Engine, container: Resource) -> str:
    """Rename a container so that it and its job's networks and volumes are kept. Return the new name."""
    name = KEPT_PREFIX + container.name.removeprefix("dockerlanes-")

    def rename() -> None:
        # A try whose answer was lost may have done it.
        if engine.api.inspect_container(container.id)["Name"].lstrip("/") != name:
            engine.api.rename(container.id, name)

    await engine.call("rename a container", rename)
    return name


async def remove(engine: Engine, resources: Iterable[Resource]) -> list[str]:
    """Remove them all. Return what could not be removed, with the reason."""
    unique = list({(each.kind, each.id): each for each in resources}.values())
    stuck: list[str] = []
    limiter = anyio.CapacityLimiter(_AT_ONCE)

    async def remove_one(resource: Resource) -> None:
        try:
            async with limiter:
                await _REMOVERS[resource.kind](engine, resource.id)
        except EngineError as error:
            stuck.append(f"{resource}: {error}")

    # Containers hold on to networks and volumes.
    for containers in (True, False):
        async with anyio.create_task_group() as tasks:
            for resource in unique:
                if (resource.kind == "container") == containers:
                    tasks.start_soon(remove_one, resource)
    return stuck
