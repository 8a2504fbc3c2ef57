"""Folds a run's events into its state and its summary. A killed run's journal gives a full summary too."""

import shlex
from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from itertools import zip_longest
from pathlib import Path
from typing import Any

from dockerlanes.evidence.completeness import (
    cases_over_attempts,
    judge_rerun,
    judge_split,
    unmet_expectations,
    with_flaky_cases,
)
from dockerlanes.evidence.measurements import statistics_of
from dockerlanes.model import events
from dockerlanes.model.results import (
    AttemptResult,
    Case,
    Focus,
    LaneResult,
    OmittedLane,
    Phase,
    RerunOptions,
    Split,
    Summary,
)
from dockerlanes.store.layout import lane_log
from dockerlanes.store.pool_use import PoolUse

# The status of a lane that we stopped. OpenClaw's scheduler uses the same.
STOPPED = 128
_FILES_IN_COMMAND = 10


class RunRecord:
    def __init__(self, start: events.RunStarted) -> None:
        self.start = start
        self.folder = Path(start.folder)
        self.selected = {lane.name: lane for lane in start.lanes}
        self.running: dict[str, events.AttemptStarted] = {}
        self.building: dict[str, datetime] = {}
        self.waiting: dict[str, str] = {}
        self.results: dict[str, LaneResult] = {}
        self.not_run: dict[str, str] = {}
        self.phases: list[Phase] = []
        self.images: dict[str, str] = {}
        self.halt: events.RunHalted | None = None
        self.end: events.RunEnded | None = None
        self._attempts: dict[str, list[AttemptResult]] = {}
        self._lane_images: dict[str, str | None] = {}
        self.pools = PoolUse(start)
        self._latest = start.at
        self._reused: dict[str, events.PassesReused] = {}
        self._edits: list[events.CheckoutChanged] = []
        self._stale_builds: set[str] = set()
        self._parts: dict[str, list[str]] = {}
        for lane in start.lanes:
            if lane.split:
                self._parts.setdefault(lane.split, []).append(lane.name)
        self._parts_left = {split: len(names) for split, names in self._parts.items()}

    def apply(self, event: events.Event) -> None:
        self._latest = event.at
        match event:
            case events.AttemptStarted():
                self.running[event.lane] = event
                self._lane_images[event.lane] = event.image
            case events.AttemptEnded():
                self.running.pop(event.lane, None)
                self._attempts.setdefault(event.lane, []).append(event.result)
                if event.again_in is None:
                    self._finish_lane(event.lane)
            case events.PassesReused():
                self._reused[event.lane] = event
            case events.LaneAbandoned():
                self._abandon(event.lane, event.reason, event.at)
            case events.LaneWaiting(reason=str(reason)):
                self.waiting[event.lane] = reason
            case events.LaneWaiting():
                self.waiting.pop(event.lane, None)
            case events.PhaseStarted():
                self.building[event.name] = event.at
            case events.PhaseEnded():
                self.building.pop(event.phase.name, None)
                self.phases.append(event.phase)
                self.images.update(event.images)
            case events.PoolsTaken() | events.PoolsFreed():
                self.pools.apply(event)
            case events.LaneMeasured():
                result = self.results[event.lane]
                result.inputs, result.failed_cases = event.inputs, event.failed_cases
            case events.CheckoutChanged():
                self._edits.append(event)
            case events.StaleBuildUsed():
                self._stale_builds.add(event.name)
            case events.RunHalted():
                self.halt = event
            case events.RunEnded():
                self.end = event

    def close(self) -> Summary:
        """Build the summary. Jobs that have not ended count as cancelled."""
        end = self.end or events.RunEnded(
            at=self._latest, status="interrupted", reason="the journal ends early"
        )
        for name in self.selected:
            if name not in self.results and name not in self.not_run:
                self._abandon(name, end.reason or "the run ended", end.at)
        cancelled_builds = [
            Phase(name=name, status="cancelled", reason=end.reason, **_span(began, end.at))
            for name, began in self.building.items()
        ]
        self._record_changed_files()
        lanes, phases = list(self.results.values()), self.phases + cancelled_builds
        failures = [lane for lane in lanes if not lane.passed]
        all_passed = not failures and not self.not_run and all(phase.status == "passed" for phase in phases)
        start = self.start
        return Summary(
            run_id=start.run_id,
            status=end.status or ("passed" if all_passed else "failed"),
            reason=end.reason,
            started_at=start.at,
            finished_at=end.at,
            lanes=lanes,
            failures=failures,
            not_run=[
                OmittedLane(name=name, reason=reason, focus=lane.focus, files=lane.files, split=lane.split)
                for name, reason in self.not_run.items()
                if (lane := self.selected[name])
            ],
            skipped=start.skipped,
            phases=phases,
            images=self.images,
            stale_builds=sorted(self._stale_builds) or None,
            leftovers=end.leftovers,
            github=start.github,
            product_prefix=start.product_prefix,
            plan_digest=start.plan_digest,
            source=start.source,
            checkout=start.checkout,
            project_folder=start.project_folder,
            splits=start.splits,
            shard=start.shard,
            options=start.options,
            limits=start.limits,
            jobs=start.jobs,
            pools_held=self.pools.spans(end.at) or None,
        )

    def _record_changed_files(self) -> None:
        """Set `changed_files` on each lane that ran, or whose builds ran, while their files were edited."""
        ended = {phase.name: phase for phase in self.phases} | self.results
        for edit, following in zip_longest(self._edits, self._edits[1:]):
            for name, lanes in edit.readers.items():
                job = ended.get(name)
                if (
                    job
                    and job.finished_at >= edit.since
                    and not (following and job.started_at > following.at)
                ):
                    for lane in filter(None, map(self.results.get, lanes)):
                        lane.changed_files = sorted({*(lane.changed_files or ()), *edit.files})

    def _abandon(self, name: str, reason: str, at: datetime) -> None:
        if name in self.results or name not in self.selected:
            return
        self.waiting.pop(name, None)
        attempts = self._attempts.get(name, [])
        running = self.running.pop(name, None)
        if not attempts and not running:
            self.not_run[name] = reason
            return
        # With `--repeat`, a lane has not passed until its last repetition has.
        if running or attempts[-1].passed:
            cancelled = AttemptResult(
                attempt=len(attempts) + 1,
                status=STOPPED,
                recorded_outcome="cancelled",
                reason=reason,
                **_span(running.at if running else at, at),
            )
            self._attempts[name] = [*attempts, cancelled]
        self._finish_lane(name)

    def _finish_lane(self, name: str) -> None:
        lane, attempts = self.selected[name], self._attempts.pop(name)
        last, cases = attempts[-1], cases_over_attempts(attempts)
        if (reused := self._reused.pop(name, None)) and reused.cases is not None:
            cases = [*reused.cases, *(cases or ())]
        first_failure = next((attempt for attempt in attempts if attempt.outcome != "passed"), None)
        flaky = first_failure if last.passed else None
        result = LaneResult(
            name=name,
            command=lane.command,
            status=last.status,
            recorded_outcome="flaky" if flaky else last.outcome,
            reason=f"attempt {flaky.attempt}: {flaky.reason}" if flaky else last.reason,
            started_at=attempts[0].started_at,
            finished_at=last.finished_at,
            elapsed_seconds=round(sum(attempt.elapsed_seconds for attempt in attempts), 3),
            timed_out=last.timed_out,
            no_output_timed_out=last.no_output_timed_out,
            cases=with_flaky_cases(cases, attempts),
            usage=last.usage,
            log_file=str(lane_log(self.folder, name)),
            rerun_command="",
            image=self._lane_images.get(name),
            image_kind=lane.image_kind,
            attempts=attempts,
            focused=lane.focused,
            focus=lane.focus,
            files=lane.files,
            split=lane.split,
            unmet_expectations=unmet_expectations(lane.expected, cases),
        )
        repeated = bool(self.start.options.repeat or attempts[0].warmup)
        if repeated or any(each.measurements for each in attempts):
            result.measurements = statistics_of(attempts, with_usage=repeated) or None
            result.exit_codes = dict(Counter(each.status for each in attempts)) if repeated else None
        if reused:
            result.reused_files = [each for each in reused.passes if each.files] or None
            if reused.whole:
                oldest = min(reused.passes, key=lambda each: each.finished_at)
                result.reused, result.attempts = oldest.model_copy(update={"files": None}), []
        result = with_case_commands(result, self.start.options, self.start.registry_arguments)
        result.rerun_command = lane_command(
            result, self.start.splits, self.start.options, self.start.registry_arguments
        )
        self.results[name] = judge_rerun(result, lane.must_pass or [], lane.may_be_removed or [])
        if lane.split and self.start.splits:
            self._parts_left[lane.split] -= 1
            if not self._parts_left[lane.split]:
                parts = [self.results[part] for part in self._parts[lane.split]]
                self.results |= {
                    part.name: part for part in judge_split(parts, self.start.splits[lane.split].expected)
                }


