"""Chooses what `watch` runs after a save, and tells which lanes' preparation a change has outdated."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property

from dockerlanes.inputs.build_context import BuildContext
from dockerlanes.inputs.declared import build_inputs, compose_paths, lane_inputs
from dockerlanes.inputs.lane_files import FileFinder, PathList
from dockerlanes.inputs.runner_configuration import configuration_of, is_configuration
from dockerlanes.inputs.shared_tests import SharedTests, only_provides
from dockerlanes.model.results import Focus
from dockerlanes.planning.selection import Selection
from dockerlanes.registry.lanes import Lane, Mount
from dockerlanes.registry.models import Registry
from dockerlanes.util import globs

# The least that can run: a test file of a lane or a split, or a lane that has no `files`.
Unit = tuple[str, str | None]
_ANY_FILE = (".",)


def units_of(name: str, split: str | None, files: Iterable[str] | None) -> set[Unit]:
    """Name a part's files by its split, since they may be dealt to another part next time."""
    return {(split or name, path) for path in files or ()} or {(name, None)}


@dataclass(frozen=True)
class _Read:
    """Files that a lane depends on."""

    paths: PathList
    # They go into a build or a service, and so cannot be brought up to date later.
    is_set_up: bool = False
    left_out: Callable[[str], bool] = lambda _: False

    def among(self, changed: Iterable[str]) -> list[str]:
        patterns = [os.path.normpath(each) for each in self.paths.patterns]
        matches, outside = globs.matcher(patterns), any(each.startswith("..") for each in patterns)
        above = any(set(each.split("/")) == {".."} for each in patterns)
        return [
            path
            for path in changed
            if (above or matches(path))
            and (outside or not path.startswith("../"))
            and not self.left_out(path)
        ]


