"""Which lanes the changes since a merge base can affect. What is not known counts as changed."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

from pydantic import BaseModel

from dockerlanes import tree
from dockerlanes.git import git, split_paths
from dockerlanes.planning.compose_files import ComposeFiles, UnreadableError, foreseen_variables
from dockerlanes.planning.history import Changes, changes_since, merge_base, registry_at
from dockerlanes.registry.files import Location
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.registry.ownership import build_paths, lane_paths, owned_files

_LINK_MODE = "120000"


def changed_lanes(
    registry: Registry, location: Location, matrix: Mapping[str, list[str]], lanes: Sequence[Lane], ref: str
) -> dict[str, str]:
    """The lanes to run, each with its reason."""
    base = merge_base(registry.root, ref)
    before = registry_at(base, registry, location, matrix)
    if before is None:
        return {lane.name: "the registry at the merge base cannot be read" for lane in lanes}
    staged = split_paths(git(registry.root, "ls-files", "-z", "--stage"))
    links = [entry.partition("\t")[2] for entry in staged if entry.startswith(_LINK_MODE)]
    judge = _Judge(registry, before, changes_since(registry.root, base).through_links(links), lanes)
    return {lane.name: reason for lane in lanes if (reason := next(judge.reasons(lane), None))}


def _differ(now: BaseModel | None, before: BaseModel | None) -> bool:
    return now is not before and (not now or not before or now.model_dump() != before.model_dump())


class _Judge:
    def __init__(self, registry: Registry, before: Registry, changes: Changes, lanes: Sequence[Lane]) -> None:
        self._registry = registry
        self._before = before
        self._changes = changes
        self._settings_differ = _differ(registry.settings, before.settings)
        self._parts = owned_files(registry, [lane for lane in lanes if lane.part])
        self._compose = ComposeFiles()
        self._matches_nothing = cache(lambda pattern: not tree.find(registry.root, pattern))
        self._build_reason = cache(lambda name: next(self._build_reasons(name), None))

    def reasons(self, lane: Lane) -> Iterator[str]:
        registry, before = self._registry, self._before
        if _differ(lane, before.lanes.get(lane.name)):
            yield "its definition changed" if lane.name in before.lanes else "it is new"
        if self._settings_differ:
            yield "[settings] changed"
        if lane.state and _differ(registry.states[lane.state], before.states.get(lane.state)):
            yield f"the state {lane.state} changed"
        for name in lane.providers:
            if _differ(registry.providers[name], before.providers.get(name)):
                yield f"the provider {name} changed"
        yield from self._own_files(lane)
        yield from self._touched(lane_paths(registry, lane))
        if lane.compose:
            yield from self._compose_reasons(lane)
        yield from filter(None, map(self._build_reason, registry.with_needs(registry.uses(lane))))
        for pattern in filter(self._matches_nothing, lane.paths):
            yield f"{pattern} in `paths` matches nothing, so its inputs are unknown"
        if not lane.paths and not lane.image:
            yield "a host lane without `paths` may read any file"
        if not lane.paths and (lane.prepare or lane.cleanup):
            yield "without `paths`, its host commands may read any file"

    def _compose_reasons(self, lane: Lane) -> Iterator[str]:
        root = self._registry.root
        variables = {**os.environ, **foreseen_variables(self._registry, lane, {})}
        try:
            paths = self._compose.inputs(
                [root / path for path in lane.compose], root / (lane.workdir or "."), variables
            )
        except UnreadableError:
            yield "its Compose files cannot be read, so its inputs are unknown"
        else:
            yield from self._touched(("compose", str(path)) for path in sorted(paths))

    def _own_files(self, lane: Lane) -> Iterator[str]:
        own = set(self._parts.get(lane.name, ()))
        for pattern in lane.files:
            for path in self._changes.matching(pattern):
                # A file that came or went moves others from part to part.
                if not lane.part or path in own or path not in self._changes.edited:
                    yield f"{path} changed (files)"

    def _build_reasons(self, name: str) -> Iterator[str]:
        registry, before = self._registry, self._before
        if not (build := registry.images.get(name) or registry.packages.get(name)):
            return
        label = registry.build_of(name).replace(":", " ")
        if _differ(build, before.images.get(name) or before.packages.get(name)):
            yield f"the definition of the {label} changed"
        yield from self._touched((f"{key} of the {label}", path) for key, path in build_paths(registry, name))
        if build.build and not build.inputs:
            yield f"the {label} has no `inputs`, so it may read any file"

    def _touched(self, patterns: Iterable[tuple[str, str]]) -> Iterator[str]:
        root = self._registry.root
        for key, pattern in patterns:
            for path in self._changes.matching(os.path.relpath(root / pattern, root))[:1]:
                yield f"{path} changed ({key})"
