"""What the first bytes of stored files tell, for listings that must not read thousands of them whole."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic_core import from_json

from dockerlanes.errors import InputError
from dockerlanes.reports.verdict import counts
from dockerlanes.store.journal import replay
from dockerlanes.store.layout import Store
from dockerlanes.store.results import Moment, Stored
from dockerlanes.store.runs import SUMMARY, live_folders, read_run, run_folders

_HEAD_BYTES = 4096


class Overview(Stored):
    run_id: str
    # A run's status, or else `running` or `unreadable`.
    status: str
    started_at: Moment | None = None
    finished_at: Moment | None = None
    # Lanes by outcome.
    counts: dict[str, int]


def overviews(store: Store, last: int | None, warn: Callable[[str], None]) -> tuple[list[Overview], int]:
    """The `last` runs, newest first, and the number of all."""
    folders, live = run_folders(store), live_folders(store)
    found = []
    for folder in folders[::-1][:last]:
        try:
            going = live and folder.resolve() in live
            overview = _of_live(folder) if going else _from_head(folder) or _of_whole(folder, warn)
        except (InputError, OSError) as problem:
            warn(str(problem))
            overview = Overview(run_id="", status="unreadable", counts={})
        # The name in the store is what finds it again.
        found.append(overview.model_copy(update={"run_id": folder.name}))
    return found, len(folders)


def _from_head(folder: Path) -> Overview | None:
    with suppress(OSError, ValueError):
        head = from_json(_head(folder / SUMMARY), allow_partial=True)
        # The lanes come next, so all before them is whole.
        if isinstance(head, dict) and head.get("version") == 1 and "lanes" in head:
            return Overview.model_validate(head)
    return None


def _of_whole(folder: Path, warn: Callable[[str], None]) -> Overview:
    summary = read_run(folder, warn).summary
    return Overview(
        run_id=summary.run_id,
        status=summary.status,
        started_at=summary.started_at,
        finished_at=summary.finished_at,
        counts=counts(summary),
    )


def _of_live(folder: Path) -> Overview:
    # Its last line may be half written, which is no damage.
    if not (record := replay(folder, lambda _: None)):
        return Overview(run_id="", status="running", counts={})
    tally: dict[str, int] = dict(Counter(str(lane.outcome) for lane in record.results.values()))
    tally |= {"not-run": len(record.not_run), "running": len(record.running)}
    tally["waiting"] = len(record.selected) - sum(tally.values())
    nonzero = {kind: count for kind, count in tally.items() if count}
    return Overview(run_id=record.start.run_id, status="running", started_at=record.start.at, counts=nonzero)


def is_timings_file(path: Path) -> bool:
    """Of all stored files, only the learned timings hold their lanes in a table and not a list."""
    return path.is_file() and bool(re.search(rb'"lanes"\s*:\s*\{', _head(path)))


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)
