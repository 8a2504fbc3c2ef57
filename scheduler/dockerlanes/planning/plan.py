"""The plan: what will run, in which order, and how long that should take."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from dockerlanes.model.jobs import MACHINE_POOLS, SLOT_POOLS, Job, JobKind, subjects
from dockerlanes.model.plan_document import Conflict, PlanDocument, PlannedLane
from dockerlanes.model.results import OmittedLane
from dockerlanes.planning.bounds import Bound, lower_bound
from dockerlanes.planning.graph import Graph
from dockerlanes.planning.order import prioritise
from dockerlanes.planning.selection import Selection
from dockerlanes.planning.simulation import Schedule
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.registry.settings import Options


@dataclass(frozen=True)
class Plan:
    registry: Registry
    options: Options
    selection: Selection
    graph: Graph
    # In order of priority.
    jobs: list[Job]
    schedule: Schedule
    bound: Bound
    # Each missing variable, with the jobs that require it.
    missing: dict[str, list[str]]
    profile: Literal["all", "build"] = "all"

    @property
    def lanes(self) -> list[Lane]:
        """The lanes, in the predicted order of their starts."""
        return [self.registry.lanes[name] for name in self.schedule.starts if name in self.registry.lanes]

    @property
    def build_jobs(self) -> list[Job]:
        return [job for job in self.jobs if not job.is_lane]

    def builds(self, kind: JobKind) -> list[str]:
        """List what the plan's builds of one kind make."""
        return subjects(self.jobs, kind)


def make_plan(
    registry: Registry, options: Options, selection: Selection, graph: Graph, missing: dict[str, list[str]]
) -> Plan:
    jobs, schedule = prioritise(graph.jobs, graph.limits, options.order, stagger=options.start_gap)
    bound = lower_bound(jobs, graph.limits, stagger=options.start_gap)
    return Plan(registry, options, selection, graph, jobs, schedule, bound, missing)


def plan_document(plan: Plan, mask: Callable[[str], str], files: Mapping[str, list[str]]) -> PlanDocument:
    """Describe a plan for plan.json. `files` has each lane's test files."""
    jobs, lanes = {job.name: job for job in plan.jobs}, plan.lanes
    splits = {lane.split_name for lane in lanes}
    return PlanDocument(
        version=1,
        profile=plan.profile,
        shard=plan.selection.shard,
        digest=plan.registry.digest,
        live_mode=plan.options.live_mode,
        order=plan.options.order,
        stagger_seconds=plan.options.start_gap,
        estimate_seconds=round(plan.schedule.makespan, 3),
        lower_bound_seconds=round(plan.bound.seconds, 3),
        bound_by={"kind": plan.bound.kind, "name": plan.bound.name},
        limits=plan.graph.limits,
        selected_lanes=[lane.name for lane in plan.selection.lanes] if plan.selection.named else [],
        main_lanes=[lane.name for lane in lanes if jobs[lane.name].stage == "main"],
        tail_lanes=[lane.name for lane in lanes if jobs[lane.name].stage == "tail"],
        final_lanes=[lane.name for lane in lanes if jobs[lane.name].stage == "final"],
        skipped=[OmittedLane(name=name, reason=reason) for name, reason in plan.selection.skipped.items()],
        credentials=sorted({provider for lane in lanes for provider in lane.providers}),
        missing_env=sorted({each for names in plan.missing for each in names.split(" or ")}),
        image_kinds=plan.builds("image"),
        packages=plan.builds("package"),
        references=plan.builds("pull"),
        needs=needs_flags(plan.registry, plan.build_jobs),
        turns=[Conflict(resource=resource, lanes=names) for resource, names in plan.graph.turns.items()],
        deals={name: deal for name, deal in plan.registry.deals.items() if name in splits} or None,
        lanes=[_planned_lane(plan, lane, jobs[lane.name], mask, files.get(lane.name)) for lane in lanes],
    )


def needs_flags(registry: Registry, builds: Sequence[Job]) -> dict[str, bool]:
    """Tell a CI job whether it needs any package, and each declared image."""
    images, package = set(subjects(builds, "image")), bool(subjects(builds, "package"))
    by_image = {f"{name}Image": name in images for name in sorted(registry.images)}
    return {"package": package, **by_image, "e2eImage": by_image.get("e2eImage", any(by_image.values()))}


def image_kind(registry: Registry, lane: Lane) -> str | None:
    """Return the declared image that the lane runs in, or else the first that it needs."""
    return next(filter(registry.images.__contains__, (lane.image, *lane.needs)), None)


def _planned_lane(
    plan: Plan, lane: Lane, job: Job, mask: Callable[[str], str], files: list[str] | None
) -> PlannedLane:
    return PlannedLane(
        name=lane.name,
        command=mask(lane.command),
        weight=lane.weight,
        resources=[
            pool
            for pool, _ in job.claims
            if pool not in SLOT_POOLS + MACHINE_POOLS and pool not in plan.graph.turns
        ],
        live=lane.is_live,
        estimate_seconds=round(job.estimate, 3),
        image_kind=image_kind(plan.registry, lane),
        image=lane.image,
        state_scenario=lane.state,
        timeout_ms=round((lane.timeout or 0) * 1000) or None,
        no_output_timeout_ms=round((lane.idle_timeout or 0) * 1000) or None,
        exclusive=lane.exclusive or None,
        needs=list(job.needs) or None,
        files=files or None,
        reason=plan.selection.reasons.get(lane.name),
        reused=plan.selection.reused.get(lane.name),
        not_reused=plan.selection.not_reused.get(lane.name),
    )
