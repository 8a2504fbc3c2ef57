"""What a checkout still has to run again: each lane whose latest result there is no pass."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from dockerlanes.evidence.completeness import failed_tests, not_passed, unmet_by_all
from dockerlanes.model.results import (
    FailedCase,
    Focus,
    LaneResult,
    OmittedLane,
    RerunOptions,
    Source,
    Split,
    StoredModel,
    Summary,
    Timestamp,
)
from dockerlanes.store.layout import Store, locked, write_atomically
from dockerlanes.store.run_lock import checkout

_SOURCES_KEPT = 5


class OpenFailure(StoredModel):
    """A lane that is not known to have passed, with what a rerun must cover to clear it."""

    lane: str
    run_id: str
    checkout: str | None = None
    at: Timestamp
    source: Source
    options: RerunOptions
    inputs: dict[str, str] | None = None
    files: list[str] | None = None
    cases: list[FailedCase] = Field(default_factory=list)
    # For a part: its split, where `expected` is what the parts that passed did not show.
    split_name: str | None = None
    split: Split | None = None
    # The lane has passed since, but without these `files`: they may have moved to another lane.
    moved: bool = False
    # It failed only with this focus, which a rerun keeps.
    focus: Focus | None = None

    @property
    def owner(self) -> str:
        return self.split_name or self.lane


class OpenFailures(StoredModel):
    failures: list[OpenFailure] = Field(default_factory=list)
    # When each test file last passed. It is kept only while there are failures.
    passed: dict[str, Timestamp] = Field(default_factory=dict)
    # Failures that only results on other source have cleared or replaced. Each holds again on its own source.
    dormant: list[OpenFailure] = Field(default_factory=list)

    def dormant_on(self, source: Source) -> list[OpenFailure]:
        return [each for each in self.dormant if each.source == source]

    def by_source(self) -> list[OpenFailure]:
        """List each lane's failure on each source. A dormant one is whole, where an open one may be partly cleared."""
        return list(
            {(each.lane, str(each.source)): each for each in (*self.failures, *self.dormant)}.values()
        )

    def keep_dormant(self, failures: Iterable[OpenFailure]) -> None:
        """Keep those that are not open as they are, for each lane's latest few sources."""
        opened = {each.lane: each for each in self.failures}
        by_lane: dict[str, list[OpenFailure]] = {}
        for each in sorted(failures, key=lambda each: each.at):
            if each != opened.get(each.lane):
                by_lane.setdefault(each.lane, []).append(each)
        self.dormant = [each for own in by_lane.values() for each in own[-_SOURCES_KEPT:]]


def supplied_builds(options: RerunOptions) -> dict[tuple[str, str], str]:
    """Map the kind and name of each --image and --package to its value."""
    kinds = (("image", options.images), ("package", options.packages))
    return {(kind, name): value for kind, given in kinds for name, value in (given or {}).items()}


def lacked_env_file(failed: RerunOptions, passed: RerunOptions) -> str | None:
    """Name an --env-file that a failure had and a pass did not.

    Any file stands for one outside the project, since such a path differs between machines and jobs.
    """
    given = passed.env_files or ()
    lacked = (path for path in failed.env_files or () if path not in given)
    return next((path for path in lacked if not given or not Path(path).is_absolute()), None)


def open_failure(
    lane: LaneResult | OmittedLane, summary: Summary, passed_parts: list[LaneResult]
) -> OpenFailure:
    split = (summary.splits or {}).get(lane.split or "")
    focus = lane.focus
    if split and focus:
        # Its files may be in other parts by then.
        split, focus = (
            split.model_copy(update={"expected": None}),
            focus.model_copy(update={"files": lane.files}),
        )
    elif split and split.expected:
        split = split.model_copy(update={"expected": unmet_by_all(split.expected, passed_parts)})
    result = lane if isinstance(lane, LaneResult) else None
    return OpenFailure(
        lane=lane.name,
        run_id=summary.run_id,
        checkout=summary.checkout,
        at=result.finished_at if result else summary.finished_at,
        source=summary.source,
        options=summary.options,
        inputs=result.inputs if result else None,
        files=lane.files,
        cases=_failed_cases(result) if result else [],
        split_name=lane.split,
        split=split,
        focus=focus,
    )


