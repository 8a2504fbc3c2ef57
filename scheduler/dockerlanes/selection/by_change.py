"""Selects the lanes that the changes since a merge base can affect. What is not known counts as changed."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from dockerlanes.inputs.build_context import BuildContext
from dockerlanes.inputs.declared import Inputs, build_inputs, build_label, compose_paths, lane_inputs
from dockerlanes.inputs.lane_files import FileFinder, PathList, command_paths, owned_files
from dockerlanes.inputs.runner_configuration import configuration_of, is_configuration
from dockerlanes.inputs.shared_tests import SharedTests, only_provides
from dockerlanes.inputs.unversioned import Unversioned
from dockerlanes.registry.commands import named_files
from dockerlanes.registry.files import Location
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.selection.by_need import first_prerequisite
from dockerlanes.selection.git_history import Changes, changes_since, merge_base, registry_at, repository_top
from dockerlanes.store.layout import Store
from dockerlanes.util import globs, tree
from dockerlanes.util.git import git, split_paths

_LINK_MODE = "120000"


class _Unknown(str):
    """A reason that names no change, but an input that cannot be compared."""

    __slots__ = ()


def changed_lanes(
    registry: Registry,
    location: Location,
    matrix: Mapping[str, list[str]],
    lanes: Sequence[Lane],
    ref: str,
    store: Path | None = None,
    supplied: Collection[str] = (),
    moved: Callable[[Sequence[Lane]], dict[str, str]] = lambda _: {},
    inherits_onbuild: Callable[[str], bool] = lambda _: True,
    env_files: Sequence[Path] = (),
) -> dict[str, str]:
    """Return the lanes to run, each with its reason. `supplied` names the builds that the user gave.

    `moved` gives the reasons of those lanes whose images have changed.
    """
    root = registry.root
    base = merge_base(root, ref)
    before = registry_at(base, registry, location, matrix)
    if before is None:
        return {lane.name: "the registry at the merge base cannot be read" for lane in lanes}
    before = before.with_deals(registry.deals)
    staged = split_paths(git(root, "ls-files", "-z", "--stage"))
    links = [entry.partition("\t")[2] for entry in staged if entry.startswith(_LINK_MODE)]
    unversioned = Unversioned(root, repository_top(root), store or Store(root).folder)
    changes = changes_since(root, base).through_links(links)
    if edited := [path for each in env_files for path in changes.matching(os.path.relpath(each, root))]:
        return {lane.name: f"{edited[0]} changed (--env-file)" for lane in lanes}
    tests = SharedTests(
        registry, changes.matching("."), [os.path.relpath(each, root) for each in location.files]
    )
    # A prerequisite counts whether or not it was selected.
    needed = registry.all_prerequisites(lanes).keys() - {lane.name for lane in lanes}
    lanes = [*lanes, *(registry.lanes[name] for name in sorted(needed))]

    def context_of(name: str) -> BuildContext:
        image = registry.images[name]
        is_unknown = any(need in supplied for need in image.needs) or inherits_onbuild(name)
        return BuildContext(root, image, inherits_onbuild=is_unknown, links=links)

    comparison = _Comparison(registry, before, changes, unversioned, supplied, lanes, tests, context_of)
    picked = {lane.name: reason for lane in lanes if (reason := next(comparison.reasons(lane), None))}
    picked |= moved([lane for lane in lanes if lane.name not in picked])
    finals = [lane for lane in lanes if lane.stage == "final"]
    for final in (each for each in finals if each.name in picked):
        reason = picked[final.name]
        if isinstance(reason, _Unknown):
            # It is always picked. The scripts that it names are all that is known of its inputs.
            scripts = (
                os.path.relpath(each, root) for each in filter(os.path.isfile, named_files(final, root))
            )
            reason = next((f"{path} changed" for path in scripts if changes.matching(path)), "")
        if reason:
            why = f"{final.name} checks what it leaves: {reason}"
            picked = {lane.name: why for lane in lanes if lane.reaches_host} | picked
    if picked:
        picked = {lane.name: "it checks what the other lanes leave" for lane in finals} | picked
    splits = {lane.name: lane.split_name for lane in lanes if lane.part and lane.expect_cases}
    touched = {split for name, split in splits.items() if name in picked}
    together = "another part changed, and `expect-cases` is judged over all parts"
    picked = {name: together for name, split in splits.items() if split in touched} | picked
    causes = first_prerequisite(registry, lanes, lambda lane: lane.name in picked)
    return {name: f"it needs {lane.name}: {picked[lane.name]}" for name, lane in causes.items()} | picked


def _differ(now: BaseModel | None, before: BaseModel | None) -> bool:
    return now is not before and (not now or not before or now.model_dump() != before.model_dump())


class _Comparison:
    """Compares the inputs of lanes with those at the merge base."""

    def __init__(
        self,
        registry: Registry,
        before: Registry,
        changes: Changes,
        unversioned: Unversioned,
        supplied: Collection[str],
        lanes: Sequence[Lane],
        tests: SharedTests,
        context_of: Callable[[str], BuildContext],
    ) -> None:
        self._registry = registry
        self._before = before
        self._changes = changes
        self._unversioned = unversioned
        self._supplied = supplied
        self._settings_differ = _differ(registry.settings, before.settings)
        self._tests = tests
        self._context_of = context_of
        self._owned = cache(
            lambda: {name: set(files) for name, files in owned_files(registry, lanes).items()}
        )
        self._matcher = cache(globs.matcher)
        self._matches_nothing = cache(lambda pattern: not tree.find(registry.root, pattern))
        self._build_reason = cache(lambda name: next(self._build_reasons(name), None))
        self._finder = FileFinder(registry.root)
        self._configuration = sorted(filter(is_configuration, changes.matching(".")))
        self._deleted = {path for path in changes.matching(".") if not os.path.lexists(registry.root / path)}
        self._compose: dict[object, PathList | None] = {}

    def reasons(self, lane: Lane) -> Iterator[str]:
        registry, before = self._registry, self._before
        if lane.name not in before.lanes:
            yield "it is new"
        inputs = lane_inputs(registry, lane)
        yield from _changed_definitions(inputs, lane_inputs(before, before.lanes[lane.name]))
        if self._settings_differ:
            yield "[settings] changed"
        paths = list(inputs.paths)
        if lane.compose:
            key = (registry.compose_job(lane), lane.workdir, lane.part)
            if key not in self._compose:
                self._compose[key] = compose_paths(registry, lane, os.environ)
            if not (named := self._compose[key]):
                yield _Unknown("its Compose files cannot be read, so its inputs are unknown")
            paths += filter(None, [named])
        yield from self._changed_files(paths, lane=lane)
        if self._configuration:
            for path in filter(configuration_of(lane, self._finder).includes, self._configuration):
                yield f"{path} changed, and its test runner may load that"
        yield from filter(None, map(self._build_reason, registry.with_needs(inputs.needs, self._supplied)))
        yield from self._unknown(paths)
        for pattern in filter(self._matches_nothing, globs.inclusions(lane.paths)):
            yield _Unknown(f"{pattern} in `paths` matches nothing, so its inputs are unknown")
        yield from map(_Unknown, inputs.unknown)

    def _build_reasons(self, name: str) -> Iterator[str]:
        registry, before = self._registry, self._before
        label = build_label(registry, name)
        if name in self._supplied:
            yield _Unknown(f"the {label} is given on the command line, so what it holds is unknown")
        if name not in registry.images and name not in registry.packages:
            return
        if name not in before.images and name not in before.packages:
            yield f"the {label} is new"
        inputs = build_inputs(registry, name)
        yield from _changed_definitions(inputs, build_inputs(before, name))
        for paths in inputs.paths:
            context = self._context_of(name) if paths.key == "context" else None
            if context:
                yield from self._changed_files([context.rule_files], f" of the {label}")
            yield from self._changed_files([paths], f" of the {label}", context=context)
            yield from self._unknown([paths], f" of the {label}", context)
        for key, named in command_paths(registry, name):
            # A script that is gone is no longer among the inputs.
            for path in filter(self._deleted.__contains__, named):
                yield f"{path} changed ({key} of the {label})"
        yield from map(_Unknown, inputs.unknown)

    def _changed_files(
        self,
        lists: Iterable[PathList],
        owner: str = "",
        lane: Lane | None = None,
        context: BuildContext | None = None,
    ) -> Iterator[str]:
        root = self._registry.root
        for paths in lists:
            for pattern, own in globs.per_entry(paths.patterns).items():
                is_kept = globs.matcher((".", *own[1:]))
                for path in filter(is_kept, self._changes.matching(os.path.relpath(root / pattern, root))):
                    if context and context.leaves_out(path):
                        continue
                    reason = f"{path} changed ({paths.key}{owner})"
                    if not (lane and only_provides(lane, paths) and self._is_test_of_others(lane, path)):
                        yield reason
                    elif why := self._tests.why_shared(lane, self._owned()[lane.name], path):
                        yield f"{reason}, and {why}"

    def _is_test_of_others(self, lane: Lane, path: str) -> bool:
        if not lane.files or not self._tests.is_test(path):
            return False
        if not self._matcher(lane.files)(path):
            return True
        # A part has only some of the files, but one that came or went moves others from part to part.
        return bool(lane.part) and path in self._changes.edited and path not in self._owned()[lane.name]

    def _unknown(
        self, lists: Iterable[PathList], owner: str = "", context: BuildContext | None = None
    ) -> Iterator[str]:
        for paths in lists:
            if path := self._unversioned.find(paths, context):
                yield _Unknown(f"git does not track {path} ({paths.key}{owner}), so it may have changed")


def _changed_definitions(now: Inputs, before: Inputs) -> Iterator[str]:
    for label, table in now.definitions.items():
        if _differ(table, before.definitions.get(label)):
            yield f"{label} changed"
