"""The typed events of a run. The journal, the display and the summary are folds over them."""

from typing import Annotated, Literal

from pydantic import Field

from dockerlanes.model.results import (
    AttemptResult,
    Case,
    FailedCase,
    Focus,
    OmittedLane,
    Phase,
    RerunOptions,
    ReusedPass,
    RunStatus,
    Source,
    Split,
    StoredModel,
    Timestamp,
    now,
)
from dockerlanes.model.stored_jobs import StoredJob


class BaseEvent(StoredModel):
    at: Timestamp = Field(default_factory=now)


class SelectedLane(StoredModel):
    name: str
    command: str
    image_kind: str | None = None
    focused: bool | None = None
    focus: Focus | None = None
    files: list[str] | None = None
    split: str | None = None
    # For a part: the patterns that the split's parts must show between them.
    expected: list[str] | None = None
    # For a rerun: the cases that failed before, and those of them whose files have been edited since.
    must_pass: list[FailedCase] | None = None
    may_be_removed: list[FailedCase] | None = None


class RunStarted(BaseEvent):
    event: Literal["run-started"] = "run-started"
    version: Literal[1] = 1
    run_id: str
    folder: str
    lanes: list[SelectedLane]
    skipped: list[OmittedLane]
    jobs: list[StoredJob]
    limits: dict[str, int]
    estimate_seconds: float
    plan_digest: str
    source: Source
    options: RerunOptions
    # The arguments that make `dockerlanes run` and `dockerlanes rerun` find the same registry.
    registry_arguments: list[str]
    product_prefix: str | None = None
    github: dict[str, str]
    shard: str | None = None
    checkout: str | None = None
    project_folder: str | None = None
    splits: dict[str, Split] | None = None


class PoolsTaken(BaseEvent):
    """The job now holds its `claims`, which are listed in `run-started`."""

    event: Literal["pools-taken"] = "pools-taken"
    job: str


class PoolsFreed(BaseEvent):
    """The job released its pools, because it ended or has to wait."""

    event: Literal["pools-freed"] = "pools-freed"
    job: str


class PhaseStarted(BaseEvent):
    event: Literal["phase-started"] = "phase-started"
    name: str


class PhaseEnded(BaseEvent):
    event: Literal["phase-ended"] = "phase-ended"
    phase: Phase
    images: dict[str, str] = Field(default_factory=dict)


class LaneWaiting(BaseEvent):
    """The lane waits for a lease, a network, a pod or another run. Without a `reason`, the wait is over."""

    event: Literal["lane-waiting"] = "lane-waiting"
    lane: str
    reason: str | None = None
    for_other_run: bool | None = None


class StartsHeld(BaseEvent):
    """Lanes that fit their pools wait because of the machine's load. Without a `reason`, that is over."""

    event: Literal["starts-held"] = "starts-held"
    reason: str | None = None


class AttemptStarted(BaseEvent):
    event: Literal["attempt-started"] = "attempt-started"
    lane: str
    attempt: int
    image: str | None = None


class AttemptEnded(BaseEvent):
    event: Literal["attempt-ended"] = "attempt-ended"
    lane: str
    result: AttemptResult
    # Seconds until the lane tries again. Absent when this attempt ends the lane.
    again_in: float | None = None

    @property
    def has_failed(self) -> bool:
        return self.result.outcome not in ("passed", "cancelled")


class PassesReused(BaseEvent):
    """Earlier passes stand for some of the lane's files, or with `whole` for the attempt that ends next."""

    event: Literal["passes-reused"] = "passes-reused"
    lane: str
    passes: list[ReusedPass]
    cases: list[Case] | None = None
    whole: bool


class LaneAbandoned(BaseEvent):
    """The lane will not start or retry, because the run stopped or a build failed."""

    event: Literal["lane-abandoned"] = "lane-abandoned"
    lane: str
    reason: str


class LaneMeasured(BaseEvent):
    """The hashes of the inputs of a lane that has ended."""

    event: Literal["lane-measured"] = "lane-measured"
    lane: str
    inputs: dict[str, str]
    failed_cases: list[FailedCase] | None = None


class CheckoutChanged(BaseEvent):
    """These tracked files have differed from the run's start since `since`. If empty, none differs now."""

    event: Literal["checkout-changed"] = "checkout-changed"
    since: Timestamp
    files: list[str]
    # Each job that reads one of them, with the lanes whose results depend on that job.
    readers: dict[str, list[str]]


class StaleBuildUsed(BaseEvent):
    """With `--no-build`, lanes get an image or a package that was built from another source."""

    event: Literal["stale-build-used"] = "stale-build-used"
    name: str


class Notice(BaseEvent):
    event: Literal["notice"] = "notice"
    message: str


class RunHalted(BaseEvent):
    """No new job starts. With `cancel`, running jobs are stopped too."""

    event: Literal["run-halted"] = "run-halted"
    reason: str
    cancel: bool = False


class RunEnded(BaseEvent):
    event: Literal["run-ended"] = "run-ended"
    # Set when a signal, the deadline or an error decides the status, and not the lanes' results.
    status: RunStatus | None = None
    reason: str | None = None
    leftovers: list[str] = Field(default_factory=list)


Event = Annotated[
    RunStarted
    | PoolsTaken
    | PoolsFreed
    | PhaseStarted
    | PhaseEnded
    | LaneWaiting
    | StartsHeld
    | AttemptStarted
    | AttemptEnded
    | PassesReused
    | LaneAbandoned
    | LaneMeasured
    | CheckoutChanged
    | StaleBuildUsed
    | Notice
    | RunHalted
    | RunEnded,
    Field(discriminator="event"),
]
