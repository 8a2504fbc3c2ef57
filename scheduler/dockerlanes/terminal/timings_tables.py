"""Formats the tables and advice that `timings` prints."""

import math
import shlex
from collections.abc import Collection, Sequence

from dockerlanes.analysis import baseline, trends
from dockerlanes.analysis.advice import (
    Advice,
    Change,
    DivideFile,
    MoreParts,
    RaiseLimit,
    Rebalance,
    SplitLane,
    UseShards,
)
from dockerlanes.analysis.comparison import compare
from dockerlanes.analysis.run_analysis import RunAnalysis, flags_for, time_spent
from dockerlanes.model.costs import amount_text
from dockerlanes.model.jobs import WEIGHT_POOL
from dockerlanes.model.results import LaneResult, Summary
from dockerlanes.model.timings import Timings
from dockerlanes.planning.bounds import Bound
from dockerlanes.reports import measurement_text, summary_text
from dockerlanes.terminal.plan_table import describe_bound
from dockerlanes.terminal.tables import section
from dockerlanes.util.durations import format_duration
from dockerlanes.util.text import one_line, plural, size

_NOTABLE_SHARE = 0.15
_SYMBOLS = {"passed": ".", "flaky": "~"}


def render_run(analysis: RunAnalysis, pinned: Collection[str], top: int) -> list[str]:
    summary = analysis.summary
    lanes = sorted(summary.lanes, key=lambda lane: -lane.elapsed_seconds)
    work = sum(lane.elapsed_seconds for lane in lanes)
    head = f"{one_line(analysis.name)}: {summary_text.headline(summary)}"
    if work and (wall := summary_text.wall_seconds(summary)):
        head += f"\nThe lanes took {format_duration(work)} in all, {work / wall:.1f} at a time on average."
    phases = [
        [
            phase.name,
            format_duration(phase.elapsed_seconds),
            "reused" if phase.reused else _unless_passed(phase.status),
        ]
        for phase in sorted(summary.phases, key=lambda phase: -phase.elapsed_seconds)
    ]
    measured = measurement_text.rows(summary)
    rows = [_lane_row(lane, analysis.weights) for lane in lanes[:top]]
    return [
        head,
        section(
            "Slowest lanes", ["lane", "time", "weight", "peak memory", "peak CPUs", ""], rows, len(lanes)
        ),
        _time_spent(lanes, top),
        section("Measurements", measurement_text.HEADER, measured[:top], len(measured)),
        section("Phases", ["phase", "time", ""], phases[:top], len(phases)),
        *(_advice(analysis, analysis.advice, pinned) if analysis.advice else _no_advice(lanes, work)),
    ]


def _lane_row(lane: LaneResult, weights: dict[str, int]) -> list[str]:
    usage = lane.usage
    attempts = plural(len(lane.attempts), "attempt") if len(lane.attempts) > 1 else ""
    return [
        lane.name,
        format_duration(lane.elapsed_seconds),
        str(weights.get(lane.name, "")),
        size(usage.peak_memory_bytes) if usage and usage.peak_memory_bytes else "",
        f"{usage.peak_cpus:.2f}" if usage else "",
        ", ".join(filter(None, [_unless_passed(summary_text.outcome_of(lane)), attempts])),
    ]


def _time_spent(lanes: Sequence[LaneResult], top: int) -> str:
    if not (total := time_spent(lanes)):
        return ""
    spent = [(lane.name, time_spent([lane])) for lane in lanes[:top]]
    spent += [("all lanes", total)] if len(lanes) > 1 else []
    rows = [
        [name, *(format_duration(own[task]) if task in own else "" for task in total)] for name, own in spent
    ]
    rows.append(["share", *(f"{seconds / sum(total.values()):.0%}" for seconds in total.values())])
    return section("Where their attempts' time went", ["lane", *total], rows, len(rows))


def _no_advice(lanes: Sequence[LaneResult], work: float) -> list[str]:
    if not work:
        return ["This run records no lane's time."]
    longest = lanes[0]
    return [
        f"No run of these lanes can beat {format_duration(longest.elapsed_seconds)}, the length of "
        f"{one_line(longest.name)}.\nAdvice needs one run's own summary.json, with the limits that dockerlanes records."
    ]


def _advice(analysis: RunAnalysis, advice: Advice, pinned: Collection[str]) -> list[str]:
    summary = analysis.summary
    bound = (
        f"Bound by {_cause(advice.bound, summary)}: "
        f"no order of the lanes beats {format_duration(advice.bound.seconds)}."
    )
    wall = summary_text.wall_seconds(summary)
    if wall - advice.makespan > max(wall * _NOTABLE_SHARE, 1):
        bound += (
            f"\nIn simulation the run takes {format_duration(advice.makespan)}. The other "
            f"{format_duration(wall - advice.makespan)} went to a poorer order, waits, start-up and cleanup."
        )
    if summary.not_run:
        bound += f"\nThis leaves out the {plural(len(summary.not_run), 'lane')} that did not run."
    if not advice.changes:
        return [f"{bound}\nNo higher limit, second shard or split lane would make it much shorter."]
    rows = [
        [_title(change), f"{format_duration(change.saves)} sooner", _how(change, pinned)]
        for change in advice.changes
    ]
    title = "What would shorten it, if each lane keeps its speed"
    return [bound, section(title, ["change", "ends", "how"], rows, len(rows))]


