"""Adapts runs to lanes that are up: the run that starts one, and those that attach to it."""

from collections.abc import Mapping
from dataclasses import replace

from dockerlanes.backends.environment import UpRequest
from dockerlanes.execution.request import RunRequest
from dockerlanes.execution.start import execute
from dockerlanes.model.results import Focus
from dockerlanes.planning.plan import Plan
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.util.errors import InputError


def bring_up(request: RunRequest, lane: Lane, inputs: Mapping[str, str]) -> int:
    """Start the lane's services and leave them. Return the exit code."""
    plan = request.plan
    _check(plan.registry, lane)
    idle = lane.model_copy(update={"retries": 0, "junit": (), "artifacts": ()})
    plan = replace(
        _with_lane(plan, idle),
        options=plan.options.model_copy(
            update={"timings": False, "repeat": 1, "keep": False, "allow_failures": False}
        ),
    )
    return execute(replace(request, plan=plan, up=UpRequest(lane.name, dict(inputs)))).exit_code


def without_set_up(lane: Lane) -> Lane:
    """Return the lane as it runs attached. The parts of a split share the services, so they take turns."""
    gone: dict[str, object] = {
        "services": {},
        "compose": (),
        "compose_one_shot": (),
        "prepare": None,
        "cleanup": None,
    }
    needed = {name: each for name, each in lane.needed_lanes.items() if name in lane.needs}
    changed = {"snapshot": False, "needed_lanes": needed, "exclusive": lane.exclusive or bool(lane.part)}
    return lane.model_copy(update=gone | changed)


def _with_lane(plan: Plan, lane: Lane) -> Plan:
    lanes = [lane if each.name == lane.name else each for each in plan.selection.lanes]
    return replace(
        plan,
        registry=replace(plan.registry, lanes=plan.registry.lanes | {lane.name: lane}),
        # Focused, so that it is neither reused nor recorded as a pass.
        selection=replace(plan.selection, lanes=lanes, focus={lane.name: Focus()}),
    )


def _check(registry: Registry, lane: Lane) -> None:
    name = lane.split_name or lane.name
    if not (lane.services or lane.compose or lane.prepare):
        raise InputError(
            f"{name} has no services, `compose` or `prepare` to bring up; try `dockerlanes shell`"
        )
    leased = {each for x in lane.providers if (lease := registry.providers[x].lease) for each in lease.env}
    in_services = any(leased.intersection(each.secrets) for each in lane.services.values())
    if in_services or (leased and (lane.compose or lane.prepare or lane.cleanup)):
        raise InputError(
            f"{name} is set up with a leased credential, which lasts only while a command runs; "
            "use `dockerlanes shell`"
        )
