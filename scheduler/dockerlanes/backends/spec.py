"""The frozen description of an attempt that a runner gets, and the variables that follow from it."""

import re
import tarfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO

from dockerlanes.backends import file_lists
from dockerlanes.backends.artifacts import Source, inbox
from dockerlanes.backends.built import Built
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.snapshot import Snapshot
from dockerlanes.inputs.copies import login_places
from dockerlanes.model.results import Focus
from dockerlanes.registry.commands import Command, case_variables, with_arguments
from dockerlanes.registry.lanes import Lane, Service
from dockerlanes.registry.problems import suggestion
from dockerlanes.registry.variables import (
    CASE_VARIABLES,
    REFERENCE,
    fixed_variables,
    input_variables,
    matrix_variables,
)
from dockerlanes.secrets.access import inherited_by, may_be_login
from dockerlanes.secrets.masking.extraction import configured_secrets, document_secrets
from dockerlanes.store.up_lanes import UpVariables
from dockerlanes.util.errors import SetupError

_LONGEST_LOGIN_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Place:
    """What an attempt's variables depend on that is known only where and when a command starts."""

    slot: int
    # Such as LANE_ARTIFACTS and HOME.
    paths: Mapping[str, str]
    package_path: Callable[[str], str]
    input_path: Callable[[str], str]


@dataclass(frozen=True)
class AttemptSpec:
    run: RunEnvironment
    built: Built
    lane: Lane
    files: Sequence[str]
    number: int
    # As in `Activity`.
    serial: int
    key: str
    labels: dict[str, str]
    # The variables of its providers, and those that `prepare` handed on.
    credentials: dict[str, str] = field(default_factory=dict)
    prepared: dict[str, str] = field(default_factory=dict)
    focus: Focus | None = None
    # Set for an attempt that is made ready ahead. Its runner awaits this last thing before the command, and goes
    # on with the spec that it returns: the test files and the copied files may be others by then.
    hold: "Callable[[AttemptSpec], Awaitable[AttemptSpec]] | None" = None

    @property
    def command(self) -> Command:
        """The lane's `run`, with the arguments that were given after `--`."""
        return with_arguments(self.lane.run, (self.focus and self.focus.arguments) or ())

    # What its `services`, which then lack their one-shots, and its Compose project start from.
    snapshot: Snapshot | None = None
    compose_snapshot: Snapshot | None = None
    # Set where it stands for the set-up of a snapshot.
    log_folder: Path | None = None
    # What is mounted in place of a source that the registry names.
    mount_sources: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def folder(self) -> Path:
        """Where its artifacts and its services' logs end up."""
        return self.log_folder or self.run.folder / "lanes" / self.lane.name / f"attempt-{self.number}"

    def inbox(self, source: Source) -> Path:
        return inbox(self.run.run_lock.folder, self.serial, source)

    @property
    def inherited(self) -> dict[str, str]:
        return inherited_by(self.lane, self.run.inherited)

    @property
    def timeout(self) -> float:
        return self.lane.timeout or self.run.options.lane_timeout

    @property
    def packages(self) -> dict[str, Path]:
        """The folder of each package that the lane uses."""
        built = self.built.packages
        return {name: built[name].folder for name in self.lane.own_builds if name in built}

    @property
    def inputs(self) -> list[str]:
        """The lanes and groups whose output the lane itself gets."""
        return [name for name in dict.fromkeys(self.lane.needs) if name in self.lane.needed_lanes]

    @property
    def output_is_wanted(self) -> bool:
        return self.lane.name in self.run.outputs.wanted

    @property
    def interactive(self) -> bool:
        return self.run.interactive and not self.output_is_wanted

    @property
    def stays_up(self) -> bool:
        return bool(self.run.up and self.run.up.lane == self.lane.name)

    @property
    def attached(self) -> UpVariables | None:
        """What it takes over from the lane that is up."""
        up = self.run.attached.get(self.lane.name)
        return up.variables if up else None

    @property
    def login_places(self) -> list[str]:
        return login_places(self.run.registry, self.lane)

    @property
    def has_secrets(self) -> bool:
        """Tell whether one of the run's secrets can have reached it. A host command can read any of them."""
        lane = self.lane
        if not lane.image or lane.prepare or lane.cleanup or lane.providers or lane.all_secrets:
            return bool(self.run.masker)
        return any(map(self.run.is_secret, self.run.access.forwarded(lane).values()))

    @property
    def has_home(self) -> bool:
        return bool(self.lane.state or self.login_places)

    def home_entries(self) -> list[tuple[str, Path]]:
        """List its private home, parents first: each place, and the path to copy it from. It blocks."""
        files = self.run.access.home_files(self.lane.providers)
        logins = {place: file.resolve() for place, file in files.items()}
        return list((dict(self.run.copies.home(self.lane)) | logins).items())

    def environment(self, place: Place, addresses: Mapping[str, str] | None) -> dict[str, str]:
        """Return the lane's variables. `addresses` holds LANE_SERVICE_*, and is None until the services run."""
        lane, run = self.lane, self.run
        ours = self._variables(place) | dict(addresses or {})
        prepared = self.prepared
        if self.attached:
            ours, prepared = ours | self.attached.carried, self.attached.prepared
        if self.focus and self.focus.case:
            ours |= case_variables(self.focus.case, self.files[0])
        declared = run.registry.env_of(lane)
        if addresses is None:
            declared = {name: value for name, value in declared.items() if "${LANE_SERVICE_" not in value}
        return (
            run.access.forwarded(lane)
            | self.credentials
            | ours
            | _expand(declared, dict.fromkeys(CASE_VARIABLES, "") | ours)
            | prepared
        )

    def service_environment(self, service: Service, place: Place) -> dict[str, str]:
        available = {**self.run.access.environ, **self.credentials}
        secrets = {name: available[name] for name in service.secrets}
        needed = self._of_needs(self.lane.builds_in(service.needs), service.needs, place)
        declared = _expand(service.env, self._variables(place) | needed)
        return secrets | matrix_variables(self.lane.row) | needed | declared

    def _of_needs(self, builds: Sequence[str], needs: Sequence[str], place: Place) -> dict[str, str]:
        inputs = {name: place.input_path(need) for name, need in input_variables(self.lane, needs).items()}
        return inputs | self.built.variables(builds, place.package_path) if builds else inputs

    def _variables(self, place: Place) -> dict[str, str]:
        variables = {
            "LANE_RUN_ID": self.run.run_id,
            "LANE_ATTEMPT": str(self.number),
            "LANE_SLOT": str(place.slot),
            **fixed_variables(self.lane),
            **place.paths,
        }
        variables |= self._of_needs(self.lane.own_builds, self.lane.needs, place)
        if self.files:
            variables["LANE_FILES"] = file_lists.variable(self.files)
        return variables


