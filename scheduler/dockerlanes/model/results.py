"""The results of a run, as summary.json holds them. OpenClaw's files read into the same models."""

from datetime import UTC, datetime
from typing import Annotated, Literal, get_args

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, FiniteFloat, PlainSerializer
from pydantic.alias_generators import to_camel

from dockerlanes.model.jobs import PoolKind
from dockerlanes.model.stored_jobs import StoredJob, kind_and_subject, pool_kind

Outcome = Literal["passed", "flaky", "failed", "timed-out", "out-of-memory", "cancelled", "error"]
RunStatus = Literal["passed", "failed", "interrupted"]
PASSING: frozenset[Outcome] = frozenset({"passed", "flaky"})
# What an attempt spends its time on, in the usual order.
Task = Literal[
    "waiting", "prepare", "services", "starting", "copying", "command", "collecting", "removal", "cleanup"
]
TASKS: tuple[Task, ...] = get_args(Task)


def now() -> datetime:
    return datetime.now(UTC)


def iso(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


Timestamp = Annotated[AwareDatetime, PlainSerializer(iso, when_used="json")]


class StoredModel(BaseModel):
    """A stored value: camelCase on disk, and keys that this version does not know are ignored."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    def to_json(self) -> str:
        return self.model_dump_json(indent=2, exclude_none=True) + "\n"


class Case(StoredModel):
    """One test case from a lane's JUnit report."""

    name: str
    classname: str = ""
    # Its file as the report spells it, where the report says.
    file: str | None = None
    # For Node: the suites and tests around it.
    suites: list[str] | None = None
    outcome: Literal["passed", "flaky", "failed", "skipped"]
    elapsed_seconds: float = 0
    message: str | None = None
    # For a failed or flaky case: the CASE of `run FILE::CASE`, if its lane can run it alone.
    selector: str | None = None
    # The rest is only for the first such cases. This is the text of the failure.
    details: str | None = None
    # The project file that holds it, and the line there.
    path: str | None = None
    line: int | None = None
    # `FILE::CASE` alone would not mean just its own lane.
    needs_lane: bool | None = None
    rerun_command: str | None = None

    @property
    def key(self) -> tuple[str | None, str, str]:
        return self.file, self.classname, self.name


class Focus(StoredModel):
    """What a lane was narrowed to: some of its files, one case, or the arguments after `--`."""

    files: list[str] | None = None
    case: str | None = None
    arguments: list[str] | None = None

    @property
    def filters_cases(self) -> bool:
        """Whether the runner may leave out cases of the files that it is given."""
        return bool(self.case or self.arguments)


class FailedCase(StoredModel):
    """A case that must pass before its lane's failure is cleared."""

    name: str
    classname: str = ""
    # The project file that holds it, where that is known, and a hash of that file when the case failed.
    file: str | None = None
    content: str | None = None


class Step(StoredModel):
    name: Literal["prepare", "run", "cleanup"]
    outcome: Outcome
    status: int
    elapsed_seconds: float


class Usage(StoredModel):
    """What all of an attempt's processes and containers used. What could not be measured is absent."""

    peak_memory_bytes: int | None = None
    peak_cpus: float
    cpu_seconds: float | None = None
    # The CPUs that it would have kept busy on an idle machine, on average.
    cpus: float | None = None
    # The containers' part of `cpus` and of the peak memory.
    container_cpus: float | None = None
    container_memory_bytes: int | None = None


class Measurement(StoredModel):
    name: str
    value: float
    unit: str | None = None


class Statistic(StoredModel):
    """The values of one measurement over a lane's rounds."""

    name: str
    unit: str | None = None
    count: int
    mean: float
    median: FiniteFloat
    p95: float
    min: float
    max: float


class ResultFields(StoredModel):
    """What an attempt and a lane both report."""

    # 0 only on a pass.
    status: int
    # Absent from OpenClaw's files.
    recorded_outcome: Outcome | None = Field(default=None, alias="outcome")
    reason: str | None = None
    started_at: Timestamp
    finished_at: Timestamp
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


class AttemptResult(ResultFields):
    attempt: int
    steps: list[Step] = Field(default_factory=list)
    # For a retry of only some of the lane's files: those.
    files: list[str] | None = None
    # By its reports: the seconds of each file that finished without a failure, and the files that had one.
    file_seconds: dict[str, float] | None = None
    failed_files: list[str] | None = None
    # Seconds by task. All but `waiting` add up to `elapsed_seconds`.
    time_spent: dict[str, float] | None = None
    measurements: list[Measurement] | None = None
    # It belongs to a round that does not count in the statistics.
    warmup: bool | None = None


class ReusedPass(StoredModel):
    """The run that a pass came from, and the files of a part that it stands for."""

    run_id: str
    finished_at: Timestamp
    files: list[str] | None = None


class LaneResult(ResultFields):
    name: str
    command: str
    log_file: str
    rerun_command: str
    image: str | None = None
    image_kind: str | None = None
    attempts: list[AttemptResult] = Field(default_factory=list)
    # It had a focus, so it does not stand for the whole lane. Older runs do not say which.
    focused: bool | None = None
    focus: Focus | None = None
    # Its $LANE_FILES, and for a part the name of its split.
    files: list[str] | None = None
    split: str | None = None
    # A hash or an id of each of its inputs.
    inputs: dict[str, str] | None = None
    # Tracked files that changed while it, or a build that it needs, could read them.
    changed_files: list[str] | None = None
    failed_cases: list[FailedCase] | None = None
    # Cases that had failed before this rerun, and that no longer exist after an edit.
    removed_cases: list[str] | None = None
    # For a part: the patterns of `expect-cases` that it did not show. Another part may.
    unmet_expectations: list[str] | None = None
    # Nothing ran, so it has no attempts. This is the oldest pass that it stands on.
    reused: ReusedPass | None = None
    # For a part: the passes of those files that did not run.
    reused_files: list[ReusedPass] | None = None
    measurements: list[Statistic] | None = None
    # With `--repeat`: how many attempts ended with each status.
    exit_codes: dict[int, int] | None = None

    @property
    def files_run(self) -> list[str]:
        reused = {path for each in self.reused_files or () for path in each.files or ()}
        return [] if self.reused else [path for path in self.files or () if path not in reused]

    @property
    def has_failed(self) -> bool:
        """Whether it or one of its attempts failed, also in a case that passed on a retry."""
        return any(each.outcome not in ("passed", "cancelled") for each in (self, *self.attempts))


class OmittedLane(StoredModel):
    """A lane that was skipped or did not run."""

    name: str
    reason: str
    # For a lane that did not run, as in LaneResult.
    focus: Focus | None = None
    files: list[str] | None = None
    split: str | None = None


class Split(StoredModel):
    """The parts NAME-0, NAME-1… of one lane, of which a run may have only some."""

    parts: int
    # The planner chose their number.
    auto: bool | None = None
    # All the files that were divided among the parts.
    files: list[str] | None = None
    # The patterns that this run's parts must show between them. Absent if that depends on parts that run elsewhere.
    expected: list[str] | None = None


class Phase(StoredModel):
    """Preflight, or a build: `package:NAME`, `image:NAME`, `pull:REFERENCE`."""

    name: str
    status: Literal["passed", "failed", "cancelled"]
    started_at: Timestamp
    finished_at: Timestamp
    elapsed_seconds: float
    reason: str | None = None
    log_file: str | None = None
    # Nothing had changed, so nothing was built.
    reused: bool | None = None
    # The id of each Docker reference that it pulled, found or built on.
    references: dict[str, str] | None = None
    image_kind: str | None = None

    @property
    def is_build(self) -> bool:
        return bool(kind_and_subject(self.name)[1])


class Source(StoredModel):
    commit: str | None = None
    # A hash of the uncommitted changes; absent in a clean checkout.
    changes: str | None = None

    def __str__(self) -> str:
        commit = f"commit {self.commit[:12]}" if self.commit else "no commit"
        return commit + (f" with the uncommitted changes {self.changes}" if self.changes else "")


class RerunOptions(StoredModel):
    """What `rerun` inherits from a run: settings as they are typed, by their keys."""

    settings: dict[str, str] = Field(default_factory=dict)
    limits: dict[str, int] = Field(default_factory=dict)
    matrix: dict[str, list[str]] = Field(default_factory=dict)
    # These choose what is tested, so they are taken only from a run that was made in this checkout.
    images: dict[str, str] | None = None
    packages: dict[str, str] | None = None
    imported: str | None = None
    # From the project's root, or absolute if outside it.
    env_files: list[str] | None = None
    repeat: int | None = None
    warmup: int | None = None
    # Only the printed commands repeat `--attach`.
    attached: bool | None = None


class MergedRun(StoredModel):
    """Identifies one run of a merge, though the jobs of a pipeline may share a run id."""

    run_id: str
    shard: str | None = None
    started_at: Timestamp


class Merge(StoredModel):
    runs: list[MergedRun]
    # What was wrong beyond any lane's result. A later merge of this run inherits it.
    faults: list[str] = Field(default_factory=list)
    final_lanes: list[str] | None = None


DEADLINE_REASON = "the deadline of"


class Summary(StoredModel):
    version: Literal[1] = 1
    run_id: str = ""
    status: RunStatus
    # Why the run stopped early, or why it failed though no lane did.
    reason: str | None = None
    started_at: Timestamp
    finished_at: Timestamp
    # Lanes by outcome. It comes before them, so that `runs` need read only the head of the file.
    counts: dict[str, int] | None = None
    lanes: list[LaneResult]
    failures: list[LaneResult] = Field(default_factory=list)
    not_run: list[OmittedLane] = Field(default_factory=list)
    skipped: list[OmittedLane] = Field(default_factory=list)
    phases: list[Phase] = Field(default_factory=list)
    # Image name or reference, and the id that it resolved to.
    images: dict[str, str] = Field(default_factory=dict)
    # What `--no-build` took although it was built from another source.
    stale_builds: list[str] | None = None
    # What could not be removed.
    leftovers: list[str] = Field(default_factory=list)
    github: dict[str, str] = Field(default_factory=dict)
    # For OpenClaw's readers. The prefix is there if the project has moved from its scheduler.
    profile: str | None = None
    image: str | None = None
    product_prefix: str | None = None
    plan_digest: str | None = None
    source: Source = Field(default_factory=Source)
    # Names the machine and the folder that it ran in.
    checkout: str | None = None
    # The project's folder within its repository, unless that is the top.
    project_folder: str | None = None
    splits: dict[str, Split] | None = None
    shard: str | None = None
    merge: Merge | None = None
    options: RerunOptions = Field(default_factory=RerunOptions)
    # The graph that ran, from which reports derive pool use and advice.
    limits: dict[str, int] = Field(default_factory=dict)
    jobs: list[StoredJob] = Field(default_factory=list)
    # When each job held its pools, as (from, until) in seconds since `started_at`. Older runs lack it.
    pools_held: dict[str, list[tuple[float, float]]] | None = None

    @property
    def pool_kinds(self) -> dict[str, PoolKind]:
        return {pool: pool_kind(pool) for pool in self.limits}

    @property
    def runs(self) -> list[MergedRun]:
        """The runs that were merged into it, or else itself."""
        own = MergedRun(run_id=self.run_id, shard=self.shard, started_at=self.started_at)
        return self.merge.runs if self.merge else [own]

    @property
    def final_lanes(self) -> set[str]:
        merged = self.merge and self.merge.final_lanes
        return {job.name for job in self.jobs if job.stage == "final"}.union(merged or ())

    @property
    def failed_final_lanes(self) -> set[str]:
        failed = (lane.name for lane in self.lanes if not lane.passed and lane.outcome != "cancelled")
        return self.final_lanes.intersection(failed)

    @property
    def was_interrupted_by_user(self) -> bool:
        return self.status == "interrupted" and not (self.reason or "").startswith(DEADLINE_REASON)

    def exit_code(self, *, allow_failures: bool) -> int:
        return 3 if self.leftovers else int(self.status != "passed" and not allow_failures)
