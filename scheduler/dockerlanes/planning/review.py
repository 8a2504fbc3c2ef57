"""Where the time of a stored run went."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from dockerlanes.dispatch.jobs import BUILD_SLOTS, LANE_SLOTS, TAIL_SLOTS, WEIGHT_POOL
from dockerlanes.errors import InputError
from dockerlanes.planning.advice import Advice, Change, RaiseLimit, SplitLane, UseShards, advise
from dockerlanes.planning.graph import SHORTEST_SECONDS
from dockerlanes.planning.planned import Planned
from dockerlanes.planning.rerun import latest_results
from dockerlanes.registry.fields import check_name
from dockerlanes.store.results import Absence, Summary

_FLAGS = {LANE_SLOTS: "-j", WEIGHT_POOL: "--weight-limit"} | {
    pool: f"--{pool}" for pool in (TAIL_SLOTS, BUILD_SLOTS)
}


@dataclass(frozen=True)
class Review:
    name: str
    summary: Summary
    planned: Planned

    @cached_property
    def weights(self) -> dict[str, int]:
        return {lane.name: lane.weight for lane in self.planned.lanes}

    @cached_property
    def advice(self) -> Advice | None:
        """None where the run does not record its limits, as with the original's and with several runs together."""
        return _advise(self.summary, self.planned)


def _advise(summary: Summary, planned: Planned) -> Advice | None:
    took = {each.name: each.elapsed_seconds for each in summary.phases}
    took |= {lane.name: lane.elapsed_seconds for lane in summary.lanes}
    # What never started has no measured length, and a guess would drown the rest.
    built = {job.name for job in summary.jobs if job.stage is None} & took.keys()
    jobs = [
        replace(job, needs=tuple(need for need in job.needs if need in built))
        for job in summary.jobs
        if job.name in took
    ]
    if not any(job.stage for job in jobs):
        return None
    limits = summary.limits
    if LANE_SLOTS not in limits or any(
        not 0 < amount <= limits.get(pool, 0) for job in jobs for pool, amount in job.claims
    ):
        raise InputError(f"the run {summary.run_id} is damaged: its jobs do not fit its limits")
    return advise(
        jobs,
        limits,
        {name: max(seconds, SHORTEST_SECONDS) for name, seconds in took.items()},
        stagger=planned.stagger_seconds,
        order=planned.order,
        fixed={pool for pool in limits if is_turn(pool)},
    )


def is_turn(pool: str) -> bool:
    """What lanes take turns for, such as a port, has a name that no registry could give a pool."""
    try:
        check_name(pool.removeprefix("live:"))
    except ValueError:
        return True
    return False


def flags_for(change: Change, pinned: Collection[str]) -> list[str]:
    """What to type. The `pinned` limits were set themselves, so they do not rise with `-j`."""
    match change:
        case RaiseLimit():
            pools = [change.pool, *(pool for pool in change.also if pool in pinned)]
            return [word for pool in pools for word in _limit_flag(pool, change.new)]
        case UseShards():
            return ["--shard", f"I/{change.count}"]
        case SplitLane():
            return []


def _limit_flag(pool: str, limit: int) -> list[str]:
    return [_FLAGS[pool], str(limit)] if pool in _FLAGS else ["--limit", f"{pool}={limit}"]


def together(summaries: Sequence[Summary]) -> Summary:
    """Downloaded runs as one, with each lane's latest result. It is for their times, and is no verdict."""
    results = latest_results(summaries)
    absent = {
        lane.name: lane.reason for each in summaries for lane in each.not_run if lane.name not in results
    }
    return Summary(
        status=next((each.status for each in summaries if each.status != "passed"), "passed"),
        started_at=min(each.started_at for each in summaries),
        finished_at=max(each.finished_at for each in summaries),
        lanes=[each.result for each in results.values()],
        not_run=[Absence(name=name, reason=reason) for name, reason in absent.items()],
        phases=[phase for each in summaries for phase in each.phases],
    )
