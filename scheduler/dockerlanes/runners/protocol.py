"""What the lifecycle asks of a runner, and the values that pass between them."""

from dataclasses import dataclass
from typing import Protocol

from dockerlanes.store.record import STOPPED
from dockerlanes.store.results import PASSING, Outcome


@dataclass(frozen=True)
class Exit:
    status: int
    out_of_memory: bool = False


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    status: int = 0
    reason: str | None = None
    # It timed out because it printed nothing.
    silent: bool = False
    # The lane had no part in it, as with an evicted pod, so it is tried again whatever its `retries`.
    blameless: bool = False

    @property
    def passed(self) -> bool:
        return self.outcome in PASSING


PASSED = Verdict("passed")


def error(reason: object, *, blameless: bool = False) -> Verdict:
    return Verdict("error", 1, str(reason), blameless=blameless)


def cancelled(reason: str) -> Verdict:
    return Verdict("cancelled", STOPPED, reason)


class Process(Protocol):
    async def wait(self) -> Exit:
        """Returns once it has ended and its output is in the log. It may be cancelled and called again."""

    async def stop(self, *, force: bool) -> None:
        """Sends TERM, or with `force` KILL."""


class Workload(Process, Protocol):
    """A lane's `run`. A runner is an async context manager that yields one, and on exit collects its
    artifacts and removes all that it made, however far `start` got."""

    async def start(self) -> None:
        """Sets up, and returns once the command runs. It calls `attempt.begin()` before its first effect."""
