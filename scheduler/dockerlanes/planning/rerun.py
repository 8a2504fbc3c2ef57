"""Which result of each lane counts, and which lanes are not known to have passed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dockerlanes.planning.saved import parse_shard
from dockerlanes.registry.models import Registry
from dockerlanes.store.results import LaneResult, Summary
from dockerlanes.text import some


class Counted(NamedTuple):
    result: LaneResult
    # The place of its run among the summaries.
    run: int

    @property
    def finished(self) -> bool:
        return self.result.outcome != "cancelled" and not self.result.focused

    @property
    def proven(self) -> bool:
        return self.finished and self.result.passed


def latest_results(summaries: Sequence[Summary]) -> dict[str, Counted]:
    """Each lane's latest finished result. A cancelled or focused one counts only where there is no other."""
    found: dict[str, list[Counted]] = {}
    for at, summary in enumerate(summaries):
        for result in summary.lanes:
            found.setdefault(result.name, []).append(Counted(result, at))
    return {
        name: _latest([each for each in results if each.finished] or results, summaries)
        for name, results in found.items()
    }


def _latest(results: list[Counted], summaries: Sequence[Summary]) -> Counted:
    current = [
        each
        for each in results
        if not any(_repeats(summaries[other.run], summaries[each.run]) for other in results)
    ]
    current.sort(key=lambda each: each.result.finished_at)
    last = current[-1]
    # A pass replaces only the failures that had ended before it began.
    failures = [
        each
        for each in current
        if not each.result.passed and each.result.finished_at >= last.result.started_at
    ]
    return failures[-1] if failures else last


def _repeats(later: Summary, earlier: Summary) -> bool:
    """GitHub numbers the attempts of a workflow run, which is surer than the clocks of two machines."""
    new, old = (summary.github.get("runAttempt", "") for summary in (later, earlier))
    same_run = later.github.get("runId") == earlier.github.get("runId")
    return same_run and new.isdecimal() and old.isdecimal() and (len(new), new) > (len(old), old)


def unproven(summaries: Sequence[Summary], planned: Iterable[str] = ()) -> list[str]:
    results = latest_results(summaries)
    selected = [*results, *(lane.name for summary in summaries for lane in summary.not_run), *planned]
    return [name for name in dict.fromkeys(selected) if name not in results or not results[name].proven]


def missing_shards(summaries: Sequence[Summary], count: int = 0) -> list[str]:
    """Of as many shards as the runs say there were, or else of `count`."""
    seen = {summary.shard for summary in summaries if summary.shard}
    seen |= {run.shard for summary in summaries if summary.merge for run in summary.merge.runs if run.shard}
    counts = {shard[1] for shard in map(parse_shard, seen) if shard} or {count}
    labels = (f"{index}/{total}" for total in sorted(counts) for index in range(1, total + 1))
    return [label for label in labels if label not in seen]


def blind_spots(summaries: Sequence[Summary], registry: Registry) -> list[str]:
    """Signs that lanes were to run of which these runs say nothing."""
    doubts = []
    if (
        len(summaries) > 1
        and not any(each.merge for each in summaries)
        and (gone := missing_shards(summaries))
    ):
        doubts.append(f"these runs lack shard {some(gone, 8)}; give --plan FILE to run its lanes too")
    last = summaries[-1]
    if last.status != "passed" and not last.lanes and not last.not_run:
        doubts.append("that run did not pass, and does not say which lanes it was to run")
    elif last.status != "passed" and not last.plan_digest:
        named = {lane.name for summary in summaries for lane in summary.lanes}
        if others := [name for name, lane in registry.lanes.items() if name not in named and not lane.manual]:
            doubts.append(
                f"that run does not list lanes that never started, and says nothing of {some(others, 8)}"
            )
    return doubts
