"""Renders a run as one HTML file that needs no network. The markup is in templates/report.html."""

from collections import Counter
from datetime import UTC
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from dockerlanes.evidence.case_files import CaseFiles
from dockerlanes.model.results import Summary
from dockerlanes.reports import charts, measurement_text, summary_text
from dockerlanes.reports.run_files import AttemptFiles, Link, RunFiles
from dockerlanes.reports.summary_text import tone_of
from dockerlanes.util.durations import format_duration
from dockerlanes.util.text import name_list, plain, size

_MAX_NAMES = 30
_OUTCOMES = ("failed", "flaky", "skipped", "passed")
_MESSAGE_LENGTH = 300


def render(summary: Summary, folder: Path) -> str:
    from dockerlanes.reports.templating import environment

    problems, bars = summary_text.problems(summary), charts.bars_of(summary)
    seconds, log_lines = summary_text.wall_seconds(summary), summary_text.tail_lines_each(len(problems))
    span, pool_use = max(seconds, 0.001), charts.pool_use(summary, bars)
    files = RunFiles(folder)
    return environment.get_template("report.html").render(
        summary=summary,
        seconds=seconds,
        run_tone=summary_text.run_tone(summary),
        counts=summary_text.counts(summary).items(),
        facts=_facts(summary),
        problems=[(problem, problem.tail(folder, log_lines)) for problem in problems],
        flaky=summary_text.flaky_lanes(summary),
        most_cases=max(summary_text.cases_each(len(problems)), 3),
        files=files,
        other_files=_other_files(summary, files),
        cases=_case_table(summary),
        measured=(measurement_text.HEADER, measurement_text.rows(summary)),
        notes=_notes(summary),
        axis=charts.axis(span),
        timeline=charts.timeline(bars, span),
        pools=[charts.pool(name, steps, summary.limits[name], span) for name, steps in pool_use.items()],
        **_table(summary, files),
    )


def _facts(summary: Summary) -> dict[str, str | None]:
    commit = summary.source.commit
    return {
        "Run": summary.run_id,
        "Started": f"{summary.started_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
        "Commit": commit and commit[:12] + (" with changes" if summary.source.changes else ""),
        "Shard": summary.shard,
        "Lane time": format_duration(sum(lane.elapsed_seconds for lane in summary.lanes)),
    }


def _notes(summary: Summary) -> list[tuple[str, str, str]]:
    """List the lines under "Also of note", each as a badge, a subject and a reason."""
    notes = [("not-removed", leftover, "") for leftover in summary.leftovers]
    notes += [("note", note, "") for note in summary_text.notes(summary)]
    notes += [
        (kind, name_list(names, _MAX_NAMES), why) for kind, why, names in summary_text.omitted_groups(summary)
    ]
    return notes


def _other_files(summary: Summary, files: RunFiles) -> list[tuple[str, Link | None, list[AttemptFiles]]]:
    """List the builds and the lanes with files that no card of a failed or flaky lane links to."""
    found: list[tuple[str, Link | None, list[AttemptFiles]]] = [
        (lane.name, files.log(lane.log_file), attempts)
        for lane in summary.lanes
        if summary_text.outcome_of(lane) == "passed" and (attempts := files.attempts(lane.name))
    ]
    passed = (phase for phase in summary.phases if phase.status == "passed")
    return found + [(phase.name, log, []) for phase in passed if (log := files.log(phase.log_file))]


def _table(summary: Summary, files: RunFiles) -> dict[str, Any]:
    """Build the table of lanes. A cell is its text, and a sort key if the text does not sort."""
    expected = {job.name: job.estimate for job in summary.jobs if job.is_lane and not job.guessed}
    columns = ["Time", "Expected", "Attempts"] if expected else ["Time", "Attempts"]
    columns += ["Peak memory", "Peak CPUs"] if any(lane.usage for lane in summary.lanes) else []
    empty = [("", "")] * len(columns)
    rows: list[tuple[str, Link | None, str, list[tuple[str, str]], str]] = []
    for lane in sorted(summary.lanes, key=lambda lane: (lane.passed, -lane.elapsed_seconds)):
        times = [lane.elapsed_seconds, expected.get(lane.name)] if expected else [lane.elapsed_seconds]
        cells = [("", "") if time is None else (format_duration(time), f"{time:.3f}") for time in times]
        cells.append((str(len(lane.attempts) or int(not lane.reused)), ""))
        if usage := lane.usage:
            memory = usage.peak_memory_bytes
            cells.append((size(memory) if memory else "", str(memory or 0)))
            cells.append((f"{usage.peak_cpus:.2f}", ""))
        cells += empty[len(cells) :]
        log = files.log(lane.log_file)
        rows.append((lane.name, log, summary_text.outcome_of(lane), cells, summary_text.reason_of(lane)))
    rows += [(lane.name, None, "not-run", empty, lane.reason) for lane in summary.not_run]
    rows += [(lane.name, None, "skipped", empty, lane.reason) for lane in summary.skipped]
    return {"columns": columns, "rows": rows}


def _case_table(summary: Summary) -> dict[str, Any]:
    """Return the counts by outcome, and the cases as script-safe JSON: the page draws only the wanted rows."""
    # Cases of one lane, file and class share an entry.
    groups: dict[tuple[str, str, str], int] = {}
    rows = []
    for lane in summary.lanes:
        files = CaseFiles(lane.files) if lane.files and lane.cases else None
        for case in lane.cases or ():
            file = case.path or (files and files.file_of(case)) or case.file or ""
            group = groups.setdefault((lane.name, file, case.classname), len(groups))
            message = plain(case.message[:_MESSAGE_LENGTH]) if case.message else ""
            outcome, seconds = _OUTCOMES.index(case.outcome), round(case.elapsed_seconds, 3)
            rows.append((outcome, seconds, group, plain(case.name), message))
    rows.sort(key=lambda row: (row[0], -row[1]))
    document = {
        "outcomes": [(outcome, tone_of(outcome)) for outcome in _OUTCOMES],
        "groups": [[plain(text) for text in group] for group in groups],
        "rows": rows,
    }
    counts = Counter(_OUTCOMES[row[0]] for row in rows)
    return {"counts": counts, "json": to_json(document).decode().replace("<", "\\u003c")}
