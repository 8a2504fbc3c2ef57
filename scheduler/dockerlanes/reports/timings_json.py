"""What `timings --json` prints. It holds every lane."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from dockerlanes.planning import trends
from dockerlanes.planning.advice import RaiseLimit, SplitLane, UseShards
from dockerlanes.planning.comparison import compare
from dockerlanes.planning.review import Review, flags_for
from dockerlanes.reports import verdict
from dockerlanes.store.timings import Timings

_KINDS = {RaiseLimit: "limit", UseShards: "shards", SplitLane: "split"}


def run_document(review: Review, pinned: Collection[str]) -> dict[str, Any]:
    summary, advice = review.summary, review.advice
    return {
        **_heading(review),
        "lanes": [
            {
                "name": lane.name,
                "elapsedSeconds": lane.elapsed_seconds,
                "outcome": verdict.outcome_of(lane),
                "attempts": len(lane.attempts) or 1,
                "weight": review.weights.get(lane.name),
                "usage": lane.usage,
            }
            for lane in sorted(summary.lanes, key=lambda lane: -lane.elapsed_seconds)
        ],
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
        "flaky": [asdict(lane) for lane in trends.flaky(timings)],
        "slowing": [
            {"name": lane.name, "beforeSeconds": round(lane.before, 3), "nowSeconds": round(lane.now, 3)}
            for lane in trends.slowing(timings)
        ],
    }


def comparison_document(before: Review, after: Review) -> dict[str, Any]:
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


def _heading(review: Review) -> dict[str, Any]:
    elapsed = round(verdict.wall_seconds(review.summary), 3)
    return {"runId": review.name, "status": review.summary.status, "elapsedSeconds": elapsed}
