"""What a running attempt writes down, so that another process can finish it if the scheduler is killed.

The store learns only that there is an attempt. Variables and secrets go to the run's private folder.
"""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from dockerlanes.backends import container_files
from dockerlanes.backends.container_platform import runs_in_pod
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.secrets.masking.masker import Masker
from dockerlanes.store.layout import write_atomically
from dockerlanes.store.run_lock import RunLock

SECRETS = "secrets.json"
SUFFIX = ".attempt"


@dataclass(frozen=True)
class Unfinished:
    serial: int
    lane: str
    folder: str
    # In seconds since the epoch.
    began: float
    # Where a container lane has its artifacts and its home.
    container_folder: str | None
    workdir: str
    artifacts: list[str]
    login_places: list[str]
    # Its artifacts cannot be masked without the file of secrets.
    has_secrets: bool
    cleanup_due: bool
    # `prepare` had not ended, so it is not known which of the values that it handed on are secret.
    preparing: bool
    max_log_size: int
    in_pod: bool = False


@dataclass(frozen=True)
class Cleanup:
    command: str | list[str]
    inherited: dict[str, str]
    variables: dict[str, str]
    labels: dict[str, str]
    timeout: float
    has_stack: bool


def cleanup_file(run_lock: RunLock, serial: int) -> Path:
    return run_lock.private / f"{serial}.cleanup"


@cache
def _save_secrets(run_lock: RunLock, masker: Masker, _count: int) -> None:
    """Write the secrets. It is cached, so that the file is written again only when there are more."""
    write_atomically(run_lock.private_folder() / SECRETS, json.dumps(masker.values()))


class AttemptRecord:
    def __init__(self, spec: AttemptSpec, elapsed: Callable[[], float]) -> None:
        self._spec = spec
        self._elapsed = elapsed
        self._file = spec.run.run_lock.folder / f"{spec.serial}{SUFFIX}"
        self._variables: dict[str, str] = {}
        self._saved: Unfinished | None = None
        self._cleaned = False

    def save(self, variables: Mapping[str, str]) -> None:
        """Record that a command or a container starts, with the variables that `cleanup` gets."""
        spec, lane, run = self._spec, self._spec.lane, self._spec.run
        if count := len(run.masker):
            _save_secrets(run.run_lock, run.masker, count)
        due = bool(lane.cleanup) and not self._cleaned
        if lane.cleanup and due:
            self._variables |= variables
            command = lane.cleanup if isinstance(lane.cleanup, str) else list(lane.cleanup)
            cleanup = Cleanup(
                command,
                spec.inherited,
                self._variables,
                spec.labels,
                run.options.cleanup_timeout,
                bool(lane.compose),
            )
            run.run_lock.private_folder()
            write_atomically(cleanup_file(run.run_lock, spec.serial), json.dumps(vars(cleanup)))
        in_docker = lane.image and not runs_in_pod(lane, run.options)
        record = Unfinished(
            serial=spec.serial,
            lane=lane.name,
            folder=str(spec.folder),
            began=self._saved.began if self._saved else time.time() - self._elapsed(),
            container_folder=container_files.lane_folder(lane) if in_docker else None,
            workdir=lane.workdir or ".",
            artifacts=list(lane.artifacts),
            login_places=spec.login_places,
            has_secrets=bool(count),
            cleanup_due=due,
            preparing="LANE_ENV" in variables,
            max_log_size=run.options.max_log_size,
            in_pod=runs_in_pod(lane, run.options),
        )
        if not self._saved:
            # Nothing has started yet, so a file that is cut short loses nothing.
            self._file.write_text(json.dumps(vars(record)))
        elif record != self._saved:
            write_atomically(self._file, json.dumps(vars(record)))
        self._saved = record

    def cleaned(self) -> None:
        """Note that `cleanup` has ended, and must not run again."""
        self._cleaned = True
        self.save({})
        cleanup_file(self._spec.run.run_lock, self._spec.serial).unlink(missing_ok=True)

    def close(self) -> None:
        if self._saved:
            self._file.unlink(missing_ok=True)
