"""`which` and `audit`."""

from typing import Annotated

import typer

from dockerlanes.cli.flags import Flags, with_flags
from dockerlanes.cli.project import open_project, say
from dockerlanes.registry.audit import audit as audit_registry
from dockerlanes.registry.ownership import owners, project_path
from dockerlanes.text import counted, one_line


@with_flags("matrix")
def which(flags: Flags, file: Annotated[str, typer.Argument(metavar="FILE", help="A test file.")]) -> None:
    """Name the lane that owns a test file.

    Example: dockerlanes which tests/api/test_login.py
    """
    registry = open_project(flags).registry
    path = project_path(registry.root, file)
    if not (lanes := owners(registry).get(path)):
        say(f"No lane has {one_line(path)} among its `files`.")
        raise typer.Exit(1)
    print("\n".join(lanes))


@with_flags("matrix")
def audit(flags: Flags) -> None:
    """Check the registry against the project's files.

    Example: dockerlanes audit
    """
    tests, problems = audit_registry(open_project(flags).registry)
    for problem in problems:
        print(one_line(problem))
    say(f"{counted(len(problems), 'problem')}; [audit] lists {counted(tests, 'test file')}.")
    raise typer.Exit(1 if problems else 0)
