"""Assigns lanes to shards: in a plan that all CI jobs share, or from the registry alone."""

from dockerlanes.model.jobs import subjects
from dockerlanes.model.plan_document import PlanDocument, PlannedShard
from dockerlanes.model.timings import Timings
from dockerlanes.planning.bounds import lower_bound
from dockerlanes.planning.graph import build_graph
from dockerlanes.planning.plan import Plan, needs_flags
from dockerlanes.planning.shards import Shard, split
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.registry.overrides import Overrides, configure
from dockerlanes.util.errors import InputError


def with_shards(document: PlanDocument, plan: Plan, count: int) -> PlanDocument:
    """Split the plan over `count` machines, and return its document with the shards added."""
    if plan.selection.shard:
        raise InputError("--shard picks one part, which cannot be split again")
    jobs, limits, stagger = plan.graph.jobs, plan.graph.limits, plan.options.start_gap
    shards = split(jobs, limits, count, stagger=stagger, order=plan.options.order)
    bound = round(lower_bound(jobs, limits, stagger=stagger, machines=count).seconds, 3)
    planned = [_planned_shard(plan.registry, shard) for shard in shards]
    return document.model_copy(update={"shard_lower_bound_seconds": bound, "shards": planned})


def _planned_shard(registry: Registry, shard: Shard) -> PlannedShard:
    return PlannedShard(
        index=shard.index,
        lanes=shard.lanes,
        estimate_seconds=round(shard.estimate, 3),
        image_kinds=subjects(shard.builds, "image"),
        packages=subjects(shard.builds, "package"),
        references=subjects(shard.builds, "pull"),
        credentials=sorted({name for lane in shard.lanes for name in registry.lanes[lane].providers}),
        needs=needs_flags(registry, shard.builds),
    )


def registry_shard(registry: Registry, index: int, count: int) -> set[str]:
    """Return one shard's lanes. No flag, variable or timing affects them, so every CI job finds the same split."""
    declared = configure(registry, {}, Overrides({}, {}))
    options = declared.options

    def is_usual(lane: Lane) -> bool:
        return not lane.manual and options.live_mode != ("skip" if lane.is_live else "only")

    found: set[str] = set()
    # Lanes that `all` leaves out are split separately, so that they do not unbalance the rest.
    for usual in (True, False):
        # By name, since registries with one digest may list their lanes in any order.
        own = {name for name, lane in registry.lanes.items() if is_usual(lane) == usual}
        needed = registry.all_prerequisites(map(registry.lanes.__getitem__, own))
        lanes = [registry.lanes[name] for name in sorted(own | needed.keys())]
        # Conflicts are left out: they depend on Compose files, and so on variables.
        graph = build_graph(registry, lanes, declared.limits, Timings())
        shards = split(graph.jobs, graph.limits, count, stagger=options.start_gap, order=options.order)
        found.update(own.intersection(shards[index - 1].lanes))
    return found
