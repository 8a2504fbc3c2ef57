"""What the dispatcher schedules: builds and lanes, as nodes of one graph."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

Stage = Literal["main", "tail", "final"]
Limits = Mapping[str, int]

# Every limit is a pool. These count jobs; the others count weight.
LANE_SLOTS = "parallelism"
TAIL_SLOTS = "tail-parallelism"
BUILD_SLOTS = "build-parallelism"
# The pool that holds every lane's weight.
WEIGHT_POOL = "docker"


@dataclass(frozen=True, slots=True)
class Job:
    name: str
    # What it takes from each pool, all or none. Each amount is from 1 to that pool's limit.
    claims: tuple[tuple[str, int], ...]
    estimate: float
    # None for a build, which no stage holds back. It is the default because stored files leave out None.
    stage: Stage | None = None
    # The builds that must have passed first.
    needs: tuple[str, ...] = ()
    # It failed last time, so its news is wanted first.
    urgent: bool = False
    # Nothing is known of its length, so the estimate is good for ordering and not for showing.
    guessed: bool = False


def built_by(job: str) -> tuple[str, str]:
    """A build's kind (package, image, pull or compose) and its subject. No lane's name has a colon."""
    kind, _, subject = job.partition(":")
    return kind, subject


def builds_of(jobs: Iterable[str], kind: str) -> list[str]:
    return sorted(subject for found, subject in map(built_by, jobs) if found == kind and subject)
