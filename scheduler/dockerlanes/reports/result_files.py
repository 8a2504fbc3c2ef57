"""Writes a run's result files."""

from pathlib import Path
from typing import TypeVar

from dockerlanes.model.results import LaneResult, ResultFields, Summary, iso
from dockerlanes.reports import html, junit, summary_text
from dockerlanes.store.case_digest import CASES, digest_of
from dockerlanes.store.json_files import to_json
from dockerlanes.store.layout import write_atomically
from dockerlanes.store.openclaw_files import for_its_readers
from dockerlanes.store.runs import FAILURES, SUMMARY
from dockerlanes.util.errors import StoreError

_Result = TypeVar("_Result", bound=ResultFields)

WRITTEN_LAST = "report.html"
# With more cases than this, nearly half of summary.json would be indentation.
_MOST_CASES_INDENTED = 10_000
_FAILURE_KEYS = {
    *("name", "status", "recorded_outcome", "reason", "timed_out", "no_output_timed_out"),
    *("log_file", "rerun_command", "image", "image_kind"),
}


def write_results(folder: Path, summary: Summary) -> None:
    stored = for_its_readers(summary)
    try:
        write_atomically(folder / SUMMARY, _summary(stored))
        write_atomically(folder / CASES, digest_of(summary).to_json())
        write_atomically(folder / FAILURES, _failures(stored))
        write_atomically(folder / "junit.xml", junit.render(summary, folder))
        write_atomically(folder / WRITTEN_LAST, html.render(summary, folder))
    except OSError as error:
        raise StoreError(f"cannot store the results in {folder}: {error.strerror}") from error


def _summary(summary: Summary) -> str:
    """Render summary.json, in which each case that passed is listed once."""
    lanes = [_without_repeats(lane) for lane in summary.lanes]
    failures = [_without_passes(lane) for lane in lanes if not lane.passed]
    stored = summary.model_copy(
        update={"counts": summary_text.counts(summary), "lanes": lanes, "failures": failures}
    )
    if sum(len(lane.cases or ()) for lane in lanes) > _MOST_CASES_INDENTED:
        return stored.model_dump_json(exclude_none=True) + "\n"
    return stored.to_json()


def _without_repeats(lane: LaneResult) -> LaneResult:
    if len(lane.attempts) != 1 or not lane.cases:
        return lane
    return lane.model_copy(update={"attempts": [_without_passes(lane.attempts[0])]})


def _without_passes(result: _Result) -> _Result:
    cases = result.cases and [case for case in result.cases if case.outcome != "passed"]
    return result.model_copy(update={"cases": cases})


def _failures(summary: Summary) -> str:
    document = {
        "version": 1,
        "runId": summary.run_id,
        "status": summary.status,
        "generatedAt": iso(summary.finished_at),
        "ref": summary.github.get("selectedSha") or summary.source.commit or "HEAD",
        "lanes": [
            {"lane": lane.name, **lane.model_dump(include=_FAILURE_KEYS, exclude_none=True)}
            for lane in summary.failures
        ],
        "notRun": summary.not_run,
        "images": summary.images,
        "options": summary.options,
    }
    return to_json(document)
