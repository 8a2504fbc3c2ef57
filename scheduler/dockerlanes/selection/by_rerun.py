"""Turns open failures into what a rerun has to run in today's registry and files."""

import posixpath
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from dockerlanes.evidence.completeness import unmet_by_all
from dockerlanes.inputs.lane_files import FileFinder
from dockerlanes.model.results import FailedCase, Focus, LaneResult, OmittedLane, Summary
from dockerlanes.registry.commands import divides_tests_itself
from dockerlanes.registry.models import Registry
from dockerlanes.selection.latest_results import is_one_run, latest_results, mixed_splits, unproven
from dockerlanes.store.open_failures import OpenFailure, joined_focus, open_failure


@dataclass
class Outstanding:
    # Each lane to run, with the failures that it is to clear.
    lanes: dict[str, list[OpenFailure]] = field(default_factory=dict)
    # The files of the parts that keep what they had, in place of today's assignment.
    files: dict[str, list[str]] = field(default_factory=dict)
    # By split: the expected cases that its other parts did not show.
    expected: dict[str, list[str]] = field(default_factory=dict)
    # The lanes of all the failures, also of those that leave nothing to run.
    considered: set[str] = field(default_factory=set)
    # Lanes that the registry no longer has, and files that no lane has.
    unknown_lanes: list[str] = field(default_factory=list)
    removed_files: list[str] = field(default_factory=list)

    def cases(self, lane: str) -> list[tuple[FailedCase, OpenFailure]]:
        """List the failed cases that this lane has to pass."""
        files = self.files.get(lane)
        return [
            (case, failure)
            for failure in self.lanes.get(lane, ())
            for case in failure.cases
            if (case.file in files if files is not None and case.file else failure.lane == lane)
        ]


def failures_in(
    summaries: Sequence[Summary], planned: Mapping[str, OmittedLane], here: str
) -> list[OpenFailure]:
    """Describe each lane that these runs do not show to have passed."""
    results = latest_results(summaries)
    alone = is_one_run(summaries, planned)
    mixed = {} if alone else mixed_splits(results, summaries)
    known: dict[str, tuple[LaneResult | OmittedLane, Summary]] = {
        lane.name: (lane, summary) for summary in summaries for lane in summary.not_run
    }
    known |= {name: (each.result, summaries[each.run]) for name, each in results.items()}
    names = unproven(summaries, planned, here)
    passed: dict[str | None, list[LaneResult]] = {}
    for name in results.keys() - set(names):
        passed.setdefault(results[name].result.split, []).append(results[name].result)
    present = Counter(lane.split for lane, _ in known.values())
    # Among other runs or in a plan, a focused result is only a gap: the whole lane is wanted.
    focused = {name: lane for name, (lane, _) in known.items() if lane.focus and alone}
    finished = {name for name, lane in focused.items() if isinstance(lane, LaneResult) and lane.passed}
    if not (kept := focused.keys() - finished):
        finished = set()
    found = []
    for name in (name for name in names if name not in finished):
        lane, summary = known.get(name) or (planned[name], summaries[-1])
        parts = passed.get(lane.split, []) if lane.split else []
        failure = open_failure(lane, summary, parts)
        if lane.split in mixed or lane.focus or (isinstance(lane, LaneResult) and lane.focused):
            if name not in kept:
                failure.files = failure.split = failure.focus = None
        elif (
            (split := failure.split)
            and split.expected is None
            and parts
            and present[lane.split] == split.parts
        ):
            # No shard could judge the split's expected cases, but together they have all its parts.
            expected = unmet_by_all(parts[0].unmet_expectations or (), parts)
            failure.split = split.model_copy(update={"expected": expected})
        found.append(failure)
    return found


def outstanding(
    registry: Registry,
    failures: Sequence[OpenFailure],
    assigned: Mapping[str, list[str]],
    passed: Mapping[str, datetime],
    changed_at: Callable[[str], datetime],
) -> Outstanding:
    """Decide what a rerun runs. `assigned` has today's files of every lane, and `passed` when a file last passed."""
    builder = _RerunBuilder(registry, assigned, passed, changed_at)
    for failure in failures:
        builder.add(failure)
    return builder.finish()


