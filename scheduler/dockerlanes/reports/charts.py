"""Lays out the HTML report's two charts, the timeline and pool use, on one time axis."""

from collections import defaultdict
from datetime import datetime
from heapq import heappop, heappush
from itertools import pairwise
from typing import Any, NamedTuple

from dockerlanes.model.costs import amount_text
from dockerlanes.model.results import ResultFields, Summary
from dockerlanes.reports import summary_text
from dockerlanes.util.durations import format_duration

# Up to this many jobs each has a named row. Beyond that, jobs share rows.
_MAX_NAMED_ROWS = 40
_MIN_WIDTH_FOR_TEXT = 0.05
_COLUMNS = 1000
_TICK_SECONDS = (0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_MAX_TICKS = 10
_LEGEND = {"build": "build", "good": "passed", "warn": "retried", "bad": "failed", "quiet": "cancelled"}


class Bar(NamedTuple):
    """A build or an attempt, in seconds from the start of the run."""

    start: float
    end: float
    job: str
    color: str
    note: str


# The times at which a pool's use changed, and the amount held from then on.
Steps = list[tuple[float, int]]


def bars_of(summary: Summary) -> list[Bar]:
    def offset(moment: datetime) -> float:
        return max((moment - summary.started_at).total_seconds(), 0)

    bars = []
    for phase in summary.phases:
        color = "build" if phase.status == "passed" else summary_text.tone_of(phase.status)
        note: str = "reused" if phase.reused else phase.status
        bars.append(Bar(offset(phase.started_at), offset(phase.finished_at), phase.name, color, note))
    for lane in summary.lanes:
        attempts: list[ResultFields] = [*lane.attempts] or [lane]
        for number, attempt in enumerate(attempts, 1):
            outcome = summary_text.outcome_of(attempt)
            color = "warn" if number < len(attempts) and not attempt.passed else summary_text.tone_of(outcome)
            note = (f"attempt {number} " if len(attempts) > 1 else "") + summary_text.words(outcome)
            bars.append(Bar(offset(attempt.started_at), offset(attempt.finished_at), lane.name, color, note))
    return sorted(bars)


def pool_use(summary: Summary, bars: list[Bar]) -> dict[str, Steps]:
    """Add up the jobs' claims over time. In a run without `pools_held`, the bars stand in for it."""
    claims = {job.name: job.claims for job in summary.jobs}
    spans = [(job, *span) for job, held in (summary.pools_held or {}).items() for span in held]
    changes: dict[str, dict[float, int]] = defaultdict(lambda: defaultdict(int))
    for job, start, end in spans or [(bar.job, bar.start, bar.end) for bar in bars]:
        for pool, amount in claims.get(job, ()):
            changes[pool][start] += amount
            changes[pool][end] -= amount
    use: dict[str, Steps] = {}
    for pool, limit in summary.limits.items():
        held = 0
        if limit > 0 and pool in changes:
            use[pool] = [(at, held := held + change) for at, change in sorted(changes[pool].items())]
    return use


def axis(span: float) -> dict[str, Any]:
    """Choose the ticks for a run of `span` seconds, as percentages of the width."""
    hours = 3600 * (span // (3600 * _MAX_TICKS) + 1)
    step = next((step for step in _TICK_SECONDS if span / step <= _MAX_TICKS), hours)
    times = [tick * step for tick in range(int(span * 0.96 / step) + 1)]
    ticks = [(f"{at / span:.3%}", format_duration(at).removesuffix("00s") if at else "0") for at in times]
    return {"step": f"{step / span:.4%}", "ticks": ticks}


def timeline(bars: list[Bar], span: float) -> dict[str, Any]:
    """Arrange the bars in labelled rows, and give each its color, position, tooltip and text."""
    by_job: dict[str, list[Bar]] = defaultdict(list)
    for bar in bars:
        by_job[bar.job].append(bar)
    packed, colors = len(by_job) > _MAX_NAMED_ROWS, {bar.color for bar in bars}

    def box(bar: Bar) -> tuple[str, str, str, str]:
        width, time = (bar.end - bar.start) / span, format_duration(bar.end - bar.start)
        text = "" if width < _MIN_WIDTH_FOR_TEXT else bar.job if packed else time
        position = f"left:{bar.start / span:.3%};width:{width:.3%}"
        return bar.color, position, f"{bar.job}: {bar.note}, {time}", text

    rows = [(label, map(box, row)) for label, row in (_packed_rows(bars) if packed else by_job.items())]
    return {"rows": rows, "packed": packed, "legend": [each for each in _LEGEND.items() if each[0] in colors]}


def pool(name: str, steps: Steps, limit: int, span: float) -> dict[str, str]:
    """Draw one pool's use as SVG paths, with a caption."""
    full = sum(until - at for (at, held), (until, _) in pairwise(steps) if held >= limit) / span
    peak = max(held for _, held in steps)
    caption = f"peak {amount_text(name, peak)} of {amount_text(name, limit)}" + (
        f", full {full:.0%} of the run" if full else ""
    )
    # One level for each column, so that the page does not grow with the run.
    levels = {round(at / span * _COLUMNS): held for at, held in steps}
    chart = {"name": name, "caption": caption, "view_box": f"0 0 {_COLUMNS} {limit}"}
    for key, minimum in (("used_path", 0), ("full_path", limit)):
        path = "".join(f"H{x}V{limit - held if held >= minimum else limit}" for x, held in levels.items())
        chart[key] = f"M0 {limit}{path}Z"
    return chart


def _packed_rows(bars: list[Bar]) -> list[tuple[str, list[Bar]]]:
    """Put each bar in the first row that is free when it starts."""
    rows: list[list[Bar]] = []
    free: list[int] = []
    busy: list[tuple[float, int]] = []
    for bar in bars:
        while busy and busy[0][0] <= bar.start:
            heappush(free, heappop(busy)[1])
        if not free:
            free.append(len(rows))
            rows.append([])
        index = heappop(free)
        rows[index].append(bar)
        heappush(busy, (bar.end, index))
    return [(f"slot {number}", row) for number, row in enumerate(rows, 1)]
