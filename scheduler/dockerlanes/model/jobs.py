"""What the dispatcher schedules: builds and lanes, as nodes of one graph."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

JobKind = Literal["lane", "package", "image", "pull", "compose", "snapshot"]
# Slots count jobs, and a weight pool counts their weights. A mutex stands for something that lanes would
# collide on, such as a port, so its limit is always 1.
PoolKind = Literal["slots", "weight", "mutex"]
Stage = Literal["main", "tail", "final"]
Order = Literal["auto", "longest-first", "declared"]
LimitScope = Literal["repository", "machine", "run"]
Limits = Mapping[str, int]

# Every limit is a pool.
LANE_SLOTS = "parallelism"
TAIL_SLOTS = "tail-parallelism"
BUILD_SLOTS = "build-parallelism"
SLOT_POOLS = (LANE_SLOTS, TAIL_SLOTS, BUILD_SLOTS)
# The pool that holds every lane's weight.
WEIGHT_POOL = "docker"
# Lanes draw their measured use from these.
CPU_POOL = "machine:cpu"
MEMORY_POOL = "machine:memory"
# Host processes draw on these instead where they have less, or more, than the engine has.
HOST_POOLS = {CPU_POOL: "machine:host-cpu", MEMORY_POOL: "machine:host-memory"}
MACHINE_POOLS = (*HOST_POOLS, *HOST_POOLS.values())


@dataclass(frozen=True, slots=True)
class Job:
    name: str
    # What it takes from each pool, all or none. Each amount is from 1 to that pool's limit.
    claims: tuple[tuple[str, int], ...]
    estimate: float
    # When a lane may start. No stage holds back other jobs.
    stage: Stage | None = None
    # The jobs that must have passed first.
    needs: tuple[str, ...] = ()
    # It failed last time, so it starts early.
    urgent: bool = False
    # Nothing is known of its length, so the estimate is good for ordering and not for showing.
    guessed: bool = False
    kind: JobKind = "lane"
    # What a build makes ready: a package, a declared image, a Docker reference, a set of Compose files, or
    # the snapshot of the lanes that are set up like this one.
    subject: str = ""
    # No other job runs beside it.
    exclusive: bool = False

    @property
    def is_lane(self) -> bool:
        return self.kind == "lane"


def subjects(jobs: Iterable[Job], kind: JobKind) -> list[str]:
    """List what the jobs of one kind build, sorted."""
    return sorted(job.subject for job in jobs if job.kind == kind)
