"""The keys of a lane and of its services."""

import re
import shlex
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from dockerlanes.dispatch.jobs import WEIGHT_POOL, Stage
from dockerlanes.registry.fields import (
    Command,
    Count,
    Duration,
    InnerPath,
    Many,
    Name,
    Pattern,
    Pause,
    Port,
    Positive,
    Size,
    Table,
    Text,
    Variable,
)


def _check_mount(mount: str) -> str:
    if not re.fullmatch(r"[^:]+:/[^:]*(:r[ow])?", mount):
        raise ValueError("expected source:/target or source:/target:ro")
    return mount


class Mount(NamedTuple):
    source: str
    target: str
    read_only: bool

    @classmethod
    def of(cls, text: str) -> Self:
        source, target, *mode = text.split(":")
        return cls(source, target, mode == ["ro"])

    @property
    def is_path(self) -> bool:
        """Otherwise the source names a volume."""
        return "/" in self.source or self.source[0] in ".~"

    @property
    def in_project(self) -> bool:
        return self.is_path and self.source[0] not in "/~"


class Matrix(Table):
    matrix: dict[Name, Annotated[tuple[Text, ...], Field(min_length=1)]] = Field(
        default_factory=dict, description="One copy for each combination; {{key}} is replaced in its values."
    )
    exclude: tuple[dict[Name, Text], ...] = Field((), description="Combinations to leave out.")
    include: tuple[dict[Name, Text], ...] = Field((), description="Combinations to add.")


class ContainerOptions(Table):
    user: Text | None = Field(None, description="The user to run as: name, uid or uid:gid.")
    workdir: str | None = Field(None, description="The working folder; /workspace when there is `copy`.")
    copy_paths: Many[InnerPath] = Field(
        (), alias="copy", description="Project paths copied under /workspace."
    )
    tty: bool = Field(False, description="Give it a pseudo-terminal.")
    memory: Size | None = Field(None, description="Memory limit, such as 512m.")
    cpus: float | None = Field(None, gt=0, le=4096, description="CPU limit, in cores.")
    shm_size: Size | None = Field(None, description="Size of /dev/shm.")
    privileged: bool = Field(False, description="Run the container privileged.")
    mounts: Many[Annotated[str, AfterValidator(_check_mount)]] = Field(
        (), description="source:target[:ro]; the source is a path or a volume's name."
    )
    init: bool | None = Field(
        None, description="Run Docker's init as process 1: on for lanes, off for services."
    )

    @property
    def all_mounts(self) -> list[Mount]:
        return [Mount.of(mount) for mount in self.mounts]


class Ready(Table):
    run: Command | None = Field(None, description="A command in the service that exits 0 once it is ready.")
    log: Pattern | None = Field(None, description="A regular expression that its output matches.")
    port: Port | None = Field(None, description="A TCP port that accepts a connection.")
    http: Text | None = Field(None, description="PORT/PATH, or a URL, that answers 2xx or 3xx.")
    timeout: Duration = Field(60.0, description="How long it may take.")

    @model_validator(mode="after")
    def _one_check(self) -> Self:
        # `port` beside a bare path only says where to ask.
        port_counts = self.port and not (self.http or "").startswith("/")
        if sum(map(bool, (self.run, self.log, port_counts, self.http))) > 1:
            raise ValueError("give only one of run, log, port and http")
        if self.http is not None and not self.target:
            raise ValueError('write http as "8080/health" or "http://localhost:8080/health"')
        return self

    @property
    def target(self) -> tuple[int, str | None] | None:
        """The port to probe, and the path to ask for there."""
        if self.http is None:
            return (self.port, None) if self.port else None
        match = re.fullmatch(r"(?:http://[\w.-]+|[A-Za-z][\w.-]*(?=:))?:?(\d{1,5})?(/[!-~]*)?", self.http)
        if not self.http or not match or not 0 < (port := int(match[1] or self.port or 80)) < 65536:
            return None
        return port, match[2] or "/"


