"""Reads what an attempt measured, and sums a lane's attempts up."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from dockerlanes.model.results import AttemptResult, Measurement, Statistic

# $LANE_MEASUREMENTS lies in $LANE_ARTIFACTS, so that no runner has to fetch it by itself.
FILE_NAME = "lane-measurements.txt"
# A name of the lane's own has no space.
LANE_TIME, PEAK_MEMORY = "lane time", "peak memory"
MOST_VALUES = 10_000
_MOST_BYTES = 1 << 20
_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
# Beyond this, sums overflow.
_LARGEST = 1e100

# A name, a number as it was written, and a unit.
Reading = tuple[str, str, str | None]


def is_number(text: str) -> bool:
    return len(text) < 100 and bool(re.fullmatch(_NUMBER, text)) and abs(float(text)) < _LARGEST


def read_lines(path: Path) -> tuple[list[Reading], str | None]:
    """Read lines of `NAME VALUE [UNIT]`, and say what is wrong with the first that is not one. It blocks."""
    if path.is_symlink() or not path.is_file():
        return [], "$LANE_MEASUREMENTS is not a plain file"
    if path.stat().st_size > _MOST_BYTES:
        return [], "$LANE_MEASUREMENTS is larger than 1 MiB"
    content = path.read_bytes()
    readings: list[Reading] = []
    problem = None
    for number, line in enumerate(content.decode(json.detect_encoding(content), "replace").split("\n"), 1):
        # Output that is appended brings its own BOM.
        words = line.removeprefix("\ufeff").split()
        if not words or words[0].startswith("#"):
            continue
        if len(words) in (2, 3) and is_number(words[1]):
            readings.append((words[0], words[1], words[2] if words[2:] else None))
        else:
            problem = (
                problem
                or f"line {number} of $LANE_MEASUREMENTS is not NAME VALUE [UNIT], as in `boot 1250.5 ms`"
            )
    return readings, problem


def masked(readings: Iterable[Reading], mask: Callable[[str], str], whole: str) -> list[Measurement]:
    """Mask names and units, and leave out a number that is a secret: one that is masked as `whole`."""
    return [
        Measurement(name="_".join(mask(name).split()), value=float(value), unit=unit and mask(unit))
        for name, value, unit in readings
        if mask(value) != whole
    ]


def statistics_of(attempts: Sequence[AttemptResult], *, with_usage: bool) -> list[Statistic]:
    """Sum up the attempts that passed after the warm-up, or else the last one. Usage is time and peak memory."""
    timed = [each for each in _over_all_files(attempts) if not each.warmup]
    values: dict[tuple[str, str | None], list[float]] = {}
    for attempt in [each for each in timed if each.passed] or timed[-1:]:
        if with_usage:
            values.setdefault((LANE_TIME, "s"), []).append(attempt.elapsed_seconds)
            if attempt.usage and attempt.usage.peak_memory_bytes:
                values.setdefault((PEAK_MEMORY, "MiB"), []).append(attempt.usage.peak_memory_bytes / 2**20)
        for each in attempt.measurements or ():
            values.setdefault((each.name, each.unit), []).append(each.value)
    return [_statistic(name, unit, sorted(found)) for (name, unit), found in values.items()]


def _over_all_files(attempts: Sequence[AttemptResult]) -> Iterator[AttemptResult]:
    """Give a retry of some files the usage of the attempt that ran them all, and the values that it did not renew."""
    before = None
    for attempt in attempts:
        whole = attempt
        if attempt.files and before:
            old, new = before.measurements or [], attempt.measurements or []
            # A name that has fewer values now was also measured by other files.
            kept = Counter(each.name for each in old) - Counter(each.name for each in new)
            values = [each for each in old if each.name in kept]
            values += [each for each in new if each.name not in kept]
            whole = attempt.model_copy(
                update={
                    "measurements": values,
                    "elapsed_seconds": before.elapsed_seconds,
                    "usage": before.usage,
                }
            )
        yield (before := whole)


def _statistic(name: str, unit: str | None, ordered: list[float]) -> Statistic:
    count = len(ordered)
    return Statistic(
        name=name,
        unit=unit,
        count=count,
        mean=float(f"{math.fsum(ordered) / count:.15g}"),
        median=float(f"{(ordered[(count - 1) // 2] + ordered[count // 2]) / 2:.15g}"),
        p95=ordered[math.ceil(count * 95 / 100) - 1],
        min=ordered[0],
        max=ordered[-1],
    )
