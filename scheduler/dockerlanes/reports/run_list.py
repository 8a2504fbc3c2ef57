"""Lists stored runs. There can be thousands, so it reads only the start of each summary."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic_core import from_json

from dockerlanes.model.results import StoredModel, Timestamp
from dockerlanes.reports.summary_text import counts
from dockerlanes.store.journal import replay
from dockerlanes.store.layout import Store
from dockerlanes.store.runs import SUMMARY, live_folders, read_run, run_folders
from dockerlanes.util.errors import InputError

_HEAD_BYTES = 4096


class RunOverview(StoredModel):
    run_id: str
    # A run's status, or else `running` or `unreadable`.
    status: str
    started_at: Timestamp | None = None
    finished_at: Timestamp | None = None
    # Lanes by outcome.
    counts: dict[str, int]


def list_runs(store: Store, last: int | None, warn: Callable[[str], None]) -> tuple[list[RunOverview], int]:
    """Return the `last` runs, newest first, and the total number of runs."""
    folders, live = run_folders(store), live_folders(store)
    found = []
    for folder in folders[::-1][:last]:
        try:
            running = live and folder.resolve() in live
            overview = _from_journal(folder) if running else _from_head(folder) or _from_summary(folder, warn)
        except (InputError, OSError) as problem:
            warn(str(problem))
            overview = RunOverview(run_id="", status="unreadable", counts={})
        # The name in the store is what finds it again.
        found.append(overview.model_copy(update={"run_id": folder.name}))
    return found, len(folders)


def _from_head(folder: Path) -> RunOverview | None:
    with suppress(OSError, ValueError):
        head = from_json(_head(folder / SUMMARY), allow_partial=True)
        # The lanes come next, so the keys before them are complete.
        if isinstance(head, dict) and head.get("version") == 1 and "lanes" in head:
            return RunOverview.model_validate(head)
    return None


def _from_summary(folder: Path, warn: Callable[[str], None]) -> RunOverview:
    summary = read_run(folder, warn).summary
    return RunOverview.model_validate(vars(summary) | {"counts": counts(summary)})


def _from_journal(folder: Path) -> RunOverview:
    # Its last line may be half written, so do not warn of it.
    if not (record := replay(folder, lambda _: None)):
        return RunOverview(run_id="", status="running", counts={})
    tally: dict[str, int] = dict(Counter(str(lane.outcome) for lane in record.results.values()))
    tally |= {"not-run": len(record.not_run), "running": len(record.running)}
    tally["waiting"] = len(record.selected) - sum(tally.values())
    nonzero = {kind: count for kind, count in tally.items() if count}
    return RunOverview(
        run_id=record.start.run_id, status="running", started_at=record.start.at, counts=nonzero
    )


def is_timings_file(path: Path) -> bool:
    """Recognise a timings file: no other stored file has its lanes in an object, not a list."""
    return path.is_file() and bool(re.search(rb'"lanes"\s*:\s*\{', _head(path)))


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)
