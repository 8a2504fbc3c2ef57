"""Finds the lanes and groups among a lane's `needs`, and checks the graph that they form."""

from collections.abc import Collection, Iterator, Mapping
from typing import get_args

from dockerlanes.model.jobs import Stage
from dockerlanes.registry.fields import as_variable
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.registry.references import find_cycle

_STAGES = get_args(Stage)


def with_needed_lanes(
    lane: Lane, builds: Collection[str], lanes: Mapping[str, Lane], groups: Mapping[str, list[str]]
) -> Lane:
    """Fill in `needed_lanes`. A name that is also an image's or a package's means that build."""

    def plain_name(word: str) -> str:
        first = lanes.get(word) or next((lanes[name] for name in groups[word]), None)
        return first.family if first and word in (first.name, first.split_name) else word

    words = [word for word in lane.all_needs if word not in builds and (word in lanes or word in groups)]
    return (
        lane.model_copy(update={"needed_lanes": {word: plain_name(word) for word in words}})
        if words
        else lane
    )


def graph_problems(registry: Registry) -> Iterator[tuple[Lane, str]]:
    """Yield each lane whose needs could never be met, with the reason."""
    dependants = [lane for lane in registry.lanes.values() if lane.needed_lanes]
    words = {word for lane in dependants for word in lane.needed_lanes}
    latest = {
        word: max((registry.lanes[name] for name in registry.members(word)), key=_stage_number, default=None)
        for word in words
    }
    for lane in dependants:
        spelled: dict[str, str] = {}
        for word in lane.needed_lanes:
            if not (last := latest[word]):
                yield lane, f"{word!r} has no lane"
            elif _stage_number(last) > _stage_number(lane):
                yield lane, f"{last.name} is in the later stage {last.stage}, so it would never start first"
            if (other := spelled.setdefault(as_variable(word), word)) != word:
                yield lane, f"{other!r} and {word!r} would both be $LANE_INPUT_{as_variable(word)}"
    graph: dict[str, Collection[str]] = {lane.name: lane.needed_lanes for lane in dependants}
    if cycle := find_cycle(graph | {word: registry.groups[word] for word in words - registry.lanes.keys()}):
        first = next(name for name in cycle if name in registry.lanes)
        yield registry.lanes[first], f"a cycle: {' → '.join(cycle)}"


def _stage_number(lane: Lane) -> int:
    return _STAGES.index(lane.stage)
