"""Decides the parts of each split and their files. It replaces the project's registry by one that has them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from math import inf
from pathlib import Path

from dockerlanes.cli.common.project import Project, say, warn
from dockerlanes.inputs.lane_files import FileFinder, owned_files
from dockerlanes.model.costs import PER_CPU
from dockerlanes.model.jobs import CPU_POOL, Limits
from dockerlanes.model.timings import Timings
from dockerlanes.planning.deal import by_name, by_size, by_time, in_order
from dockerlanes.planning.graph import build_graph
from dockerlanes.planning.machine_pools import with_machine_pools
from dockerlanes.planning.part_counts import AutoSplit, part_counts
from dockerlanes.planning.selection import Selection
from dockerlanes.registry.commands import divides_tests_itself
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.overrides import Overrides, configure
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import name_list, plural

_FILES_NAMED = 3


def deal_selected(project: Project, selection: Selection, *, shards: int, alone: bool) -> Selection:
    """Deal the selected splits by their learned times. With `alone`, other lanes are not expected to take slots."""
    splits = _splits(lane for lane in selection.lanes if lane.split_name not in project.registry.deals)
    if not splits:
        return selection
    files, timings = _files(project, splits), project.timings
    lanes = [parts[0] for parts in splits.values() if parts[0].is_auto] if alone else selection.lanes
    counts = _auto_counts(
        project, lanes, files, project.configuration.limits, timings, shards, _cpus(project)
    )
    deals = {}
    for name, parts in splits.items():
        times, count = timings.file_times(name), counts.get(name) or _declared(parts)
        if divides_tests_itself(parts[0], project.registry.root):
            if parts[0].is_auto:
                raise InputError(
                    f'lanes.{parts[0].family}: split = "auto" needs a command that runs $LANE_FILES'
                )
            deals[name] = by_name(files[name], count)
            continue
        if len(parts) >= _declared(parts):
            if times.seconds:
                deal = by_time(files[name], count, times)
            else:
                deal = by_size({path: _size(project.registry.root / path) for path in files[name]}, count)
            deals[name] = in_order(deal, times)
            continue
        # The other parts may run on another machine or later, with another history.
        deals[name] = in_order(by_name(files[name], count), times)
        if times.seconds:
            say(f"Only some parts of {name} are selected, so its files are dealt by name and not by time.")
    registry = project.registry = project.registry.with_deals(deals)
    names = {lane.name for lane in selection.lanes}
    chosen = (lane for lane in registry.lanes.values() if lane.name in names or lane.split_name in counts)
    return replace(selection, lanes=list(chosen))


def widen_auto_splits(project: Project, selection: Selection) -> Selection | None:
    """Give automatic splits the slots that reused lanes leave free. Return None if no split gains by that."""
    registry, timings = project.registry, project.timings
    declared, running = registry.declared or registry, selection.to_run
    autos = {name: declared.lanes[name] for name in _splits(running) if name in declared.lanes}
    # These name parts, which must then stay.
    if not autos or selection.focus or selection.files or selection.reasons or not selection.reused:
        return None
    left = registry.dealt_files(running) | selection.left
    files = {
        name: sorted(path for part in parts for path in left[part.name])
        for name, parts in _splits(running).items()
        if name in autos
    }
    lanes = [*(lane for lane in running if lane.split_name not in autos), *autos.values()]
    counts = _auto_counts(project, lanes, files, project.configuration.limits, timings, 1, _cpus(project))
    wider = {
        name: by_time(sorted(path for part in deal for path in part), counts[name], timings.file_times(name))
        for name, deal in registry.deals.items()
        if counts.get(name, 0) > len(deal) == sum(lane.split_name == name for lane in selection.lanes)
    }
    if not wider:
        return None
    wider = {name: in_order(deal, timings.file_times(name)) for name, deal in wider.items()}
    project.registry, names = (
        declared.with_deals({**registry.deals, **wider}),
        {lane.name for lane in selection.lanes},
    )
    chosen = (
        lane for lane in project.registry.lanes.values() if lane.name in names or lane.split_name in wider
    )
    return replace(selection, lanes=list(chosen))


def deal_by_registry(project: Project, shards: int) -> None:
    """Deal every split for shards that share no plan. No flag, variable or timing affects who runs a file."""
    registry = project.registry
    splits = _splits(registry.lanes.values())
    files, limits = _files(project, splits), configure(registry, {}, Overrides({}, {})).limits
    lanes = [parts[0] for parts in splits.values() if parts[0].is_auto]
    _deal_by_name(
        project, splits, files, _auto_counts(project, lanes, files, limits, Timings(), shards).__getitem__
    )


def deal_as_before(project: Project, parts: Mapping[str, int]) -> None:
    """Deal every split by name. An automatic one gets the given number of parts, or else one."""
    splits = _splits(project.registry.lanes.values())
    files = _files(project, splits)
    _deal_by_name(project, splits, files, lambda name: max(min(parts.get(name, 1), len(files[name])), 1))


def match_checkout(project: Project, selection: Selection) -> None:
    """Compare a plan's deals with this checkout's files.

    Other shards may not have a file that the plan lacks, so each shard that has it runs it.
    """
    splits, registry = _splits(selection.lanes), project.registry
    deals = {}
    for name, files in _files(project, splits).items():
        if name not in registry.deals:
            continue
        deal, here = [list(part) for part in registry.deals[name]], set(files)
        own = [deal[lane.part.number] for lane in splits[name] if lane.part]
        if not any(deal):
            # They are generated after planning.
            deals[name] = by_name(files, len(deal))
        elif absent := [path for part in own for path in part if path not in here]:
            raise InputError(
                f"the plan has {name_list(absent, _FILES_NAMED)} for {name}, and this checkout does not: plan again"
            )
        elif new := sorted(here.difference(*deal)):
            warn(
                f"the plan lacks {plural(len(new), 'file')} of {name}, added here: {name_list(new, _FILES_NAMED)}"
            )
            for part, added in zip(own, by_name(new, len(own)), strict=True):
                part[:0] = added
            deals[name] = deal
    project.registry = registry.with_deals(deals)


def _splits(lanes: Iterable[Lane]) -> dict[str, list[Lane]]:
    splits: dict[str, list[Lane]] = {}
    for lane in lanes:
        if lane.split_name and lane.files:
            splits.setdefault(lane.split_name, []).append(lane)
    return splits


def _files(project: Project, splits: Mapping[str, list[Lane]]) -> dict[str, list[str]]:
    finder = FileFinder(project.registry.root)
    return {name: finder.files(parts[0].files) for name, parts in splits.items()}


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _declared(parts: list[Lane]) -> int:
    return parts[0].part.total if parts[0].part else 0


def _deal_by_name(
    project: Project,
    splits: Mapping[str, list[Lane]],
    files: Mapping[str, list[str]],
    auto: Callable[[str], int],
) -> None:
    project.registry = project.registry.with_deals(
        {
            name: in_order(
                by_name(files[name], _declared(parts) or auto(name)), project.timings.file_times(name)
            )
            for name, parts in splits.items()
        }
    )


def _cpus(project: Project) -> float:
    """Return the CPUs that lanes share. A cluster, or a pool that is off, sets no limit."""
    capacity = project.capacity
    return inf if capacity.pods else capacity.engine.get(CPU_POOL, inf) / PER_CPU


def _auto_counts(
    project: Project,
    lanes: list[Lane],
    files: Mapping[str, list[str]],
    limits: Limits,
    timings: Timings,
    shards: int,
    cpus: float = inf,
) -> dict[str, int]:
    timeout = project.options.lane_timeout
    splits = {
        lane.name: AutoSplit(
            files[lane.name], timings.file_times(lane.name), lane.timeout or timeout, lane.snapshot
        )
        for lane in lanes
        if lane.is_auto
    }
    if not splits:
        return {}
    # Until they are dealt, the parts of other splits are taken to share their files by name.
    dealt = owned_files(project.registry, [lane for lane in lanes if lane.part and not lane.is_auto])
    graph = build_graph(project.registry, lanes, limits, timings, files=dealt)
    # Shards that share no plan come with no timings, and must not differ by their machines.
    if timings.lanes:
        graph = with_machine_pools(graph, lanes, timings, project.capacity)
    return part_counts(
        splits, graph.jobs, graph.limits, shards=shards, stagger=project.options.start_gap, cpus=cpus
    )
