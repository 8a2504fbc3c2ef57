"""The project as the flags and the environment describe it."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from dockerlanes.cli.common import variables
from dockerlanes.cli.common.flags import Flags
from dockerlanes.model.costs import Size
from dockerlanes.model.prebuilt import Prebuilt
from dockerlanes.model.timings import Timings
from dockerlanes.planning.machine_pools import Capacity
from dockerlanes.registry.files import Location, locate
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.loading import load
from dockerlanes.registry.models import Registry
from dockerlanes.registry.overrides import PREFIX, Configuration, Overrides, configure
from dockerlanes.registry.problems import unknown
from dockerlanes.registry.settings import Options
from dockerlanes.secrets.access import Access
from dockerlanes.selection.by_name import Selection, by_live_mode, by_name
from dockerlanes.store.layout import Store
from dockerlanes.store.timings import read_timings
from dockerlanes.store.up_lanes import UpLane
from dockerlanes.store.worktrees import add_shared_timings
from dockerlanes.util.errors import InputError
from dockerlanes.util.machine_load import own_size, whole_size

if TYPE_CHECKING:
    from dockerlanes.reuse.lookup import Lookup


def say(message: str) -> None:
    print(message, file=sys.stderr)


def warn(message: str) -> None:
    say(f"warning: {message}")


# Some commands open the project several times.
_warn_once = cache(warn)


@dataclass
class Project:
    flags: Flags
    registry: Registry
    configuration: Configuration
    matrix: dict[str, list[str]]
    location: Location
    # The lanes that are to run against what is up.
    attached: dict[str, UpLane] = field(default_factory=dict)
    # The passes that its plan reuses.
    lookup: "Lookup | None" = None

    @property
    def options(self) -> Options:
        return self.configuration.options

    @cached_property
    def store(self) -> Store:
        return Store.named(self.registry.root, self.options.store)

    @cached_property
    def access(self) -> Access:
        return Access(self.registry, os.environ)

    @cached_property
    def timings(self) -> Timings:
        path = self.store.timings(self.options.timings_file)
        timings = read_timings(path) if self.options.timings else Timings()
        if timings.damage:
            warn(timings.damage)
        if self.options.timings and not self.options.timings_file:
            add_shared_timings(timings, self.store)
        return timings

    @cached_property
    def capacity(self) -> Capacity:
        given = self.configuration.machine
        engine, host = (
            {pool: limit for pool, limit in {**size.limits(), **given}.items() if limit}
            for size in (self.timings.engine or Size(*whole_size()), Size(*own_size()))
        )
        return Capacity(engine, host, pods=self.options.runner == "kubernetes")

    @cached_property
    def prebuilt(self) -> Prebuilt:
        registry = self.registry
        images = pairs("--image", self.flags.image, "NAME=REF")
        typed = pairs("--package", self.flags.package, "NAME=PATH")
        packages = {name: Path(path).absolute() for name, path in typed.items()}
        undeclared = packages.keys() - registry.packages.keys()
        problems = [f"--package: {unknown('package', name, registry.packages)}" for name in undeclared]
        problems += [f"--package: {path} does not exist" for path in packages.values() if not path.exists()]
        if images:
            used = {name for lane in registry.lanes.values() for name in registry.uses(lane)}
            known = (used - registry.packages.keys()) | registry.images.keys()
            problems += [f"--image: {unknown('image', name, known)}" for name in images.keys() - known]
        if problems:
            raise InputError("\n".join(problems))
        if not self.flags.import_from:
            return Prebuilt(images, packages)
        from dockerlanes.builds.receipt import read_receipt

        saved = read_receipt(Path(os.path.expanduser(self.flags.import_from)), registry)  # noqa: PTH111
        archives = {name: each for name, each in saved.archives.items() if name not in images | packages}
        return Prebuilt(images, packages, archives, saved.snapshots)

    def lanes_named(self, names: Sequence[str]) -> list[Lane]:
        """Return the lanes that these names select, less those of `--exclude`."""
        return by_name(self.registry, names, split_names(self.flags.exclude))

    def runnable(self, lanes: Sequence[Lane], names: Sequence[str]) -> Selection:
        """Select those of the lanes that the live mode and `--exclude` let run. `names` are as typed."""
        excluded = split_names(self.flags.exclude)
        return by_live_mode(self.registry, lanes, names, excluded, self.options.live_mode, self.access)

    @property
    def names_from_environment(self) -> list[str]:
        return variables.selected_names(self.registry, os.environ)

    @property
    def wants_plan_json(self) -> bool:
        return variables.wants_plan_json(self.registry, os.environ)

    @property
    def registry_arguments(self) -> list[str]:
        """The arguments that a printed command needs to find this registry and store, variables and builds again."""
        registry = given_registry(self.flags)
        moved = self.options.store != self.registry.settings.store
        given: dict[str, Sequence[object]] = {
            "--registry": [registry],
            "--store": [self.flags.settings.get("store") or self.store.folder] if moved else [],
            "--env-file": self.flags.env_file,
            "--image": self.flags.image,
            "--package": self.flags.package,
            "--import": [self.flags.import_from],
        }
        return [
            word for flag, values in given.items() for value in values if value for word in (flag, str(value))
        ]


def split_names(words: Sequence[str]) -> list[str]:
    return [name for word in words for name in re.split(r"[,\s]+", word) if name]


def pairs(flag: str, words: Sequence[str], shape: str) -> dict[str, str]:
    split = [word.partition("=") for word in words]
    if not all(key.strip() and value.strip() for key, _, value in split):
        raise InputError(f"{flag} takes {shape}")
    return {key.strip(): value.strip() for key, _, value in split}


def given_registry(flags: Flags) -> Path | None:
    from_environment = os.environ.get(f"{PREFIX}REGISTRY")
    return flags.registry or (Path(from_environment) if from_environment else None)


def typed_store(flags: Flags) -> str | None:
    """Return the folder of `--store`, which counts from the current folder and not from the root."""
    if (typed := flags.settings.get("store")) == "":
        raise InputError("--store: must not be empty")
    return typed and str(Path(os.path.expanduser(typed)).absolute())  # noqa: PTH111 (Path's raises for an unknown user)


def find_project(flags: Flags) -> Location:
    if flags.env_file:
        from dockerlanes.secrets.env_file import load_env_file

        load_env_file(*flags.env_file)
    return locate(given_registry(flags))


def open_project(
    flags: Flags,
    location: Location | None = None,
    stored: Overrides | None = None,
    stored_matrix: Mapping[str, list[str]] | None = None,
) -> Project:
    """Load the registry and the settings. `stored` is what a rerun inherits; flags and variables override it."""
    typed = {
        key: list(dict.fromkeys(filter(None, map(str.strip, values.split(",")))))
        for key, values in pairs("--matrix", flags.matrix, "KEY=A,B").items()
    }
    if not all(typed.values()):
        raise InputError("--matrix takes KEY=A,B")
    matrix = {**(stored_matrix or {}), **typed}
    location = location or find_project(flags)
    registry = load(location, matrix, optional_keys=matrix.keys() - typed.keys())
    for message in variables.misspelt(registry, os.environ):
        _warn_once(message)
    settings = dict(flags.settings)
    for key in settings.keys() & {"timings-file", "reuse-dir"}:
        settings[key] = settings[key] and str(Path(os.path.expanduser(settings[key])).absolute())  # noqa: PTH111
    if "store" in settings:
        settings["store"] = typed_store(flags)
    overrides = Overrides(settings, pairs("--limit", flags.limit, "POOL=N"))
    return Project(flags, registry, configure(registry, os.environ, overrides, stored), matrix, location)