def lane_command(
    lane: LaneResult, splits: Mapping[str, Split] | None, options: RerunOptions, registry_arguments: list[str]
) -> str:
    """Write the command that runs a lane again.

    A part that is run by its name gets its files by name. If it had others, the command names them: all, or those
    that failed, or else the whole split.
    """
    name, focus, split = lane.name, lane.focus or Focus(), (splits or {}).get(lane.split or "")
    if focus.files:
        name = lane.split or name
    elif split and split.files and lane.split and lane.files and not _has_files_by_name(lane, split):
        name, failed = lane.split, lane.attempts[-1].failed_files if lane.attempts else None
        few = next((each for each in (lane.files, failed) if each and len(each) <= _FILES_IN_COMMAND), None)
        if few and len(few) < len(split.files):
            focus = focus.model_copy(update={"files": few})
    return rerun_command(name, options, registry_arguments, focus)


def _has_files_by_name(lane: LaneResult, split: Split) -> bool:
    number = lane.name.rpartition("-")[2]
    if split.auto or not number.isdecimal():
        return False
    return sorted(lane.files or ()) == (split.files or [])[int(number) :: max(split.parts, 1)]


def rerun_command(
    lane: str | None, options: RerunOptions, registry_arguments: list[str], focus: Focus | None = None
) -> str:
    """Write the command that runs a lane again. Without a lane, it runs every lane that owns the focus's files."""
    focus = focus or Focus()
    files = [f"./{path}" if path.startswith("-") else path for path in focus.files or ()]
    if lane:
        targets = [lane, *(word for path in files for word in ("--file", path))]
        targets += ["--case", focus.case] if focus.case else []
    else:
        targets = [f"{path}::{focus.case}" if focus.case else path for path in files]
    words = ["dockerlanes", "run", *targets, *registry_arguments]
    for key, value in options.settings.items():
        words += [f"--{key}", value]
    for pool, limit in options.limits.items():
        words += ["--limit", f"{pool}={limit}"]
    for key, values in options.matrix.items():
        words += ["--matrix", f"{key}={','.join(values)}"]
    if options.attached:
        words.append("--attach")
    if options.repeat:
        words += ["--repeat", str(options.repeat)]
    if options.warmup:
        words += ["--warmup", str(options.warmup)]
    return shlex.join([*words, "--", *focus.arguments] if focus.arguments else words)


def with_case_commands(lane: LaneResult, options: RerunOptions, registry_arguments: list[str]) -> LaneResult:
    """Give the cases that can run alone their commands. One that came with a downloaded run is never kept."""

    def with_command(case: Case) -> Case:
        command = None
        if case.path and case.selector and case.path in (lane.files or ()):
            focus = Focus(
                files=[case.path], case=case.selector, arguments=lane.focus and lane.focus.arguments
            )
            name = (lane.split or lane.name) if case.needs_lane or "::" in case.path else None
            command = rerun_command(name, options, registry_arguments, focus)
        return case.model_copy(update={"rerun_command": command})

    cases = lane.cases and [
        with_command(case) if case.path or case.rerun_command else case for case in lane.cases
    ]
    return lane.model_copy(update={"cases": cases}) if cases else lane


def _span(began: datetime, ended: datetime) -> dict[str, Any]:
    elapsed = round((ended - began).total_seconds(), 3)
    return {"started_at": began, "finished_at": ended, "elapsed_seconds": elapsed}