class _RerunBuilder:
    def __init__(
        self,
        registry: Registry,
        assigned: Mapping[str, list[str]],
        passed: Mapping[str, datetime],
        changed_at: Callable[[str], datetime],
    ) -> None:
        self._lanes = registry.lanes
        self._assigned = assigned
        self._passed = passed
        self._changed_at = changed_at
        self._work = Outstanding()
        self._whole: list[tuple[str, OpenFailure]] = []
        self._given: dict[str | None, set[str]] = {}
        self._unmet: list[tuple[list[str], OpenFailure]] = []
        self._parts: dict[str, list[str]] = {}
        self._owners: dict[str, list[str]] = {}
        for lane in registry.lanes.values():
            if lane.split_name:
                self._parts.setdefault(lane.split_name, []).append(lane.name)
            for path in assigned.get(lane.name, ()):
                self._owners.setdefault(path, []).append(lane.name)

    def add(self, failure: OpenFailure) -> None:
        """Add a failure: a part runs the files that it had and those that are new; any other lane runs whole."""
        work, split, lane = self._work, failure.split, self._lanes.get(failure.lane)
        # A stored result may name neither its split nor its files, and any part may have those today.
        split_name = failure.split_name or (lane and lane.files and not failure.files and lane.split_name)
        parts = self._parts.get(split_name or "", [])
        work.considered.add(failure.lane)
        today = {path for name in parts or [failure.lane] for path in self._assigned.get(name, ())}
        part = failure.lane if failure.lane in parts or not parts else parts[0]
        if today and parts and split and split.files is not None:
            added = self._not_passed(today - set(split.files), failure)
            self._add_files(part, today.intersection(failure.files or ()) | added, failure)
        elif today and parts and failure.files:
            self._add_files(part, today.intersection(failure.files), failure)
        elif parts and (today or (split and split.parts != len(parts))):
            self._whole += [(name, failure) for name in parts]
        elif failure.lane in self._lanes:
            self._whole += [] if failure.moved or failure.files == [] else [(failure.lane, failure)]
        elif not any(path in self._owners for path in failure.files or ()):
            work.unknown_lanes.append(failure.lane)
        if failure.split_name and split and split.expected is not None:
            work.expected[failure.split_name] = split.expected
            self._unmet += [(parts, failure)] if split.expected else []
        self._follow_moved_files(set(failure.files or ()) - today, failure)

    def _follow_moved_files(self, moved: set[str], failure: OpenFailure) -> None:
        """Run files that have left the lane in their new lanes. A file that is gone may have been renamed."""
        if gone := sorted(moved - self._owners.keys()):
            self._work.removed_files = sorted({*self._work.removed_files, *gone})
            names = set(map(posixpath.basename, gone))
            moved |= {
                path
                for path in self._owners
                if posixpath.basename(path) in names or self._changed_at(path) > failure.at
            }
        for path in sorted(self._not_passed(moved, failure)):
            for name in self._owners.get(path, ()):
                if self._lanes[name].part:
                    self._add_files(name, {path}, failure)
                elif not self._lanes[name].manual:
                    self._whole.append((name, failure))

    def _not_passed(self, paths: set[str], failure: OpenFailure) -> set[str]:
        return {path for path in paths if self._passed.get(path, failure.at) <= failure.at}

    def _add_files(self, part: str, paths: set[str], failure: OpenFailure) -> None:
        """Add files to a part, unless another part of its split has them already."""
        work, given = self._work, self._given.setdefault(self._lanes[part].split_name, set())
        if paths - given or part in work.files:
            work.files[part] = sorted({*work.files.get(part, ()), *(paths - given)})
            work.lanes.setdefault(part, []).append(failure)
        given |= paths

    def finish(self) -> Outstanding:
        work = self._work
        for parts, failure in self._unmet:
            # Its files have all passed, and an expected case was in none of them.
            if work.lanes.keys().isdisjoint(parts) and not any(name in parts for name, _ in self._whole):
                self._whole += [(name, failure) for name in parts]
        for name, failure in self._whole:
            work.lanes.setdefault(name, []).append(failure)
            if name in work.files:
                work.files[name] = sorted({*work.files[name], *self._assigned[name]})
        return work


def keep_focus(
    registry: Registry, failures: Sequence[OpenFailure]
) -> tuple[dict[str, Focus], list[OpenFailure]]:
    """Return the focus of each lane or split that failed only in focused runs, and the other failures."""
    focus: dict[str, Focus | None] = {}
    for failure in failures:
        focus[failure.owner] = joined_focus(focus.get(failure.owner, failure.focus), failure.focus)
    lanes = {lane.split_name or lane.name: lane for lane in registry.lanes.values()}
    finder = FileFinder(registry.root)
    # Where the lane or a file is gone, the rules for other failures find out what became of it.
    kept = {
        owner: each
        for owner, each in focus.items()
        if each and owner in lanes and set(each.files or ()) <= set(finder.files(lanes[owner].files))
    }
    for owner in (owner for owner in kept if divides_tests_itself(lanes[owner], registry.root)):
        kept[owner] = kept[owner].model_copy(update={"files": None})
    return kept, [failure for failure in failures if failure.owner not in kept]
