"""What `snapshot = true` means for a lane: its set-up as a job, and its services once that has run."""

from collections.abc import Iterable, Mapping

from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.registry.variables import REFERENCE

_OF_BUILDS = ("LANE_IMAGE_", "LANE_PACKAGE_")
# The same for every attempt of a lane.
_FIXED = (*_OF_BUILDS, "MATRIX_", "LANE_NAME", "LANE_RUN_ID")


def referenced(lane: Lane) -> set[str]:
    """List the variables that the `env` of a lane's services names."""
    values = (value for service in lane.services.values() for value in service.env.values())
    return {name for value in values for name in REFERENCE.findall(value)}


def depends_on_attempt(lane: Lane) -> str | None:
    """Say why only an attempt can tell which snapshot it needs, if that is so."""
    if lane.prepare:
        return "`prepare` may change the set-up"
    if lane.stage == "final":
        return "earlier lanes may change the set-up"
    if lane.providers and (lane.compose or any(each.secrets for each in lane.services.values())):
        return "the services may get a provider's credential"
    services = lane.services.values()
    if lane.needed_lanes and (
        lane.compose or any(each.needs or each.copy_paths or each.mounts for each in services)
    ):
        return "the lanes that it needs may change the set-up"
    varying = sorted(name for name in referenced(lane) if not name.startswith(_FIXED))
    return f"a service uses ${{{varying[0]}}}" if varying else None


def set_up_uses(registry: Registry, lane: Lane) -> tuple[str, ...]:
    """List the builds that a lane's set-up waits for. Its own image is seldom among them."""
    services = lane.services.values()
    if lane.compose or any(name.startswith(_OF_BUILDS) for name in referenced(lane)):
        return registry.uses(lane)
    names = [name for service in services for name in (service.image, *lane.builds_in(service.needs))]
    if any(service.copy_paths or service.mounts for service in services):
        # A build command may write files that a service reads.
        names += [name for name in registry.uses(lane) if registry.built_by_commands([name])]
    return tuple(dict.fromkeys(names))


def snapshot_jobs(registry: Registry, lanes: Iterable[Lane]) -> dict[str, list[Lane]]:
    """Group the lanes that are set up alike. A group is named after the first such lane of the whole registry."""
    if not (lanes := [lane for lane in lanes if lane.snapshot]):
        return {}
    names: dict[str, str] = {}
    for lane in (*(each for each in registry.lanes.values() if each.snapshot), *lanes):
        if (key := _set_up_key(registry, lane)) not in names:
            names[key] = lane.name if lane.split_name in (None, *names.values()) else str(lane.split_name)
    jobs: dict[str, list[Lane]] = {}
    for lane in lanes:
        jobs.setdefault(names[_set_up_key(registry, lane)], []).append(lane)
    return jobs


def _set_up_key(registry: Registry, lane: Lane) -> str:
    compose = (registry.compose_job(lane), lane.workdir, lane.compose_one_shot) if lane.compose else None
    own_name = lane.name if "LANE_NAME" in referenced(lane) else None
    shared = (lane.services, lane.network, lane.row, bool(lane.image), set_up_uses(registry, lane))
    return repr((*shared, compose, own_name, depends_on_attempt(lane)))


def after_set_up(lane: Lane) -> Lane:
    """Return the lane without its one-shot services. It keeps the variables that name their images."""
    one_shots = {name: each.after for name, each in lane.services.items() if each.one_shot}
    services = {
        name: each.model_copy(update={"after": tuple(without_one_shots(each.after, one_shots))})
        for name, each in lane.services.items()
        if name not in one_shots
    }
    needs = (*lane.needs, *(lane.services[name].image for name in one_shots))
    return lane.model_copy(update={"services": services, "needs": needs})


def without_one_shots(earlier: Iterable[str], one_shots: Mapping[str, Iterable[str]]) -> list[str]:
    """Replace each one-shot, among the services that one waits for, by those that it waited for itself."""
    found = (
        each
        for name in earlier
        for each in (without_one_shots(one_shots[name], one_shots) if name in one_shots else [name])
    )
    return list(dict.fromkeys(found))
