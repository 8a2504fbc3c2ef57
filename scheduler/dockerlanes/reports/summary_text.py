"""The wording, counts and list of failures that all reports of a finished run share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path
from typing import Literal, get_args

from dockerlanes.model.results import (
    LaneResult,
    OmittedLane,
    Outcome,
    Phase,
    ResultFields,
    ReusedPass,
    Summary,
)
from dockerlanes.reports.case_text import NamedCase, as_lines, named_cases
from dockerlanes.store.log_tail import log_tail
from dockerlanes.util.durations import format_duration
from dockerlanes.util.text import name_list, one_line, plain, plural

Tone = Literal["good", "warn", "bad", "quiet", "normal"]

_CASES_KEPT = 20
_TAIL_LINES = 80
_LEAST_TAIL_LINES = 5
_TAIL_LINES_IN_ALL = 8000


@dataclass(frozen=True, slots=True)
class Problem:
    """A lane or a build that did not pass, or a flaky lane. Its text has no escapes or control characters."""

    name: str
    outcome: str
    reason: str
    seconds: float
    log_file: str | None
    rerun_command: str = ""
    # The first of its failed cases, or for a flaky lane of its flaky ones, and the number of them all.
    cases: Sequence[NamedCase] = ()
    case_count: int = 0

    @classmethod
    def of_lane(cls, lane: LaneResult) -> "Problem":
        name, command = one_line(lane.name), plain(lane.rerun_command)
        cases = named_cases(lane, "flaky" if lane.passed else "failed", _CASES_KEPT)
        return cls(
            name, outcome_of(lane), reason_of(lane), lane.elapsed_seconds, lane.log_file, command, *cases
        )

    @classmethod
    def of_phase(cls, phase: Phase) -> "Problem":
        reason = one_line(phase.reason or phase.status)
        return cls(one_line(phase.name), phase.status, reason, phase.elapsed_seconds, phase.log_file)

    @property
    def title(self) -> str:
        return f"{self.name}: {words(self.outcome)} after {format_duration(self.seconds)}"

    def case_lines(self, most: int) -> list[str]:
        return as_lines(self.cases[:most], self.case_count)

    def tail(self, folder: Path, lines: int) -> str:
        # Use only the file's name, since runs get downloaded and moved.
        return log_tail(folder / Path(self.log_file).name, lines) if self.log_file else ""


def problems(summary: Summary) -> list[Problem]:
    """List what did not pass, causes first: builds, then lanes, then whatever was cancelled."""
    found = [Problem.of_phase(phase) for phase in summary.phases if phase.status != "passed"]
    found += [Problem.of_lane(lane) for lane in summary.lanes if not lane.passed]
    return sorted(found, key=lambda problem: problem.outcome == "cancelled")


def tail_lines_each(problem_count: int) -> int:
    """Limit the log lines shown for each problem, so that a report of thousands of failures still opens."""
    return max(_LEAST_TAIL_LINES, min(_TAIL_LINES, _TAIL_LINES_IN_ALL // max(problem_count, 1)))


def outcome_of(result: ResultFields) -> Outcome:
    """Return the outcome, or `failed` if a stored pass has a non-zero exit status."""
    return "failed" if result.status and result.outcome in ("passed", "flaky") else result.outcome


def reason_of(result: ResultFields) -> str:
    if result.reason:
        return one_line(result.reason)
    if isinstance(result, LaneResult) and (reused := reuse_text(result)):
        return reused
    if result.no_output_timed_out:
        return "silent for too long"
    if result.timed_out:
        return "ran out of time"
    return f"exit status {result.status}" if result.status else ""


def origin_text(origin: ReusedPass) -> str:
    return f"from run {one_line(origin.run_id)} of {origin.finished_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def reuse_text(lane: LaneResult) -> str:
    """Say what of a lane did not run, and where its oldest pass came from."""
    if lane.reused:
        return f"reused {origin_text(lane.reused)}"
    if not lane.reused_files:
        return ""
    oldest, total = min(lane.reused_files, key=lambda each: each.finished_at), len(lane.files or ())
    return f"{total - len(lane.files_run)} of {total} files reused {origin_text(oldest)}"


def words(outcome: str) -> str:
    return outcome.replace("-", " ")


def tone_of(outcome: str) -> Tone:
    if outcome == "passed":
        return "good"
    if outcome in ("skipped", "not-run", "cancelled"):
        return "quiet"
    return "warn" if outcome in ("flaky", "interrupted") else "bad"


def counts(summary: Summary) -> dict[str, int]:
    """Count lanes by outcome, in a fixed order, without zeros."""
    seen = Counter(map(outcome_of, summary.lanes))
    tally = {outcome: seen[outcome] for outcome in get_args(Outcome)}
    tally |= {"not-run": len(summary.not_run), "skipped": len(summary.skipped)}
    return {outcome: count for outcome, count in tally.items() if count}


def describe_counts(summary: Summary) -> str:
    builds = sum(phase.is_build for phase in summary.phases)
    text = format_counts(counts(summary)) or (plural(builds, "build") if builds else "no lanes")
    reused = sum(bool(lane.reused) for lane in summary.lanes)
    files = sum(
        len(each.files or ()) for lane in summary.lanes if not lane.reused for each in lane.reused_files or ()
    )
    shown = [
        *([f"{reused:,} reused"] if reused else []),
        *([f"{plural(files, 'file')} of others reused"] if files else []),
    ]
    return f"{text} ({', '.join(shown)})" if shown else text


def format_counts(by_outcome: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {words(kind)}" for kind, count in by_outcome.items())


def wall_seconds(summary: Summary) -> float:
    return max((summary.finished_at - summary.started_at).total_seconds(), 0)


def headline(summary: Summary) -> str:
    left = f"; {plural(len(summary.leftovers), 'leftover')} to remove" if summary.leftovers else ""
    return (
        f"Run {summary.status} in {format_duration(wall_seconds(summary))}: {describe_counts(summary)}{left}"
    )


def run_tone(summary: Summary) -> Tone:
    return "warn" if summary.leftovers and summary.status == "passed" else tone_of(summary.status)


def flaky_lanes(summary: Summary) -> list[Problem]:
    return [Problem.of_lane(lane) for lane in summary.lanes if outcome_of(lane) == "flaky"]


def cases_each(problem_count: int) -> int:
    """Limit the cases shown for each lane, so that many failed lanes still fit on a few screens."""
    return max(_CASES_KEPT // max(problem_count, 2), 1)


def notes(summary: Summary) -> list[str]:
    """List the lanes whose files changed during the run, and the failed cases that an edit has removed."""
    edited: dict[str, list[str]] = {}
    for lane in summary.lanes:
        if lane.changed_files:
            edited.setdefault(name_list(lane.changed_files, 3), []).append(lane.name)
    found = [
        f"{files} changed during the run, so this is no result for {summary.source}: {name_list(lanes)}"
        for files, lanes in edited.items()
    ]
    return found + [
        f"{one_line(lane.name)}: failed before, and no longer there: {name_list(lane.removed_cases)}"
        for lane in summary.lanes
        if lane.removed_cases
    ]


def group_by_reason(outcome: str, lanes: Iterable[OmittedLane | Problem]) -> list[tuple[str, str, list[str]]]:
    """Group lanes by reason, as (outcome, reason, names)."""
    groups: dict[str, list[str]] = {}
    for lane in lanes:
        groups.setdefault(lane.reason, []).append(lane.name)
    return [(outcome, one_line(reason), names) for reason, names in groups.items()]


def omitted_groups(summary: Summary) -> list[tuple[str, str, list[str]]]:
    return group_by_reason("not-run", summary.not_run) + group_by_reason("skipped", summary.skipped)
