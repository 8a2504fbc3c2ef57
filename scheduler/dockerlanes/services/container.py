"""What the supervisor asks of a service's container. Each backend implements it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

Sink = Callable[[bytes], None]


@dataclass(frozen=True)
class ServiceExit:
    """A container's exit, or the kill of one of its processes for lack of memory."""

    # None where the backend did not report it.
    status: int | None = None
    out_of_memory: bool = False
    # The lane asked for it, as with `docker stop`.
    requested: bool = False
    start_error: str | None = None

    def describe(self, when: str) -> str:
        if self.start_error:
            return f"could not start: {self.start_error}"
        if self.out_of_memory:
            return f"was killed for lack of memory {when}"
        return f"exited {when}" if self.status is None else f"exited with {self.status} {when}"


class ServiceContainer(Protocol):
    """A `DockerlanesError` or `OSError` that a method raises becomes the service's failure."""

    async def image_config(self) -> Mapping[str, Any]:
        """Return the `Config` of its image, which may have a health check."""

    async def start(self, on_output: Sink) -> None:
        """Start it, and copy its output to its log and to `on_output`."""

    async def wait(self) -> ServiceExit: ...

    async def probe_command(self, target: tuple[int, str | None]) -> list[str]:
        """Return the command that probes a port, or a path on it."""

    async def run_check(self, command: list[str], on_output: Sink) -> bool:
        """Run a readiness command once, and tell whether it exited 0."""

    async def log_tail(self) -> str:
        """Return the end of its log so far, masked."""
