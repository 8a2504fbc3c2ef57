"""The registry's tables other than lanes and settings, and the registry as a whole."""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from dockerlanes.registry.fields import (
    Command,
    Duration,
    InnerPath,
    Many,
    Name,
    Positive,
    Table,
    Text,
    Variable,
)
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.settings import Settings

BUILT_IN_POOLS = {"service": 7, "live": 9}
_Alternatives = Annotated[Many[Annotated[str, Field(min_length=1)]], Field(min_length=1)]


class Lease(Table):
    url_env: Variable = Field(description="The variable that holds the broker's URL.")
    token_env: Variable = Field(description="The variable that holds the broker's secret.")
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
    files: Many[str] = Field((), description="Files under ~ that are copied into the lane's home.")
    rotate: bool = Field(False, description="Spread lanes over NAME, NAMES and NAME_1, NAME_2…")
    lease: Lease | None = Field(None, description="Borrow the credentials from a broker.")

    @model_validator(mode="after")
    def _files_are_in_the_home(self) -> Self:
        for path in self.home_files:
            if not path.startswith("~/") or ".." in path.split("/"):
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
    inputs: Many[InnerPath] = Field((), description="Globs: `build` runs again when these files change.")
    secrets: Many[Variable] = Field((), description="Host variables that the build needs; masked.")
    verify: Command | None = Field(None, description="A command that must accept the result.")
    timeout: Duration | None = Field(None, description="The limit for the build; lane-timeout by default.")


class Package(Buildable):
    build: Command = Field(description="A command that writes the package into $PACKAGE_OUT.")


class ImageKeys(Buildable):
    build: Command | None = Field(None, description="A command that leaves an image tagged $IMAGE_TAG.")
    context: str | None = Field(None, description="The build context.")
    dockerfile: str | None = Field(None, description="The Dockerfile; by default the context's.")
    target: str | None = Field(None, description="The stage to build.")
    args: dict[str, Text] = Field(default_factory=dict, description="Build arguments.")
    platform: str | None = Field(None, description="The platform to build for.")
    build_flags: Many[Text] = Field((), description="More arguments for docker build.")

    @model_validator(mode="after")
    def _one_builder(self) -> Self:
        if self.build is None and self.context is None and self.dockerfile is None:
            raise ValueError("give a context, a dockerfile or a build command")
        docker_keys = self.model_fields_set & {
            "context",
            "dockerfile",
            "target",
            "args",
            "platform",
            "build_flags",
        }
        if self.build is not None and docker_keys:
            raise ValueError(
                f"a build command cannot have {', '.join(sorted(docker_keys)).replace('_', '-')}"
            )
        return self


class Image(ImageKeys):
    family: str
    row: dict[str, str] = Field(default_factory=dict)


class State(Table):
    home: str | None = Field(None, description="A folder that is copied into the attempt's HOME.")
    env: dict[str, Text] = Field(default_factory=dict, description="Variables that come with it.")


class Audit(Table):
    files: Many[InnerPath] = Field((), description="Test files that must each have exactly one owner.")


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

    @property
    def pool_limits(self) -> dict[str, int]:
        by_provider = {f"live:{name}": provider.limit for name, provider in self.providers.items()}
        return BUILT_IN_POOLS | self.pools | by_provider

    @cached_property
    def digest(self) -> str:
        """Names what the registry means, however it is laid out in files."""
        digest = hashlib.sha256(repr(sorted(self.pools.items())).encode())
        digest.update(self.settings.model_dump_json(exclude_defaults=True).encode())
        for tables in (self.providers, self.packages, self.images, self.states, self.lanes):
            for name, table in sorted(tables.items()):
                digest.update(f"{name}={table.model_dump_json(exclude_defaults=True)}\n".encode())
        return f"sha256:{digest.hexdigest()}"

    def build_of(self, name: str) -> str:
        """The job that makes a package, a declared image or a Docker reference ready."""
        kind = "image" if name in self.images else "package" if name in self.packages else "pull"
        return f"{kind}:{name}"

    def compose_job(self, lane: Lane) -> str:
        """The job that builds and pulls a lane's Compose images. Lanes that resolve the files alike share it."""
        variables = [
            lane.env,
            lane.row,
            lane.needs,
            lane.state,
            lane.required_env,
            lane.optional_env,
            lane.secrets,
        ]
        variant = f"#{hashlib.sha256(repr(variables).encode()).hexdigest()[:6]}" if any(variables) else ""
        return f"compose:{'+'.join(lane.compose)}{variant}"

    def uses(self, lane: Lane) -> tuple[str, ...]:
        """The packages, images and references that a lane names."""
        images = [lane.image] if lane.image else []
        return tuple(dict.fromkeys([*images, *lane.needs, *(each.image for each in lane.services.values())]))

    def needs_of(self, name: str) -> tuple[str, ...]:
        built = self.images.get(name) or self.packages.get(name)
        return built.needs if built else ()

    def with_needs(self, names: Iterable[str], stop_at: Collection[str] = ()) -> list[str]:
        """The names, and all that they need."""
        found = list(dict.fromkeys(names))
        seen = set(found)
        for name in found:
            needs = () if name in stop_at else self.needs_of(name)
            fresh = [need for need in dict.fromkeys(needs) if need not in seen]
            seen.update(fresh)
            found += fresh
        return found
