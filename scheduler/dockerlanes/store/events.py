"""The typed events of a run. The journal, the display and the summary are folds over them."""

from typing import Annotated, Literal

from pydantic import Field

from dockerlanes.dispatch.jobs import Job
from dockerlanes.store.results import (
    Absence,
    AttemptResult,
    Moment,
    Phase,
    RerunOptions,
    RunStatus,
    Source,
    Stored,
    now,
)


class Stamped(Stored):
    at: Moment = Field(default_factory=now)


class SelectedLane(Stored):
    name: str
    command: str
    image_kind: str | None = None
    focused: bool | None = None


class RunStarted(Stamped):
    event: Literal["run-started"] = "run-started"
    version: Literal[1] = 1
    run_id: str
    folder: str
    lanes: list[SelectedLane]
    skipped: list[Absence]
    jobs: list[Job]
    limits: dict[str, int]
    estimate_seconds: float
    plan_digest: str
    source: Source
    options: RerunOptions
    # What follows `dockerlanes run LANE` or `dockerlanes rerun RUN` to find the same registry.
    registry_arguments: list[str]
    github: dict[str, str]
    shard: str | None = None


class PhaseStarted(Stamped):
    event: Literal["phase-started"] = "phase-started"
    name: str


class PhaseEnded(Stamped):
    event: Literal["phase-ended"] = "phase-ended"
    phase: Phase
    images: dict[str, str] = Field(default_factory=dict)


class LaneWaiting(Stamped):
    """It waits for something other than a pool: a lease, a network, a pod. No reason: the wait is over."""

    event: Literal["lane-waiting"] = "lane-waiting"
    lane: str
    reason: str | None = None


class AttemptStarted(Stamped):
    event: Literal["attempt-started"] = "attempt-started"
    lane: str
    attempt: int
    image: str | None = None


class AttemptEnded(Stamped):
    event: Literal["attempt-ended"] = "attempt-ended"
    lane: str
    result: AttemptResult
    # Seconds until the lane tries again. Absent when this attempt ends the lane.
    again_in: float | None = None


class LaneAbandoned(Stamped):
    """It will not start, or not start again: the run stopped or a build failed."""

    event: Literal["lane-abandoned"] = "lane-abandoned"
    lane: str
    reason: str


class Notice(Stamped):
    event: Literal["notice"] = "notice"
    message: str


class RunHalted(Stamped):
    """Nothing new starts. With `cancel`, what runs is being stopped too."""

    event: Literal["run-halted"] = "run-halted"
    reason: str
    cancel: bool = False


class RunEnded(Stamped):
    event: Literal["run-ended"] = "run-ended"
    # Set when something other than its lanes decides it.
    status: RunStatus | None = None
    reason: str | None = None
    leftovers: list[str] = Field(default_factory=list)


Event = Annotated[
    RunStarted
    | PhaseStarted
    | PhaseEnded
    | LaneWaiting
    | AttemptStarted
    | AttemptEnded
    | LaneAbandoned
    | Notice
    | RunHalted
    | RunEnded,
    Field(discriminator="event"),
]
