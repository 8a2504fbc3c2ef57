"""The `all` command: runs every lane that is not manual."""

from dockerlanes.cli.common.flags import RUN_FLAGS, Flags, with_flags
from dockerlanes.cli.common.project import open_project
from dockerlanes.cli.common.running import run_selection
from dockerlanes.cli.common.selection import select


@with_flags(*RUN_FLAGS, "changed", "shard", "plan")
def run_all(flags: Flags) -> None:
    """Run every lane that is not manual.

    Example: dockerlanes all --live-mode skip -j 6
    """
    project = open_project(flags)
    run_selection(project, select(project, project.names_from_environment))
