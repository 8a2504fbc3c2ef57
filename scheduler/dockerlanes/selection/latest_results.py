"""Which result of each lane counts among several runs, and which lanes are not known to have passed."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from dockerlanes.evidence.completeness import failed, judge_split, not_passed, not_run_again
from dockerlanes.model.plan_document import parse_shard
from dockerlanes.model.results import LaneResult, OmittedLane, Summary
from dockerlanes.registry.models import Registry
from dockerlanes.store.open_failures import lacked_env_file, supplied_builds
from dockerlanes.util.text import name_list

_NAMES_SHOWN = 3


class CountedResult(NamedTuple):
    result: LaneResult
    # The place of its run among the summaries.
    run: int
    # The failures that this pass cleared, oldest first.
    cleared: tuple["CountedResult", ...] = ()

    @property
    def finished(self) -> bool:
        """Whether it is a verdict on the whole lane and on the run's source."""
        partial = self.result.outcome == "cancelled" or self.result.focused
        return not partial and not (self.result.passed and self.result.changed_files)

    @property
    def proven(self) -> bool:
        return self.finished and self.result.passed


def without_stale_passes(summary: Summary) -> Summary:
    """Turn the passes that may have tested a build of another source into lanes that did not run."""
    if not summary.stale_builds:
        return summary
    reason = f"--no-build took {name_list(summary.stale_builds, _NAMES_SHOWN)} from a build of another source"
    with_needs = {job.name for job in summary.jobs if job.needs}
    stale = {
        lane.name: OmittedLane(
            name=lane.name, reason=reason, focus=lane.focus, files=lane.files, split=lane.split
        )
        for lane in summary.lanes
        if lane.passed and lane.name in with_needs
    }
    lanes = [lane for lane in summary.lanes if lane.name not in stale]
    return summary.model_copy(update={"lanes": lanes, "not_run": [*summary.not_run, *stale.values()]})


def latest_results(summaries: Sequence[Summary]) -> dict[str, CountedResult]:
    """Choose each lane's latest finished result. An unfinished one counts only where there is no other."""
    found: dict[str, list[CountedResult]] = {}
    # The passes of each lane, or of all the parts of a split, since a file can move between them.
    passes: dict[str, list[CountedResult]] = {}
    for at, summary in enumerate(summaries):
        for result in summary.lanes:
            found.setdefault(result.name, []).append(each := CountedResult(result, at))
            if each.proven:
                passes.setdefault(result.split or result.name, []).append(each)
    chosen = {}
    for name, results in found.items():
        finished = [each for each in results if each.finished]
        last = _latest(finished or results, summaries)
        if last.proven and (failures := [each for each in finished if not each.result.passed]):
            last = _after_failures(last, failures, passes[last.result.split or name], summaries)
        chosen[name] = (last.proven and _failure_in_a_shard(finished, summaries)) or last
    if len(summaries) == 1:
        return chosen
    current = {
        name: each
        for name, each in chosen.items()
        if not _is_replaced(each, passes.get(each.result.split or "", []), summaries)
    }
    return _with_expected_cases(current, summaries)


def _is_replaced(part: CountedResult, passes: list[CountedResult], summaries: Sequence[Summary]) -> bool:
    """Tell whether all of a part has passed since, in a run that had fewer parts and so none of this name."""

    def parts(each: CountedResult) -> int:
        split = (summaries[each.run].splits or {}).get(each.result.split or "")
        return split.parts if split else 0

    number = part.result.name.rpartition("-")[2]
    if not (part.result.files and number.isdecimal()):
        return False
    later = [each for each in passes if 0 < parts(each) <= int(number) and _follows(each, part, summaries)]
    return bool(later) and not _left_out(part, later[-1], later, summaries)


def _failure_in_a_shard(results: list[CountedResult], summaries: Sequence[Summary]) -> CountedResult | None:
    """Find a prerequisite's failure that only other shards have passed since. It must pass in each."""
    for failure in (each for each in results if not each.result.passed):
        run = summaries[failure.run]
        if run.shard and any(failure.result.name in job.needs for job in run.jobs):
            others = (each for each in results if each.result.passed and _follows(each, failure, summaries))
            shards = [summaries[each.run].shard for each in others]
            count = f"/{run.shard.partition('/')[2]}"
            is_last = all(each.shard != run.shard for each in summaries[failure.run + 1 :])
            if is_last and all(shard and shard != run.shard and shard.endswith(count) for shard in shards):
                return failure
    return None


def _latest(results: list[CountedResult], summaries: Sequence[Summary]) -> CountedResult:
    if len(results) == 1:
        return results[0]
    current = [
        each
        for each in results
        if not any(_repeats(summaries[other.run], summaries[each.run]) for other in results)
    ]
    current.sort(key=lambda each: each.result.finished_at)
    last = current[-1]
    passes = [each for each in current if each.result.passed]
    failures = [
        each
        for each in current
        if not each.result.passed and not any(_follows(other, each, summaries) for other in passes)
    ]
    return failures[-1] if failures else last