def _cause(bound: Bound, summary: Summary) -> str:
    taking_turns = bound.kind == "pool" and summary.pool_kinds[bound.name] == "mutex"
    return one_line(
        f"lanes that take turns for {bound.name}" if taking_turns else describe_bound(bound, summary.limits)
    )


def _title(change: Change) -> str:
    match change:
        case RaiseLimit():
            pool = "weight limit" if change.pool == WEIGHT_POOL else change.pool
            return f"{pool} {change.old} → {change.new}"
        case UseShards():
            return f"{change.count} shards"
        case SplitLane():
            return f"split {change.lane}"
        case MoreParts():
            return f"{change.split} in {change.parts} parts"
        case Rebalance():
            return f"balance {change.split}"
        case DivideFile():
            return f"divide {change.file}"


def _how(change: Change, pinned: Collection[str]) -> str:
    match change:
        case SplitLane():
            return f"split = {change.parts}, if its tests divide"
        case MoreParts():
            return f"split = {change.parts}"
        case Rebalance():
            return "run it again, and its files are dealt by these times"
        case DivideFile():
            return "move half of its tests to a new file"
    flags = shlex.join(flags_for(change, pinned))
    return f"{flags}, a machine each" if isinstance(change, UseShards) else flags


def render_usual(timings: Timings, top: int) -> str:
    rows = [
        [name, format_duration(seconds), "failed last time" if timings.lanes[name]["status"] else ""]
        for name, seconds in trends.usual(timings)[:top]
    ]
    return (
        section("Slowest lanes", ["lane", "usual time", ""], rows, len(timings.lanes)) or "No lane is timed."
    )


def render_trends(timings: Timings, top: int) -> list[str]:
    flaky = [
        [
            lane.name,
            f"{lane.bad_runs} of {plural(len(lane.outcomes), 'run')}",
            "".join(_SYMBOLS.get(outcome, "x") for outcome in lane.outcomes),
        ]
        for lane in trends.flaky(timings)
    ]
    slowing = [
        [lane.name, format_duration(lane.before), format_duration(lane.now), _change(lane.before, lane.now)]
        for lane in trends.slowing(timings)
    ]
    legend = "oldest first (~ retried, x failed)"
    return [
        section("Flaky across runs", ["lane", "failed or retried in", legend], flaky[:top], len(flaky)),
        section("Getting slower", ["lane", "was", "now", "change"], slowing[:top], len(slowing)),
    ]


def render_comparison(before: RunAnalysis, after: RunAnalysis, top: int) -> list[str]:
    old, new = before.summary, after.summary
    differences = compare(old, new)
    rows = [
        [
            each.name,
            *("-" if seconds is None else format_duration(seconds) for seconds in (each.before, each.after)),
            "" if each.before is None or each.after is None else _change(each.before, each.after),
            f"{each.outcome_before} → {each.outcome_after}"
            if each.change is not None and each.outcome_before != each.outcome_after
            else "",
        ]
        for each in differences[:top]
    ]
    head = [
        f"before  {one_line(before.name)}: {summary_text.headline(old)}",
        f"after   {one_line(after.name)}: {summary_text.headline(new)}",
        f"change  {_change(summary_text.wall_seconds(old), summary_text.wall_seconds(new))}",
    ]
    changed = [pool for pool in new.limits if old.limits.get(pool, new.limits[pool]) != new.limits[pool]]
    if changed:
        head.append(
            "limits  "
            + ", ".join(
                f"{one_line(p)} {amount_text(p, old.limits[p])} → {amount_text(p, new.limits[p])}"
                for p in changed
            )
        )
    header = ["lane or phase", "before", "after", "change", "outcome"]
    return ["\n".join(head), section("Largest changes", header, rows, len(differences))]


def _change(before: float, after: float) -> str:
    if before == after:
        return "none"
    share = f" ({after / before - 1:+.0%})" if before else ""
    return f"{'+' if after > before else '-'}{format_duration(abs(after - before))}{share}"


def _unless_passed(outcome: str) -> str:
    return "" if outcome == "passed" else summary_text.words(outcome)


def render_changes(title: str, changes: Sequence[baseline.Change], top: int) -> str:
    """List medians against a baseline's: those that are missing, then the largest rises."""

    def share(change: baseline.Change) -> float:
        before = change.before.median
        return math.inf if change.after is None else (change.after - before) / (abs(before) or 1)

    rows = [
        [
            each.before.lane,
            each.before.name,
            measurement_text.amount(each.before.median, each.before.unit),
            "missing" if each.after is None else measurement_text.amount(each.after, each.before.unit),
            f"{share(each):+.0%}" if each.after is not None and each.before.median else "",
        ]
        for each in sorted(changes, key=share, reverse=True)[:top]
    ]
    return section(title, ["lane", "measurement", "before", "after", "change"], rows, len(changes))
