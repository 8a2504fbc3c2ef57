"""One attempt of one lane, as its runner sees it."""

import re
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Protocol

from dockerlanes.credentials.forms import document_secrets
from dockerlanes.errors import SetupError
from dockerlanes.registry.lanes import Lane, Service
from dockerlanes.registry.problems import suggestion
from dockerlanes.registry.variables import REFERENCE, fixed_variables, matrix_variables
from dockerlanes.runners.activity import Activity
from dockerlanes.runners.context import RunContext
from dockerlanes.runners.protocol import Verdict
from dockerlanes.store.claims import LANE_LABEL
from dockerlanes.store.events import AttemptStarted, LaneWaiting
from dockerlanes.store.logs import Output
from dockerlanes.store.results import Usage, now

_LONGEST_LOGIN_BYTES = 1024 * 1024


class WithdrawnError(Exception):
    """The run halted while the attempt waited, so it does not start."""


class Seat(Protocol):
    """The lane's place in the run's pools."""

    def take_slot(self) -> int: ...

    def vacated(self) -> AbstractAsyncContextManager[None]:
        """Gives the pools back for a while. Raises WithdrawnError if the run halts meanwhile."""


class Attempt(Activity):
    def __init__(
        self, run: RunContext, lane: Lane, number: int, seat: Seat, output: Output, files: list[str]
    ) -> None:
        super().__init__(run, output)
        self.lane = lane
        self.number = number
        self.labels[LANE_LABEL] = lane.name
        self.slot: int | None = None
        self.started_at = now()
        # The credentials of its providers, and what `prepare` handed on.
        self.credentials: dict[str, str] = {}
        self.prepared: dict[str, str] = {}
        # LANE_SERVICE_<NAME>_<PORT>, once the services run.
        self.addresses: dict[str, str] | None = None
        # How `run` ended. It is known by the time that the runner closes.
        self.verdict: Verdict | None = None
        self.usage: Usage | None = None
        self._seat = seat
        self._files = files
        self._began = 0.0
        self._secrets_at_start = len(run.masker)

    @cached_property
    def folder(self) -> Path:
        """Where its artifacts and its services' logs end up."""
        return self.run.folder / "lanes" / self.lane.name / f"attempt-{self.number}"

    @cached_property
    def inbox(self) -> Path:
        """Where a runner puts what it collects. Nothing reaches `folder` before it is masked."""
        return self.run.claim.folder / f"{self.serial}-collected"

    @property
    def begun(self) -> bool:
        return self.slot is not None

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def timeout(self) -> float:
        return self.lane.timeout or self.run.options.lane_timeout

    @property
    def kept(self) -> bool:
        """Its containers stay for inspection."""
        verdict = self.aborted or self.verdict
        return self.run.options.keep and bool(
            verdict and not verdict.passed and verdict.outcome != "cancelled"
        )

    @cached_property
    def home_files(self) -> dict[str, Path]:
        return self.run.access.home_files(self.lane.providers)

    @property
    def login_places(self) -> list[str]:
        """Where its providers' files belong in a home, also absent ones: the lane may log in and write them."""
        providers = self.run.registry.providers
        return [
            path.removeprefix("~/") for name in self.lane.providers for path in providers[name].home_files
        ]

    @property
    def has_home(self) -> bool:
        return bool(self.lane.state or self.login_places)

    @property
    def home_template(self) -> Path | None:
        home = self.run.registry.states[self.lane.state].home if self.lane.state else None
        return self.run.registry.root / home if home else None

    def begin(self, *, even_if_halted: bool = False) -> None:
        """Called after every wait: until the first call the lane counts as not run."""
        if self.begun:
            return
        if self.run.halted.reason and not even_if_halted:
            raise WithdrawnError
        self.slot, self.started_at, self._began = self._seat.take_slot(), now(), time.monotonic()
        image = self.run.images.get(self.lane.image or "")
        self.output.mark()
        if self.number > 1:
            self.output.note(f"attempt {self.number}")
        self.run.emit(
            AttemptStarted(lane=self.lane.name, attempt=self.number, image=image.id if image else None)
        )

    @contextmanager
    def waiting(self, reason: str) -> Iterator[None]:
        """Time that does not count as the lane's own. The status shows the reason, unless it is empty."""
        self.run.emit(LaneWaiting(lane=self.lane.name, reason=self.run.masker.text(reason) or None))
        since = time.monotonic()
        try:
            yield
        finally:
            if self.begun:
                self._began += time.monotonic() - max(since, self._began)
            self.run.emit(LaneWaiting(lane=self.lane.name))

    @asynccontextmanager
    async def aside(self, reason: str) -> AsyncIterator[None]:
        """Waits without holding any pool."""
        with self.waiting(reason):
            async with self._seat.vacated():
                yield

    def conceal(self, secrets: list[str]) -> None:
        """Masks secrets that came about during the attempt, also in what its log already holds."""
        self.run.masker.add_all(secrets)
        # Another lane may have added the same secret after this one printed it.
        if secrets and len(self.run.masker) > self._secrets_at_start:
            self.output.mask_again()

    def conceal_login(self, file: IO[bytes]) -> None:
        """Takes one of `login_places` as the attempt left it, perhaps with a refreshed token."""
        self.conceal(list(document_secrets(file.read(_LONGEST_LOGIN_BYTES))))

    def environment(
        self, local: Mapping[str, str], package_path: Callable[[str], str] | None = None
    ) -> dict[str, str]:
        """The lane's own variables. `local` holds those that depend on where it runs."""
        lane = self.lane
        ours = self._variables(package_path) | dict(local) | (self.addresses or {})
        declared = (self.run.registry.states[lane.state].env if lane.state else {}) | lane.env
        if self.addresses is None:
            declared = {name: value for name, value in declared.items() if "${LANE_SERVICE_" not in value}
        return (
            self.run.access.passed_on(lane)
            | self.credentials
            | ours
            | _expand(declared, ours)
            | self.prepared
        )

    def service_environment(self, service: Service) -> dict[str, str]:
        available = self.run.access.environ | self.credentials
        ours = self._variables(None)
        matrix = matrix_variables(self.lane.row)
        return {name: available[name] for name in service.secrets} | matrix | _expand(service.env, ours)

    def _variables(self, package_path: Callable[[str], str] | None) -> dict[str, str]:
        lane = self.lane
        variables = {
            "LANE_RUN_ID": self.run.run_id,
            "LANE_ATTEMPT": str(self.number),
            "LANE_SLOT": str(self.slot),
            **fixed_variables(lane),
        }
        if uses := self.run.registry.uses(lane):
            variables |= self.run.build_variables(uses, package_path)
        if self._files:
            variables["LANE_FILES"] = "\n".join(self._files)
        return variables


def _expand(env: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    def value_of(match: re.Match[str]) -> str:
        if match[1] not in variables:
            raise SetupError(
                f"env uses {match[0]}, which this lane does not have{suggestion(match[1], variables)}"
            )
        return variables[match[1]]

    return {name: REFERENCE.sub(value_of, value) for name, value in env.items()}
