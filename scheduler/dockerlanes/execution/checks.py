"""Checks what a plan needs from this machine, before anything starts."""

from collections.abc import Callable

from dockerlanes.backends.connections import platform_of
from dockerlanes.backends.file_lists import check_file_lists
from dockerlanes.evidence.completeness import ANY_CASE
from dockerlanes.execution.credentials import broker_of
from dockerlanes.inputs.conflicts import fixed_resources
from dockerlanes.inputs.lane_files import FileFinder, owned_files
from dockerlanes.inputs.missing_paths import absent_paths
from dockerlanes.model.prebuilt import Prebuilt
from dockerlanes.model.results import Split
from dockerlanes.planning.plan import Plan
from dockerlanes.planning.selection import Selection
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.secrets.access import Access
from dockerlanes.store.layout import Store
from dockerlanes.store.up_lanes import up_lanes
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import name_list


def check_inputs(plan: Plan, access: Access, prebuilt: Prebuilt) -> None:
    registry, lanes = plan.registry, plan.selection.lanes
    problems = [
        f"{name} is not set, and is required by {name_list(users)}" for name, users in plan.missing.items()
    ]
    lacking = [registry.lanes.get(name) for users in plan.missing.values() for name in users]
    if lacking and all(lane and lane.is_live for lane in lacking):
        problems.append("to run the rest, use --live-mode available or --live-mode skip")
    for name in sorted({lane.state for lane in lanes if lane.state}):
        if (home := registry.states[name].home) and not (registry.root / home).is_dir():
            problems.append(f"states.{name}.home: {registry.root / home} is not a folder")
    built = {*plan.builds("image"), *plan.builds("package")} - prebuilt.names if plan.options.build else ()
    problems += absent_paths(registry, plan.selection.to_run, built)
    if problems:
        raise InputError("\n".join(problems))
    for name in {provider for lane in lanes for provider in lane.providers}:
        if lease := registry.providers[name].lease:
            broker_of(lease, access.environ)
    platform_of(plan.options).check(plan, prebuilt)


def check_not_held(plan: Plan, store: Store) -> None:
    """Refuse lanes that want a port or a name that a lane which is up holds. They would fail, or share its data."""
    composed = [lane for lane in plan.selection.lanes if lane.compose or lane.services]
    held = (
        {each: name for name, up in up_lanes(store).items() for each in up.record.fixed} if composed else {}
    )
    for lane, wants in fixed_resources(plan.registry, composed).items() if held else ():
        if resource := next(filter(held.__contains__, wants), None):
            holder = held[resource]
            raise InputError(
                f"{lane} needs {resource}, which {holder} holds while it is up; "
                f"use `dockerlanes run {holder} --attach`, or `dockerlanes down {holder}` first"
            )


def lane_files(
    registry: Registry, selection: Selection, finder: FileFinder | None = None
) -> dict[str, list[str]]:
    """List each lane's LANE_FILES. Refuse an empty list, with which test runners run everything or nothing."""
    lanes = selection.lanes
    files = owned_files(registry, lanes, finder) | selection.files
    if empty := [name for name, paths in files.items() if not paths]:
        raise InputError(f"`files` matches no file, or fewer than `split` has parts, for {name_list(empty)}")
    check_file_lists(registry, lanes, files)
    return files


def splits_of(registry: Registry, selection: Selection, mask: Callable[[str], str]) -> dict[str, Split]:
    """Describe each split that has a part in the selection."""
    parts: dict[str, list[Lane]] = {}
    for lane in selection.lanes:
        if lane.split_name:
            parts.setdefault(lane.split_name, []).append(lane)
    finder, splits = FileFinder(registry.root), {}
    for name, lanes in parts.items():
        first = lanes[0]
        assert first.part
        expected = expected_cases(first, mask)
        files = finder.files(first.files)
        if focus := [selection.focus[lane.name] for lane in lanes if lane.name in selection.focus]:
            # Unless they run every case between them, each focused part asks for what it selected.
            if focus[0].filters_cases or sum(len(each.files or ()) for each in focus) < len(files):
                expected = expected and [ANY_CASE]
        elif len(lanes) < first.part.total or _ran_before(lanes, selection, files):
            left = selection.expected.get(name)
            expected = None if left is None else [each for each in expected or () if each in left]
        auto = first.name not in (registry.declared or registry).lanes
        splits[name] = Split(
            parts=first.part.total, auto=auto or None, files=files or None, expected=expected
        )
    return splits


def _ran_before(parts: list[Lane], selection: Selection, files: list[str]) -> bool:
    """Tell whether a rerun leaves out files of a split, though it may have all its parts."""
    kept = [selection.files[lane.name] for lane in parts if lane.name in selection.files]
    return bool(kept) and (len(kept) < len(parts) or sum(map(len, kept)) < len(files))


def expected_cases(lane: Lane, mask: Callable[[str], str]) -> list[str] | None:
    """List the patterns that the parts of a lane's split must show between them, spelled like stored cases."""
    return [*map(mask, lane.expect_cases), ANY_CASE] if lane.part and lane.junit else None
