"""One verdict from the runs of a plan's shards."""

from collections.abc import Sequence
from dataclasses import dataclass

from dockerlanes.planning.rerun import Counted, latest_results, missing_shards
from dockerlanes.planning.saved import SavedPlan
from dockerlanes.store.results import Absence, Merge, MergedRun, Phase, Source, Summary, iso
from dockerlanes.store.runs import StoredRun
from dockerlanes.text import some


@dataclass(frozen=True)
class Merged:
    summary: Summary
    # The run that each lane's and each phase's result comes from.
    lane_origins: dict[str, StoredRun]
    phase_origins: dict[str, StoredRun]


def merge(plan: SavedPlan, given: Sequence[StoredRun]) -> Merged:
    given = _distinct(given)
    runs, source, faults = _of_the_plan(plan, given)
    summaries = [run.summary for run in runs]
    counted = {name: each for name, each in latest_results(summaries).items() if not each.result.focused}
    not_run = _absences(plan, summaries, counted)
    open_lanes = {lane.name for lane in not_run} | {name for name, each in counted.items() if not each.proven}

    standing = _standing(summaries, counted)
    faults += [fault for summary in standing for fault in _faults(summary)]
    leftovers = [each for summary in standing for each in summary.leftovers]
    gone = missing_shards(summaries, len(plan.shards)) if not_run else []
    reasons = [*([f"shard {some(gone, 20)} is missing"] if gone else []), *faults]
    phases = _phases(runs, open_lanes)
    lanes = [each.result for each in counted.values()]
    timed = summaries or [run.summary for run in given]
    summary = Summary(
        status="failed" if open_lanes or faults or leftovers else "passed",
        reason="; ".join(reasons) or None,
        started_at=min(each.started_at for each in timed),
        finished_at=max(each.finished_at for each in timed),
        lanes=lanes,
        failures=[lane for lane in lanes if not lane.passed],
        not_run=not_run,
        skipped=[lane for lane in plan.skipped if lane.name not in counted],
        phases=[phase for phase, _ in phases.values()],
        images={name: image for each in summaries for name, image in each.images.items()},
        leftovers=leftovers,
        plan_digest=plan.digest,
        source=source,
        merge=Merge(runs=[part for each in summaries for part in _parts(each)], faults=faults),
        options=timed[0].options,
    )
    lane_origins = {name: runs[each.run] for name, each in counted.items()}
    return Merged(summary, lane_origins, {name: run for name, (_, run) in phases.items()})


def _parts(summary: Summary) -> list[MergedRun]:
    own = MergedRun(run_id=summary.run_id, shard=summary.shard, started_at=summary.started_at)
    return summary.merge.runs if summary.merge else [own]


def _distinct(given: Sequence[StoredRun]) -> list[StoredRun]:
    """Oldest first, each folder once, and without an earlier merge whose own runs are all here."""

    def keys(run: StoredRun) -> set[tuple[str, str | None, str]]:
        return {(part.run_id, part.shard, iso(part.started_at)) for part in _parts(run.summary)}

    runs = sorted(
        {run.folder.resolve(): run for run in given}.values(), key=lambda run: run.summary.finished_at
    )
    here = {key for run in runs if not run.summary.merge for key in keys(run)}
    return [run for run in runs if not (run.summary.merge and here and keys(run) <= here)]


def _name(summary: Summary) -> str:
    return f"run {summary.run_id or 'without an id'}" + (f" (shard {summary.shard})" if summary.shard else "")


def _of_the_plan(plan: SavedPlan, given: Sequence[StoredRun]) -> tuple[list[StoredRun], Source, list[str]]:
    """The runs that tested what was planned, their source, and why each other run does not count."""
    alike = [run.summary.source for run in given if run.summary.plan_digest == plan.digest]
    # A plan that names no commit was made outside git, or is a run's own.
    source = plan.source if plan.source.commit or not alike else alike[0]
    runs, faults = [], []
    for run in given:
        summary = run.summary
        if summary.plan_digest != plan.digest:
            faults.append(f"{_name(summary)} used another registry: its digest is not the plan's")
        elif summary.source != source:
            faults.append(f"{_name(summary)} tested another source: {summary.source}, not {source}")
        else:
            runs.append(run)
    return runs, source, faults


def _absences(plan: SavedPlan, summaries: Sequence[Summary], counted: dict[str, Counted]) -> list[Absence]:
    gone = set(missing_shards(summaries, len(plan.shards)))
    why = {
        name: f"shard {label} is missing"
        for shard in plan.shards
        if (label := f"{shard.index}/{len(plan.shards)}") in gone
        for name in shard.lanes
    }
    for summary in summaries:
        why |= {lane.name: f"skipped: {lane.reason}" for lane in summary.skipped if lane.name not in why}
        why |= {lane.name: "only some of its files ran" for lane in summary.lanes if lane.focused}
        why |= {lane.name: lane.reason for lane in summary.not_run}
    selected = dict.fromkeys([*plan.names, *(lane.name for summary in summaries for lane in summary.not_run)])
    return [
        Absence(name=name, reason=why.get(name, "no run has it")) for name in selected if name not in counted
    ]


def _standing(summaries: Sequence[Summary], counted: dict[str, Counted]) -> list[Summary]:
    """The runs that no later ones have wholly replaced."""
    last_of_shard = {summary.shard: at for at, summary in enumerate(summaries) if summary.shard}
    places = {each.run for each in counted.values()}
    places |= {at for at in last_of_shard.values() if not summaries[at].lanes and not summaries[at].not_run}
    return [summaries[at] for at in sorted(places)]


def _faults(summary: Summary) -> list[str]:
    """A failure that no lane accounts for, and so no rerun of a lane mends."""
    if summary.merge:
        return summary.merge.faults
    if summary.status == "passed" or summary.not_run or not all(lane.passed for lane in summary.lanes):
        return []
    return [f"{_name(summary)} did not pass: {summary.reason or summary.status}"]


def _phases(runs: Sequence[StoredRun], open_lanes: set[str]) -> dict[str, tuple[Phase, StoredRun]]:
    """The last of each name. One that did not pass shows for as long as a lane that it held up is open."""
    passed, failed = {}, {}
    for run in runs:
        held_up = any(lane.name in open_lanes for lane in run.summary.not_run)
        for phase in run.summary.phases:
            if phase.status == "passed":
                passed[phase.name] = phase, run
            elif held_up:
                failed[phase.name] = phase, run
    return passed | failed
