"""Finds the flakiest and the slowest test cases and files across runs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

from dockerlanes.store.case_digest import CaseDigest, CaseId

_TIMES_USED = 5
_Key = TypeVar("_Key", bound=Hashable)


@dataclass(slots=True)
class FlakyCase:
    case: CaseId
    # The runs in which it failed though it passed on the same code, and those in which it failed otherwise.
    flaky: int = 0
    failed: int = 0
    # The runs of its lane.
    runs: int = 0
    last_run: str = ""
    message: str = ""


@dataclass(frozen=True, slots=True)
class FlakyFile:
    lane: str
    file: str
    # The runs in which any of its flaky cases was flaky or failed.
    affected: int
    runs: int
    cases: int


@dataclass(frozen=True, slots=True)
class SlowFile:
    lane: str
    file: str
    seconds: float
    cases: int


class CaseHistory:
    def __init__(self, newest_first: Iterable[tuple[str, CaseDigest]]) -> None:
        """Take each run's id and digest. A run that is part of a later merge does not count again."""
        self.runs: list[tuple[str, CaseDigest]] = []
        seen: set[str] = set()
        for run_id, digest in newest_first:
            if digest.lanes and not seen.issuperset(digest.runs):
                self.runs.append((run_id, digest))
            seen.update(digest.runs)
        self._lane_runs = Counter(lane for _, digest in self.runs for lane in digest.lanes)

    def flaky_cases(self) -> list[FlakyCase]:
        """List the cases that both failed and passed on the same code, or that failed, passed and failed again."""
        passed_inputs = {inputs for _, digest in self.runs for inputs in digest.passed_inputs}
        found: dict[CaseId, FlakyCase] = {}
        passes: Counter[str] = Counter()
        # Failures with no pass of the lane between them have the same number, and are one streak.
        streaks: defaultdict[CaseId, set[int]] = defaultdict(set)
        for run_id, digest in self.runs:
            for case, failure in {each.case: each for each in digest.failures}.items():
                if case not in found:
                    found[case] = FlakyCase(case, 0, 0, self._lane_runs[case.lane], run_id, failure.message)
                if failure.flaky or failure.inputs in passed_inputs:
                    found[case].flaky += 1
                else:
                    found[case].failed += 1
                    streaks[case].add(passes[case.lane])
            passes.update(lane for lane, coverage in digest.lanes.items() if coverage == "passed")
        flaky = [each for case, each in found.items() if each.flaky or len(streaks[case]) > 1]
        return sorted(flaky, key=lambda each: (-each.flaky, -len(streaks[each.case]), each.case))

    def flaky_files(self, cases: Sequence[FlakyCase]) -> list[FlakyFile]:
        """Group the result of `flaky_cases` by file."""
        wanted = {each.case for each in cases if each.case.file}
        affected = Counter(
            file
            for _, digest in self.runs
            for file in {each.case[:2] for each in digest.failures if each.case in wanted}
        )
        counts = Counter(case[:2] for case in wanted)
        files = [
            FlakyFile(*file, runs, self._lane_runs[file[0]], counts[file]) for file, runs in affected.items()
        ]
        return sorted(files, key=lambda each: (-each.affected, each.lane, each.file))

    def slowest_cases(self) -> list[tuple[CaseId, float]]:
        return self._usual(
            lambda digest: ((case.lane, case, seconds) for case, seconds in digest.slowest_cases)
        )

    def slowest_files(self) -> list[SlowFile]:
        counts = {file[:2]: file[3] for _, digest in reversed(self.runs) for file in digest.slowest_files}
        usual = self._usual(lambda digest: ((file[0], file[:2], file[2]) for file in digest.slowest_files))
        return [SlowFile(*file, seconds, counts[file]) for file, seconds in usual]

    def _usual(
        self, times_in: Callable[[CaseDigest], Iterable[tuple[str, _Key, float]]]
    ) -> list[tuple[_Key, float]]:
        """Rank by the median of recent times. What a lane's last whole run did not list is gone, or fast now."""
        times: dict[_Key, list[float]] = {}
        whole: set[str] = set()
        for _, digest in self.runs:
            for lane, key, seconds in times_in(digest):
                if key in times or lane not in whole:
                    times.setdefault(key, []).append(seconds)
            whole.update(lane for lane, coverage in digest.lanes.items() if coverage != "some")
        usual = [(key, round(median(each[:_TIMES_USED]), 3)) for key, each in times.items()]
        return sorted(usual, key=lambda each: -each[1])
