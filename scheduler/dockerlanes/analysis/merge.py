"""Derives one verdict from the runs of a plan's shards."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from dockerlanes.evidence.completeness import with_flaky_cases
from dockerlanes.model.plan_document import PlanDocument
from dockerlanes.model.results import (
    LaneResult,
    Merge,
    OmittedLane,
    Phase,
    RerunOptions,
    Source,
    Summary,
    iso,
)
from dockerlanes.selection.latest_results import (
    CountedResult,
    final_lanes,
    latest_results,
    missing_shards,
    mixed_splits,
    unchecked_runs,
    without_stale_passes,
)
from dockerlanes.store.runs import StoredRun
from dockerlanes.util.text import name_list


@dataclass(frozen=True)
class Merged:
    summary: Summary
    # The runs that each lane's attempts come from, with the number of attempts before each; and each phase's run.
    lane_origins: dict[str, list[tuple[StoredRun, int]]]
    phase_origins: dict[str, StoredRun]


def merge(plan: PlanDocument, given: Sequence[StoredRun]) -> Merged:
    given = _distinct(given)
    runs, source, faults = _runs_of_plan(plan, given)
    summaries = [without_stale_passes(run.summary) for run in runs]
    results = latest_results(summaries)
    counted = {
        name: each for name, each in results.items() if each.finished or each.result.outcome == "cancelled"
    }
    finals = {*plan.final_lanes, *final_lanes(summaries)}
    counted, unchecked = _with_final_lanes(counted, summaries, finals)
    not_run = _lanes_not_run(plan, summaries, counted, unchecked)
    faults += [*mixed_splits(counted, summaries).values(), *_planned_files_left_out(plan, counted, not_run)]
    open_lanes = {lane.name for lane in not_run} | {name for name, each in counted.items() if not each.proven}
    current = _not_superseded(summaries, counted)
    faults += [fault for summary in current for fault in _faults(summary)]
    leftovers = [each for summary in current for each in summary.leftovers]
    gone = missing_shards(summaries, len(plan.shards)) if not_run else []
    reasons = [*([f"shard {name_list(gone, 20)} is missing"] if gone else []), *faults]
    phases = _phases(runs, open_lanes)
    lanes = [_with_earlier_failures(each, summaries) for each in counted.values()]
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
        product_prefix=timed[0].product_prefix,
        plan_digest=plan.digest,
        source=source,
        project_folder=timed[0].project_folder,
        merge=Merge(
            runs=[part for each in summaries for part in each.runs],
            faults=faults,
            final_lanes=sorted(finals) or None,
        ),
        options=_options(timed),
        splits=plan.splits
        | {name: split for each in summaries for name, split in (each.splits or {}).items()}
        or None,
    )
    lane_origins = {}
    for name, each in counted.items():
        history = [*each.cleared, each]
        before = accumulate((len(one.result.attempts) for one in history), initial=0)
        lane_origins[name] = [(runs[one.run], count) for one, count in zip(history, before, strict=False)]
    return Merged(summary, lane_origins, {name: run for name, (_, run) in phases.items()})


def _with_earlier_failures(counted: CountedResult, summaries: Sequence[Summary]) -> LaneResult:
    """Report a lane that failed and then passed on the same plan as flaky, as after a retry within one run."""
    if not counted.cleared or not counted.result.passed:
        return counted.result
    first = counted.cleared[0]
    attempts = [attempt for each in (*counted.cleared, counted) for attempt in each.result.attempts]
    attempts = [each.model_copy(update={"attempt": number}) for number, each in enumerate(attempts, 1)]
    reason = f"{_name(summaries[first.run])}: {first.result.reason or first.result.outcome}"
    cases = with_flaky_cases(counted.result.cases, attempts)
    changes = {"recorded_outcome": "flaky", "reason": reason, "attempts": attempts, "cases": cases}
    return counted.result.model_copy(update=changes)


def _with_final_lanes(
    counted: dict[str, CountedResult], summaries: Sequence[Summary], finals: set[str]
) -> tuple[dict[str, CountedResult], dict[str, str]]:
    """Count a final lane as passed only if it passed after every run. Also return why some have no result."""
    counted, unchecked = dict(counted), {}
    for name in finals & counted.keys():
        if not (runs := unchecked_runs(name, counted, summaries, finals)):
            continue
        results = [CountedResult(one, at) for at in runs for one in summaries[at].lanes if one.name == name]
        if failure := next((each for each in results if not each.result.passed), None):
            counted[name] = failure
        elif counted[name].proven:
            del counted[name]
            unchecked[name] = f"it did not run after the lanes of {_name(summaries[runs[0]])}"
    return counted, unchecked


def _planned_files_left_out(
    plan: PlanDocument, counted: dict[str, CountedResult], not_run: Sequence[OmittedLane]
) -> list[str]:
    """Report planned files that no run had. Compare by split, since a rerun may divide its files differently."""
    left: dict[str, set[str]] = {}
    for lane in plan.lanes:
        if lane.name in counted and (result := counted[lane.name].result).files is not None:
            left.setdefault(result.split or lane.name, set()).update(lane.files or ())
    for name, each in counted.items():
        left.get(each.result.split or name, set()).difference_update(each.result.files or ())
    unfinished = {lane.split or lane.name.rpartition("-")[0] for lane in not_run}
    return [
        f"the plan has {name_list(sorted(files), 3)} for {name}, and no run had that"
        for name, files in left.items()
        if files and name not in unfinished
    ]


def _options(summaries: Sequence[Summary]) -> RerunOptions:
    """Keep every build that was supplied to any of the runs, so that `rerun` asks for it."""
    options = [each.options for each in summaries]
    images = {name: value for each in options for name, value in (each.images or {}).items()} or None
    packages = {name: value for each in options for name, value in (each.packages or {}).items()} or None
    return options[0].model_copy(
        update={"images": images, "packages": packages, "imported": None, "attached": None}
    )


def _distinct(given: Sequence[StoredRun]) -> list[StoredRun]:
    """Sort the runs oldest first. Drop repeated folders, and an earlier merge whose own runs are all here."""

    def keys(run: StoredRun) -> set[tuple[str, str | None, str]]:
        return {(part.run_id, part.shard, iso(part.started_at)) for part in run.summary.runs}

    by_folder = {run.folder.resolve(): run for run in given}
    runs = sorted(by_folder.values(), key=lambda run: run.summary.finished_at)
    here = {key for run in runs if not run.summary.merge for key in keys(run)}
    return [run for run in runs if not (run.summary.merge and here and keys(run) <= here)]


def _name(summary: Summary) -> str:
    return f"run {summary.run_id or 'without an id'}" + (f" (shard {summary.shard})" if summary.shard else "")


def _runs_of_plan(
    plan: PlanDocument, given: Sequence[StoredRun]
) -> tuple[list[StoredRun], Source, list[str]]:
    """Return the runs that tested what was planned, their source, and why each other run does not count."""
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


def _lanes_not_run(
    plan: PlanDocument,
    summaries: Sequence[Summary],
    counted: dict[str, CountedResult],
    unchecked: dict[str, str],
) -> list[OmittedLane]:
    gone = set(missing_shards(summaries, len(plan.shards)))
    why = {
        name: f"shard {label} is missing"
        for shard in plan.shards
        if (label := f"{shard.index}/{len(plan.shards)}") in gone
        for name in shard.lanes
    }
    for summary in summaries:
        why |= {lane.name: f"skipped: {lane.reason}" for lane in summary.skipped if lane.name not in why}
        why |= {
            lane.name: "it ran only with a focus on files, a case or arguments"
            for lane in summary.lanes
            if lane.focused
        }
        why |= {
            lane.name: f"{name_list(lane.changed_files, 3)} changed while it ran"
            for lane in summary.lanes
            if lane.changed_files
        }
        why |= {lane.name: lane.reason for lane in summary.not_run}
    why |= unchecked
    selected = plan.as_not_run()
    selected |= {lane.name: lane for summary in summaries for lane in summary.not_run if not lane.focus}
    # Runs that did not follow the plan may have dealt a part's files to fewer parts.
    ran = {(each.result.split, path) for each in counted.values() for path in each.result.files or ()}
    return [
        lane.model_copy(update={"reason": why.get(name, lane.reason)})
        for name, lane in selected.items()
        if name not in counted
        and not (lane.split and lane.files and all((lane.split, path) in ran for path in lane.files))
    ]


def _not_superseded(summaries: Sequence[Summary], counted: dict[str, CountedResult]) -> list[Summary]:
    """Return the runs that no later ones have wholly replaced."""
    last_of_shard = {summary.shard: at for at, summary in enumerate(summaries) if summary.shard}
    places = {each.run for each in counted.values()}
    places |= {at for at in last_of_shard.values() if not summaries[at].lanes and not summaries[at].not_run}
    return [summaries[at] for at in sorted(places)]


def _faults(summary: Summary) -> list[str]:
    """List the failures that no lane accounts for, which rerunning a lane cannot fix."""
    if summary.merge:
        return summary.merge.faults
    if summary.status == "passed" or summary.not_run or not all(lane.passed for lane in summary.lanes):
        return []
    return [f"{_name(summary)} did not pass: {summary.reason or summary.status}"]


def _phases(runs: Sequence[StoredRun], open_lanes: set[str]) -> dict[str, tuple[Phase, StoredRun]]:
    """Return the last phase of each name. A failed one stays until the lanes that it blocked have passed."""
    passed, failed = {}, {}
    for run in runs:
        blocked = any(lane.name in open_lanes for lane in run.summary.not_run)
        for phase in run.summary.phases:
            if phase.status == "passed":
                passed[phase.name] = phase, run
            elif blocked:
                failed[phase.name] = phase, run
    return passed | failed
