"""The `runs` command: lists the stored runs."""

from typing import Annotated

import typer

from dockerlanes.cli.common.flags import Flags, with_flags
from dockerlanes.cli.common.project import say, warn
from dockerlanes.cli.common.store import find_store
from dockerlanes.model.results import now
from dockerlanes.reports.run_list import RunOverview, list_runs
from dockerlanes.reports.summary_text import format_counts
from dockerlanes.store.json_files import to_json
from dockerlanes.store.up_lanes import up_lanes
from dockerlanes.terminal.tables import table
from dockerlanes.util.durations import format_duration

_RUNS_SHOWN = 20


@with_flags()
def runs(
    flags: Flags,
    everything: Annotated[
        bool, typer.Option("--all", help=f"Show more than the last {_RUNS_SHOWN}.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every run.")] = False,
) -> None:
    """Show the stored runs, newest first.

    Example: dockerlanes runs --all
    """
    store = find_store(flags)
    found, total = list_runs(store, None if everything or as_json else _RUNS_SHOWN, warn)
    up = [each.record for each in up_lanes(store).values()]
    if as_json:
        listed = [
            {"lane": each.lane, "since": each.started_at.isoformat(), "containers": each.containers}
            for each in up
        ]
        print(to_json({"version": 1, "runs": found, "up": listed}), end="")
        return
    if up:
        print("".join(f"up: {each}\n" for each in up))
    if found:
        print(table(["run", "status", "started", "took", "lanes"], [_row(run) for run in found]))
        if total > len(found):
            say(f"and {total - len(found):,} older; --all shows them")
    else:
        say(f"No run is stored in {store.folder}.")


def _row(run: RunOverview) -> list[str]:
    began = run.started_at
    return [
        run.run_id,
        run.status,
        f"{began.astimezone():%Y-%m-%d %H:%M}" if began else "",
        format_duration(max(((run.finished_at or now()) - began).total_seconds(), 0)) if began else "",
        format_counts(run.counts),
    ]
