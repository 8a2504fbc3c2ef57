"""The `cases` command: lists the flakiest and the slowest test cases and files of the stored runs."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any

import typer

from dockerlanes.analysis.case_history import CaseHistory
from dockerlanes.cli.common.flags import Flags, with_flags
from dockerlanes.cli.common.project import say, warn
from dockerlanes.cli.common.store import find_store
from dockerlanes.store.case_digest import CaseDigest, read_digest
from dockerlanes.store.json_files import to_json
from dockerlanes.store.layout import Store
from dockerlanes.store.runs import live_folders, run_folders
from dockerlanes.terminal import case_tables
from dockerlanes.util.errors import InputError


@with_flags()
def cases(
    flags: Flags,
    flaky: Annotated[bool, typer.Option("--flaky", help="Show only the flakiest.")] = False,
    slowest: Annotated[bool, typer.Option("--slowest", help="Show only the slowest.")] = False,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="Show this many rows in each table.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every row.")] = False,
) -> None:
    """Show the flakiest and the slowest test cases and files of the stored runs.

    Example: dockerlanes cases --flaky
    """
    store = find_store(flags)
    history = CaseHistory(_digests(store))
    flaky, slowest = flaky or not slowest, slowest or not flaky
    if as_json:
        parts = (_flaky_json(history) if flaky else {}) | (_slowest_json(history) if slowest else {})
        print(to_json({"version": 1, "runs": len(history.runs), **parts}), end="")
    elif history.runs:
        paragraphs = case_tables.render_flaky(history, top) if flaky else []
        paragraphs += case_tables.render_slowest(history, top) if slowest else []
        print("\n\n".join(filter(None, paragraphs)))
    else:
        say(f"No run in {store.folder} has test cases. A lane reports them with `junit`.")


def _digests(store: Store) -> Iterator[tuple[str, CaseDigest]]:
    live = live_folders(store)
    for folder in reversed(run_folders(store)):
        try:
            if not (live and folder.resolve() in live) and (digest := read_digest(folder, warn)):
                yield folder.name, digest
        except InputError as problem:
            warn(str(problem))


def _flaky_json(history: CaseHistory) -> dict[str, Any]:
    found = history.flaky_cases()
    return {
        "flakyCases": [
            each.case._asdict()
            | {"flaky": each.flaky, "failed": each.failed, "runs": each.runs}
            | {"lastRun": each.last_run, "message": each.message}
            for each in found
        ],
        "flakyFiles": [asdict(each) for each in history.flaky_files(found)],
    }


def _slowest_json(history: CaseHistory) -> dict[str, Any]:
    return {
        "slowestCases": [case._asdict() | {"seconds": seconds} for case, seconds in history.slowest_cases()],
        "slowestFiles": [asdict(each) for each in history.slowest_files()],
    }
