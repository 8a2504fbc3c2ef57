"""Writes a run's result files."""

from pathlib import Path

from dockerlanes.errors import StoreError
from dockerlanes.reports import html, junit, verdict
from dockerlanes.store.documents import to_json
from dockerlanes.store.layout import write_whole
from dockerlanes.store.results import Summary, iso
from dockerlanes.store.runs import FAILURES, SUMMARY

WRITTEN_LAST = "report.html"
_FAILURE_KEYS = {
    *("name", "status", "recorded_outcome", "reason", "timed_out", "no_output_timed_out"),
    *("log_file", "rerun_command", "image", "image_kind"),
}


def write_results(folder: Path, summary: Summary) -> None:
    try:
        write_whole(
            folder / SUMMARY, summary.model_copy(update={"counts": verdict.counts(summary)}).to_json()
        )
        write_whole(folder / FAILURES, _failures(summary))
        write_whole(folder / "junit.xml", junit.render(summary, folder))
        write_whole(folder / WRITTEN_LAST, html.render(summary, folder))
    except OSError as error:
        raise StoreError(f"cannot store the results in {folder}: {error.strerror}") from error


def _failures(summary: Summary) -> str:
    document = {
        "version": 1,
        "runId": summary.run_id,
        "status": summary.status,
        "generatedAt": iso(summary.finished_at),
        "ref": summary.source.commit or "HEAD",
        "lanes": [
            {"lane": lane.name, **lane.model_dump(include=_FAILURE_KEYS, exclude_none=True)}
            for lane in summary.failures
        ],
        "notRun": summary.not_run,
        "images": summary.images,
        "options": summary.options,
    }
    return to_json(document)
