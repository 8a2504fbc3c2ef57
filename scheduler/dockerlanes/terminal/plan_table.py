"""Formats a plan as the table that `plan` prints."""

from dockerlanes.model.costs import amount_text
from dockerlanes.model.jobs import (
    BUILD_SLOTS,
    LANE_SLOTS,
    MACHINE_POOLS,
    TAIL_SLOTS,
    WEIGHT_POOL,
    Job,
    JobKind,
)
from dockerlanes.model.plan_document import PlanDocument
from dockerlanes.planning.bounds import Bound
from dockerlanes.planning.plan import Plan
from dockerlanes.reports.summary_text import origin_text
from dockerlanes.terminal.tables import table
from dockerlanes.util.durations import format_duration
from dockerlanes.util.text import one_line, plural

_BUILDS: dict[JobKind, str] = {
    "package": "Packages",
    "image": "Images",
    "pull": "References",
    "snapshot": "Snapshots",
}
_SETTINGS = {
    LANE_SLOTS: "parallelism",
    WEIGHT_POOL: "the weight limit",
    TAIL_SLOTS: TAIL_SLOTS,
    BUILD_SLOTS: BUILD_SLOTS,
}


def describe_bound(bound: Bound, limits: dict[str, int]) -> str:
    if bound.kind == "pool":
        return f"{_SETTINGS.get(bound.name, f'the pool {bound.name}')} ({amount_text(bound.name, limits[bound.name])})"
    return "the stagger" if bound.kind == "stagger" else f"the length of {bound.name}"


def _machine_claims(job: Job) -> list[str]:
    return [f"{pool} {amount_text(pool, amount)}" for pool, amount in job.claims if pool in MACHINE_POOLS]


def render(plan: Plan) -> str:
    jobs, limits = {job.name: job for job in plan.jobs}, plan.graph.limits
    guessed = {job.name for job in plan.jobs if job.is_lane and job.guessed}
    rows = [
        [
            lane.name,
            format_duration(plan.schedule.starts[lane.name]),
            format_duration(jobs[lane.name].estimate) + ("?" if lane.name in guessed else ""),
            "exclusive" if lane.exclusive else str(lane.weight),
            "" if jobs[lane.name].stage == "main" else lane.stage,
            lane.image or "host",
            ", ".join([*lane.all_pools, *_machine_claims(jobs[lane.name])]),
            "; ".join(filter(None, [plan.selection.reasons.get(lane.name), _reuse(plan, lane.name)])),
        ]
        for lane in plan.lanes
    ]
    lines = [table(["lane", "starts", "takes", "weight", "stage", "runs in", "pools", "why"], rows), ""]
    for kind, label in _BUILDS.items():
        if names := plan.builds(kind):
            lines.append(f"{label}: {', '.join(names)}")
    lines += [
        f"Take turns for {resource}: {', '.join(names)}" for resource, names in plan.graph.turns.items()
    ]
    lines += [f"Skipped {name}: {reason}" for name, reason in plan.selection.skipped.items()]
    lines += [f"Missing {name}, for {', '.join(lanes)}" for name, lanes in plan.missing.items()]
    if plan.options.reuse:
        lines.append(f"Reuses {len(rows) - len(plan.selection.to_run)} of {plural(len(rows), 'lane')}.")
    if guessed:
        lines.append("? marks a lane with no history and no estimate, which is assumed to be long.")
    lines.append(
        f"{plural(len(rows), 'lane')}, predicted {format_duration(plan.schedule.makespan)}; "
        f"lower bound {format_duration(plan.bound.seconds)}, set by {describe_bound(plan.bound, limits)}."
    )
    return "\n".join(lines)


def _reuse(plan: Plan, lane: str) -> str:
    selection = plan.selection
    why, passes = selection.not_reused.get(lane), selection.reused.get(lane)
    if not passes:
        return f"runs: {one_line(why)}" if why else ""
    origin = f"reused {origin_text(min(passes, key=lambda each: each.finished_at))}"
    return (
        f"runs {plural(len(selection.left[lane]), 'file')}: {one_line(why)}; the rest is {origin}"
        if why
        else origin
    )


def render_shards(document: PlanDocument) -> str:
    shards = document.shards
    rows = [
        [
            f"{shard.index}/{len(shards)}",
            format_duration(shard.estimate_seconds),
            ", ".join(shard.packages + shard.image_kinds + shard.references),
            ", ".join(shard.credentials),
            ", ".join(shard.lanes) or "none",
        ]
        for shard in shards
    ]
    slowest = format_duration(max(shard.estimate_seconds for shard in shards))
    return (
        f"{table(['shard', 'takes', 'needs', 'providers', 'lanes'], rows)}\n\n"
        f"The slowest shard is predicted {slowest}; "
        f"lower bound {format_duration(document.shard_lower_bound_seconds)}."
    )
