"""Which lane owns which test file."""

from collections.abc import Sequence

from dockerlanes import tree
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry


def owned_files(registry: Registry, lanes: Sequence[Lane]) -> dict[str, list[str]]:
    """For each lane with `files`, those that are its own."""
    found = {patterns: tree.files(registry.root, patterns) for patterns in {lane.files for lane in lanes}}
    return {
        lane.name: found[lane.files][lane.part.number :: lane.part.total] if lane.part else found[lane.files]
        for lane in lanes
        if lane.files
    }
