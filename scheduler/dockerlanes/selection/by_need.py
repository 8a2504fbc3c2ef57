"""Makes a selection follow the lanes' needs: it adds prerequisites, and finds the lanes that cannot have theirs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from dockerlanes.model.results import FailedCase
from dockerlanes.planning.selection import Selection
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry


def first_prerequisite(
    registry: Registry, lanes: Iterable[Lane], matches: Callable[[Lane], object]
) -> dict[str, Lane]:
    """Map each lane that needs a matching lane, directly or not, to one of those."""
    by_needs: dict[tuple[str, ...], Lane | None] = {}
    found = {}
    for lane in (lane for lane in lanes if lane.needed_lanes):
        if (words := tuple(lane.needed_lanes)) not in by_needs:
            needed = map(registry.lanes.__getitem__, registry.all_prerequisites([lane]))
            by_needs[words] = next(filter(matches, needed), None)
        if match := by_needs[words]:
            found[lane.name] = match
    return found


def with_prerequisites(registry: Registry, selection: Selection) -> Selection:
    """Add every lane that a selected one needs, even a manual one."""
    if not (needed := registry.all_prerequisites(selection.lanes)):
        return selection
    selected = {lane.name for lane in selection.lanes}
    added = {name: f"{needed[name]} needs it" for name in needed if name not in selected}
    return replace(
        selection,
        lanes=[lane for name, lane in registry.lanes.items() if name in selected or name in added],
        skipped={name: reason for name, reason in selection.skipped.items() if name not in added},
        reasons=added | selection.reasons,
    )


def with_whole_prerequisites(registry: Registry, selection: Selection) -> Selection:
    """Let every prerequisite run all its files and cases, since a dependant would not see that output is missing."""
    if not (needed := registry.all_prerequisites(selection.lanes)):
        return selection
    parts = [registry.lanes[name] for name in needed]
    owners = {
        (registry.lanes[name].split_name, path): name
        for name, files in registry.dealt_files(parts).items()
        for path in files
    }

    def follow_files(by_lane: Mapping[str, list[FailedCase]]) -> dict[str, list[FailedCase]]:
        """Give a rerun's failed cases to the parts that have their files now."""
        moved: dict[str, list[FailedCase]] = {}
        for name, cases in by_lane.items():
            split = registry.lanes[name].split_name
            is_dealt = name in needed and split in registry.deals
            for case in cases:
                if owner := owners.get((split, case.file or "")) if is_dealt else name:
                    moved.setdefault(owner, []).append(case)
        return moved

    return replace(
        selection,
        focus={name: focus for name, focus in selection.focus.items() if name not in needed},
        files={name: files for name, files in selection.files.items() if name not in needed},
        must_pass=follow_files(selection.must_pass),
        may_be_removed=follow_files(selection.may_be_removed),
    )
