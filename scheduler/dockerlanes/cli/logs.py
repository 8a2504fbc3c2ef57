"""The `logs` command: prints or follows a stored log."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from dockerlanes.cli.common.completion import lane_names
from dockerlanes.cli.common.flags import Flags, with_flags
from dockerlanes.cli.common.project import open_project, say, warn
from dockerlanes.cli.common.run_argument import Repo, from_github
from dockerlanes.cli.common.store import RUN_HELP, find_store
from dockerlanes.store import log_reader
from dockerlanes.store.layout import Store
from dockerlanes.store.runs import find_run, is_run, read_runs, run_folders
from dockerlanes.terminal.verbose_output import LineBuffer
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import one_line


@with_flags()
def logs(
    flags: Flags,
    lane: Annotated[
        str,
        typer.Argument(
            metavar="LANE",
            help="A lane, a split, a group, or a build such as image:app.",
            autocompletion=lane_names,
        ),
    ],
    run: Annotated[
        str | None, typer.Argument(metavar="RUN", help=f"{RUN_HELP} By default the newest that has LANE.")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the lane ends.")
    ] = False,
    service: Annotated[
        str | None, typer.Option(metavar="NAME", help="Print this service's log instead.")
    ] = None,
    repo: Repo = None,
) -> None:
    """Print the log of a lane or a build, even while it runs. A split or a group has several.

    Example: dockerlanes logs api --follow
    """
    if follow and service:
        raise InputError("--follow is for a lane's own log, and cannot be used with --service")
    store = find_store(flags)
    folders = _newest_first(store, run, repo, follow)
    members = {}
    if folders and not log_reader.find_log(folders[0], lane):
        # The runs that RUN stands for are shards, each with some of the parts.
        members = _members(flags, folders, lane, in_all=run is not None)
    if len(members) < 2:
        lane = next(iter(members), lane)
        members = {lane: log_reader.run_with_log(store, folders, lane)}
    if folders[0] not in members.values():
        say(
            f"from the run {one_line(next(iter(members.values())).name)}, the newest that has {one_line(lane)}"
        )

    def read(folder: Path, name: str) -> Iterable[bytes]:
        if service:
            return log_reader.read_service_log(folder, name, service)
        return log_reader.follow_log(store, folder, name) if follow else log_reader.read_log(folder, name)

    if len(members) == 1:
        _print_log(read(members[lane], lane))
    else:
        _print_each({name: read(folder, name) for name, folder in members.items()})


def _newest_first(store: Store, run: str | None, repo: str | None, follow: bool) -> list[Path]:
    if run is None:
        return run_folders(store)[::-1]
    if download := from_github(store, run, repo):
        return [each.folder for each in reversed(download.runs)]
    path = find_run(store, run, live=follow or run != "latest")
    return [path] if is_run(path) else [each.folder for each in reversed(read_runs(path, warn))]


def _members(flags: Flags, folders: list[Path], typed: str, *, in_all: bool) -> dict[str, Path]:
    """Map the lanes of a group or a split to their runs. Any other name has none."""
    members = []
    with suppress(InputError):
        members = open_project(flags).lanes_named([typed])
    names = {typed, *(lane.name for lane in members)}
    # Only for a group is it worth reading which lanes the older runs had.
    searched = folders if len(names) > 1 or any(lane.part for lane in members) else folders[:1]
    return log_reader.lanes_of_group(searched, typed, names, in_all=in_all)


def _print_each(logs: Mapping[str, Iterable[bytes]]) -> None:
    """Print each lane's log under its name. Some may have none, such as a part that was reused."""
    missing = 0
    for name, chunks in logs.items():
        print(f"==> {one_line(name)} <==", flush=True)
        try:
            _print_log(chunks)
        except InputError as error:
            missing += 1
            say(str(error))
    if missing == len(logs):
        raise InputError("none of these lanes has that log")


def _print_log(chunks: Iterable[bytes]) -> None:
    """Write the exact bytes to a file or a pipe, and text without escapes to a terminal."""
    lines = LineBuffer() if sys.stdout.isatty() else None
    for chunk in chunks:
        sys.stdout.buffer.write(lines.feed("", chunk).encode() if lines else chunk)
        sys.stdout.buffer.flush()
    if lines:
        sys.stdout.buffer.write(lines.finish("").encode())
