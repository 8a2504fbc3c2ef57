"""Which lanes of stored runs are not known to have passed."""

from collections.abc import Sequence

from dockerlanes.store.results import LaneResult, Summary


def latest_results(summaries: Sequence[Summary]) -> dict[str, LaneResult]:
    """Each lane's latest finished result. A cancelled or focused one counts only where there is no other."""
    results = sorted(
        (lane for summary in summaries for lane in summary.lanes), key=lambda lane: lane.finished_at
    )
    unfinished = {lane.name: lane for lane in results if lane.outcome == "cancelled" or lane.focused}
    return unfinished | {
        lane.name: lane for lane in results if lane.outcome != "cancelled" and not lane.focused
    }


def unproven(summaries: Sequence[Summary]) -> list[str]:
    results = latest_results(summaries)
    selected = [*results, *(lane.name for summary in summaries for lane in summary.not_run)]
    proven = {name for name, lane in results.items() if lane.passed and not lane.focused}
    return [name for name in dict.fromkeys(selected) if name not in proven]
