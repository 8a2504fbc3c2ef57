"""Looks up the passes that a selection can reuse. Only a command that has some imports the package `reuse`."""

import os
import time
from typing import TYPE_CHECKING

from dockerlanes.cli.common.project import Project
from dockerlanes.cli.common.splits import widen_auto_splits
from dockerlanes.planning.selection import Selection

if TYPE_CHECKING:
    from dockerlanes.reuse.lookup import Lookup


def new_lookup(project: Project, began: float) -> "Lookup":
    from dockerlanes.reuse.keys import Scope
    from dockerlanes.reuse.lookup import Lookup

    registry, store = project.registry, project.store
    files = [os.path.relpath(each, registry.root) for each in project.location.files]
    scope = Scope(registry, project.options, project.access, project.prebuilt, [store.folder], files)
    return Lookup(scope, store, began)


def with_reuse(project: Project, selection: Selection) -> Selection:
    """Mark what need not run. It may replace the project's registry by one with other deals."""
    # Shards must agree on the deal, and each may have other passes.
    may_deal = not project.flags.plan and project.flags.shard is None

    def look_up(selection: Selection) -> Selection:
        lookup = project.lookup = new_lookup(project, time.time())
        selection = lookup.apply(selection, project.timings if may_deal else None)
        project.registry = project.registry.with_deals(lookup.deals)
        return selection

    selection = look_up(selection)
    wider = widen_auto_splits(project, selection) if may_deal else None
    return look_up(wider) if wider else selection