def login_secrets(file: IO[bytes]) -> list[str]:
    """List the secrets in one of `login_places` as the attempt left it, perhaps with a refreshed token."""
    return list(document_secrets(file.read(_LONGEST_LOGIN_BYTES)))


def mounted_secrets(file: Path) -> list[str]:
    """List the secrets in a file that Compose mounts as one. A stock password is none."""
    with suppress(OSError):
        # A pipe would block.
        if file.is_file():
            with file.open("rb") as content:
                return configured_secrets((("SECRET", each) for each in login_secrets(content)), words=True)
    return []


def folder_secrets(file: IO[bytes]) -> list[str]:
    """List the secrets in a file within one of `login_places`."""
    content = file.read(_LONGEST_LOGIN_BYTES)
    return list(document_secrets(content)) if may_be_login(content) else []


def archived_secrets(archive: IO[bytes]) -> list[str]:
    """List the secrets in a tar archive of one of `login_places`, which is a file or a folder."""
    secrets = []
    try:
        with tarfile.open(fileobj=archive) as tar:
            for number, member in enumerate(tar):
                if member.isfile() and (file := tar.extractfile(member)):
                    secrets += folder_secrets(file) if number else login_secrets(file)
    except tarfile.TarError as error:
        raise SetupError(f"the archive of a login is damaged: {error}") from error
    return secrets


def _expand(env: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    def value_of(match: re.Match[str]) -> str:
        if match[1] not in variables:
            raise SetupError(
                f"env uses {match[0]}, which this lane does not have{suggestion(match[1], variables)}"
            )
        return variables[match[1]]

    return {name: REFERENCE.sub(value_of, value) for name, value in env.items()}
