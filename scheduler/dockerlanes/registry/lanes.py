"""The models of a lane and of its services."""

import posixpath
import re
import shlex
from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)

from dockerlanes.model.jobs import WEIGHT_POOL, Stage
from dockerlanes.registry.fields import (
    Command,
    Count,
    Delay,
    Duration,
    Globs,
    Many,
    Name,
    Pattern,
    Port,
    Positive,
    Size,
    Table,
    Text,
    Variable,
    as_variable,
)


def _check_mount(mount: str) -> str:
    if not re.fullmatch(r"[^:]+:/[^:]*(:r[ow])?", mount):
        raise ValueError("expected source:/target or source:/target:ro")
    return mount


def _check_tmpfs(entry: str) -> str:
    target, _, options = entry.partition(":")
    if not re.fullmatch(r"(/+[^/.][^/]*|/+\.[^/.][^/]*)+/*", target):
        raise ValueError('expected an absolute path other than /, such as "/tmp" or "/tmp:size=64m"')
    if options and not all(
        re.fullmatch(r"size=[1-9]\d*[kmgKMG]?|(?!size)[a-z_]+(=\d+)?", each) for each in options.split(",")
    ):
        raise ValueError("expected options such as size=64m,mode=1777,exec after the path")
    return entry


def _check_service_port(value: object) -> int | str:
    match = re.fullmatch(r"([0-9]{1,5})(?:/(tcp|udp))?", str(value).lower())
    if not match or not 0 < (number := int(match[1])) < 65536:
        raise ValueError('expected a port from 1 to 65535, such as 8080 or "53/udp"')
    return f"{number}/udp" if match[2] == "udp" else number


# A TCP port is its number, and a UDP port is "53/udp".
ServicePort = Annotated[
    int | str, PlainValidator(_check_service_port), WithJsonSchema({"type": ["integer", "string"]})
]


def port_number(port: ServicePort) -> int:
    return int(str(port).partition("/")[0])


def port_variables(service: str, ports: Iterable[ServicePort]) -> dict[str, ServicePort]:
    """Map variable names to ports. A UDP port's name ends in _UDP; it gets the plain one too unless TCP has it."""
    variables: dict[str, ServicePort] = {}
    for port in ports:
        variables[f"LANE_SERVICE_{as_variable(f'{service}_{port}')}"] = port
        variables.setdefault(f"LANE_SERVICE_{as_variable(service)}_{port_number(port)}", port)
    return variables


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
        """Tell whether the source is a path, and not a volume's name."""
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
    copy_paths: Globs = Field((), alias="copy", description="Project paths copied under /workspace.")
    tty: bool = Field(False, description="Give it a pseudo-terminal.")
    memory: Size | None = Field(None, description="Memory limit, such as 512m.")
    cpus: float | None = Field(None, gt=0, le=4096, description="CPU limit, in cores.")
    shm_size: Size | None = Field(None, description="Size of /dev/shm.")
    tmpfs: Many[Annotated[str, AfterValidator(_check_tmpfs)]] = Field(
        (), description='Folders that are kept in memory: "/tmp" or "/tmp:size=64m".'
    )
    pids_limit: Positive | None = Field(None, description="The most processes and threads at once.")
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

    @property
    def tmpfs_options(self) -> dict[str, str]:
        """The mount options of each folder in `tmpfs`."""
        entries = (entry.partition(":") for entry in self.tmpfs)
        return {posixpath.normpath(target): options for target, _, options in entries}


