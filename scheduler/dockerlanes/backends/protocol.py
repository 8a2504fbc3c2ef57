"""What execution and a runner ask of each other, and the values that pass between them."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from dockerlanes.model.results import PASSING, Outcome, Task
from dockerlanes.secrets.masking.log import MaskedLog
from dockerlanes.store.record import STOPPED
from dockerlanes.util.errors import DockerlanesError, SetupError


class NotStartedError(Exception):
    """The run halted while the attempt waited, so it does not start."""


class BlamelessError(SetupError):
    """A failure that the lane had no part in, such as an evicted pod."""


@dataclass(frozen=True)
class Exit:
    status: int
    out_of_memory: bool = False
    # How long it ran, where that is known apart from when we noticed its end.
    seconds: float | None = None


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    status: int = 0
    reason: str | None = None
    # It timed out because it printed nothing.
    silent: bool = False
    # It is tried again whatever its `retries`.
    blameless: bool = False

    @property
    def passed(self) -> bool:
        return self.outcome in PASSING


PASSED = Verdict("passed")


def error(reason: object) -> Verdict:
    return Verdict("error", 1, str(reason), blameless=isinstance(reason, BlamelessError))


def cancelled(reason: str) -> Verdict:
    return Verdict("cancelled", STOPPED, reason)


@dataclass(frozen=True)
class AttemptOutput:
    """What a runner found once the command had ended. The files are in the spec's inboxes."""

    problem: DockerlanesError | OSError | None = None
    # A problem that spoils a pass, but may be only a consequence of a failure.
    problem_if_passed: DockerlanesError | None = None


@dataclass(frozen=True)
class Teardown:
    """What to do with a job's containers: whether they stay, and how much of their logs is wanted."""

    keep: bool = False
    logs: Literal["none", "tail", "all"] = "none"


class AttemptControl(Protocol):
    """The live side of an attempt: all that a runner may do to it."""

    output: MaskedLog

    def begin(self) -> int:
        """Start the attempt's clock, unless it runs already, and return its slot."""

    def spend_on(self, task: Task) -> None:
        """Count the time from now on towards this task."""

    def waiting(self, reason: str) -> AbstractContextManager[None]:
        """Stop the attempt's clock, and show the reason unless it is empty."""

    def release_pools_while(self, reason: str) -> AbstractAsyncContextManager[None]:
        """Wait without holding any pool."""

    def add_secrets(self, secrets: list[str]) -> None:
        """Mask secrets that came about during the attempt, also in what its log already holds."""

    def spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run a task until the runner is about to close. An error that it raises ends the attempt."""


class Process(Protocol):
    async def wait(self) -> Exit:
        """Wait until it has ended and its output is in the log. This may be cancelled and called again."""

    async def stop(self, *, force: bool) -> None:
        """Send TERM, or with `force` KILL."""


class Runner(Process, Protocol):
    """Runs the `run` command of one attempt. `collect` and `close` are called however far `start` got."""

    async def start(self) -> dict[str, str]:
        """Set up and start the command. Return LANE_SERVICE_*. Call `begin` before the first effect."""

    async def check_services(self) -> None:
        """Raise if a service has died, even in the very moment in which the command ended."""

    async def collect(self) -> AttemptOutput:
        """Fetch the files that the command wrote."""

    async def close(self, teardown: Teardown) -> str | None:
        """Remove all that the runner made. If it is to be kept, return the commands that lead into it."""
