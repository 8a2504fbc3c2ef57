"""What is known about the test files of one lane, or of all the parts of a split."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from math import fsum
from statistics import fmean, median
from typing import Annotated, NamedTuple

from pydantic import Field

from dockerlanes.model.results import StoredModel

Seconds = Annotated[float, Field(ge=0, lt=365 * 86400)]
# What a test runner is assumed to need for its own start, until attempts of different sizes show it.
_RUNNER_START_SECONDS = 1.0


class Overhead(NamedTuple):
    """The time of an attempt that its cases do not show: services, the runner's start, imports."""

    fixed: float
    per_file: float


class FileTimes(StoredModel):
    updated_at: str = ""
    # Each file's recent times, oldest first.
    seconds: dict[str, Annotated[list[Seconds], Field(min_length=1)]] = Field(default_factory=dict)
    # For recent passes: the number of files, and the seconds that were in no case.
    overheads: list[tuple[Annotated[int, Field(ge=1, le=10**9)], Seconds]] = Field(default_factory=list)
    # The files whose latest run failed.
    failed: list[str] = Field(default_factory=list)
    # No report gave the times, so they are shares of whole attempts.
    inferred: bool = False

    @cached_property
    def overhead(self) -> Overhead:
        """Fit a line to the overheads. Attempts of nearly one size cannot show its slope, so a guess weighs in."""
        if not self.overheads:
            return Overhead(0, 0)
        files, seconds = map(fmean, zip(*self.overheads, strict=True))
        guess = max(min(seconds / 2, seconds - _RUNNER_START_SECONDS), 0) / files
        weight = len(self.overheads) * max(files / 10, 0.5) ** 2
        covariance = fsum((count - files) * (each - seconds) for count, each in self.overheads)
        variance = fsum((count - files) ** 2 for count, _ in self.overheads)
        slope = 0 if self.inferred else (covariance + weight * guess) / (variance + weight)
        per_file = min(max(slope, 0), seconds / files)
        return Overhead(seconds - per_file * files, per_file)

    @cached_property
    def _usual(self) -> dict[str, float]:
        return {path: median(recent) for path, recent in self.seconds.items()}

    def costs(self, files: Iterable[str]) -> dict[str, float]:
        """Estimate what each file adds to an attempt. A new file is taken to be an average one."""
        usual, per_file = self._usual, self.overhead.per_file
        average = fmean(usual.values()) if usual else 1
        return {path: usual.get(path, average) + per_file for path in files}

    def estimate(self, files: Sequence[str]) -> float | None:
        """Estimate an attempt that runs these files."""
        return self.overhead.fixed + fsum(self.costs(files).values()) if self.seconds else None