def _follows(later: CountedResult, earlier: CountedResult, summaries: Sequence[Summary]) -> bool:
    """Tell whether a result replaces another. A pass replaces only failures that ended before it began."""
    new, old = summaries[later.run], summaries[earlier.run]
    if _is_reused_from_before(later.result, earlier.result):
        return False
    began_after = later.result.started_at > earlier.result.finished_at
    return _repeats(new, old) or (began_after and not _repeats(old, new))


def _is_reused_from_before(later: LaneResult, earlier: LaneResult) -> bool:
    """Tell whether a result stands on a pass that a failure has since overturned."""
    failed_files = set((earlier.attempts and earlier.attempts[-1].failed_files) or earlier.files_run)
    return not earlier.passed and any(
        each.finished_at <= earlier.finished_at
        and (not each.files or not failed_files.isdisjoint(each.files))
        for each in later.reused_files or filter(None, [later.reused])
    )


def _repeats(later: Summary, earlier: Summary) -> bool:
    """Tell whether a run is a later attempt of the same GitHub workflow run. That is surer than two clocks."""
    new, old = (summary.github.get("runAttempt", "") for summary in (later, earlier))
    same_run = later.github.get("runId") == earlier.github.get("runId")
    return same_run and new.isdecimal() and old.isdecimal() and (len(new), new) > (len(old), old)


def _after_failures(
    last: CountedResult,
    failures: list[CountedResult],
    passes: list[CountedResult],
    summaries: Sequence[Summary],
) -> CountedResult:
    """Return the pass if later passes ran all that had failed, and else the failure that still stands."""
    failures.sort(key=lambda each: each.result.finished_at)
    for failure in reversed(failures):
        later = [each for each in passes if _follows(each, failure, summaries)]
        if gap := _left_out(failure, last, later, summaries):
            return CountedResult(failed(failure.result, f"{failure.result.reason}; then {gap}"), failure.run)
    return last._replace(cleared=tuple(failures))


def _left_out(
    failure: CountedResult, last: CountedResult, later: list[CountedResult], summaries: Sequence[Summary]
) -> str | None:
    """Say what failed and was not tested again by the later passes."""
    before, results = failure.result, [each.result for each in later]
    listed = set(file_list(last, summaries) or ())
    again = {path for result in results for path in result.files or ()}
    if files := [path for path in before.files or () if path in listed and path not in again]:
        return f"{name_list(files, _NAMES_SHOWN)} did not run again"
    removed = {name for result in results for name in result.removed_cases or ()}
    cases = [each for each in before.failed_cases or () if each.name not in removed]
    for result in results:
        cases = not_passed(cases, result.cases)
    if cases:
        return not_run_again(cases)
    if path := lacked_env_file(summaries[failure.run].options, summaries[last.run].options):
        return f"it passed only without --env-file {path}"
    old, new = (supplied_builds(summaries[each.run].options) for each in (failure, last))
    for kind, name in sorted(old | new):
        label = f"the {kind} {name}"
        tested, again_tested = ((each.inputs or {}).get(label) for each in (before, last.result))
        if old.get((kind, name)) != new.get((kind, name)) and tested != again_tested:
            return f"it passed only with another {kind} for {name}"
    return None


def file_list(counted: CountedResult, summaries: Sequence[Summary]) -> list[str] | None:
    """Return all the files that a lane, or the split of a part, had in its run."""
    split = (summaries[counted.run].splits or {}).get(counted.result.split or "")
    return split.files if split else counted.result.files


def whole_splits(
    results: dict[str, CountedResult], summaries: Sequence[Summary]
) -> dict[str, list[CountedResult]]:
    """Group the results of the splits that have a finished result for every part."""
    groups: dict[str, list[CountedResult]] = {}
    for each in results.values():
        if each.finished and each.result.split in (summaries[each.run].splits or ()):
            groups.setdefault(str(each.result.split), []).append(each)
    return {
        name: parts
        for name, parts in groups.items()
        if len(parts) >= max((summaries[each.run].splits or {})[name].parts for each in parts)
    }


def _with_expected_cases(
    results: dict[str, CountedResult], summaries: Sequence[Summary]
) -> dict[str, CountedResult]:
    for parts in whole_splits(results, summaries).values():
        judged = judge_split([each.result for each in parts], parts[0].result.unmet_expectations)
        for part, result in zip(parts, judged, strict=True):
            results[result.name] = part._replace(result=result)
    return results


