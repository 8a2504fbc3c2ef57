"""Tells when a service is ready."""

import re
from pathlib import Path

import anyio

from dockerlanes.durations import format_duration
from dockerlanes.engine.client import Json
from dockerlanes.engine.containers import Container
from dockerlanes.errors import SetupError
from dockerlanes.registry.lanes import Ready

PROBE = "/.dockerlanes-probe"
_PAUSE_SECONDS = 0.02
_LOG_WINDOW_BYTES = 1 << 14


def probe_for(architecture: str) -> Path:
    """A static program that waits for a port or a URL, so that the image needs no tools of its own."""
    probe = Path(__file__).with_name("probes") / architecture
    if not probe.is_file():
        raise SetupError(f"`port` and `http` cannot probe an image for {architecture}; use `run` or `log`")
    return probe


def check_command(ready: Ready, image_config: Json) -> list[str] | None:
    """The command that exits 0 once the service is ready: its own, or else the image's health check."""
    if ready.run:
        return ["sh", "-c", ready.run] if isinstance(ready.run, str) else list(ready.run)
    kind, *words = (image_config.get("Healthcheck") or {}).get("Test") or ["NONE"]
    shell = image_config.get("Shell") or ["/bin/sh", "-c"]
    return {"CMD": words, "CMD-SHELL": [*shell, *words]}.get(kind)


def probe_command(probe: str, address: str, target: tuple[int, str | None]) -> list[str]:
    port, path = target
    return [probe, address, str(port), *filter(None, [path])]


class LogWatch:
    """Looks for a pattern in output that comes in chunks, from any thread."""

    def __init__(self, pattern: str | None) -> None:
        self.seen = pattern is None
        self._pattern = re.compile(pattern or "", re.MULTILINE)
        self._window = b""

    def feed(self, chunk: bytes) -> None:
        if not self.seen:
            window = self._window + chunk
            self.seen = bool(self._pattern.search(window.decode(errors="replace").replace("\r\n", "\n")))
            self._window = window[-_LOG_WINDOW_BYTES:]

    async def wait(self) -> None:
        while not self.seen:
            await anyio.sleep(_PAUSE_SECONDS)


class Check:
    """Repeats a command in a container until it exits 0. The engine's own checks would first wait 30 s."""

    def __init__(self) -> None:
        self._said = b""

    def verdict(self, timeout: float) -> str:
        """For a service that was not ready in time, with the check's last words."""
        words = self._said.decode(errors="replace").strip().splitlines()[-1:]
        return ": ".join([f"was not ready within {format_duration(timeout)}", *words])

    async def wait(self, container: Container, command: list[str]) -> None:
        while await container.execute(command, self.hear):
            await anyio.sleep(_PAUSE_SECONDS)

    def hear(self, chunk: bytes) -> None:
        self._said = (self._said + chunk)[-_LOG_WINDOW_BYTES:]
