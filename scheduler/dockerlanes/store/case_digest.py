"""cases.json: the few test cases of a run that `cases` needs, so that it does not read every summary."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from heapq import nlargest
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import to_json

from dockerlanes.evidence.case_files import CaseFiles
from dockerlanes.model.results import LaneResult, StoredModel, Summary, iso
from dockerlanes.store.runs import SUMMARY, read_run

CASES = "cases.json"
MOST_KEPT = 100
_MESSAGE_LENGTH = 200
_Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class CaseId(NamedTuple):
    # For a part, the name of its split: the parts have other files in each run.
    lane: str
    file: str
    classname: str
    name: str


class Failure(NamedTuple):
    case: CaseId
    # It also passed in this run.
    flaky: bool
    # As in `CaseDigest.passed_inputs`.
    inputs: str | None
    message: str


class CaseDigest(StoredModel):
    version: Literal[1] = 1
    # Identifies the run, or the runs that were merged into it.
    runs: list[str]
    # For each lane that reported cases: whether all its tests `passed`, or all `ran`, or only `some` ran.
    lanes: dict[str, Literal["passed", "ran", "some"]] = Field(default_factory=dict)
    # For each lane or part that passed, a hash of the source and the inputs that it tested.
    passed_inputs: list[str] = Field(default_factory=list)
    failures: list[Failure] = Field(default_factory=list)
    slowest_cases: list[tuple[CaseId, _Seconds]] = Field(default_factory=list)
    # Each is a lane, a file, its seconds and its number of cases.
    slowest_files: list[tuple[str, str, _Seconds, int]] = Field(default_factory=list)

    def to_json(self) -> str:
        # Building the model's serializer would add some milliseconds to every run.
        return to_json({to_camel(key): value for key, value in vars(self).items()}).decode() + "\n"


def digest_of(summary: Summary) -> CaseDigest:
    lanes = [lane for lane in summary.lanes if lane.cases]
    failures: list[Failure] = []
    timed: list[tuple[CaseId, float]] = []
    for lane in lanes:
        files, inputs = CaseFiles(lane.files or ()), _inputs_of(lane, summary)
        # With `--repeat`, a failure can follow a pass.
        had_passed = any(attempt.passed for attempt in lane.attempts[:-1])
        for case in lane.cases or ():
            file = files.file_of(case) or case.file or ""
            named = CaseId(lane.split or lane.name, file, case.classname, case.name)
            if case.outcome in ("failed", "flaky"):
                message = (case.message or "").partition("\n")[0][:_MESSAGE_LENGTH]
                failures.append(Failure(named, case.outcome == "flaky" or had_passed, inputs, message))
            # A case that runs alone pays for all the set-up that it usually shares.
            if not lane.focused and not lane.reused:
                timed.append((named, case.elapsed_seconds))
    return CaseDigest.model_construct(
        runs=[f"{run.run_id} {iso(run.started_at)}" for run in summary.runs],
        lanes=dict(_coverage(lanes, summary)),
        passed_inputs=[
            inputs
            for lane in lanes
            if lane.passed and not lane.focused and (inputs := _inputs_of(lane, summary))
        ],
        failures=sorted(failures, key=lambda failure: not failure.flaky)[:MOST_KEPT],
        slowest_cases=nlargest(MOST_KEPT, (each for each in timed if each[1] > 0), key=lambda each: each[1]),
        slowest_files=_slowest_files(timed, lanes),
    )


def _inputs_of(lane: LaneResult, summary: Summary) -> str | None:
    """Hash what a lane tested. Return None if that is not known."""
    if not summary.source.commit or lane.changed_files:
        return None
    tested = (lane.split or lane.name, summary.source, sorted((lane.inputs or {}).items()))
    return hashlib.sha256(repr(tested).encode()).hexdigest()[:12]


def _coverage(
    lanes: list[LaneResult], summary: Summary
) -> Iterator[tuple[str, Literal["passed", "ran", "some"]]]:
    groups: defaultdict[str, list[LaneResult]] = defaultdict(list)
    for lane in lanes:
        groups[lane.split or lane.name].append(lane)
    reported = Counter(lane.split or lane.name for lane in summary.lanes if lane.cases is not None)
    failed = {lane.split or lane.name for lane in summary.lanes if not lane.passed}
    for name, parts in groups.items():
        split = (summary.splits or {}).get(name)
        if reported[name] < (split.parts if split else 1) or any(part.focused for part in parts):
            yield name, "some"
        else:
            yield name, "ran" if name in failed else "passed"


def _slowest_files(
    timed: list[tuple[CaseId, float]], lanes: list[LaneResult]
) -> list[tuple[str, str, float, int]]:
    times: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for case, seconds in timed:
        if case.file:
            times[case.lane, case.file].append(seconds)
    # These include a file's own set-up, where its report shows that.
    measured = {
        (lane.split or lane.name, file): seconds
        for lane in lanes
        for attempt in lane.attempts
        for file, seconds in (attempt.file_seconds or {}).items()
    }
    files = [(*key, measured.get(key, round(sum(each), 3)), len(each)) for key, each in times.items()]
    return nlargest(MOST_KEPT, (file for file in files if file[2] > 0), key=lambda file: file[2])


def read_digest(folder: Path, warn: Callable[[str], None]) -> CaseDigest | None:
    """Read a finished run's digest, or make it from the results. Return None if the run has no cases."""
    with suppress(OSError, ValidationError):
        return CaseDigest.model_validate_json((folder / CASES).read_bytes())
    with suppress(OSError):
        if b'"cases"' not in (folder / SUMMARY).read_bytes():
            return None
    return digest_of(read_run(folder, warn).summary)
