"""The `Registry`, and the models of its providers, packages, images and states."""

import hashlib
import posixpath
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from dockerlanes.model.jobs import JobKind
from dockerlanes.registry.fields import (
    Command,
    Duration,
    Globs,
    Many,
    Name,
    Positive,
    Table,
    Text,
    Variable,
    kebab,
)
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.settings import Settings

BUILT_IN_POOLS = {"service": 7, "live": 9}
_DOCKER_BUILD_KEYS = {"context", "dockerfile", "target", "args", "platform", "build_flags"}
_Alternatives = Annotated[Many[Annotated[str, Field(min_length=1)]], Field(min_length=1)]


class Lease(Table):
    url_env: Variable = Field(description="The variable that holds the broker's URL.")
    token_env: Variable = Field(description="The variable that holds the broker's secret.")
    admin_token_env: Variable | None = Field(
        None, description="The variable that holds a maintainer's secret, for the `credentials` commands."
    )
    kind: str = Field(min_length=1, description="The kind of credential to ask for.")
    env: dict[Variable, str] = Field(
        min_length=1, description="Each variable, and the payload field it gets."
    )
    path: str = Field("/qa-credentials/v1", description="The path of the broker's endpoints.")
    ttl: Duration = Field(1200.0, description="How long a lease lasts without a heartbeat.")
    heartbeat: Duration = Field(30.0, description="The time between heartbeats.")
    acquire_timeout: Duration = Field(90.0, description="How long to wait for a credential that others hold.")
    request_timeout: Duration = Field(15.0, description="The limit for one request.")
    role: str | None = Field(None, description="The actor role: ci in CI, else maintainer.")


class Provider(Table):
    limit: Positive = Field(4, description="The weight that may call it at once.")
    credentials: Many[_Alternatives] = Field(
        (), description="Required variables; of an inner list any one, and there a file counts too."
    )
    files: Many[str] = Field(
        (), description="Files and folders under ~ that are copied into the lane's home."
    )
    rotate: bool = Field(False, description="Spread lanes over NAME, NAMES and NAME_1, NAME_2…")
    lease: Lease | None = Field(None, description="Lease the credentials from a broker.")

    @model_validator(mode="after")
    def _check_home_files(self) -> Self:
        for path in self.home_files:
            if not path.startswith("~/") or ".." in path.split("/") or posixpath.normpath(path) == "~":
                raise ValueError("a credential is a variable's name, or a file in the home written as ~/PATH")
        return self

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(name for names in self.credentials for name in names if name.isidentifier())

    @property
    def home_files(self) -> tuple[str, ...]:
        counted = [name for names in self.credentials for name in names if not name.isidentifier()]
        return tuple(dict.fromkeys([*self.files, *counted]))


class Buildable(Table):
    needs: Many[Name] = Field((), description="Images and packages to have ready first.")
    inputs: Globs = Field((), description="Globs: `build` runs again when these files change.")
    secrets: Many[Variable] = Field((), description="Host variables that the build needs; masked.")
    verify: Command | None = Field(None, description="A command that must accept the result.")
    timeout: Duration | None = Field(None, description="The limit for the build; lane-timeout by default.")


class PackageKeys(Buildable):
    build: Command = Field(description="A command that writes the package into $PACKAGE_OUT.")


class Package(PackageKeys):
    # Both are empty unless it has a matrix.
    family: str = ""
    row: dict[str, str] = Field(default_factory=dict)


class ImageKeys(Buildable):
    build: Command | None = Field(None, description="A command that leaves an image tagged $IMAGE_TAG.")
    context: str | None = Field(None, description="The build context.")
    dockerfile: str | None = Field(None, description="The Dockerfile; by default the context's.")
    target: str | None = Field(None, description="The stage to build.")
    args: dict[str, Text] = Field(default_factory=dict, description="Build arguments.")
    platform: str | None = Field(None, description="The platform to build for.")
    build_flags: Many[Text] = Field((), description="More arguments for docker build.")

    @model_validator(mode="after")
    def _check_one_builder(self) -> Self:
        if self.build is None and self.context is None and self.dockerfile is None:
            raise ValueError("give a context, a dockerfile or a build command")
        docker_keys = self.model_fields_set & _DOCKER_BUILD_KEYS
        if self.build is not None and docker_keys:
            raise ValueError(f"a build command cannot have {kebab(', '.join(sorted(docker_keys)))}")
        return self


class Image(ImageKeys):
    family: str
    row: dict[str, str] = Field(default_factory=dict)


class State(Table):
    home: str | None = Field(None, description="A folder that is copied into the attempt's HOME.")
    env: dict[str, Text] = Field(default_factory=dict, description="Variables that come with it.")


class Machine(Table):
    start: Command = Field(description="A command that makes the machine, and prints its address last.")
    stop: Command = Field(description="A command that deletes it. It runs whatever happened.")
    start_timeout: Duration = Field(900.0, description="The limit for `start`.")


class Audit(Table):
    files: Globs = Field((), description="Test files that must each have exactly one owner.")


