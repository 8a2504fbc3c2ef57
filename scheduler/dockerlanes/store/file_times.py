"""Learns the times of test files from a run's attempts."""

from collections.abc import Collection, Sequence
from math import fsum

from dockerlanes.model.file_times import FileTimes
from dockerlanes.model.results import AttemptResult, LaneResult

_TIMES_KEPT = 3
_OVERHEADS_KEPT = 32


def after_lanes(before: FileTimes, lanes: Sequence[LaneResult], files: Collection[str], at: str) -> FileTimes:
    """Add the results of a lane, or of parts of one split. Forget the files that are not among `files`."""
    seconds, overheads = dict(before.seconds), list(before.overheads)
    failed, inferred = set(before.failed), before.inferred
    for lane in lanes:
        own = lane.files or []
        failed.difference_update(own)
        if not lane.passed:
            failed.update((lane.attempts and lane.attempts[-1].failed_files) or own)
        for attempt in lane.attempts:
            ran, measured = attempt.files or own, attempt.file_seconds or {}
            in_cases = fsum(measured.values())
            if in_cases:
                inferred = False
                # A runner with several workers reports more time than has passed.
                scale = min(1, attempt.elapsed_seconds / in_cases)
                for path, each in measured.items():
                    seconds[path] = [*seconds.get(path, ()), round(each * scale, 3)][-_TIMES_KEPT:]
                if attempt.passed:
                    overheads.append((len(ran), round(max(attempt.elapsed_seconds - in_cases, 0), 3)))
            elif attempt.passed and not attempt.files:
                inferred = True
                overheads.append((len(ran), _outside_command(attempt)))
                seconds |= _shares(before, ran, attempt.elapsed_seconds - _outside_command(attempt))
    listed = set(files)
    return FileTimes.model_construct(
        updated_at=at,
        seconds={path: recent for path, recent in sorted(seconds.items()) if path in listed},
        overheads=overheads[-_OVERHEADS_KEPT:],
        failed=sorted(failed & listed),
        inferred=inferred,
    )


def _outside_command(attempt: AttemptResult) -> float:
    command = (attempt.time_spent or {}).get("command", attempt.elapsed_seconds)
    return round(max(attempt.elapsed_seconds - command, 0), 3)


def _shares(before: FileTimes, files: Sequence[str], seconds: float) -> dict[str, list[float]]:
    """Divide an attempt's time among its files, in proportion to what was expected of them."""
    expected = {path: max(cost, 0.001) for path, cost in before.costs(files).items()}
    scale = seconds / fsum(expected.values())
    return {path: [round(cost * scale, 3)] for path, cost in expected.items()}