class Service(ContainerOptions):
    image: str = Field(min_length=1, description="A declared image or a Docker reference.")
    entrypoint: Command | None = Field(None, description="Replaces the image's entrypoint, as in Compose.")
    command: Command | None = Field(None, description="Replaces the image's command, as in Compose.")
    env: dict[str, Text] = Field(default_factory=dict, description="Its variables.")
    secrets: Many[Variable] = Field((), description="Host variables that it needs; masked.")
    ports: tuple[Port, ...] = Field((), description="Ports published on loopback for a host lane.")
    after: Many[Name] = Field((), description="Services that must be ready first.")
    one_shot: bool = Field(False, description="It runs to its end, and must exit 0.")
    ready: Ready = Field(default_factory=Ready, description="How to tell that it is ready.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.one_shot and self.ready.model_fields_set - {"timeout"}:
            raise ValueError("a one-shot service is ready when it exits 0, so `ready` takes only timeout")
        for command in (self.entrypoint, self.command):
            arguments(command)
        return self

    @property
    def published(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(self.ports + (self.ready.target or ())[:1]))


def arguments(command: str | tuple[str, ...] | None) -> list[str] | None:
    """A service's command as Compose reads it: split into words, with no shell."""
    if command is None:
        return None
    return shlex.split(command) if isinstance(command, str) else list(command)


class LaneKeys(ContainerOptions):
    run: Command = Field(description="A shell command or an argument list.")
    description: str = Field("", description="What it tests.")
    image: str | None = Field(None, min_length=1, description="The image it runs in; without one, the host.")
    needs: Many[Name] = Field((), description="Other images and packages to have ready first.")
    weight: Positive = Field(1, description="What it takes from the weight limit and each of its pools.")
    pools: Many[str] = Field((), description="Declared pools that it joins.")
    exclusive: bool = Field(False, description="Run beside nothing.")
    providers: Many[Name] = Field((), description="Providers that it calls; makes it live.")
    live: bool = Field(False, description="It calls a real outside service.")
    stage: Stage = Field("main", description="tail: once no main lane waits. final: once all others ended.")
    estimate: Duration | None = Field(None, description="The duration to assume without history.")
    timeout: Duration | None = Field(None, description="The limit for an attempt.")
    idle_timeout: Duration | None = Field(None, description="The limit on silence.")
    retries: Count | None = Field(None, description="Extra attempts.")
    retry_on: Many[Pattern] = Field((), description="Retry only if the last output matches one of these.")
    retry_delay: Pause | None = Field(None, description="The wait before the first retry; it then doubles.")
    env: dict[str, Text] = Field(default_factory=dict, description="${LANE_…} and ${MATRIX_…} expand.")
    required_env: Many[Variable] = Field((), description="Host variables that it needs.")
    optional_env: Many[Variable] = Field((), description="Host variables passed on when they are set.")
    secrets: Many[Variable] = Field((), description="Host variables that it needs; masked.")
    services: dict[Name, Service] = Field(default_factory=dict, description="Sidecars, reached by name.")
    compose: Many[str] = Field((), description="Compose files brought up around a host lane.")
    compose_one_shot: Many[str] = Field(
        (), description="Compose services that must have exited 0 before `run`."
    )
    network: Literal["shared", "none"] | None = Field(
        None, description="shared: one host with its services. none: the same, with no way out."
    )
    state: Name | None = Field(None, description="A fresh HOME from [states].")
    cache: Name | None = Field(None, description="The key of a folder that outlives the run: $LANE_CACHE.")
    prepare: Command | None = Field(None, description="A host command before each attempt.")
    cleanup: Command | None = Field(None, description="A host command after each attempt, whatever happened.")
    artifacts: Many[InnerPath] = Field((), description="Globs in the workdir: files to keep.")
    junit: Many[InnerPath] = Field(
        (), description="A glob among the artifacts: reports that must show a pass."
    )
    expect_cases: Many[str] = Field((), description="Cases that must have passed.")
    allow_skips: Many[str] = Field((), description="Cases that may be skipped.")
    manual: bool = Field(False, description="Run only when named.")
    groups: Many[Name] = Field((), description="Names that select it.")
    files: Many[InnerPath] = Field((), description="Test files that it owns: $LANE_FILES.")
    paths: Many[InnerPath] = Field((), description="Other files that make it --changed.")


class Expansion(Matrix):
    """The keys that say which lanes a definition stands for."""

    extends: Many[Name] = Field((), description="Templates: tables merge, other values replace.")
    split: Positive | None = Field(None, description="This many lanes, which divide `files`.")


class Part(NamedTuple):
    number: int
    total: int


class Lane(LaneKeys):
    """One lane, after templates, matrix and split."""

    name: str
    # The name that it was defined under.
    family: str
    row: dict[str, str] = Field(default_factory=dict)
    part: Part | None = None

    @property
    def command(self) -> str:
        return self.run if isinstance(self.run, str) else shlex.join(self.run)

    @property
    def is_live(self) -> bool:
        return self.live or "live" in self.pools or bool(self.providers)

    @property
    def all_secrets(self) -> tuple[str, ...]:
        return self.secrets + tuple(name for service in self.services.values() for name in service.secrets)

    @property
    def all_pools(self) -> tuple[str, ...]:
        """Every pool that it joins but the weight limit."""
        joined = ["live"] if self.is_live else []
        joined += [f"live:{provider}" for provider in self.providers]
        joined += self.pools
        if self.services or self.compose:
            joined.append("service")
        return tuple(pool for pool in dict.fromkeys(joined) if pool != WEIGHT_POOL)
