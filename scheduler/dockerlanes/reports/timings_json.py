"""Builds the document that `timings --json` prints, which has every lane."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from dockerlanes.analysis import trends
from dockerlanes.analysis.advice import DivideFile, MoreParts, RaiseLimit, Rebalance, SplitLane, UseShards
from dockerlanes.analysis.baseline import Change, figures_of
from dockerlanes.analysis.comparison import compare
from dockerlanes.analysis.run_analysis import RunAnalysis, flags_for, time_spent
from dockerlanes.model.timings import Timings
from dockerlanes.reports import summary_text

_KINDS = {
    RaiseLimit: "limit",
    UseShards: "shards",
    SplitLane: "split",
    MoreParts: "parts",
    Rebalance: "balance",
    DivideFile: "file",
}


def run_document(analysis: RunAnalysis, pinned: Collection[str]) -> dict[str, Any]:
    summary, advice = analysis.summary, analysis.advice
    return {
        **_heading(analysis),
        "lanes": [
            {
                "name": lane.name,
                "elapsedSeconds": lane.elapsed_seconds,
                "outcome": summary_text.outcome_of(lane),
                "attempts": len(lane.attempts) or 1,
                "weight": analysis.weights.get(lane.name),
                "usage": lane.usage,
                "timeSpent": time_spent([lane]),
            }
            for lane in sorted(summary.lanes, key=lambda lane: -lane.elapsed_seconds)
        ],
        "timeSpent": time_spent(summary.lanes),
        "measurements": [each.model_dump(exclude_none=True) for each in figures_of(summary)],
        "phases": [
            phase.model_dump(include={"name", "status", "elapsed_seconds"})
            for phase in sorted(summary.phases, key=lambda phase: -phase.elapsed_seconds)
        ],
        "boundBy": advice and asdict(advice.bound) | {"seconds": round(advice.bound.seconds, 3)},
        "advice": [
            {
                "kind": _KINDS[type(change)],
                **{key: value for key, value in asdict(change).items() if key != "saves"},
                "savesSeconds": round(change.saves, 3),
                "flags": flags_for(change, pinned),
            }
            for change in (advice.changes if advice else ())
        ],
    }


def usual_document(timings: Timings) -> dict[str, Any]:
    return {"lanes": [{"name": name, "elapsedSeconds": seconds} for name, seconds in trends.usual(timings)]}


def trends_document(timings: Timings) -> dict[str, Any]:
    return {
        "flaky": [
            {"name": lane.name, "stumbles": lane.bad_runs, "outcomes": lane.outcomes}
            for lane in trends.flaky(timings)
        ],
        "slowing": [
            {"name": lane.name, "beforeSeconds": round(lane.before, 3), "nowSeconds": round(lane.now, 3)}
            for lane in trends.slowing(timings)
        ],
    }


def comparison_document(before: RunAnalysis, after: RunAnalysis) -> dict[str, Any]:
    return {
        **_heading(before),
        "changes": [
            {
                "name": each.name,
                "beforeSeconds": each.before,
                "afterSeconds": each.after,
                "changeSeconds": each.change,
                "beforeOutcome": each.outcome_before,
                "afterOutcome": each.outcome_after,
            }
            for each in compare(before.summary, after.summary)
        ],
    }


def change_document(change: Change) -> dict[str, Any]:
    before = change.before
    return {
        "lane": before.lane,
        "name": before.name,
        "unit": before.unit,
        "before": before.median,
        "after": change.after,
    }


def _heading(analysis: RunAnalysis) -> dict[str, Any]:
    elapsed = round(summary_text.wall_seconds(analysis.summary), 3)
    return {"runId": analysis.name, "status": analysis.summary.status, "elapsedSeconds": elapsed}
