"""Narrows a selection by `--plan`, files, cases and arguments, `--changed` and `--shard`. Only those import it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from dockerlanes.cli.common.project import Project, warn
from dockerlanes.cli.common.splits import deal_by_registry, deal_selected, match_checkout
from dockerlanes.inputs.checkout import read_source
from dockerlanes.model.plan_document import MAX_SHARDS, PlanDocument, parse_shard
from dockerlanes.planning.selection import Selection, Targets
from dockerlanes.planning.shard_plan import registry_shard
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.registry.settings import LOCAL
from dockerlanes.selection.by_change import changed_lanes
from dockerlanes.selection.by_target import narrow
from dockerlanes.selection.moved_images import moved_images
from dockerlanes.store.plans import check_registry, read_plan
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import name_list


def select_narrowly(
    project: Project, names: Sequence[str], targets: Targets | None, shards: int
) -> Selection:
    flags = project.flags
    saved = read_plan(flags.plan) if flags.plan else None
    shard = None if flags.shard is None else parse_shard(flags.shard)
    if flags.shard is not None and not shard:
        raise InputError(f"--shard takes I/N, such as 1/4: I is from 1 to N, and N at most {MAX_SHARDS}")
    if shard and not saved:
        deal_by_registry(project, shard[1])
    lanes = _planned_lanes(project, saved, names) if saved else project.lanes_named(names)
    if saved and not saved.lanes:
        selection = Selection([], empty_because="Nothing to run: the plan has no lanes.")
    else:
        selection = project.runnable(lanes, names)
    if not saved:
        # Which other lanes will be left is not known yet.
        selection = deal_selected(project, selection, shards=shards, alone=True)
    registry = project.registry
    if targets and selection.lanes:
        selection = narrow(registry, selection, targets)
    if flags.changed is not None:
        from dockerlanes.reuse.onbuild import inherits_onbuild

        candidates = [*selection.lanes, *(registry.lanes[name] for name in selection.skipped)]
        reasons = changed_lanes(
            registry,
            project.location,
            project.matrix,
            candidates,
            flags.changed,
            project.store.folder,
            {*project.prebuilt.images, *project.prebuilt.packages},
            lambda lanes: moved_images(registry, lanes, project.store, partial(_current_ids, project)),
            partial(inherits_onbuild, registry, project.options.engine_timeout),
            flags.env_file,
        )
        unchanged = f"Nothing to run: no selected lane has changed since {flags.changed}."
        selection = replace(selection.narrowed(reasons, unchanged), reasons=reasons)
    if shard:
        selection = _one_shard(registry, selection, *shard, saved)
    if saved:
        match_checkout(project, selection)
    return selection


def _current_ids(project: Project, names: Collection[str]) -> dict[str, str]:
    """Ask this machine's engine which images the references would give, if it is to run the lanes."""
    options = project.options
    if options.on != LOCAL or options.runner != "docker":
        return {}
    from dockerlanes.reuse.references import current_ids

    return current_ids(names, options.engine_timeout, pull=options.pull == "always")


def _one_shard(
    registry: Registry, selection: Selection, index: int, count: int, saved: PlanDocument | None
) -> Selection:
    label = f"{index}/{count}"
    if saved and count != len(saved.shards):
        raise InputError(
            f"--shard {label}: the plan has {len(saved.shards) or 'no'} shards; "
            f"make it with `plan --shards {count} --json`"
        )
    own = set(saved.shards[index - 1].lanes) if saved else registry_shard(registry, index, count)
    dealt = [name for name, lane in registry.lanes.items() if name in own and lane.stage != "final"]
    # A final lane checks what the others left, so it runs wherever they do. With no others it runs once.
    finals = {lane.name for lane in selection.lanes if lane.stage == "final"}
    others = {lane.name for lane in selection.lanes} - finals
    own = own | finals if (others & own if others else index == 1) else own - finals
    why = (
        f"the selection leaves out all of shard {label}: {name_list(dealt)}"
        if dealt
        else f"shard {label} is empty"
    )
    return replace(selection.narrowed(own, f"Nothing to run: {why}."), shard=label)


def _planned_lanes(project: Project, saved: PlanDocument, names: Sequence[str]) -> list[Lane]:
    check_registry(saved, project.registry)
    project.registry = project.registry.with_deals(saved.deals or {})
    if saved.source.commit and saved.source != read_source(project.registry.root):
        warn(f"the plan was made at {saved.source}, so `merge` will not accept this run")
    if not (planned := set(saved.names)):
        return []
    lanes = [lane for lane in project.lanes_named(names or saved.names) if lane.name in planned]
    if names and not lanes:
        raise InputError(f"no lane is selected: the plan has none of {', '.join(names)}")
    return lanes
