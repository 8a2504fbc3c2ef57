"""The project as the flags and the environment describe it."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dockerlanes.builds.prebuilt import Prebuilt
from dockerlanes.cli.flags import Flags
from dockerlanes.credentials.access import Access
from dockerlanes.errors import InputError
from dockerlanes.registry.files import Location, locate
from dockerlanes.registry.loading import load
from dockerlanes.registry.models import Registry
from dockerlanes.registry.overrides import PREFIX, Configuration, Overrides, configure, read_variable
from dockerlanes.registry.problems import unknown
from dockerlanes.registry.settings import Options
from dockerlanes.store.layout import Store
from dockerlanes.store.timings import Timings, read_timings


def say(message: str) -> None:
    print(message, file=sys.stderr)


def warn(message: str) -> None:
    say(f"warning: {message}")


@dataclass
class Project:
    flags: Flags
    registry: Registry
    configuration: Configuration
    matrix: dict[str, list[str]]
    location: Location

    @property
    def options(self) -> Options:
        return self.configuration.options

    @cached_property
    def store(self) -> Store:
        return Store(self.registry.root)

    @cached_property
    def access(self) -> Access:
        return Access(self.registry, os.environ)

    @cached_property
    def timings(self) -> Timings:
        timings = (
            read_timings(self.store.timings(self.options.timings_file)) if self.options.timings else Timings()
        )
        if timings.damage:
            warn(timings.damage)
        return timings

    @cached_property
    def prebuilt(self) -> Prebuilt:
        registry = self.registry
        images = pairs("--image", self.flags.image, "NAME=REF")
        packages = {
            name: Path(path).absolute()
            for name, path in pairs("--package", self.flags.package, "NAME=PATH").items()
        }
        problems = [
            f"--package: {unknown('package', name, registry.packages)}"
            for name in packages.keys() - registry.packages.keys()
        ]
        problems += [f"--package: {path} does not exist" for path in packages.values() if not path.exists()]
        if images:
            known = {
                name for lane in registry.lanes.values() for name in registry.uses(lane)
            } - registry.packages.keys()
            known.update(registry.images)
            problems += [f"--image: {unknown('image', name, known)}" for name in images.keys() - known]
        if problems:
            raise InputError("\n".join(problems))
        if self.flags.import_from:
            from dockerlanes.builds.receipt import read_receipt

            archives = read_receipt(self.flags.import_from, registry)
            return Prebuilt(
                images, packages, {name: archives[name] for name in archives.keys() - {*images, *packages}}
            )
        return Prebuilt(images, packages)

    @property
    def names_from_environment(self) -> list[str]:
        found = read_variable(self.registry, os.environ, "LANES")
        return split_names([found[0]]) if found else []

    @property
    def registry_arguments(self) -> list[str]:
        """What a printed command needs in order to find this registry, these variables and these builds again."""
        registry = given_registry(self.flags)
        given: dict[str, Sequence[object]] = {
            "--registry": [registry],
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


def find_project(flags: Flags) -> Location:
    for path in reversed(flags.env_file):
        from dockerlanes.credentials.envfile import load_env_file

        load_env_file(path)
    return locate(given_registry(flags))


def open_project(
    flags: Flags,
    location: Location | None = None,
    stored: Overrides | None = None,
    stored_matrix: Mapping[str, list[str]] | None = None,
) -> Project:
    """What a rerun takes over comes in as `stored`, below the flags and the environment."""
    typed = {
        key: list(dict.fromkeys(filter(None, map(str.strip, values.split(",")))))
        for key, values in pairs("--matrix", flags.matrix, "KEY=A,B").items()
    }
    if not all(typed.values()):
        raise InputError("--matrix takes KEY=A,B")
    matrix = {**(stored_matrix or {}), **typed}
    location = location or find_project(flags)
    registry = load(location, matrix, optional_keys=matrix.keys() - typed.keys())
    settings = dict(flags.settings)
    if "timings-file" in settings:
        settings["timings-file"] = str(Path(settings["timings-file"]).absolute())
    overrides = Overrides(settings, pairs("--limit", flags.limit, "POOL=N"))
    return Project(flags, registry, configure(registry, os.environ, overrides, stored), matrix, location)
