"""Records what host commands created in Docker without our labels, in the run lock's folder.

They are files, so that the watchdog can read them.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from dockerlanes.secrets.masking.log import MaskedLog
from dockerlanes.store.run_lock import JOB_LABEL, RunLock

if TYPE_CHECKING:
    from dockerlanes.clients.docker.client import Engine

# projects: Compose projects that a script named itself, and that had nothing in the engine before.
# volumes: anonymous volumes of containers that a script removed.
# owners: runs of dockerlanes inside the job, which label what they create as their own.
# images: empty; the job may have named an image after its Compose project.
Kind = Literal["projects", "volumes", "owners", "images"]


@dataclass(frozen=True)
class ProxiedJob:
    """The build or attempt whose commands use the proxy."""

    run_lock: RunLock
    serial: int
    labels: Mapping[str, str]
    # The run's own, by which `docker` finds the engine.
    variables: Mapping[str, str]
    engine: Callable[[], Awaitable["Engine"]]
    # Given where the logs of its containers are wanted.
    open_log: Callable[[Path], MaskedLog] | None = None
    # Given where the secrets among its containers' variables are to be masked. Any thread may call it.
    add_secrets: Callable[[list[str]], None] | None = None
    # Its containers may run on when the proxy is gone, so they keep the engine's own socket.
    may_outlive: bool = False
    # It is a lane with `compose`, and so has volumes of its own in place of another project's.
    has_stack: bool = False

    @property
    def key(self) -> str:
        return self.labels[JOB_LABEL]


def may_have_used_docker(run_lock: RunLock) -> bool:
    return any(run_lock.folder.glob(f"{run_lock.docker_marker.name}*"))


def _read(record: Path) -> set[str]:
    try:
        return set(record.read_text(errors="replace").split())
    except FileNotFoundError:
        return set()


def of_run(run_lock: RunLock, kind: Kind) -> dict[str, Path]:
    """Return the names that any of the run's jobs noted, each with the file that holds it."""
    records = run_lock.folder.glob(f"{run_lock.docker_marker.name}-*.{kind}")
    return {name: record for record in records for name in _read(record)}


class Notes:
    """The notes of one build or attempt."""

    def __init__(self, run_lock: RunLock, serial: int) -> None:
        self._prefix = f"{run_lock.docker_marker}-{serial}"

    def mark_used(self) -> None:
        Path(self._prefix).touch()

    def add(self, kind: Kind, names: Iterable[str] = ()) -> None:
        with self._record(kind).open("a") as file:
            file.writelines(f"{name}\n" for name in names)

    def has(self, kind: Kind) -> bool:
        return self._record(kind).exists()

    def read(self, kind: Kind) -> set[str]:
        return _read(self._record(kind))

    def forget(self, kind: Kind) -> None:
        self._record(kind).unlink(missing_ok=True)

    def _record(self, kind: Kind) -> Path:
        return Path(f"{self._prefix}.{kind}")