def mixed_splits(results: dict[str, CountedResult], summaries: Sequence[Summary]) -> dict[str, str]:
    """Find the splits whose parts do not add up to one list of files, each with the reason."""
    mixed = {}
    for name, parts in whole_splits(results, summaries).items():
        lists = [set(file_list(each, summaries) or ()) for each in parts]
        ran = {path for each in parts for path in each.result.files or ()}
        if odd := name_list(sorted(set.union(*lists) - set.intersection(*lists)), _NAMES_SHOWN):
            mixed[name] = f"the parts of {name} came from different lists of files: only some had {odd}"
        elif left_out := name_list(sorted(lists[0] - ran), _NAMES_SHOWN):
            mixed[name] = f"the parts of {name} divided the files differently, and none ran {left_out}"
    return mixed


def is_one_run(summaries: Sequence[Summary], planned: Collection[str]) -> bool:
    """Tell whether a run answers only for what it was given, which in a rerun is some of a split's files."""
    return len(summaries) == 1 and not summaries[0].merge and not planned


def final_lanes(summaries: Sequence[Summary]) -> set[str]:
    return {name for summary in summaries for name in summary.final_lanes}


def _place(summary: Summary, here: str | None) -> str | None:
    """Name the checkout of a run. One that does not say is taken for this one, unless it had other machines."""
    return summary.checkout or (None if summary.shard or summary.merge else here or "here")


def unchecked_runs(
    final: str, results: dict[str, CountedResult], summaries: Sequence[Summary], finals: Collection[str]
) -> list[int]:
    """List the runs whose results count although this final lane never passed on what they left behind."""
    checks = [
        at
        for at, summary in enumerate(summaries)
        if any(lane.name == final and CountedResult(lane, at).proven for lane in summary.lanes)
    ]

    def is_checked(run: int) -> bool:
        # What a run left is still there for a later run in the same checkout, unless that is another shard.
        # What a final lane has failed on may have been removed since, by itself or by the user.
        place = _place(summaries[run], None)
        later = (summaries[at] for at in checks if at > run and not summaries[at].shard)
        is_there = place and final not in summaries[run].failed_final_lanes
        return run in checks or any(is_there and _place(each, None) == place for each in later)

    runs = {each.run for name, each in results.items() if name not in finals and each.finished}
    return sorted(run for run in runs if not is_checked(run))


def unproven(
    summaries: Sequence[Summary], planned: Collection[str] = (), here: str | None = None
) -> list[str]:
    """List the lanes to run again. `here` names this checkout, where a final lane can check earlier runs."""
    results, finals = latest_results(summaries), final_lanes(summaries)
    mixed = {} if is_one_run(summaries, planned) else mixed_splits(results, summaries)
    not_run = [lane.name for summary in summaries for lane in summary.not_run]
    selected = dict.fromkeys([*results, *not_run, *planned])
    again = {
        name
        for name in selected
        if name not in results or not results[name].proven or results[name].result.split in mixed
    }
    for final in finals:
        unchecked = unchecked_runs(final, results, summaries, finals)
        gone = {
            at
            for at in unchecked
            if _place(summaries[at], here) != (here or "here") or final in summaries[at].failed_final_lanes
        }
        again |= {name for name, each in results.items() if each.run in gone}
        if again or unchecked:
            again.add(final)
    return [name for name in selected if name in again]


def missing_shards(summaries: Sequence[Summary], count: int = 0) -> list[str]:
    """List the shards that have no run, of as many as the runs say there were, or else of `count`."""
    seen = {summary.shard for summary in summaries if summary.shard}
    seen |= {run.shard for summary in summaries if summary.merge for run in summary.merge.runs if run.shard}
    counts = {shard[1] for shard in map(parse_shard, seen) if shard} or {count}
    labels = (f"{index}/{total}" for total in sorted(counts) for index in range(1, total + 1))
    return [label for label in labels if label not in seen]


def missing_lane_warnings(summaries: Sequence[Summary], registry: Registry) -> list[str]:
    """Return a warning for each sign that lanes were to run of which these runs say nothing."""
    warnings = []
    unmerged = len(summaries) > 1 and not any(each.merge for each in summaries)
    if unmerged and (gone := missing_shards(summaries)):
        warnings.append(f"these runs lack shard {name_list(gone)}; give --plan FILE to run its lanes too")
    last = summaries[-1]
    if last.status != "passed" and not last.lanes and not last.not_run:
        warnings.append("that run did not pass, and does not say which lanes it was to run")
    elif last.status != "passed" and not last.plan_digest:
        named = {lane.name for summary in summaries for lane in summary.lanes}
        if others := [name for name, lane in registry.lanes.items() if name not in named and not lane.manual]:
            names = name_list(others)
            warnings.append(f"that run does not list lanes that never started, and says nothing of {names}")
    return warnings
