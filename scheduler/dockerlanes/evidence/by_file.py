"""Works out what an attempt's reports say about each test file."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dockerlanes.evidence.case_files import CaseFiles
from dockerlanes.evidence.early_stop import ran_to_the_end
from dockerlanes.evidence.junit import Report
from dockerlanes.evidence.junit_cases import ReportedCase
from dockerlanes.model.results import PASSING


class FileEvidence(NamedTuple):
    # The times of the files that ran to their end without a failure.
    seconds: dict[str, float]
    failed: list[str]
    # What a retry has to run. None if that is everything, since some failure is tied to no file.
    unfinished: list[str] | None


def read_files(
    reports: Sequence[Report], files: Sequence[str], given: Sequence[str], root: Path, output: str
) -> FileEvidence:
    """Tie the cases to a lane's `files`. The attempt was `given` some of them, but a runner may ignore that."""
    index = CaseFiles(files)
    tied: list[tuple[str | None, ReportedCase]] = []
    seconds: defaultdict[str | None, float] = defaultdict(float)
    for report in reports:
        tied += ((index.file_of(case), case) for case in report.cases)
        for cases, extra in report.suite_overheads:
            if len(own := set(map(index.file_of, cases))) == 1:
                seconds[own.pop()] += extra
    for file, case in tied:
        seconds[file] += case.seconds
    failed = {file for file, case in tied if case.outcome == "failed"}
    missing = [path for path in given if path not in seconds]
    if failed:
        passed = {file for file, case in tied if case.outcome in PASSING or case.expected_failure}
        finished = (passed & ran_to_the_end(reports, index, given, root, output)) - failed
    else:
        finished = set(seconds)
        if len(missing) < len(given):
            seconds |= dict.fromkeys(missing, seconds.get(None, 0) / max(len(missing), 1))
            finished.update(missing)
    again = (set(given) - finished) | failed
    all_tied = None not in failed and not any(report.teardown_failed for report in reports)
    return FileEvidence(
        {path: round(seconds[path], 3) for path in given if path in finished},
        [path for path in files if path in failed],
        [path for path in files if path in again] if failed and all_tied else None,
    )