class Ready(Table):
    run: Command | None = Field(None, description="A command in the service that exits 0 once it is ready.")
    log: Pattern | None = Field(None, description="A regular expression that its output matches.")
    port: Port | None = Field(None, description="A TCP port that accepts a connection.")
    http: Text | None = Field(None, description="PORT/PATH, or a URL, that answers 2xx or 3xx.")
    timeout: Duration = Field(60.0, description="How long it may take.")

    @model_validator(mode="after")
    def _check_one_probe(self) -> Self:
        # `port` beside a bare path only says where to ask.
        port_counts = self.port and not (self.http or "").startswith("/")
        if sum(map(bool, (self.run, self.log, port_counts, self.http))) > 1:
            raise ValueError("give only one of run, log, port and http")
        if self.http is not None and not self.target:
            raise ValueError('write http as "8080/health" or "http://localhost:8080/health"')
        return self

    @property
    def target(self) -> tuple[int, str | None] | None:
        """The port to probe, and the HTTP path to request there."""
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
    needs: Many[Name] = Field((), description="Packages, lanes and groups of which it gets its own copy.")
    env: dict[str, Text] = Field(default_factory=dict, description="Its variables.")
    secrets: Many[Variable] = Field((), description="Host variables that it needs; masked.")
    ports: tuple[ServicePort, ...] = Field((), description='Ports that the lane uses: 8080 or "53/udp".')
    after: Many[Name] = Field((), description="Services that must be ready first.")
    one_shot: bool = Field(False, description="It runs to its end, and must exit 0.")
    ready: Ready = Field(default_factory=Ready, description="How to tell that it is ready.")

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.one_shot and self.ready.model_fields_set - {"timeout"}:
            raise ValueError("a one-shot service is ready when it exits 0, so `ready` takes only timeout")
        for command in (self.entrypoint, self.command):
            arguments(command)
        return self

    @property
    def published(self) -> tuple[ServicePort, ...]:
        return tuple(dict.fromkeys(self.ports + (self.ready.target or ())[:1]))


def arguments(command: str | tuple[str, ...] | None) -> list[str] | None:
    """Split a service's command into words as Compose does, with no shell."""
    if command is None:
        return None
    return shlex.split(command) if isinstance(command, str) else list(command)


class LaneKeys(ContainerOptions):
    run: Command = Field(description="A shell command or an argument list.")
    description: str = Field("", description="What it tests.")
    image: str | None = Field(None, min_length=1, description="The image it runs in; without one, the host.")
    needs: Many[Name] = Field(
        (), description="Images and packages to build first; lanes and groups to pass first."
    )
    weight: Positive = Field(1, description="What it takes from the weight limit and each of its pools.")
    pools: Many[str] = Field((), description="Declared pools that it joins.")
    exclusive: bool = Field(False, description="Run alone.")
    providers: Many[Name] = Field((), description="Providers that it calls; makes it live.")
    live: bool = Field(False, description="It calls a real outside service.")
    stage: Stage = Field("main", description="tail: once no main lane waits. final: once all others ended.")
    estimate: Duration | None = Field(None, description="The duration to assume without history.")
    timeout: Duration | None = Field(None, description="The limit for an attempt.")
    idle_timeout: Duration | None = Field(None, description="The limit on time without output.")
    retries: Count | None = Field(None, description="Extra attempts.")
    retry_on: Many[Pattern] = Field((), description="Retry only if the last output matches one of these.")
    retry_delay: Delay | None = Field(None, description="The wait before the first retry; it then doubles.")
    env: dict[str, Text] = Field(default_factory=dict, description="${LANE_…} and ${MATRIX_…} expand.")
    inherit_env: bool = Field(
        True, description="false: its host commands get only what a shell and Docker need."
    )
    required_env: Many[Variable] = Field((), description="Host variables that it needs.")
    optional_env: Many[Variable] = Field((), description="Host variables passed on when they are set.")
    secrets: Many[Variable] = Field((), description="Host variables that it needs; masked.")
    services: dict[Name, Service] = Field(default_factory=dict, description="Sidecars, reached by name.")
    compose: Many[str] = Field((), description="Compose files brought up around a host lane.")
    compose_one_shot: Many[str] = Field(
        (), description="Compose services that must have exited 0 before `run`."
    )
    snapshot: bool = Field(False, description="Set its services up once, and start each attempt from a copy.")
    network: Literal["shared", "none"] | None = Field(
        None, description="shared: one host with its services. none: the same, with no outside network."
    )
    state: Name | None = Field(None, description="A fresh HOME from [states].")
    cache: Name | None = Field(None, description="The key of a folder that outlives the run: $LANE_CACHE.")
    prepare: Command | None = Field(None, description="A host command before each attempt.")
    cleanup: Command | None = Field(None, description="A host command after each attempt, whatever happened.")
    artifacts: Globs = Field((), description="Globs in the workdir: files to keep.")
    junit: Globs = Field((), description="A glob among the artifacts: reports that must show a pass.")
    expect_cases: Many[str] = Field((), description="Cases that must have passed.")
    allow_skips: Many[str] = Field((), description="Cases that may be skipped.")
    reuse: bool | None = Field(None, description="false: always run. true: `paths` lists all that it reads.")
    manual: bool = Field(False, description="Run only when named.")
    groups: Many[Name] = Field((), description="Names that select it.")
    files: Globs = Field((), description="Test files that it owns: $LANE_FILES.")
    paths: Globs = Field((), description="Other files that make it --changed.")


