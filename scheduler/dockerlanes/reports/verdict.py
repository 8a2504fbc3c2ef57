"""What every report says about a finished run, whatever its format."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from dockerlanes.durations import format_duration
from dockerlanes.store.results import Absence, Ending, LaneResult, Outcome, Phase, Summary
from dockerlanes.store.tails import log_tail
from dockerlanes.text import counted, one_line, plain

Tone = Literal["good", "warn", "bad", "quiet", "normal"]

_TAIL_LINES = 80
_LEAST_TAIL_LINES = 5
_TAIL_LINES_IN_ALL = 8000


@dataclass(frozen=True, slots=True)
class Problem:
    """A lane or a build that did not pass. Its texts are plain."""

    name: str
    outcome: str
    reason: str
    seconds: float
    log_file: str | None
    rerun_command: str = ""

    @classmethod
    def of_lane(cls, lane: LaneResult) -> "Problem":
        name, command = one_line(lane.name), plain(lane.rerun_command)
        return cls(name, outcome_of(lane), reason_of(lane), lane.elapsed_seconds, lane.log_file, command)

    @classmethod
    def of_phase(cls, phase: Phase) -> "Problem":
        reason = one_line(phase.reason or phase.status)
        return cls(one_line(phase.name), phase.status, reason, phase.elapsed_seconds, phase.log_file)

    @property
    def title(self) -> str:
        return f"{self.name}: {words(self.outcome)} after {format_duration(self.seconds)}"

    def tail(self, folder: Path, lines: int) -> str:
        # By name alone, since runs get downloaded and moved.
        return log_tail(folder / Path(self.log_file).name, lines) if self.log_file else ""


def problems(summary: Summary) -> list[Problem]:
    """Causes first: builds, then lanes, then whatever was merely cut short."""
    found = [Problem.of_phase(phase) for phase in summary.phases if phase.status != "passed"]
    found += [Problem.of_lane(lane) for lane in summary.lanes if not lane.passed]
    return sorted(found, key=lambda problem: problem.outcome == "cancelled")


def tail_share(problem_count: int) -> int:
    """Log lines for each problem, so that a report of thousands of failures still opens."""
    return max(_LEAST_TAIL_LINES, min(_TAIL_LINES, _TAIL_LINES_IN_ALL // max(problem_count, 1)))


def outcome_of(ending: Ending) -> Outcome:
    """A stored outcome that its exit status contradicts is no pass."""
    return "failed" if ending.status and ending.outcome in ("passed", "flaky") else ending.outcome


def reason_of(ending: Ending) -> str:
    if ending.reason:
        return one_line(ending.reason)
    if ending.no_output_timed_out:
        return "silent for too long"
    if ending.timed_out:
        return "ran out of time"
    return f"exit status {ending.status}" if ending.status else ""


def words(outcome: str) -> str:
    return outcome.replace("-", " ")


def tone_of(outcome: str) -> Tone:
    if outcome == "passed":
        return "good"
    if outcome in ("skipped", "not-run", "cancelled"):
        return "quiet"
    return "warn" if outcome in ("flaky", "interrupted") else "bad"


def counts(summary: Summary) -> dict[str, int]:
    """Lanes by outcome, in a fixed order, without zeros."""
    seen = Counter(map(outcome_of, summary.lanes))
    tally = {outcome: seen[outcome] for outcome in get_args(Outcome)}
    tally |= {"not-run": len(summary.not_run), "skipped": len(summary.skipped)}
    return {outcome: count for outcome, count in tally.items() if count}


def tally(summary: Summary) -> str:
    builds = sum(":" in phase.name for phase in summary.phases)
    return spell_counts(counts(summary)) or (counted(builds, "build") if builds else "no lanes")


def spell_counts(by_outcome: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {words(kind)}" for kind, count in by_outcome.items())


def wall_seconds(summary: Summary) -> float:
    return max((summary.finished_at - summary.started_at).total_seconds(), 0)


def headline(summary: Summary) -> str:
    left = f"; {counted(len(summary.leftovers), 'leftover')} to remove" if summary.leftovers else ""
    return f"Run {summary.status} in {format_duration(wall_seconds(summary))}: {tally(summary)}{left}"


def run_tone(summary: Summary) -> Tone:
    return "warn" if summary.leftovers and summary.status == "passed" else tone_of(summary.status)


def flaky_lanes(summary: Summary) -> list[LaneResult]:
    return [lane for lane in summary.lanes if outcome_of(lane) == "flaky"]


def by_reason(outcome: str, lanes: Iterable[Absence | Problem]) -> list[tuple[str, str, list[str]]]:
    """Groups of lanes: what became of them, why, and their names."""
    groups: dict[str, list[str]] = {}
    for lane in lanes:
        groups.setdefault(lane.reason, []).append(lane.name)
    return [(outcome, one_line(reason), names) for reason, names in groups.items()]


def absence_groups(summary: Summary) -> list[tuple[str, str, list[str]]]:
    return by_reason("not-run", summary.not_run) + by_reason("skipped", summary.skipped)
