"""`runs`, `logs` and `report`."""

import importlib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import typer

from dockerlanes.cli.completion import lane_names
from dockerlanes.cli.flags import Flags, with_flags
from dockerlanes.cli.project import say, warn
from dockerlanes.cli.stores import RUN_HELP, find_store
from dockerlanes.durations import format_duration
from dockerlanes.errors import InputError
from dockerlanes.reports import logs as reading
from dockerlanes.reports.echo import Echo
from dockerlanes.reports.overview import Overview, overviews
from dockerlanes.reports.tables import table
from dockerlanes.reports.verdict import spell_counts
from dockerlanes.store.documents import to_json
from dockerlanes.store.layout import Store
from dockerlanes.store.results import now
from dockerlanes.store.runs import find_run, is_run, read_runs, run_folders
from dockerlanes.text import one_line

_RUNS_SHOWN = 20


@with_flags()
def runs(
    flags: Flags,
    everything: Annotated[bool, typer.Option("--all", help=f"Not only the last {_RUNS_SHOWN}.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every run.")] = False,
) -> None:
    """Show the stored runs, newest first.

    Example: dockerlanes runs --all
    """
    store = find_store(flags)
    found, total = overviews(store, None if everything or as_json else _RUNS_SHOWN, warn)
    if as_json:
        print(to_json({"version": 1, "runs": found}), end="")
    elif found:
        print(table(["run", "status", "started", "took", "lanes"], [_row(run) for run in found]))
        if total > len(found):
            say(f"and {total - len(found):,} older; --all shows them")
    else:
        say(f"No run is stored in {store.folder}.")


def _row(run: Overview) -> list[str]:
    began = run.started_at
    return [
        run.run_id,
        run.status,
        f"{began.astimezone():%Y-%m-%d %H:%M}" if began else "",
        format_duration(max(((run.finished_at or now()) - began).total_seconds(), 0)) if began else "",
        spell_counts(run.counts),
    ]


@with_flags()
def logs(
    flags: Flags,
    lane: Annotated[
        str,
        typer.Argument(
            metavar="LANE", help="A lane, or a build such as image:app.", autocompletion=lane_names
        ),
    ],
    run: Annotated[
        str | None, typer.Argument(metavar="RUN", help=f"{RUN_HELP} By default the newest that has LANE.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until it ends.")] = False,
    service: Annotated[
        str | None, typer.Option(metavar="NAME", help="The log of this service instead.")
    ] = None,
) -> None:
    """Print the log of a lane or a build, even while it runs.

    Example: dockerlanes logs api --follow
    """
    if follow and service:
        raise InputError("--follow is for a lane's own log, and cannot go with --service")
    store = find_store(flags)
    folders = _newest_first(store, run, follow)
    folder = reading.run_with_log(store, folders, lane)
    if folder != folders[0]:
        say(f"from the run {one_line(folder.name)}, the newest that has {one_line(lane)}")
    if service:
        _pour(reading.read_service_log(folder, lane, service))
    else:
        _pour(reading.follow_log(store, folder, lane) if follow else reading.read_log(folder, lane))


def _newest_first(store: Store, run: str | None, follow: bool) -> list[Path]:
    if run is None:
        return run_folders(store)[::-1]
    path = find_run(store, run, live=follow or run != "latest")
    return [path] if is_run(path) else [each.folder for each in reversed(read_runs(path, warn))]


def _pour(chunks: Iterable[bytes]) -> None:
    """A file or a pipe gets the very bytes. A terminal gets text, which cannot steer it."""
    echo = Echo() if sys.stdout.isatty() else None
    for chunk in chunks:
        sys.stdout.buffer.write(echo.feed("", chunk).encode() if echo else chunk)
        sys.stdout.buffer.flush()
    if echo:
        sys.stdout.buffer.write(echo.finish("").encode())


@with_flags()
def report(
    flags: Flags,
    run: Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)] = "latest",
    form: Annotated[
        Literal["html", "junit", "markdown"],
        typer.Option("--format", case_sensitive=False, help="What to print."),
    ] = "markdown",
) -> None:
    """Print a stored run as HTML, JUnit XML or Markdown.

    Example: dockerlanes report latest --format junit
    """
    first, *others = read_runs(find_run(find_store(flags), run), warn)
    if others:
        # Only the plan can tell whether a shard is missing.
        raise InputError(
            f"{run} holds {len(others) + 1} runs: name one, or join them with `dockerlanes merge`"
        )
    renderer = importlib.import_module(f"dockerlanes.reports.{form}")
    sys.stdout.buffer.write(renderer.render(first.summary, first.folder).encode(errors="replace"))
