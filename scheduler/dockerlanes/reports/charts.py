"""The HTML report's two charts, on one time axis: the timeline and pool use."""

from collections import defaultdict
from datetime import datetime
from heapq import heappop, heappush
from itertools import pairwise
from typing import NamedTuple
from xml.etree.ElementTree import Element

from dockerlanes.durations import format_duration
from dockerlanes.reports import verdict
from dockerlanes.reports.markup import add
from dockerlanes.store.results import Ending, Summary

# Up to this many jobs each has a named row. More share rows, as they shared the machine.
_MOST_NAMED_ROWS = 40
_LEAST_LABELLED_SHARE = 0.05
_COLUMNS = 1000
_TICK_SECONDS = (0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_MOST_TICKS = 10
_LEGEND = {"build": "build", "good": "passed", "warn": "retried", "bad": "failed", "quiet": "cancelled"}


class Bar(NamedTuple):
    """A build or an attempt, in seconds from the start of the run."""

    began: float
    ended: float
    job: str
    kind: str
    note: str


# The moments at which a pool's use changed, and the amount held from then on.
Steps = list[tuple[float, int]]


def bars_of(summary: Summary) -> list[Bar]:
    def offset(moment: datetime) -> float:
        return max((moment - summary.started_at).total_seconds(), 0)

    bars = []
    for phase in summary.phases:
        kind = "build" if phase.status == "passed" else verdict.tone_of(phase.status)
        note: str = "reused" if phase.reused else phase.status
        bars.append(Bar(offset(phase.started_at), offset(phase.finished_at), phase.name, kind, note))
    for lane in summary.lanes:
        attempts: list[Ending] = [*lane.attempts] or [lane]
        for number, attempt in enumerate(attempts, 1):
            outcome = verdict.outcome_of(attempt)
            kind = "warn" if number < len(attempts) and not attempt.passed else verdict.tone_of(outcome)
            note = (f"attempt {number} " if len(attempts) > 1 else "") + verdict.words(outcome)
            bars.append(Bar(offset(attempt.started_at), offset(attempt.finished_at), lane.name, kind, note))
    return sorted(bars)


def pool_use(summary: Summary, bars: list[Bar]) -> dict[str, Steps]:
    claims = {job.name: job.claims for job in summary.jobs}
    changes: dict[str, dict[float, int]] = defaultdict(lambda: defaultdict(int))
    for bar in bars:
        for pool, amount in claims.get(bar.job, ()):
            changes[pool][bar.began] += amount
            changes[pool][bar.ended] -= amount
    use: dict[str, Steps] = {}
    for pool, limit in summary.limits.items():
        held = 0
        if limit > 0 and pool in changes:
            use[pool] = [(at, held := held + change) for at, change in sorted(changes[pool].items())]
    return use


def add_timeline(section: Element, summary: Summary, bars: list[Bar]) -> None:
    span = _span(summary)
    legend = add(section, "div", class_="legend")
    kinds = {bar.kind for bar in bars}
    for kind in filter(kinds.__contains__, _LEGEND):
        add(legend, "span", _LEGEND[kind], class_=kind)
    named = _named_rows(bars)
    packed = len(named) > _MOST_NAMED_ROWS
    chart = _chart(section, span, "packed" if packed else "named")
    for label, row in _packed_rows(bars) if packed else named:
        track = _track(chart, label)
        for bar in row:
            share, time = (bar.ended - bar.began) / span, format_duration(bar.ended - bar.began)
            text = "" if share < _LEAST_LABELLED_SHARE else bar.job if packed else time
            place = f"left:{bar.began / span:.3%};width:{share:.3%}"
            add(track, "i", text, class_=bar.kind, style=place, title=f"{bar.job}: {bar.note}, {time}")


def add_pools(section: Element, summary: Summary, use: dict[str, Steps]) -> None:
    span = _span(summary)
    legend = add(section, "div", class_="legend")
    add(legend, "span", "in use", class_="used")
    add(legend, "span", "full", class_="full")
    chart = _chart(section, span, "pools")
    for pool, steps in use.items():
        limit = summary.limits[pool]
        spells = [(held, until - at) for (at, held), (until, _) in pairwise(steps)]
        full = sum(seconds for held, seconds in spells if held >= limit) / span
        peak = max(held for _, held in steps)
        track = _track(
            chart, pool, f"peak {peak} of {limit}" + (f", full {full:.0%} of the run" if full else "")
        )
        picture = add(track, "svg", viewBox=f"0 0 {_COLUMNS} {limit}", preserveAspectRatio="none")
        # One level for each column, so that the page does not grow with the run.
        levels = {round(at / span * _COLUMNS): held for at, held in steps}
        for kind, least in (("used", 0), ("full", limit)):
            path = "".join(f"H{x}V{limit - held if held >= least else limit}" for x, held in levels.items())
            add(picture, "path", class_=kind, d=f"M0 {limit}{path}Z")


def _span(summary: Summary) -> float:
    return max(verdict.wall_seconds(summary), 0.001)


def _named_rows(bars: list[Bar]) -> list[tuple[str, list[Bar]]]:
    rows: dict[str, list[Bar]] = defaultdict(list)
    for bar in bars:
        rows[bar.job].append(bar)
    return list(rows.items())


def _packed_rows(bars: list[Bar]) -> list[tuple[str, list[Bar]]]:
    """Each bar goes in the first row that is free when it begins."""
    rows: list[list[Bar]] = []
    free: list[int] = []
    busy: list[tuple[float, int]] = []
    for bar in bars:
        while busy and busy[0][0] <= bar.began:
            heappush(free, heappop(busy)[1])
        if not free:
            free.append(len(rows))
            rows.append([])
        place = heappop(free)
        rows[place].append(bar)
        heappush(busy, (bar.ended, place))
    return [(f"slot {number}", row) for number, row in enumerate(rows, 1)]


def _chart(section: Element, span: float, kind: str) -> Element:
    hours = 3600 * (span // (3600 * _MOST_TICKS) + 1)
    step = next((step for step in _TICK_SECONDS if span / step <= _MOST_TICKS), hours)
    chart = add(section, "div", class_=f"card chart {kind}", style=f"--tick:{step / span:.4%}")
    add(chart, "div")
    axis = add(chart, "div", class_="axis")
    for tick in range(int(span * 0.96 / step) + 1):
        text = format_duration(tick * step).removesuffix("00s") if tick else "0"
        add(axis, "span", text, style=f"left:{tick * step / span:.3%}")
    return chart


def _track(chart: Element, label: str, detail: str = "") -> Element:
    name = add(chart, "div", label, class_="label", title=label)
    if detail:
        add(name, "small", detail)
    return add(chart, "div", class_="track")