class Watched:
    """The targets of `watch` with their prerequisites. Its methods read files, so call them in a thread."""

    def __init__(
        self,
        registry: Registry,
        selection: Selection,
        files: Mapping[str, list[str]],
        registry_files: Collection[str],
        inherits_onbuild: Callable[[str], bool],
    ) -> None:
        self._inherits_onbuild = inherits_onbuild
        self._registry = registry
        self._selection = selection
        self._files = files
        self._registry_files = registry_files
        self._lanes = {lane.name: lane for lane in selection.lanes}
        self._of_build = cache(lambda name: list(self._build_reads(name)))
        self._reads = {lane.name: list(self._lane_reads(lane)) for lane in selection.lanes}
        self._searched: SharedTests | None = None
        self.test_files = {path for paths in files.values() for path in paths}
        self.units = {
            lane.name: units_of(lane.name, lane.split_name, files.get(lane.name)) for lane in selection.lanes
        }

    @property
    def everything(self) -> set[Unit]:
        return set().union(*self.units.values())

    @property
    def patterns(self) -> set[str]:
        """The paths and globs that the lanes read, less the mounts that they can write in."""
        writable = {each.source for lane in self._lanes.values() for each in _writable_mounts(lane)}
        lists = (read.paths.patterns for reads in self._reads.values() for read in reads)
        return {pattern for each in lists for pattern in globs.inclusions(each)} - writable | {
            *self._registry_files
        }

    @cached_property
    def writes_to_checkout(self) -> bool:
        return any(
            not lane.image
            or lane.prepare
            or lane.cleanup
            or _writable_mounts(lane)
            or self._command_builds(lane)
            for lane in self._lanes.values()
        )

    @property
    def always_rebuilt(self) -> set[str]:
        """The lanes that need a build without `inputs`, which is of no use ahead of a save."""
        registry, builds = self._registry, self._command_builds
        lanes = self._lanes.values()
        return self._with_dependants(
            lane.name for lane in lanes if any(build_inputs(registry, name).unknown for name in builds(lane))
        )

    def names_inputs(self, paths: Collection[str]) -> bool:
        """Tell whether one of these files says what else is read, as a Dockerfile or a Compose file does."""
        reads = (read for each in self._reads.values() for read in each)
        return any(read.paths.key in ("dockerfile", "compose") and read.among(paths) for read in reads)

    def may_be_test(self, path: str) -> bool:
        return any(globs.matcher(lane.files)(path) for lane in self._lanes.values())

    def is_artifact(self, path: str) -> bool:
        """Tell whether a host lane declares that it writes this file."""
        return any(
            globs.matcher(lane.artifacts)(os.path.relpath(path, lane.workdir or "."))
            for lane in self._lanes.values()
            if not lane.image and lane.artifacts and "." not in lane.artifacts
        )

    def search_ahead(self) -> None:
        """Find out which tests are named by other files, so that the next save need not wait for that."""
        tests = SharedTests(self._registry, self.test_files, self._registry_files)
        for name, files in self._files.items():
            if len(files) > 1 or self._lanes[name].part:
                tests.why_shared(self._lanes[name], files, "")
        self._searched = tests

    def affected(self, saved: Collection[str]) -> set[Unit]:
        """Return what these changed, new and deleted files can affect."""
        tests, self._searched = self._searched, None
        if not tests or not self.test_files.issuperset(saved):
            tests = SharedTests(self._registry, saved, self._registry_files)
        found = {name: self._affected_in(lane, saved, tests) for name, lane in self._lanes.items()}
        if settings := list(filter(is_configuration, saved)):
            finder = FileFinder(self._registry.root)
            for name, lane in self._lanes.items():
                if any(map(configuration_of(lane, finder).includes, settings)):
                    found[name] = self.units[name]
        # A deleted test file leaves its lane nothing to run, but changes the lane's output.
        deleted = [path for path in saved if not os.path.lexists(self._registry.root / path)]
        lost = (
            {name for name, lane in self._lanes.items() if any(map(globs.matcher(lane.files), deleted))}
            if deleted
            else set()
        )
        return self._with_dependant_units(
            {name: units for name, units in found.items() if units or name in lost}
        )

    def _affected_in(self, lane: Lane, saved: Collection[str], tests: SharedTests) -> set[Unit]:
        whole, files = self.units[lane.name], self._files.get(lane.name, [])
        own = {unit for unit in whole if unit[1] in saved}
        for read in self._reads[lane.name] if own != whole else ():
            provides = only_provides(lane, read.paths) or read.paths.key == "context"
            for path in read.among(saved):
                if not (provides and tests.is_test(path)) or tests.why_shared(lane, files, path):
                    return whole
                # The cases that it must show may have been in the deleted file.
                if lane.expect_cases and not os.path.lexists(self._registry.root / path):
                    return whole
        return own

    def redefined(self, before: "Watched") -> set[Unit]:
        """Return what is new, or has another definition than in an earlier registry."""
        earlier = {lane.split_name or name: lane for name, lane in before._lanes.items()}
        known, found = before.everything, {}
        for name, lane in self._lanes.items():
            old = before._lanes.get(name) or earlier.get(lane.split_name or name)
            is_same = old is not None and self._definitions(lane) == before._definitions(old)
            found[name] = self.units[name] - known if is_same else self.units[name]
        return self._with_dependant_units({name: units for name, units in found.items() if units})

    def outdated(self, changed: Collection[str]) -> set[str]:
        """Name the lanes whose builds, services or mounts, if made before these changes, are no longer right."""
        return self._with_dependants(
            name
            for name, lane in self._lanes.items()
            if any(read.is_set_up and read.among(changed) for read in self._reads[name])
            or any(
                f"{os.path.normpath(mount.source)}/".startswith(f"{path}/")
                for mount in lane.all_mounts
                if mount.in_project
                for path in changed
            )
        )

    def narrowed(self, wanted: Collection[Unit], failed: Collection[Unit]) -> Selection:
        """Select these units, with each lane's failed files first."""
        selection = self._selection.narrowed(
            {name for name, own in self.units.items() if not own.isdisjoint(wanted)}, ""
        )
        focus, files = {}, {}
        for lane in selection.lanes:
            name, owner, asked = lane.name, lane.split_name or lane.name, selection.focus.get(lane.name)
            if own := self._files.get(name):
                kept = [path for path in own if (owner, path) in wanted]
                files[name] = sorted(kept, key=lambda path: (owner, path) not in failed)
                if len(kept) < len(own):
                    asked = (asked or Focus()).model_copy(update={"files": kept})
            if asked:
                focus[name] = asked
        return replace(selection, focus=focus, files=files, skipped=self._selection.skipped)

    def _with_dependants(self, names: Iterable[str]) -> set[str]:
        found = set(names)
        return found | self._dependants(found)

    def _with_dependant_units(self, found: Mapping[str, set[Unit]]) -> set[Unit]:
        finals = [name for name, lane in self._lanes.items() if found and lane.stage == "final"]
        # Without `paths`, every save counts as a change to it.
        if any(name in found and self._lanes[name].paths for name in finals):
            finals += [name for name, lane in self._lanes.items() if lane.reaches_host]
        return set().union(
            *found.values(), *(self.units[name] for name in (*self._dependants(found), *finals))
        )

    def _dependants(self, names: Collection[str]) -> set[str]:
        needing = (lane for lane in self._lanes.values() if lane.needed_lanes)
        return {lane.name for lane in needing if self._registry.all_prerequisites([lane]).keys() & names}

    def _builds(self, lane: Lane) -> list[str]:
        registry = self._registry
        names = registry.with_needs(registry.uses(lane))
        return [name for name in names if name in registry.images or name in registry.packages]

    def _command_builds(self, lane: Lane) -> set[str]:
        return self._registry.built_by_commands(self._registry.uses(lane))

    def _definitions(self, lane: Lane) -> list[object]:
        registry = self._registry
        inputs = [lane_inputs(registry, lane), *(build_inputs(registry, name) for name in self._builds(lane))]
        tables = [registry.settings, *(table for each in inputs for table in each.definitions.values())]
        # An automatic split's parts come and go with the timings.
        return [table.model_dump(exclude={"name", "part"}) for table in tables]

    def _lane_reads(self, lane: Lane) -> Iterator[_Read]:
        registry = self._registry
        services = lane.services.values()
        of_services = {each.copy_paths for each in services}
        of_services |= {
            tuple(mount.source for mount in each.all_mounts if mount.in_project) for each in services
        }
        for paths in lane_inputs(registry, lane).paths:
            yield _Read(paths, paths.key in ("copy", "mounts") and paths.patterns in of_services)
        if lane.compose:
            named = compose_paths(registry, lane, os.environ)
            # A stack that mounts or builds the project does not run its tests by that.
            yield _Read(PathList("mounts", named.patterns if named else _ANY_FILE), is_set_up=True)
        if not lane.paths and (not lane.image or lane.prepare or lane.cleanup):
            yield _Read(PathList("copy", _ANY_FILE), left_out=self._registry_files.__contains__)
        for name in self._builds(lane):
            yield from self._of_build(name)

    def _build_reads(self, name: str) -> Iterator[_Read]:
        root, inputs = self._registry.root, build_inputs(self._registry, name)
        if inputs.unknown:
            yield _Read(PathList("context", _ANY_FILE), is_set_up=True)
        for paths in inputs.paths:
            if paths.key != "context":
                yield _Read(paths, is_set_up=True)
                continue
            image = self._registry.images[name]
            context = BuildContext(root, image, inherits_onbuild=self._inherits_onbuild(name))
            yield _Read(context.rule_files, is_set_up=True)
            yield _Read(context.sources, True, context.leaves_out)


def _writable_mounts(lane: Lane) -> list[Mount]:
    mounts = (mount for each in (lane, *lane.services.values()) for mount in each.all_mounts)
    return [mount for mount in mounts if mount.in_project and not mount.read_only]
