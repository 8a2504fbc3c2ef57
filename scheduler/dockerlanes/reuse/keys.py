"""Measures the keys of lanes before anything is built.

An image counts by what it is built from and not by its id, so a key is the same on every machine.
"""

import os
import platform
import posixpath
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from dockerlanes.backends.container_platform import runs_in_pod
from dockerlanes.inputs.copies import Copies, copies_late
from dockerlanes.inputs.declared import (
    DEFINITION,
    Inputs,
    build_inputs,
    build_label,
    compose_paths,
    lane_inputs,
)
from dockerlanes.inputs.dockerfile import images_of_command
from dockerlanes.inputs.dockerfile_sources import context_sources
from dockerlanes.inputs.fingerprint import (
    COPIED_FILES,
    TEST_FILES,
    counts_only_if_named,
    job_variables_in,
    portable_parts,
)
from dockerlanes.inputs.lane_files import (
    FileFinder,
    PathList,
    build_path_lists,
    dockerfile_path,
    read_by_commands,
)
from dockerlanes.inputs.runner_configuration import configuration_of
from dockerlanes.inputs.shared_tests import SharedTests, only_provides
from dockerlanes.model.prebuilt import Prebuilt
from dockerlanes.registry.commands import divides_tests_itself
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.registry.settings import Options
from dockerlanes.reuse.contents import Contents
from dockerlanes.reuse.image_sources import ImageSources, compose_images, image_sources
from dockerlanes.reuse.references import Reference, Resolved, resolve
from dockerlanes.secrets.access import Access
from dockerlanes.util import hashing, links
from dockerlanes.util.errors import SetupError

_LABELS = {"files": TEST_FILES, "copy": COPIED_FILES, "state": "its state's home"}


@dataclass(frozen=True)
class Key:
    # A hash of each input, by the words that name it in a message.
    parts: Mapping[str, str] = field(default_factory=dict)
    # Where the lane is reused file by file: a hash of each file of its split.
    files: Mapping[str, str] | None = None
    # Why there is no key, so that the lane runs.
    unknown: str | None = None

    @property
    def digest(self) -> str:
        return hashing.digest(dict(self.parts))[:32]

    def with_outputs(self, outputs: Mapping[str, str]) -> "Key":
        """Add the hashes of the outputs that the lane gets."""
        added = {f"the output of {name}": digest for name, digest in outputs.items()}
        return replace(self, parts={**self.parts, **added})


@dataclass(frozen=True)
class Scope:
    """What keys are measured in."""

    registry: Registry
    options: Options
    access: Access
    prebuilt: Prebuilt
    # The folders of our results, and the registry's files as project paths.
    ours: Sequence[Path]
    registry_files: Collection[str]

    @cached_property
    def finder(self) -> FileFinder:
        return FileFinder(self.registry.root)

    @cached_property
    def tests(self) -> SharedTests:
        lists = {lane.files for lane in self.registry.lanes.values()}
        paths = {path for patterns in lists for path in self.finder.files(patterns)}
        return SharedTests(self.registry, paths, self.registry_files, self.finder)