def _failed_cases(result: LaneResult) -> list[FailedCase]:
    """List the cases to pass. Where the run did not store them, as when it was killed, its attempts have them."""
    return result.failed_cases or [
        FailedCase(name=case.name, classname=case.classname)
        for case in not_passed(failed_tests(result.attempts), result.cases or [])
    ]


def after_run(before: OpenFailures, summary: Summary) -> OpenFailures:
    """Apply a run to the open failures, and to those of its own source. Those of other source become dormant."""
    after, known = _applied(before, summary), before.by_source()
    own = _applied(OpenFailures(failures=[x for x in known if x.source == summary.source]), summary)
    after.keep_dormant([*(each for each in known if each.source != summary.source), *own.failures])
    return after


def _applied(before: OpenFailures, summary: Summary) -> OpenFailures:
    """Drop what the run's passes cleared, and add what it failed."""
    passes: dict[str, list[LaneResult]] = {}
    for lane in summary.lanes:
        if lane.passed and not lane.focused and not lane.changed_files:
            passes.setdefault(lane.split or lane.name, []).append(lane)
    # Lanes that the user's own Ctrl-C stopped say nothing. Those that a failure or a deadline did are still open.
    by_user = summary.was_interrupted_by_user
    blocked = [] if by_user or summary.status == "passed" else summary.not_run
    ended: list[LaneResult | OmittedLane] = [
        lane for lane in summary.lanes if not lane.passed and not (by_user and lane.outcome == "cancelled")
    ]
    finals = summary.final_lanes
    if ended or blocked:
        # A final lane checks the others, so neither is of use without the other.
        is_blamed = bool(summary.failed_final_lanes)
        ended += [lane for lane in summary.lanes if lane.passed and (is_blamed or lane.name in finals)]
    new = {
        lane.name: open_failure(lane, summary, passes.get(lane.split or "", []))
        for lane in ended + list(blocked)
        # Without a failed test, the fault may be a typo in the case or the arguments, which no rerun would clear.
        if not (lane.focus and lane.focus.filters_cases)
        or (isinstance(lane, LaneResult) and lane.failed_cases)
    }
    kept = []
    for old in before.failures:
        own = passes.get(old.split_name or old.lane, ())
        later = [lane for lane in own if _can_clear(lane, summary, old)]
        left = _left_after(old, later, summary) if later else old
        if not left or (left.focus and _is_focus_cleared(left, left.focus, summary)):
            continue
        if newer := new.get(old.lane):
            new[old.lane] = _joined(left, newer)
        else:
            kept.append(left)
    # A final lane's pass is no check of the lanes that have still to run again.
    open_runs, names = {each.run_id for each in kept}, {*new, *(each.lane for each in kept)}
    kept += [
        old
        for old in before.failures
        if old.lane in finals and old.lane not in names and old.run_id in open_runs
    ]
    passed = {
        path: lane.started_at for lanes in passes.values() for lane in lanes for path in lane.files or ()
    }
    return OpenFailures(failures=[*kept, *new.values()], passed=before.passed | passed if kept or new else {})


def _can_clear(lane: LaneResult, summary: Summary, failure: OpenFailure) -> bool:
    """Tell whether a pass can clear a failure. One with --image or --package says nothing of our own build."""
    if lacked_env_file(failure.options, summary.options):
        return False
    return lane.started_at > failure.at and not any(
        f"the {kind} {name}" in (lane.inputs or ()) and (kind, name) not in supplied_builds(failure.options)
        for kind, name in supplied_builds(summary.options)
    )


