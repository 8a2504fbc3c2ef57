"""Finds the lanes whose Docker references now mean other images than when they last passed here."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from dockerlanes.model.results import Summary
from dockerlanes.planning.critical_path import all_needs
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.store.layout import Store
from dockerlanes.store.runs import read_run, run_folders
from dockerlanes.util.errors import DockerlanesError

# A lane that has never passed would otherwise have every stored run read.
_RUNS_READ = 50
# Gives the image's id for each reference, or "" if it would be pulled. It leaves out what it cannot ask about.
CurrentIds = Callable[[Collection[str]], Mapping[str, str]]


def moved_images(
    registry: Registry, lanes: Sequence[Lane], store: Store, current_ids: CurrentIds
) -> dict[str, str]:
    """Return each such lane with the reason."""
    owners = {lane.split_name or lane.name for lane in lanes if lane.compose or registry.uses(lane)}
    tested = _last_passed_on(owners, store)
    names = {name for ids in tested.values() for name in ids if "sha256:" not in name}
    now = current_ids(names) if names else {}
    return {
        lane.name: f"{name} is no longer the image that it last passed on"
        for lane in lanes
        for name, image_id in tested.get(lane.split_name or lane.name, {}).items()
        if now.get(name, image_id) != image_id
    }


def _last_passed_on(owners: set[str], store: Store) -> dict[str, dict[str, str]]:
    """Map each lane or split to the ids that its references had in its latest whole pass in this checkout."""
    tested: dict[str, dict[str, str]] = {}
    for folder in list(filter(store.ran_here, run_folders(store)))[: -_RUNS_READ - 1 : -1]:
        if len(tested) == len(owners):
            break
        with suppress(DockerlanesError, OSError, KeyError):
            passes = _whole_passes(read_run(folder, lambda _: None).summary)
            tested = {owner: ids for owner, ids in passes.items() if owner in owners} | tested
    return tested


def _whole_passes(summary: Summary) -> dict[str, dict[str, str]]:
    """Map each lane or split that ran whole and passed to the references that its builds and pulls used."""
    passed = [lane for lane in summary.lanes if lane.passed and not (lane.focused or lane.reused)]
    counts, splits = Counter(lane.split for lane in passed), summary.splits or {}
    needs = all_needs(summary.jobs)
    return {
        lane.split or lane.name: {
            name: image_id
            for phase in summary.phases
            if phase.name in needs[lane.name]
            for name, image_id in (phase.references or {}).items()
        }
        for lane in passed
        if lane.name in needs and (not lane.split or counts[lane.split] >= splits[lane.split].parts)
    }
