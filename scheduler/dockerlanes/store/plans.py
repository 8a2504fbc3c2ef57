"""Reads plan.json: one that the user gives, or the one in a run's folder."""

import json
from pathlib import Path

from dockerlanes.model.plan_document import PlanDocument
from dockerlanes.registry.fields import check_name
from dockerlanes.registry.models import Registry
from dockerlanes.store.json_files import read_document
from dockerlanes.store.runs import PLAN
from dockerlanes.util.errors import InputError

_WHAT = "a plan from `dockerlanes plan --json`"


def read_plan(path: Path) -> PlanDocument:
    """Read the plan of a whole run, and check that it is consistent."""
    plan = read_document(path, PlanDocument, _WHAT)
    for number, name in enumerate(plan.names):
        try:
            check_name(name)
        except ValueError as error:
            raise InputError(f"{path} is not {_WHAT}: lanes.{number}.name: {error}") from None
    if plan.shard or plan.profile == "build":
        part = f"shard {plan.shard}" if plan.shard else "a build"
        raise InputError(f"{path} is the plan of {part} alone; give the plan of the whole run")
    numbered = [shard.index for shard in plan.shards] == list(range(1, len(plan.shards) + 1))
    # Final lanes are in every shard, and prerequisites in each that needs them.
    shared = {*plan.final_lanes, *(need for lane in plan.lanes for need in lane.needs or ())}
    assigned = sorted(name for shard in plan.shards for name in shard.lanes if name not in shared)
    if plan.shards and not (numbered and assigned == sorted(set(plan.names) - shared)):
        raise InputError(f"{path} is damaged: its shards do not hold each of its lanes once")
    return plan


def check_registry(plan: PlanDocument, registry: Registry) -> None:
    if plan.digest != registry.digest:
        raise InputError(
            "the plan's digest does not match this registry: plan again, or give the same --matrix"
        )
    totals = {
        lane.split_name: lane.part.total for lane in registry.lanes.values() if lane.part and lane.files
    }
    for name, deal in (plan.deals or {}).items():
        if not deal or totals.get(name) not in (0, len(deal)):
            raise InputError(f"the plan is damaged: the registry has no split {name} of {len(deal)} parts")
    lanes = registry.with_deals(plan.deals or {}).lanes
    if unknown := [name for name in plan.names if name not in lanes or lanes[name].is_auto]:
        raise InputError(f"the plan is damaged: the registry has no lane {unknown[0]}")


def read_run_plan(folder: Path) -> PlanDocument | None:
    """Read as much of a run's plan as there is. A summary is often downloaded without it."""
    try:
        stored = json.loads((folder / PLAN).read_bytes())
        return PlanDocument.model_validate({"version": 1, "digest": "", **stored})
    except (OSError, ValueError, TypeError, RecursionError):
        return None
