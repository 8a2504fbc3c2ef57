"""The `audit` command: checks the registry against the project's files."""

import typer

from dockerlanes.cli.common.flags import Flags, with_flags
from dockerlanes.cli.common.project import open_project, say
from dockerlanes.inputs.audit import audit as audit_registry
from dockerlanes.util.text import one_line, plural


@with_flags("matrix")
def audit(flags: Flags) -> None:
    """Check the registry against the project's files.

    Example: dockerlanes audit
    """
    tests, problems = audit_registry(open_project(flags).registry)
    for problem in problems:
        print(one_line(problem))
    say(f"{plural(len(problems), 'problem')}; [audit] lists {plural(tests, 'test file')}.")
    raise typer.Exit(1 if problems else 0)
