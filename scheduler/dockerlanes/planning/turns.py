"""Finds lanes that would collide if they ran together."""

from collections.abc import Sequence

from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry


def turns(registry: Registry, lanes: Sequence[Lane]) -> dict[str, list[str]]:
    """Each thing that only one lane can have at a time, with the lanes that want it, where there are several."""
    wanted: dict[str, list[str]] = {}
    for lane in lanes:
        for resource in dict.fromkeys(_wants(registry, lane)):
            wanted.setdefault(resource, []).append(lane.name)
    return {resource: names for resource, names in wanted.items() if len(names) > 1}


def _wants(registry: Registry, lane: Lane) -> list[str]:
    # Host lanes share the checkout, so one could pass on the report that another wrote.
    shares_reports = lane.junit and not lane.image
    return [f"files {lane.workdir or '.'}/{pattern}" for pattern in lane.artifacts] if shares_reports else []
