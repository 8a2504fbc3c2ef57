"""The project as the flags and the environment describe it."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dockerlanes.cli.flags import Flags
from dockerlanes.credentials.access import Access
from dockerlanes.errors import InputError
from dockerlanes.registry.files import Location, locate
from dockerlanes.registry.loading import load
from dockerlanes.registry.models import Registry
from dockerlanes.registry.overrides import PREFIX, Configuration, Overrides, configure, read_variable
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

    @property
    def names_from_environment(self) -> list[str]:
        found = read_variable(self.registry, os.environ, "LANES")
        return split_names([found[0]]) if found else []

    @property
    def registry_arguments(self) -> list[str]:
        """What a printed command needs in order to find this registry and these variables again."""
        registry = given_registry(self.flags)
        given = [("--registry", registry)] if registry else []
        given += [("--env-file", path) for path in self.flags.env_file]
        return [word for flag, path in given for word in (flag, str(path))]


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
