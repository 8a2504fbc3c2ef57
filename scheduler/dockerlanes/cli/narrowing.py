"""`--plan`, `--file`, `--changed` and `--shard`. It is imported only when one of them is given."""

from collections.abc import Sequence
from dataclasses import replace

from dockerlanes.cli.project import Project, split_names, warn
from dockerlanes.cli.selecting import selection_of
from dockerlanes.errors import InputError
from dockerlanes.planning.changes import changed_lanes
from dockerlanes.planning.saved import MOST_SHARDS, SavedPlan, parse_shard, read_plan
from dockerlanes.planning.selection import Selection, by_name
from dockerlanes.planning.sharding import registry_shard
from dockerlanes.registry.ownership import focus_on
from dockerlanes.store.source import read_source


def select_narrowly(project: Project, names: Sequence[str]) -> Selection:
    flags, registry = project.flags, project.registry
    saved = read_plan(flags.plan) if flags.plan else None
    if saved:
        selection = _planned(project, saved, names)
    else:
        selection = selection_of(project, names, by_name(registry, names, split_names(flags.exclude)))
    if flags.file:
        focus = focus_on(registry, selection.lanes, flags.file)
        selection = replace(selection.narrowed(focus, "No lane owns the files."), focus=focus)
    if flags.changed is not None:
        candidates = [*selection.lanes, *(registry.lanes[name] for name in selection.skipped)]
        reasons = changed_lanes(registry, project.location, project.matrix, candidates, flags.changed)
        unchanged = f"Nothing to run: no selected lane has changed since {flags.changed}."
        selection = replace(selection.narrowed(reasons, unchanged), reasons=reasons)
    if flags.shard is not None:
        if not (shard := parse_shard(flags.shard)):
            raise InputError(f"--shard takes I/N, such as 1/4: I is from 1 to N, and N at most {MOST_SHARDS}")
        own = set(saved.lanes_of(*shard)) if saved else registry_shard(registry, *shard)
        label = "/".join(map(str, shard))
        selection = replace(selection.narrowed(own, f"Nothing to run: shard {label} is empty."), shard=label)
    return selection


def _planned(project: Project, saved: SavedPlan, names: Sequence[str]) -> Selection:
    registry = project.registry
    saved.check_registry(registry)
    if saved.source.commit and saved.source != read_source(registry.root):
        warn(f"the plan was made at {saved.source}, so `merge` will not accept this run")
    if not (planned := set(saved.names)):
        return Selection([], empty_because="Nothing to run: the plan has no lanes.")
    lanes = by_name(registry, names or saved.names, split_names(project.flags.exclude))
    if names and not any(lane.name in planned for lane in lanes):
        raise InputError(f"no lane is selected: the plan has none of {', '.join(names)}")
    return selection_of(project, names, [lane for lane in lanes if lane.name in planned])
