"""Finds the stored runs for the commands that read them, which work with a broken registry or with none."""

from pathlib import Path

from dockerlanes.cli.flags import Flags
from dockerlanes.cli.project import find_project
from dockerlanes.errors import InputError
from dockerlanes.store.layout import Store

RUN_HELP = "A run's id or its prefix, `latest`, or the path of its folder or summary."


def find_store(flags: Flags) -> Store:
    try:
        return Store(find_project(flags).root)
    except InputError:
        if flags.registry:
            raise
    here = Path.cwd()
    return next((store for store in map(Store, (here, *here.parents)) if store.folder.is_dir()), Store(here))