def always_runs(lane: Lane) -> str | None:
    """Say why a lane's definition rules out reuse, if it does."""
    mounts = any(each.mounts for each in (lane, *lane.services.values()))
    hidden = {"runs on the host": not lane.image, "has `prepare`": lane.prepare}
    hidden |= {"has `cleanup`": lane.cleanup, "has `mounts`": mounts}
    reasons = {
        "it has `reuse = false`": lane.reuse is False,
        "it is live": lane.is_live,
        "a final lane checks what the others left": lane.stage == "final",
    } | {
        f"it {what}, and lacks `reuse = true` or `paths`": holds and not (lane.reuse and lane.paths)
        for what, holds in hidden.items()
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


class _Listing(NamedTuple):
    """The hashes of a list's files: one for all that always count, and one for each test file."""

    common: str
    tests: dict[str, str]


class Keys:
    """One measurement, which reads each file once. It blocks."""

    def __init__(self, scope: Scope, copies: Copies | None = None, began: float | None = None) -> None:
        """After a run that `began` then, measure what its lanes got: its `copies`, and what it pulled."""
        self._scope = scope
        self._registry = registry = scope.registry
        self._copies = copies or Copies(registry, ())
        self._contents = Contents(registry.root, scope.ours, began)
        self._pull = scope.options.pull == "always" and not began
        self._listings: dict[object, _Listing] = {}
        self._build = cache(self._measure_build)
        self._sources = cache(self._image_sources)
        self._compose = cache(self._compose_inputs)
        self._job_variables = cache(self._named_job_variables)
        self._engine = ""
        self.images: dict[Reference, Resolved] = {}

    def of_lanes(self, lanes: Sequence[Lane], files: Mapping[str, Sequence[str]]) -> dict[str, Key]:
        """`files` has the test files that each lane is given."""
        keys = {lane.name: Key(unknown=reason) for lane in lanes if (reason := always_runs(lane))}
        lanes = [lane for lane in lanes if lane.name not in keys]
        self._resolve([name for lane in lanes for name in self._registry.uses(lane)], lanes)
        shared: dict[str, Key] = {}
        for lane in lanes:
            by_file = bool(lane.part and lane.files) and not divides_tests_itself(lane, self._registry.root)
            name = str(lane.split_name) if by_file else lane.name
            try:
                if name not in shared:
                    shared[name] = self._lane(lane, None if by_file else files.get(lane.name, ()))
            except (SetupError, OSError) as problem:
                shared[name] = Key(unknown=str(problem))
            keys[lane.name] = shared[name]
        return keys

    def of_builds(self, names: Sequence[str]) -> dict[str, str]:
        """Return the keys of those images and packages whose inputs are known."""
        self._resolve(names, ())
        keys = {}
        for name in names:
            with suppress(SetupError, OSError):
                keys[name] = self._build(name)
        return keys

    def _resolve(self, builds: Iterable[str], lanes: Sequence[Lane]) -> None:
        """Ask the engine about all references at once. What fails here fails again for its lane."""
        registry, prebuilt = self._registry, self._scope.prebuilt
        wanted: list[Reference] = []
        needed = registry.with_needs(builds, prebuilt.names)
        for name in needed:
            if name in prebuilt.images or registry.kind_of(name) == "pull":
                wanted.append(Reference(prebuilt.images.get(name, name), self._pull))
            elif name in registry.images and name not in prebuilt.names:
                with suppress(SetupError, OSError):
                    wanted += self._sources(name).references
        for lane in lanes:
            with suppress(SetupError, OSError):
                wanted += self._compose(lane.name)[1] if lane.compose else []
        if wanted or any(name in registry.images for name in needed):
            self._engine, self.images = resolve(wanted, self._scope.options.engine_timeout)

    def _lane(self, lane: Lane, own: Sequence[str] | None) -> Key:
        """Without `own` files, measure what all the parts of a split have in common."""
        scope, registry, options = self._scope, self._registry, self._scope.options
        inputs, listed = lane_inputs(registry, lane), scope.finder.files(lane.files)
        if own is None:
            whole = lane.model_copy(update={"name": lane.split_name, "part": None, "estimate": None})
            inputs = replace(inputs, definitions={**inputs.definitions, DEFINITION: whole})
        compose, references, named = self._compose(lane.name) if lane.compose else ([], [], [])
        configuration = configuration_of(lane, scope.finder).files(registry.root)
        if inputs.on_host:
            named = [*named, *self._job_variables((lane.paths, lane.files, tuple(configuration)))]
        inputs = replace(inputs, variables=(*inputs.variables, *named))
        given = set(listed if own is None else own)
        contents = {
            "the version of dockerlanes": _version(),
            "the platform": f"{sys.platform} {platform.machine()}",
            "its timeout": str(lane.timeout or options.lane_timeout),
            "the variable CI": scope.access.environ.get("CI") or "true",
            "the names of its test files": hashing.combine(sorted(own or ())),
        }
        if configuration:
            hashes = {path: self._contents.file(f"{registry.root}/{path}") for path in configuration}
            contents["its test runner's configuration"] = hashing.digest(hashes)
        if runs_in_pod(lane, options):
            contents["the cluster"] = options.kubernetes.model_dump_json()
            self._check_pinned(lane)
        for paths in (*inputs.paths, *compose):
            listing = self._listing(lane, paths)
            counted = {
                path: content
                for path, content in listing.tests.items()
                if (own is not None and path in given) or scope.tests.why_shared(lane, given, path)
            }
            label = _LABELS.get(paths.key, f"the files in `{paths.key}`")
            contents[label] = hashing.combine(
                [contents.get(label, ""), listing.common, hashing.digest(counted)]
            )
        contents |= {self._label(name): self._build(name) for name in inputs.needs}
        contents |= {f"the image {each.name}": self._identity(each) for each in references}
        files = {path: _short(self._test_file(path)) for path in listed} if own is None else None
        if self._engine and (lane.compose or set(inputs.needs) - registry.packages.keys()):
            contents["the engine's platform"] = self._engine
        return Key(self._parts(inputs, contents), files)

    def _named_job_variables(self, lists: tuple[tuple[str, ...], ...]) -> list[str]:
        """List the job's variables that a host command may read, since its scripts or its tests name them."""
        scope = self._scope
        paths = (path for patterns in lists for path in scope.finder.files(patterns))
        files = (self._registry.root / path for path in paths if path not in scope.registry_files)
        return job_variables_in(files, scope.access.inherited())

    def _check_pinned(self, lane: Lane) -> None:
        supplied = self._scope.prebuilt.images
        for name in (str(lane.image), *(each.image for each in lane.services.values())):
            reference = supplied.get(name, "" if name in self._registry.images else name)
            if reference and "sha256:" not in reference:
                raise SetupError(f"only the cluster can tell which image {reference} is")

    def _parts(self, inputs: Inputs, contents: dict[str, str]) -> dict[str, str]:
        access, hashed = self._scope.access, {label: _short(value) for label, value in contents.items()}
        named = {name: access.environ[name] for name in inputs.variables if name in access.environ}
        visible = (access.inherited() if inputs.on_host else {}) | named
        return portable_parts(inputs, hashed, visible, self._is_secret, self._registry.root)

    def _is_secret(self, value: str) -> bool:
        return self._scope.access.masker.text(value) != value

    def _listing(self, lane: Lane, paths: PathList) -> _Listing:
        may_leave_out = bool(lane.files) and only_provides(lane, paths)
        source = paths.key in ("copy", "state") and (copies_late(lane), self._copies.is_unchanging(lane))
        if (known := (paths, may_leave_out, source)) not in self._listings:
            hashes = self._hashes(lane, paths)
            is_test = self._separable(hashes) if may_leave_out else lambda _: False
            tests = {path: hashes.pop(path) for path in list(hashes) if is_test(path)}
            self._listings[known] = _Listing(hashing.digest(hashes), tests)
        return self._listings[known]

    def _separable(self, hashes: Mapping[str, str]) -> Callable[[str], bool]:
        """Return a test for the test files, but for those that a link gives another name."""
        root, is_test = self._registry.root, self._scope.tests.is_test
        found = (path for path, content in hashes.items() if content.startswith("link "))
        targets = tuple(f"{links.lexical_target(root / path, path)}/" for path in found)
        return lambda path: is_test(path) and not f"{path}/".startswith(targets)

    def _hashes(self, lane: Lane, paths: PathList) -> dict[str, str]:
        if paths.key == "files":
            return {path: self._test_file(path) for path in self._scope.finder.files(paths.patterns)}
        if paths.key == "copy":
            copied = self._copies.entries(lane, paths.patterns)
            hashes = {path: self._contents.file(source, follow=False) for path, source in copied}
            return self._contents.without_ours(self._registry.root, hashes)
        if paths.key == "state":
            return {
                place: self._contents.file(str(path), follow=False) for place, path in self._copies.home(lane)
            }
        return self._contents.matching(map(posixpath.normpath, paths.patterns))

    def _test_file(self, path: str) -> str:
        """Hash it as it was copied. A link's copy leads nowhere, so that is read in the checkout."""
        source = self._copies.path(path)
        return self._contents.file(f"{self._registry.root}/{path}" if os.path.islink(source) else source)  # noqa: PTH114

    def _compose_inputs(self, name: str) -> tuple[list[PathList], list[Reference], list[str]]:
        """Return the files, the images and the terminal's or job's variables that its Compose files name."""
        registry, root, words = self._registry, self._registry.root, set[str]()
        if not (paths := compose_paths(registry, registry.lanes[name], self._scope.access.environ, words)):
            raise SetupError("its Compose files cannot be read")
        # Such as a .env that is not there, or Docker's socket.
        present = tuple(
            path
            for path in paths.patterns
            if (root / path).exists() and (path[:2] != ".." or (root / path).is_file())
        )
        own = [root / path for path in registry.lanes[name].compose]
        files = [*own, *(each for path in present for each in (root / path, root / path / "Dockerfile"))]
        names = compose_images([file for file in dict.fromkeys(files) if file.is_file()])
        variables = sorted(filter(counts_only_if_named, words))
        return [PathList("compose", present)], [Reference(each, self._pull) for each in names], variables

    def _label(self, name: str) -> str:
        return f"the {build_label(self._registry, name)}"

    def _identity(self, reference: Reference) -> str:
        found = self.images[reference]
        if not found.identity:
            raise SetupError(found.detail)
        return found.identity

    def _image_sources(self, name: str) -> ImageSources:
        image = self._registry.images[name]
        if image.build:
            bases = images_of_command(self._registry.root, image.inputs)
            return ImageSources([Reference(base) for base in bases], [])
        return image_sources(self._registry, image, self._scope.access.environ, pull=self._pull)

    def _measure_build(self, name: str) -> str:
        registry, prebuilt, root = self._registry, self._scope.prebuilt, self._registry.root
        if archive := prebuilt.archives.get(name):
            return archive.key or archive.image_id or archive.sha256
        if name in prebuilt.images or registry.kind_of(name) == "pull":
            identity = self._identity(Reference(prebuilt.images.get(name, name), self._pull))
            return self._supplied(name, identity)
        if given := prebuilt.packages.get(name):
            found = (
                self._contents.folder(given)
                if given.is_dir()
                else {given.name: self._contents.file(str(given))}
            )
            return self._supplied(name, hashing.digest(found))
        if not self._scope.options.build:
            raise SetupError(f"with --no-build, it is not known what {self._label(name)} was built from")
        inputs, image = build_inputs(registry, name), registry.images.get(name)
        if inputs.unknown:
            raise SetupError(inputs.unknown[0])
        contents = {self._label(need): self._build(need) for need in inputs.needs}
        for number, paths in enumerate(inputs.paths):
            if image and paths.key == "context":
                dockerfile = root / dockerfile_path(root, image)
                found_hash = self._contents.context(root / paths.patterns[0], dockerfile, self._taken(name))
            else:
                found_hash = hashing.digest(self._contents.matching(paths.patterns))
            contents[f"{paths.key} {number}"] = found_hash
        if inputs.on_host:
            named = self._job_variables(read_by_commands(inputs.paths))
            inputs = replace(inputs, variables=(*inputs.variables, *named))
        if image:
            sources = self._sources(name)
            contents |= {f"the base {each.name}": self._identity(each) for each in sources.references}
            inputs = replace(inputs, variables=(*inputs.variables, *sources.variables))
        return hashing.digest(self._parts(inputs, contents))

    def _taken(self, name: str) -> tuple[str, ...]:
        """List what an image takes from its context. That is all of it if a base may copy files with ONBUILD."""
        registry, image = self._registry, self._registry.images[name]
        has_other_bases = any(need not in registry.packages for need in image.needs) or any(
            word in flag
            for flag in (*image.build_flags, *image.args)
            for word in ("--build-context", "BUILDKIT_")
        )
        if has_other_bases or any(self.images[each].may_copy for each in self._sources(name).references):
            return (".",)
        return context_sources(registry.root / dockerfile_path(registry.root, image))

    def _supplied(self, name: str, identity: str) -> str:
        """Its `verify` still has to accept what is supplied."""
        declared = self._registry.images.get(name) or self._registry.packages.get(name)
        lists = build_path_lists(self._registry, name) if declared else ()
        scripts = [hashing.digest(self._contents.matching(x.patterns)) for x in lists if x.key == "verify"]
        return hashing.combine([identity, repr(declared and declared.verify), *scripts])


def _short(text: str) -> str:
    return hashing.combine([text])[:32]


@cache
def _version() -> str:
    return version("dockerlanes")
