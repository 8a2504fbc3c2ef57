"""Where the time of a stored run went."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import fsum

from dockerlanes.analysis.advice import Advice, Change, RaiseLimit, UseShards, advise
from dockerlanes.analysis.split_work import split_works
from dockerlanes.model.costs import PER_CPU, Cost, working_seconds
from dockerlanes.model.jobs import CPU_POOL, LANE_SLOTS, MACHINE_POOLS, SLOT_POOLS, WEIGHT_POOL
from dockerlanes.model.plan_document import PlanDocument
from dockerlanes.model.results import TASKS, LaneResult, Summary
from dockerlanes.planning.graph import SHORTEST_SECONDS
from dockerlanes.planning.machine_pools import cpu_amount, drawing
from dockerlanes.selection.latest_results import latest_results
from dockerlanes.util.errors import InputError

_FLAGS = {pool: f"--{pool}" for pool in SLOT_POOLS} | {LANE_SLOTS: "-j", WEIGHT_POOL: "--weight-limit"}


@dataclass(frozen=True)
class RunAnalysis:
    name: str
    summary: Summary
    plan: PlanDocument | None = None

    @cached_property
    def weights(self) -> dict[str, int]:
        return {lane.name: lane.weight for lane in self.plan.lanes} if self.plan else {}

    @cached_property
    def advice(self) -> Advice | None:
        """What would speed the run up. None where it records no jobs: OpenClaw's runs, and combined ones."""
        summary, limits = self.summary, self.summary.limits
        took = {each.name: each.elapsed_seconds for each in summary.phases}
        took |= {lane.name: lane.elapsed_seconds for lane in summary.lanes}
        # What never started has no measured length, and a guess would outweigh the rest.
        ran = {job.name: job for job in summary.jobs if job.name in took}
        jobs = [replace(job, needs=tuple(need for need in job.needs if need in ran)) for job in ran.values()]
        if not any(job.is_lane for job in jobs):
            return None
        if LANE_SLOTS not in limits or any(
            not 0 < amount <= limits.get(pool, 0) for job in jobs for pool, amount in job.claims
        ):
            raise InputError(f"the run {summary.run_id} is damaged: its jobs do not fit its limits")
        # A lane that ran without history may have been starved, and a higher limit would only starve it more.
        drew = {job.name for job in jobs if any(pool in MACHINE_POOLS for pool, _ in job.claims)}
        new = [lane for lane in summary.lanes if lane.name not in drew]
        if CPU_POOL in limits:
            took |= {lane.name: _unhindered_seconds(lane, limits[CPU_POOL] / PER_CPU) for lane in new}
        return advise(
            drawing(jobs, {lane.name: Cost.of(lane.usage) for lane in new if lane.usage}, limits),
            limits,
            {name: max(seconds, SHORTEST_SECONDS) for name, seconds in took.items()},
            stagger=self.plan.stagger_seconds if self.plan else 0,
            order=self.plan.order if self.plan else "auto",
            fixed={
                pool for pool, kind in summary.pool_kinds.items() if kind == "mutex" or pool in MACHINE_POOLS
            },
            splits=[each for each in split_works(summary) if ran.keys() >= set(each.lanes)],
        )


def _unhindered_seconds(lane: LaneResult, cpus: float) -> float:
    """Return a lane's time less what its last attempt waited for a CPU."""
    usage, spent = lane.usage, lane.attempts[-1].time_spent if lane.attempts else None
    if not (usage and usage.cpus and usage.cpu_seconds and spent and cpu_amount(usage.cpus)):
        return lane.elapsed_seconds
    return lane.elapsed_seconds - max(working_seconds(spent) - usage.cpu_seconds / min(usage.cpus, cpus), 0)


def flags_for(change: Change, pinned: Collection[str]) -> list[str]:
    """Return the flags that make a change. The `pinned` limits were set themselves, so they do not rise with `-j`."""
    match change:
        case RaiseLimit():
            pools = [change.pool, *(pool for pool in change.also if pool in pinned)]
            return [word for pool in pools for word in _limit_flag(pool, change.new)]
        case UseShards():
            return ["--shard", f"I/{change.count}"]
        case _:
            return []


def _limit_flag(pool: str, limit: int) -> list[str]:
    return [_FLAGS[pool], str(limit)] if pool in _FLAGS else ["--limit", f"{pool}={limit}"]


def combine_runs(summaries: Sequence[Summary]) -> Summary:
    """Combine runs into one with each lane's latest result. Use it for times only: `merge` gives the verdict."""
    results = latest_results(summaries)
    not_run = {lane.name: lane for each in summaries for lane in each.not_run}
    return Summary(
        status=next((each.status for each in summaries if each.status != "passed"), "passed"),
        started_at=min(each.started_at for each in summaries),
        finished_at=max(each.finished_at for each in summaries),
        lanes=[each.result for each in results.values()],
        not_run=[lane for name, lane in not_run.items() if name not in results],
        phases=[phase for each in summaries for phase in each.phases],
        splits={
            name: split
            for each in sorted(summaries, key=lambda each: each.started_at)
            for name, split in (each.splits or {}).items()
        },
    )


def time_spent(lanes: Iterable[LaneResult]) -> dict[str, float]:
    """Sum each task over all attempts of these lanes. Runs of earlier versions have none."""
    spent = [attempt.time_spent for lane in lanes for attempt in lane.attempts if attempt.time_spent]
    return {task: total for task in TASKS if (total := round(fsum(each.get(task, 0) for each in spent), 3))}
