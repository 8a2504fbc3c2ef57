"""The `watch` command: runs the affected tests after each save."""

import os

import anyio
import typer

from dockerlanes.cli.common.flags import RUN_FLAGS, Flags, with_flags
from dockerlanes.cli.common.project import find_project, open_project, warn
from dockerlanes.cli.common.targets import CommandWithArguments, TargetWords, select_targets
from dockerlanes.clients.docker.endpoint import share_engine
from dockerlanes.util.errors import InputError

COMMAND_CLASS = CommandWithArguments
_FOR_ONE_RUN = (
    "dry_run",
    "keep",
    "on",
    "run_id",
    "log_dir",
    "allow_failures",
    "import_from",
    "reuse",
    "reuse_max_age",
)


@with_flags(*(name for name in RUN_FLAGS if name not in _FOR_ONE_RUN), "file", "case")
def watch(flags: Flags, context: typer.Context, targets: TargetWords = None) -> None:
    """Run the targets, and again what each save affects.

    Example: dockerlanes watch tests/api/test_login.py
    """
    from dockerlanes.cli.watching.rounds import WatchedLanes
    from dockerlanes.cli.watching.session import Session
    from dockerlanes.execution.start import checked_files

    from_files: set[str] = set()

    def load() -> WatchedLanes:
        # A variable that is set would beat its file.
        for name in from_files:
            os.environ.pop(name, None)
        before = set(os.environ)
        location = find_project(flags)
        from_files.update(os.environ.keys() - before)
        project = open_project(flags, location)
        selection = select_targets(project, context, targets or ())
        if not selection.lanes:
            raise InputError(selection.empty_because or "no lane is selected")
        return WatchedLanes(project, selection)

    async def run() -> int:
        return await Session(first, load).run()

    first = load()
    share_engine(first.project.access.environ, warn)
    checked_files(first.request(first.watched.everything, ()))
    raise typer.Exit(anyio.run(run))
