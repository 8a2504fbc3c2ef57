"""The two ways to a shard's lanes: a plan that all jobs share, or the registry alone."""

from typing import Any

from dockerlanes.dispatch.jobs import builds_of
from dockerlanes.errors import InputError
from dockerlanes.planning.graph import build_graph
from dockerlanes.planning.plan import Plan, needs_document
from dockerlanes.planning.saved import MOST_SHARDS
from dockerlanes.planning.shards import Shard, shard_bound, split
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.registry.overrides import Overrides, configure
from dockerlanes.store.timings import Timings


def shards_document(plan: Plan, count: int) -> dict[str, Any]:
    """What `--shards` adds to plan.json."""
    if not 1 <= count <= MOST_SHARDS:
        raise InputError(f"--shards takes a number from 1 to {MOST_SHARDS}")
    if plan.selection.shard:
        raise InputError("--shard picks one part, which cannot be split again")
    jobs, limits, stagger = plan.graph.jobs, plan.graph.limits, plan.options.start_gap
    shards = split(jobs, limits, count, stagger=stagger, order=plan.options.order)
    return {
        "shardLowerBoundSeconds": round(shard_bound(jobs, limits, count, stagger=stagger), 3),
        "shards": [_shard_document(plan.registry, shard) for shard in shards],
    }


def _shard_document(registry: Registry, shard: Shard) -> dict[str, Any]:
    return {
        "index": shard.index,
        "lanes": shard.lanes,
        "estimateSeconds": round(shard.estimate, 3),
        "imageKinds": builds_of(shard.builds, "image"),
        "packages": builds_of(shard.builds, "package"),
        "references": builds_of(shard.builds, "pull"),
        "credentials": sorted({name for lane in shard.lanes for name in registry.lanes[lane].providers}),
        "needs": needs_document(registry, shard.builds),
    }


def registry_shard(registry: Registry, index: int, count: int) -> set[str]:
    """No flag, variable or timing bears on it, so every job finds the same split."""
    declared = configure(registry, {}, Overrides({}, {}))
    options = declared.options

    def is_usual(lane: Lane) -> bool:
        return not lane.manual and options.live_mode != ("skip" if lane.is_live else "only")

    found: set[str] = set()
    # Lanes that `all` leaves out are dealt apart, so that they do not unbalance the rest.
    for usual in (True, False):
        # By name, since registries with one digest may list their lanes in any order.
        lanes = [lane for _, lane in sorted(registry.lanes.items()) if is_usual(lane) == usual]
        # Turns depend on Compose files and so on variables.
        graph = build_graph(registry, lanes, declared.limits, Timings(), take_turns=False)
        shards = split(graph.jobs, graph.limits, count, stagger=options.start_gap, order=options.order)
        found.update(shards[index - 1].lanes)
    return found
