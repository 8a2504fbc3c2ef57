"""A run as one HTML file that needs no network."""

from datetime import UTC
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from dockerlanes.durations import format_duration
from dockerlanes.reports import charts, verdict
from dockerlanes.reports.markup import add
from dockerlanes.store.results import Summary
from dockerlanes.text import counted, size, some

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
_OPEN_PROBLEMS = 3
_MOST_NAMES = 30
_MOST_ROWS = 50


def render(summary: Summary, folder: Path) -> str:
    page = Element("html", lang="en")
    head = add(page, "head")
    add(head, "meta", charset="utf-8")
    add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "meta", http_equiv="Content-Security-Policy", content=_POLICY)
    add(head, "title", f"{summary.status.capitalize()} · dockerlanes {summary.run_id}")
    _embed(head, "style", "report.css")
    body = add(page, "body")
    _add_verdict(body, summary)
    _add_problems(body, summary, folder)
    _add_remarks(body, summary)
    if bars := charts.bars_of(summary):
        charts.add_timeline(_section(body, "Timeline"), summary, bars)
    if use := charts.pool_use(summary, bars):
        charts.add_pools(_section(body, "Pool use"), summary, use)
    _add_table(body, summary)
    _embed(body, "script", "report.js")
    return f"<!DOCTYPE html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _embed(parent: Element, tag: str, asset: str) -> None:
    # The serialiser does not escape these two elements, so only our own files go in them.
    SubElement(parent, tag).text = Path(__file__).with_name(asset).read_text(encoding="utf-8")


def _section(body: Element, title: str) -> Element:
    section = add(body, "section")
    add(section, "h2", title)
    return section


def _badge(parent: Element, outcome: str) -> None:
    add(parent, "span", verdict.words(outcome), class_=f"badge {verdict.tone_of(outcome)}")


def _add_verdict(body: Element, summary: Summary) -> None:
    header = add(body, "header", class_=f"card {verdict.run_tone(summary)}")
    title = add(header, "h1", f"Run {summary.status}")
    add(title, "small", f" in {format_duration(verdict.wall_seconds(summary))}")
    if summary.reason:
        add(header, "p", summary.reason)
    if summary.leftovers:
        add(header, "p", f"{counted(len(summary.leftovers), 'leftover')} could not be removed.")
    tiles, meter = add(header, "div", class_="counts"), add(header, "div", class_="meter")
    for outcome, count in verdict.counts(summary).items():
        tone = verdict.tone_of(outcome)
        add(add(tiles, "div", class_=tone), "b", f"{count:,}").tail = f" {verdict.words(outcome)}"
        add(meter, "i", class_=tone, style=f"flex:{count}")
    commit = summary.source.commit
    facts = {
        "Run": summary.run_id,
        "Started": f"{summary.started_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
        "Commit": commit and commit[:12] + (" with changes" if summary.source.changes else ""),
        "Shard": summary.shard,
        "Lane time": format_duration(sum(lane.elapsed_seconds for lane in summary.lanes)),
    }
    listing = add(header, "dl")
    for label, fact in facts.items():
        if fact:
            pair = add(listing, "div")
            add(pair, "dt", label)
            add(pair, "dd", fact)


def _add_problems(body: Element, summary: Summary, folder: Path) -> None:
    if not (problems := verdict.problems(summary)):
        return
    section, lines = _section(body, "Failures"), verdict.tail_share(len(problems))
    for place, problem in enumerate(problems):
        if place == _MOST_ROWS:
            section = add(section, "details")
            add(section, "summary", f"{len(problems) - place:,} more")
        card = add(section, "details", class_="card problem")
        if place < _OPEN_PROBLEMS and problem.outcome != "cancelled":
            card.set("open", "")
        heading = add(card, "summary")
        _badge(heading, problem.outcome)
        add(heading, "b", problem.name)
        add(heading, "span", problem.reason, class_="reason")
        add(heading, "span", format_duration(problem.seconds), class_="muted")
        if tail := problem.tail(folder, lines):
            add(add(card, "div", class_="log"), "pre", tail)
        if problem.rerun_command:
            rerun = add(card, "div", class_="rerun")
            add(rerun, "span", "Rerun", class_="muted")
            add(rerun, "code", problem.rerun_command)


def _add_remarks(body: Element, summary: Summary) -> None:
    remarks = [("not-removed", leftover, "") for leftover in summary.leftovers]
    remarks += [("flaky", lane.name, verdict.reason_of(lane)) for lane in verdict.flaky_lanes(summary)]
    remarks += [(kind, some(names, _MOST_NAMES), why) for kind, why, names in verdict.absence_groups(summary)]
    if not remarks:
        return
    listing = add(_section(body, "Also of note"), "ul", class_="card remarks")
    for kind, subject, reason in remarks:
        item = add(listing, "li")
        _badge(item, kind)
        text = add(item, "span", f"{subject} ")
        add(text, "span", reason, class_="muted")


def _add_table(body: Element, summary: Summary) -> None:
    total = len(summary.lanes) + len(summary.not_run) + len(summary.skipped)
    if not total:
        return
    section = _section(body, counted(total, "lane"))
    add(section, "input", type="search", placeholder="Filter", aria_label="Filter the lanes", hidden="")
    table = add(add(section, "div", class_="card scroll"), "table")
    measured = any(lane.usage for lane in summary.lanes)
    expected = {job.name: job.estimate for job in summary.jobs if job.stage and not job.guessed}
    figures = [
        "Time",
        *(["Expected"] if expected else []),
        "Attempts",
        *(["Peak memory", "Peak CPUs"] if measured else []),
    ]
    titles = add(add(table, "thead"), "tr")
    for title in ("Lane", "Outcome", *figures, "Reason"):
        add(add(titles, "th"), "button", title)
    rows = add(table, "tbody")
    for lane in sorted(summary.lanes, key=lambda lane: (lane.passed, -lane.elapsed_seconds)):
        row = _lane_row(rows, lane.name, verdict.outcome_of(lane))
        for seconds in (lane.elapsed_seconds, *([expected.get(lane.name)] if expected else [])):
            _figure(row, seconds, "" if seconds is None else format_duration(seconds))
        add(row, "td", str(len(lane.attempts) or 1))
        if usage := lane.usage:
            _figure(row, usage.peak_memory_bytes, size(usage.peak_memory_bytes))
            add(row, "td", f"{usage.peak_cpus:.2f}")
        _end_row(row, len(titles), verdict.reason_of(lane))
    for outcome, absences in (("not-run", summary.not_run), ("skipped", summary.skipped)):
        for absence in absences:
            _end_row(_lane_row(rows, absence.name, outcome), len(titles), absence.reason)


def _lane_row(rows: Element, name: str, outcome: str) -> Element:
    row = SubElement(rows, "tr")
    add(row, "td", name)
    add(row, "td", verdict.words(outcome), class_=verdict.tone_of(outcome))
    return row


def _figure(row: Element, value: float | None, text: str) -> None:
    add(row, "td", text, data_key="" if value is None else f"{value:.3f}")


def _end_row(row: Element, columns: int, reason: str) -> None:
    while len(row) < columns - 1:
        SubElement(row, "td")
    add(row, "td", reason)