def _is_focus_cleared(failure: OpenFailure, focus: Focus, summary: Summary) -> bool:
    """Tell whether passes ran all that a focused run had: its files, either in full or filtered in the same way."""
    passes = [
        lane
        for lane in summary.lanes
        if (lane.split or lane.name) == failure.owner and lane.passed and not lane.changed_files
        if (failure.files or lane.name == failure.lane) and _can_clear(lane, summary, failure)
        if not (lane.focus and lane.focus.filters_cases) or _same_filter(lane.focus, focus)
    ]
    return bool(passes) and {path for lane in passes for path in lane.files or ()} >= set(failure.files or ())


def _same_filter(one: Focus, other: Focus) -> bool:
    return (one.case, one.arguments) == (other.case, other.arguments)


def joined_focus(one: Focus | None, other: Focus | None) -> Focus | None:
    """Return the narrowest focus that covers both. None is the whole lane."""
    if not one or not other:
        return None
    files = sorted({*one.files, *other.files}) if one.files and other.files else None
    if _same_filter(one, other) and (not one.case or files == one.files == other.files):
        return one.model_copy(update={"files": files})
    return Focus(files=files) if files else None


def _left_after(failure: OpenFailure, passes: list[LaneResult], summary: Summary) -> OpenFailure | None:
    """Return what is left of a failure after these passes. It is that of its files, whichever part has them."""
    now, split = (summary.splits or {}).get(failure.split_name or ""), failure.split
    left = set(failure.files or ()) - {path for lane in passes for path in lane.files or ()}
    if not (now and split):
        moved = {"files": sorted(left), "cases": [], "moved": True}
        return failure.model_copy(update=moved) if left else None
    same_part = now.parts == split.parts and any(lane.name == failure.lane for lane in passes)
    if failure.files is None and not same_part and len(passes) < now.parts:
        return failure
    split = split.model_copy(update={"expected": split.expected and unmet_by_all(split.expected, passes)})
    cases = [case for case in failure.cases if case.file in left or (left and not case.file)]
    for lane in passes:
        # A case of no known file may have been in one of those that passed.
        cases = not_passed(cases, lane.cases or []) if any(not case.file for case in cases) else cases
    update = {"files": sorted(left), "cases": cases, "split": split}
    return failure.model_copy(update=update) if left or split.expected else None


def _joined(old: OpenFailure, new: OpenFailure) -> OpenFailure:
    """Join two failures of a lane: the newer result may not have reached the files and cases that failed before."""
    files = sorted({*(old.files or ()), *(new.files or ())}) or None
    update: dict[str, object] = {
        "files": files,
        "cases": new.cases or old.cases,
        "focus": joined_focus(old.focus, new.focus),
    }
    if new.focus:
        cases = {(case.classname, case.name): case for case in (*old.cases, *new.cases)}
        update |= {
            "cases": list(cases.values()),
            "split": old.split,
            "options": new.options if old.focus else old.options,
        }
    return new.model_copy(update=update)


def _path(store: Store) -> Path:
    return store.failures / f"{checkout(store.root)}.json"


def read_failures(store: Store) -> OpenFailures:
    with suppress(FileNotFoundError, ValueError):
        return OpenFailures.model_validate_json(_path(store).read_bytes())
    return OpenFailures()


def forget_failures(store: Store, lanes: Collection[str], source: Source) -> None:
    """Drop the failures of lanes that leave nothing to run on this source."""
    with locked(_path(store).with_suffix(".lock")):
        known = read_failures(store)
        kept = [each for each in known.by_source() if each.lane not in lanes or each.source != source]
        known.failures = [each for each in known.failures if each.lane not in lanes]
        known.keep_dormant(kept)
        write_atomically(_path(store), known.to_json())


def record_failures(store: Store, summary: Summary) -> None:
    """Bring the list up to date with a run, under a lock."""
    path = _path(store)
    if not path.exists() and summary.status == "passed":
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path.with_suffix(".lock")):
        known = read_failures(store)
        for options in (each.options for each in (*known.failures, *known.dormant)):
            # No run can be given a file that is gone, so it counts as one outside the project.
            files = {each: store.root / each for each in options.env_files or ()}
            options.env_files = [each if file.exists() else str(file) for each, file in files.items()] or None
        write_atomically(path, after_run(known, summary).to_json())
