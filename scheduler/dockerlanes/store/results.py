"""The results of a run, as summary.json holds them. The original's files read into the same models."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, PlainSerializer
from pydantic.alias_generators import to_camel

from dockerlanes.dispatch.jobs import Job

Outcome = Literal["passed", "flaky", "failed", "timed-out", "out-of-memory", "cancelled", "error"]
RunStatus = Literal["passed", "failed", "interrupted"]
PASSING: frozenset[Outcome] = frozenset({"passed", "flaky"})


def now() -> datetime:
    return datetime.now(UTC)


def iso(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


Moment = Annotated[AwareDatetime, PlainSerializer(iso, when_used="json")]


class Stored(BaseModel):
    """A stored value: camelCase on disk, and keys that this version does not know are passed over."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    def to_json(self) -> str:
        return self.model_dump_json(indent=2, exclude_none=True) + "\n"


class Case(Stored):
    """One test case from a lane's JUnit report."""

    name: str
    classname: str = ""
    outcome: Literal["passed", "flaky", "failed", "skipped"]
    elapsed_seconds: float = 0
    message: str | None = None


class Step(Stored):
    name: Literal["prepare", "run", "cleanup"]
    outcome: Outcome
    status: int
    elapsed_seconds: float


class Usage(Stored):
    peak_memory_bytes: int
    peak_cpus: float


class Ending(Stored):
    """What an attempt and a lane both report."""

    # 0 only on a pass.
    status: int
    # Absent from the original's files.
    recorded_outcome: Outcome | None = Field(default=None, alias="outcome")
    reason: str | None = None
    started_at: Moment
    finished_at: Moment
    elapsed_seconds: float
    timed_out: bool = False
    no_output_timed_out: bool = False
    cases: list[Case] | None = None
    usage: Usage | None = None

    @property
    def outcome(self) -> Outcome:
        if self.recorded_outcome:
            return self.recorded_outcome
        return "timed-out" if self.timed_out else "failed" if self.status else "passed"

    @property
    def passed(self) -> bool:
        return self.status == 0 and self.outcome in PASSING


class AttemptResult(Ending):
    attempt: int
    steps: list[Step] = Field(default_factory=list)


class LaneResult(Ending):
    name: str
    command: str
    log_file: str
    rerun_command: str
    image: str | None = None
    image_kind: str | None = None
    attempts: list[AttemptResult] = Field(default_factory=list)
    # It ran only some of its files, so it does not stand for the whole lane.
    focused: bool | None = None


class Absence(Stored):
    """A lane that was skipped or did not run."""

    name: str
    reason: str


class Phase(Stored):
    """Preflight, or a build: `package:NAME`, `image:NAME`, `pull:REFERENCE`."""

    name: str
    status: Literal["passed", "failed", "cancelled"]
    started_at: Moment
    finished_at: Moment
    elapsed_seconds: float
    reason: str | None = None
    log_file: str | None = None
    # Nothing had changed, so nothing was built.
    reused: bool | None = None


class Source(Stored):
    commit: str | None = None
    # A hash of the uncommitted changes; absent in a clean checkout.
    changes: str | None = None

    def __str__(self) -> str:
        commit = f"commit {self.commit[:12]}" if self.commit else "no commit"
        return commit + (f" with the uncommitted changes {self.changes}" if self.changes else "")


class RerunOptions(Stored):
    """All that `rerun` takes over from a run: settings as they are typed, by their keys."""

    settings: dict[str, str] = Field(default_factory=dict)
    limits: dict[str, int] = Field(default_factory=dict)
    matrix: dict[str, list[str]] = Field(default_factory=dict)


class MergedRun(Stored):
    """Tells runs apart, though the jobs of a pipeline may share a run id."""

    run_id: str
    shard: str | None = None
    started_at: Moment


class Merge(Stored):
    runs: list[MergedRun]
    # What was wrong beyond any lane's result. A later merge of this run inherits it.
    faults: list[str] = Field(default_factory=list)


class Summary(Stored):
    version: Literal[1] = 1
    run_id: str = ""
    status: RunStatus
    # Why the run stopped early, or why it failed though no lane did.
    reason: str | None = None
    started_at: Moment
    finished_at: Moment
    # Lanes by outcome. It comes before them, so that `runs` need read only the head of the file.
    counts: dict[str, int] | None = None
    lanes: list[LaneResult]
    failures: list[LaneResult] = Field(default_factory=list)
    not_run: list[Absence] = Field(default_factory=list)
    skipped: list[Absence] = Field(default_factory=list)
    phases: list[Phase] = Field(default_factory=list)
    # Image name or reference, and the id that it resolved to.
    images: dict[str, str] = Field(default_factory=dict)
    # What could not be removed.
    leftovers: list[str] = Field(default_factory=list)
    github: dict[str, str] = Field(default_factory=dict)
    plan_digest: str | None = None
    source: Source = Field(default_factory=Source)
    shard: str | None = None
    merge: Merge | None = None
    options: RerunOptions = Field(default_factory=RerunOptions)
    # The graph that ran, from which reports derive pool use and advice.
    limits: dict[str, int] = Field(default_factory=dict)
    jobs: list[Job] = Field(default_factory=list)

    def exit_code(self, *, allow_failures: bool) -> int:
        return 3 if self.leftovers else int(self.status != "passed" and not allow_failures)
