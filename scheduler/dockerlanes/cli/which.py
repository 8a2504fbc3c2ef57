"""The `which` command: names the lane that owns a test file."""

from typing import Annotated

import typer

from dockerlanes.cli.common.flags import Flags, with_flags
from dockerlanes.cli.common.project import open_project, say
from dockerlanes.inputs.lane_files import owners, project_path
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import one_line


@with_flags("matrix")
def which(
    flags: Flags,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A test file, or part of its name.")],
) -> None:
    """Name the lane or split that owns a test file.

    Example: dockerlanes which tests/api/test_login.py
    """
    registry = open_project(flags).registry
    owned = owners(registry)

    def names(path: str) -> list[str]:
        # A file's part changes with the learned times.
        return [registry.lanes[name].split_name or name for name in owned[path]]

    try:
        path = project_path(registry.root, file)
    except InputError as error:
        if not (found := [each for each in sorted(owned) if file and file.casefold() in each.casefold()]):
            raise InputError(f"{error}, nor part of the name of one that a lane has") from None
        print("\n".join(f"{one_line(each)}: {', '.join(names(each))}" for each in found))
        return
    if not owned.get(path):
        say(f"No lane has {one_line(path)} among its `files`.")
        raise typer.Exit(1)
    print("\n".join(names(path)))
