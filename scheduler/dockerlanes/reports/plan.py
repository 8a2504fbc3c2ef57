"""A plan, for people."""

from collections.abc import Mapping
from typing import Any

from dockerlanes.dispatch.jobs import BUILD_SLOTS, LANE_SLOTS, TAIL_SLOTS, WEIGHT_POOL
from dockerlanes.durations import format_duration
from dockerlanes.planning.bounds import Bound
from dockerlanes.planning.plan import Plan
from dockerlanes.reports.tables import table

_SETTINGS = {
    LANE_SLOTS: "parallelism",
    WEIGHT_POOL: "the weight limit",
    TAIL_SLOTS: TAIL_SLOTS,
    BUILD_SLOTS: BUILD_SLOTS,
}


def describe_bound(bound: Bound, limits: dict[str, int]) -> str:
    if bound.kind == "pool":
        return f"{_SETTINGS.get(bound.name, f'the pool {bound.name}')} ({limits[bound.name]})"
    return "the stagger" if bound.kind == "stagger" else f"the length of {bound.name}"


def render(plan: Plan) -> str:
    jobs, limits = {job.name: job for job in plan.jobs}, plan.graph.limits
    guessed = {job.name for job in plan.jobs if job.stage and job.guessed}
    rows = [
        [
            lane.name,
            format_duration(plan.schedule.starts[lane.name]),
            format_duration(jobs[lane.name].estimate) + ("?" if lane.name in guessed else ""),
            "exclusive" if lane.exclusive else str(lane.weight),
            "" if jobs[lane.name].stage == "main" else lane.stage,
            lane.image or "host",
            ", ".join(lane.all_pools),
            plan.selection.reasons.get(lane.name, ""),
        ]
        for lane in plan.lanes
    ]
    lines = [table(["lane", "starts", "takes", "weight", "stage", "runs in", "pools", "why"], rows), ""]
    for label, kind in (("Packages", "package"), ("Images", "image"), ("References", "pull")):
        if names := plan.builds(kind):
            lines.append(f"{label}: {', '.join(names)}")
    lines += [
        f"Take turns for {resource}: {', '.join(names)}" for resource, names in plan.graph.turns.items()
    ]
    lines += [f"Skipped {name}: {reason}" for name, reason in plan.selection.skipped.items()]
    lines += [f"Missing {name}, for {', '.join(lanes)}" for name, lanes in plan.missing.items()]
    if guessed:
        lines.append("? marks a lane with no history and no estimate, which is assumed to be long.")
    lines.append(
        f"{len(rows)} lane{'s' * (len(rows) != 1)}, predicted {format_duration(plan.schedule.makespan)}; "
        f"lower bound {format_duration(plan.bound.seconds)}, set by {describe_bound(plan.bound, limits)}."
    )
    return "\n".join(lines)


def render_shards(document: Mapping[str, Any]) -> str:
    shards = document["shards"]
    rows = [
        [
            f"{shard['index']}/{len(shards)}",
            format_duration(shard["estimateSeconds"]),
            ", ".join(shard["packages"] + shard["imageKinds"] + shard["references"]),
            ", ".join(shard["credentials"]),
            ", ".join(shard["lanes"]) or "none",
        ]
        for shard in shards
    ]
    slowest = format_duration(max(shard["estimateSeconds"] for shard in shards))
    return (
        f"{table(['shard', 'takes', 'needs', 'providers', 'lanes'], rows)}\n\n"
        f"The slowest shard is predicted {slowest}; "
        f"lower bound {format_duration(document['shardLowerBoundSeconds'])}."
    )