def _number_or_auto(value: object, handler: ValidatorFunctionWrapHandler) -> object:
    """Read "auto" as 0 parts."""
    if isinstance(value, str) and value != "auto":
        raise ValueError('must be a number of parts, or "auto"')
    return 0 if value == "auto" else handler(value)


Split = Annotated[
    Positive,
    WrapValidator(_number_or_auto),
    WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 1}, {"const": "auto"}]}),
]


class Expansion(Matrix):
    """The keys that say which lanes a definition stands for."""

    extends: Many[Name] = Field((), description="Templates: tables merge, other values replace.")
    split: Split | None = Field(None, description="This many lanes, or auto, which divide `files`.")


class Part(NamedTuple):
    number: int
    total: int


# Marks the one lane that stands for `split = "auto"` until a plan chooses its parts.
AUTO = Part(0, 0)


class Lane(LaneKeys):
    """One lane, after templates, matrix and split."""

    name: str
    # The name that it was defined under.
    family: str
    row: dict[str, str] = Field(default_factory=dict)
    part: Part | None = None
    # The lanes and groups in its `needs` and in its services', each with its name without a matrix row or a part.
    needed_lanes: dict[str, str] = Field(default_factory=dict)

    @property
    def all_needs(self) -> tuple[str, ...]:
        return self.needs + tuple(name for service in self.services.values() for name in service.needs)

    def builds_in(self, needs: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in needs if name not in self.needed_lanes)

    @property
    def own_builds(self) -> tuple[str, ...]:
        """The packages, images and references that its command is told of: all but those that only services need."""
        images = (service.image for service in self.services.values())
        return tuple(dict.fromkeys(filter(None, [self.image, *self.builds_in(self.needs), *images])))

    @property
    def command(self) -> str:
        return self.run if isinstance(self.run, str) else shlex.join(self.run)

    @property
    def split_name(self) -> str | None:
        """The name of the split that this lane is a part of, if any."""
        return self.name if self.is_auto else self.name.rpartition("-")[0] if self.part else None

    @property
    def is_auto(self) -> bool:
        return self.part == AUTO

    def as_parts(self, total: int) -> list["Lane"]:
        """Return the lanes NAME-0, NAME-1… For `auto`, the `estimate` is that of the whole lane."""
        estimate = self.estimate / total if self.estimate and self.is_auto else self.estimate
        return [
            self.model_copy(
                update={"name": f"{self.name}-{number}", "part": Part(number, total), "estimate": estimate}
            )
            for number in range(total)
        ]

    @property
    def is_live(self) -> bool:
        return self.live or "live" in self.pools or bool(self.providers)

    @property
    def reaches_host(self) -> bool:
        """Whether it has a host command or a mount, by which it can leave something for later lanes."""
        mounts = any(each.mounts for each in (self, *self.services.values()))
        return not self.image or bool(self.prepare or self.cleanup) or mounts

    @property
    def all_secrets(self) -> tuple[str, ...]:
        return self.secrets + tuple(name for service in self.services.values() for name in service.secrets)

    @property
    def all_pools(self) -> tuple[str, ...]:
        """Every pool that the lane joins, except the weight limit."""
        joined = ["live"] if self.is_live else []
        joined += [f"live:{provider}" for provider in self.providers]
        joined += self.pools
        if self.services or self.compose:
            joined.append("service")
        return tuple(pool for pool in dict.fromkeys(joined) if pool != WEIGHT_POOL)
