"""The plan: what will run, in which order, and how long that should take."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from dockerlanes.credentials.access import Access
from dockerlanes.dispatch.jobs import WEIGHT_POOL, Job, builds_of, built_by
from dockerlanes.planning.bounds import Bound, lower_bound
from dockerlanes.planning.graph import Graph, build_graph, build_jobs
from dockerlanes.planning.order import prioritise
from dockerlanes.planning.selection import Selection
from dockerlanes.planning.simulation import Schedule
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.registry.overrides import Configuration
from dockerlanes.registry.settings import Options
from dockerlanes.store.timings import Timings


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
    # Each missing variable, with the lanes that require it.
    missing: dict[str, list[str]]
    profile: Literal["all", "build"] = "all"

    @property
    def lanes(self) -> list[Lane]:
        """In the predicted order of their starts."""
        return [self.registry.lanes[name] for name in self.schedule.starts if name in self.registry.lanes]

    def builds(self, kind: str) -> list[str]:
        """The names of the needed builds of one kind: package, image, pull or compose."""
        return builds_of((job.name for job in self.jobs if job.stage is None), kind)


def make_plan(
    registry: Registry,
    configuration: Configuration,
    selection: Selection,
    timings: Timings,
    access: Access,
    prebuilt: Collection[str] = (),
) -> Plan:
    options = configuration.options
    graph = build_graph(
        registry,
        selection.lanes,
        configuration.limits,
        timings,
        prebuilt=prebuilt,
        merge_tail=options.live_mode == "only",
        repeat=options.repeat,
    )
    missing: dict[str, list[str]] = {}
    for lane in selection.lanes:
        for name in access.missing(lane):
            missing.setdefault(name, []).append(lane.name)
    if options.build:
        _add_missing_for_builds(missing, graph, access, prebuilt)
    return order_plan(registry, options, selection, graph, missing)


def make_build_plan(
    registry: Registry,
    configuration: Configuration,
    names: Sequence[str],
    timings: Timings,
    access: Access,
    prebuilt: Collection[str],
) -> Plan:
    """A plan with no lanes: these images and packages, and what they need."""
    graph = Graph(build_jobs(registry, names, timings, prebuilt), configuration.limits, {})
    missing: dict[str, list[str]] = {}
    if configuration.options.build:
        _add_missing_for_builds(missing, graph, access, prebuilt)
    return replace(
        order_plan(registry, configuration.options, Selection([]), graph, missing), profile="build"
    )


def _add_missing_for_builds(
    missing: dict[str, list[str]], graph: Graph, access: Access, prebuilt: Collection[str]
) -> None:
    for job in graph.jobs:
        if job.stage is None and (built := built_by(job.name)[1]) not in prebuilt:
            for name in access.missing_for_build(built):
                missing.setdefault(name, []).append(job.name)


def order_plan(
    registry: Registry, options: Options, selection: Selection, graph: Graph, missing: dict[str, list[str]]
) -> Plan:
    jobs, schedule = prioritise(graph.jobs, graph.limits, options.order, stagger=options.start_gap)
    bound = lower_bound(jobs, graph.limits, stagger=options.start_gap)
    return Plan(registry, options, selection, graph, jobs, schedule, bound, missing)


def plan_document(plan: Plan, mask: Callable[[str], str]) -> dict[str, Any]:
    """plan.json. It holds no time and no absolute path, so the same inputs give the same bytes."""
    jobs = {job.name: job for job in plan.jobs}
    lanes, images = plan.lanes, plan.builds("image")
    return {
        "version": 1,
        "profile": plan.profile,
        **({"shard": plan.selection.shard} if plan.selection.shard else {}),
        "digest": plan.registry.digest,
        "liveMode": plan.options.live_mode,
        "order": plan.options.order,
        "staggerSeconds": plan.options.start_gap,
        "estimateSeconds": round(plan.schedule.makespan, 3),
        "lowerBoundSeconds": round(plan.bound.seconds, 3),
        "boundBy": {"kind": plan.bound.kind, "name": plan.bound.name},
        "limits": plan.graph.limits,
        "selectedLanes": [lane.name for lane in plan.selection.lanes] if plan.selection.named else [],
        **{
            f"{stage}Lanes": [lane.name for lane in lanes if jobs[lane.name].stage == stage]
            for stage in ("main", "tail", "final")
        },
        "skipped": [{"name": name, "reason": reason} for name, reason in plan.selection.skipped.items()],
        "credentials": sorted({provider for lane in lanes for provider in lane.providers}),
        "missingEnv": sorted({each for names in plan.missing for each in names.split(" or ")}),
        "imageKinds": images,
        "packages": plan.builds("package"),
        "references": plan.builds("pull"),
        "needs": needs_document(plan.registry, [job.name for job in plan.jobs if job.stage is None]),
        "turns": [{"resource": resource, "lanes": names} for resource, names in plan.graph.turns.items()],
        "lanes": [_lane_document(plan, lane, jobs[lane.name], mask) for lane in lanes],
    }


def needs_document(registry: Registry, builds: Collection[str]) -> dict[str, bool]:
    by_image = {f"{name}Image": f"image:{name}" in builds for name in sorted(registry.images)}
    package = bool(builds_of(builds, "package"))
    return {"package": package, **by_image, "e2eImage": any(by_image.values())}


def image_kind(registry: Registry, lane: Lane) -> str | None:
    """The declared image that the lane runs in, or else the first that it needs."""
    return next((name for name in (lane.image, *lane.needs) if name in registry.images), None)


def _lane_document(plan: Plan, lane: Lane, job: Job, mask: Callable[[str], str]) -> dict[str, Any]:
    optional = {
        "imageKind": image_kind(plan.registry, lane),
        "image": lane.image,
        "stateScenario": lane.state,
        "timeoutMs": lane.timeout and round(lane.timeout * 1000),
        "noOutputTimeoutMs": lane.idle_timeout and round(lane.idle_timeout * 1000),
        "exclusive": lane.exclusive,
        "needs": list(job.needs),
        "reason": plan.selection.reasons.get(lane.name),
    }
    return {
        "name": lane.name,
        "command": mask(lane.command),
        "weight": lane.weight,
        "resources": [WEIGHT_POOL, *lane.all_pools],
        "live": lane.is_live,
        "estimateSeconds": round(job.estimate, 3),
        **{key: value for key, value in optional.items() if value},
    }