@dataclass
class Registry:
    root: Path
    settings: Settings
    pools: dict[str, int]
    providers: dict[str, Provider]
    packages: dict[str, Package]
    images: dict[str, Image]
    states: dict[str, State]
    lanes: dict[str, Lane]
    groups: dict[str, list[str]]
    audit: Audit
    machines: dict[str, Machine] = field(default_factory=dict)
    # For the splits whose files have been dealt: each part's files.
    deals: Mapping[str, list[list[str]]] = field(default_factory=dict)
    # The registry as it was loaded, before any deal.
    declared: "Registry | None" = None

    def with_deals(self, deals: Mapping[str, list[list[str]]]) -> "Registry":
        """Give these splits their files, and an automatic one its parts. The digest stays the same."""
        if not deals:
            return self
        parts = {
            name: lane.as_parts(len(deals[name]))
            for name in deals
            if (lane := self.lanes.get(name)) and lane.is_auto
        }
        names = {name: [part.name for part in each] for name, each in parts.items()}
        groups = {
            group: [part for name in members for part in names.get(name, [name])]
            for group, members in self.groups.items()
        }
        return replace(
            self,
            lanes={part.name: part for name, lane in self.lanes.items() for part in parts.get(name, [lane])},
            groups=groups | names,
            deals={**self.deals, **deals},
            declared=self.declared or self,
        )

    def dealt_files(self, lanes: Iterable[Lane]) -> dict[str, list[str]]:
        """Return the files of those lanes that are parts of a split that has been dealt."""
        return {
            lane.name: self.deals[lane.split_name][lane.part.number]
            for lane in lanes
            if lane.part and lane.split_name and lane.split_name in self.deals
        }

    @property
    def pool_limits(self) -> dict[str, int]:
        by_provider = {f"live:{name}": provider.limit for name, provider in self.providers.items()}
        return BUILT_IN_POOLS | self.pools | by_provider

    @cached_property
    def digest(self) -> str:
        """A hash of what the registry declares, however it is laid out in files."""
        if self.declared:
            return self.declared.digest
        digest = hashlib.sha256(repr(sorted(self.pools.items())).encode())
        digest.update(self.settings.model_dump_json(exclude_defaults=True).encode())
        for tables in (self.providers, self.packages, self.images, self.states, self.lanes):
            for name, table in sorted(tables.items()):
                digest.update(f"{name}={table.model_dump_json(exclude_defaults=True)}\n".encode())
        return f"sha256:{digest.hexdigest()}"

    def kind_of(self, name: str) -> JobKind:
        return "image" if name in self.images else "package" if name in self.packages else "pull"

    def build_of(self, name: str) -> str:
        """Name the job that builds a package or a declared image, or pulls a Docker reference."""
        return f"{self.kind_of(name)}:{name}"

    def compose_job(self, lane: Lane) -> str:
        """Name the job that builds and pulls a lane's Compose images. Lanes with the same variables share it."""
        from_host = [lane.required_env, lane.optional_env, lane.secrets]
        variables = [lane.env, lane.row, lane.needs, lane.state, *from_host]
        variant = f"#{hashlib.sha256(repr(variables).encode()).hexdigest()[:6]}" if any(variables) else ""
        return f"compose:{'+'.join(lane.compose)}{variant}"

    def env_of(self, lane: Lane) -> dict[str, str]:
        """Return the variables that a lane declares, over those of its state."""
        return (self.states[lane.state].env if lane.state else {}) | lane.env

    def uses(self, lane: Lane) -> tuple[str, ...]:
        """List the packages, images and references that a lane names."""
        if not lane.services:
            return lane.own_builds
        return tuple(dict.fromkeys([*lane.own_builds, *lane.builds_in(lane.all_needs)]))

    @cached_property
    def families(self) -> dict[str, str]:
        """The name that each package and image was defined under."""
        builds: dict[str, Package | Image] = {**self.packages, **self.images}
        return {name: build.family or name for name, build in builds.items()}

    def members(self, name: str) -> list[str]:
        """List the lanes that the name of a lane or a group stands for."""
        return [name] if name in self.lanes else self.groups[name]

    def prerequisites(self, lane: Lane) -> list[str]:
        """List the lanes that must have passed before this one starts."""
        return list(dict.fromkeys(name for need in lane.needed_lanes for name in self.members(need)))

    def all_prerequisites(self, lanes: Iterable[Lane]) -> dict[str, str]:
        """Map each lane that these need, directly or not, to one that needs it."""
        found: dict[str, str] = {}
        seen: set[str] = set()
        pending = [lane for lane in lanes if lane.needed_lanes]
        for lane in pending:
            needs = [need for need in lane.needed_lanes if need not in seen]
            seen.update(needs)
            new = {name: lane.name for need in needs for name in self.members(need) if name not in found}
            found |= new
            pending += map(self.lanes.__getitem__, new)
        return found

    def follows_a_writer(self, lane: Lane) -> bool:
        """Tell whether a lane needs one that may write to the checkout."""
        needed = map(self.lanes.__getitem__, self.all_prerequisites([lane]))
        return any(each.reaches_host for each in needed)

    def needs_of(self, name: str) -> tuple[str, ...]:
        built = self.images.get(name) or self.packages.get(name)
        return built.needs if built else ()

    def built_by_commands(self, names: Iterable[str]) -> set[str]:
        """Return those of these builds and their needs that run a host command, which may write to the checkout."""
        builds = ((name, self.images.get(name) or self.packages.get(name)) for name in self.with_needs(names))
        return {name for name, build in builds if build and build.build}

    def with_needs(self, names: Iterable[str], stop_at: Collection[str] = ()) -> list[str]:
        """List the names and all that they need, directly or not."""
        found = list(dict.fromkeys(names))
        seen = set(found)
        for name in found:
            needs = () if name in stop_at else self.needs_of(name)
            new = [need for need in dict.fromkeys(needs) if need not in seen]
            seen.update(new)
            found += new
        return found
