"""Finds the stored runs for the commands that read them, which work with a broken registry or with none."""

import os
from pathlib import Path

from dockerlanes.cli.common.flags import Flags
from dockerlanes.cli.common.project import find_project, typed_store
from dockerlanes.registry.files import Location, readable_settings
from dockerlanes.registry.overrides import PREFIX
from dockerlanes.store.layout import Store
from dockerlanes.util.errors import InputError

RUN_HELP = "A run's id or its prefix, `latest`, or the path of its folder or summary."


def find_store(flags: Flags) -> Store:
    try:
        location = find_project(flags)
    except InputError:
        if flags.registry:
            raise
        here = Path.cwd()
        location = Location(
            next((each for each in (here, *here.parents) if Store(each).folder.is_dir()), here), []
        )
    return store_of(flags, location)


def store_of(flags: Flags, location: Location) -> Store:
    """Apply the `store` setting without loading the registry."""
    declared = {key: value for key, value in readable_settings(location).items() if isinstance(value, str)}
    variables = (f"{prefix}STORE" for prefix in (PREFIX, declared.get("env-prefix")) if prefix)
    given = [
        typed_store(flags),
        *(os.environ.get(name, "").strip() for name in variables),
        declared.get("store"),
    ]
    return Store.named(location.root, next((each for each in given if each and "\0" not in each), None))
