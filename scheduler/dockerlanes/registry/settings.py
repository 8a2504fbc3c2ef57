"""The models of `[settings]` and of one command's options."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from dockerlanes.model.jobs import LimitScope
from dockerlanes.registry.fields import (
    Count,
    Delay,
    Duration,
    FilePath,
    Name,
    Positive,
    Size,
    Table,
    Variable,
)
from dockerlanes.util.durations import parse_duration

# The value of `on` that means this machine.
LOCAL = "local"
Stagger = Annotated[
    float | Literal["auto"],
    BeforeValidator(lambda value: "auto" if str(value).lower() == "auto" else parse_duration(value)),
    WithJsonSchema({"type": "string"}),
]


class Kubernetes(Table):
    context: str | None = Field(None, description="The kubeconfig context.")
    namespace: str | None = Field(None, description="The namespace for the lanes' Jobs.")
    repository: str | None = Field(None, description="Where images are pushed for the cluster.")
    start_timeout: Duration = Field(300.0, description="How long a pod may wait for a node, or for an image.")
    pod: dict[str, Any] = Field(default_factory=dict, description="Merged into each pod's spec.")


class Settings(Table):
    parallelism: Positive = Field(10, description="Lanes that run at once.")
    tail_parallelism: Positive | None = Field(None, description="Tail lanes that run at once.")
    weight_limit: Positive | None = Field(
        None, description="Weight that runs at once; parallelism by default."
    )
    build_parallelism: Positive = Field(4, description="Builds and pulls that run at once.")
    limit_scope: LimitScope = Field(
        "repository", description="Whose lanes the limits count: repository, machine or run."
    )
    stagger: Stagger = Field("auto", description="The least gap between lane starts, or auto.")
    order: Literal["auto", "longest-first", "declared"] = Field(
        "auto", description="Which lanes start first."
    )
    live_mode: Literal["all", "skip", "only", "available"] = Field("all", description="Which live lanes run.")
    live_retries: Count = Field(1, description="Retries of a live lane after a transient provider error.")
    fail_fast: bool = Field(True, description="Start nothing new after a failure.")
    lane_timeout: Duration = Field(7200.0, description="The limit for an attempt, unless the lane sets one.")
    stop_grace: Delay = Field(10.0, description="The time from TERM to KILL.")
    deadline: Duration | None = Field(None, description="The limit for the whole run.")
    cleanup_timeout: Duration = Field(120.0, description="The limit for each cleanup.")
    engine_timeout: Duration = Field(60.0, description="How long the engine may take to answer a request.")
    status_interval: Delay = Field(30.0, description="The time between status lines; 0 for none.")
    failure_tail_lines: Count = Field(80, description="Log lines shown for a failure.")
    max_log_size: Size = Field(100 * 1024**2, description="A larger log keeps its head and its tail.")
    store: FilePath | None = Field(None, description="Where runs, timings and builds are kept.")
    timings: bool = Field(True, description="Read and update the learned timings.")
    timings_file: str | None = Field(None, description="Where the learned timings are kept.")
    reuse: bool = Field(False, description="Reuse a pass whose inputs are unchanged.")
    reuse_dir: FilePath | None = Field(
        None, description="Where passes are kept; shared by a repository's worktrees."
    )
    reuse_max_age: Duration = Field(86400.0, description="For how long a pass is reused.")
    pull: Literal["missing", "always"] = Field(
        "missing", description="When to pull references and base images."
    )
    runner: Literal["docker", "kubernetes"] = Field("docker", description="Where container lanes run.")
    on: FilePath = Field(
        LOCAL, description="The machine that runs the lanes: ssh://HOST, or one of [machines]."
    )
    kubernetes: Kubernetes = Field(default_factory=Kubernetes, description="For runner = kubernetes.")
    env_prefix: Variable | None = Field(None, description="A second prefix for the settings' variables.")

    @property
    def product_prefix(self) -> str | None:
        """`OPENCLAW_` or a fork's like of it, if `env-prefix` is that of OpenClaw's scheduler."""
        prefix = self.env_prefix or ""
        return prefix.removesuffix("DOCKER_ALL_") if prefix.endswith("_DOCKER_ALL_") else None


class Options(Settings):
    """The effective settings, and the options that belong to one command and so have no registry key."""

    dry_run: bool = Field(False, description="Show the plan and run nothing.")
    build: bool = Field(True, description="Build images and packages; otherwise use the last ones built.")
    preflight: bool = Field(True, description="First remove what dead runs left.")
    run_id: Name | None = Field(None, description="The run's id.")
    log_dir: str | None = Field(None, description="The run's folder.")
    max_fail: Positive | None = Field(None, description="Start nothing new after this many failures.")
    repeat: Positive = Field(1, description="Run each lane this many times; all must pass.")
    warmup: Count = Field(0, description="Rounds before those of --repeat, which do not count in statistics.")
    keep: bool = Field(False, description="Leave a failed lane's containers, until `clean`.")
    allow_failures: bool = Field(False, description="Exit 0 though lanes failed.")
    verbose: bool = Field(False, description="Stream the lanes' output.")

    @property
    def start_gap(self) -> float:
        return 0.0 if self.stagger == "auto" else self.stagger

    @property
    def failure_limit(self) -> int | None:
        """The number of failures at which nothing new starts."""
        return self.max_fail or (1 if self.fail_fast else None)
