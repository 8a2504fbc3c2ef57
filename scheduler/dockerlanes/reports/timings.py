"""What `timings` prints for people."""

import shlex
from collections.abc import Collection, Sequence

from dockerlanes.dispatch.jobs import WEIGHT_POOL
from dockerlanes.durations import format_duration
from dockerlanes.planning import trends
from dockerlanes.planning.advice import Advice, Change, RaiseLimit, SplitLane, UseShards
from dockerlanes.planning.bounds import Bound
from dockerlanes.planning.comparison import compare
from dockerlanes.planning.review import Review, flags_for, is_turn
from dockerlanes.reports import verdict
from dockerlanes.reports.plan import describe_bound
from dockerlanes.reports.tables import table
from dockerlanes.store.results import LaneResult
from dockerlanes.store.timings import Timings
from dockerlanes.text import counted, one_line, size

_NOTABLE_SHARE = 0.15
_MARKS = {"passed": ".", "flaky": "~"}


def render_run(review: Review, pinned: Collection[str], top: int) -> list[str]:
    """Each item is a paragraph."""
    summary = review.summary
    lanes = sorted(summary.lanes, key=lambda lane: -lane.elapsed_seconds)
    work = sum(lane.elapsed_seconds for lane in lanes)
    head = f"{one_line(review.name)}: {verdict.headline(summary)}"
    if work and (wall := verdict.wall_seconds(summary)):
        head += f"\nThe lanes took {format_duration(work)} in all, {work / wall:.1f} at a time on average."
    phases = [
        [phase.name, format_duration(phase.elapsed_seconds), "reused" if phase.reused else _odd(phase.status)]
        for phase in sorted(summary.phases, key=lambda phase: -phase.elapsed_seconds)
    ]
    rows = [_lane_row(lane, review.weights) for lane in lanes[:top]]
    return [
        head,
        _section(
            "Slowest lanes", ["lane", "time", "weight", "peak memory", "peak CPUs", ""], rows, len(lanes)
        ),
        _section("Phases", ["phase", "time", ""], phases[:top], len(phases)),
        *(_advice(review, review.advice, pinned) if review.advice else _no_advice(lanes, work)),
    ]


def _lane_row(lane: LaneResult, weights: dict[str, int]) -> list[str]:
    usage = lane.usage
    attempts = counted(len(lane.attempts), "attempt") if len(lane.attempts) > 1 else ""
    return [
        lane.name,
        format_duration(lane.elapsed_seconds),
        str(weights.get(lane.name, "")),
        size(usage.peak_memory_bytes) if usage else "",
        f"{usage.peak_cpus:.2f}" if usage else "",
        ", ".join(filter(None, [_odd(verdict.outcome_of(lane)), attempts])),
    ]


def _no_advice(lanes: Sequence[LaneResult], work: float) -> list[str]:
    if not work:
        return ["This run records no lane's time."]
    longest = lanes[0]
    return [
        f"No run of these lanes can beat {format_duration(longest.elapsed_seconds)}, the length of "
        f"{one_line(longest.name)}.\nAdvice needs one run's own summary.json, with the limits that dockerlanes records."
    ]


def _advice(review: Review, advice: Advice, pinned: Collection[str]) -> list[str]:
    summary = review.summary
    bound = (
        f"Bound by {_cause(advice.bound, summary.limits)}: "
        f"no order of the lanes beats {format_duration(advice.bound.seconds)}."
    )
    wall = verdict.wall_seconds(summary)
    if wall - advice.makespan > max(wall * _NOTABLE_SHARE, 1):
        bound += (
            f"\nOn paper the run takes {format_duration(advice.makespan)}. The other "
            f"{format_duration(wall - advice.makespan)} went to a poorer order, waits, start-up and cleanup."
        )
    if summary.not_run:
        bound += f"\nThis leaves out the {counted(len(summary.not_run), 'lane')} that did not run."
    if not advice.changes:
        return [f"{bound}\nNo higher limit, second shard or split lane would make it much shorter."]
    rows = [
        [_title(change), f"{format_duration(change.saves)} sooner", _how(change, pinned)]
        for change in advice.changes
    ]
    title = "What would shorten it, if each lane keeps its speed"
    return [bound, _section(title, ["change", "ends", "how"], rows, len(rows))]


def _cause(bound: Bound, limits: dict[str, int]) -> str:
    taking_turns = bound.kind == "pool" and is_turn(bound.name)
    return one_line(
        f"lanes that take turns for {bound.name}" if taking_turns else describe_bound(bound, limits)
    )


def _title(change: Change) -> str:
    match change:
        case RaiseLimit():
            return (
                f"{'weight limit' if change.pool == WEIGHT_POOL else change.pool} {change.old} → {change.new}"
            )
        case UseShards():
            return f"{change.count} shards"
        case SplitLane():
            return f"split {change.lane}"


def _how(change: Change, pinned: Collection[str]) -> str:
    if isinstance(change, SplitLane):
        return f"split = {change.parts}, if its tests divide"
    return shlex.join(flags_for(change, pinned)) + (
        ", a machine each" if isinstance(change, UseShards) else ""
    )


def render_usual(timings: Timings, top: int) -> str:
    rows = [
        [name, format_duration(seconds), "failed last time" if timings.lanes[name]["status"] else ""]
        for name, seconds in trends.usual(timings)[:top]
    ]
    return (
        _section("Slowest lanes", ["lane", "usual time", ""], rows, len(timings.lanes)) or "No lane is timed."
    )


def render_trends(timings: Timings, top: int) -> list[str]:
    flaky = [
        [
            lane.name,
            f"{lane.stumbles} of {counted(len(lane.outcomes), 'run')}",
            "".join(_MARKS.get(outcome, "x") for outcome in lane.outcomes),
        ]
        for lane in trends.flaky(timings)
    ]
    slowing = [
        [lane.name, format_duration(lane.before), format_duration(lane.now), _change(lane.before, lane.now)]
        for lane in trends.slowing(timings)
    ]
    legend = "oldest first (~ retried, x failed)"
    return [
        _section("Flaky across runs", ["lane", "stumbled in", legend], flaky[:top], len(flaky)),
        _section("Getting slower", ["lane", "was", "now", "change"], slowing[:top], len(slowing)),
    ]


def render_comparison(before: Review, after: Review, top: int) -> list[str]:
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
        f"before  {one_line(before.name)}: {verdict.headline(old)}",
        f"after   {one_line(after.name)}: {verdict.headline(new)}",
        f"change  {_change(verdict.wall_seconds(old), verdict.wall_seconds(new))}",
    ]
    changed = [pool for pool in new.limits if old.limits.get(pool, new.limits[pool]) != new.limits[pool]]
    if changed:
        head.append(
            "limits  " + ", ".join(f"{one_line(p)} {old.limits[p]} → {new.limits[p]}" for p in changed)
        )
    header = ["lane or phase", "before", "after", "change", "outcome"]
    return ["\n".join(head), _section("Largest changes", header, rows, len(differences))]


def _change(before: float, after: float) -> str:
    if before == after:
        return "none"
    share = f" ({after / before - 1:+.0%})" if before else ""
    return f"{'+' if after > before else '-'}{format_duration(abs(after - before))}{share}"


def _odd(outcome: str) -> str:
    return "" if outcome == "passed" else verdict.words(outcome)


def _section(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], total: int) -> str:
    if not rows:
        return ""
    more = f" ({len(rows):,} of {total:,}; --top shows more)" if total > len(rows) else ""
    return f"{title}{more}\n  " + table(header, rows).replace("\n", "\n  ")
