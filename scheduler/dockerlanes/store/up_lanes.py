"""The record of a lane that `up` left running. While it exists, the run that made it does not count as dead."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from dockerlanes.store.layout import Store, write_atomically
from dockerlanes.store.run_lock import RunLock, run_locks

_PRIVATE = "up-variables.json"


@dataclass(frozen=True)
class UpRecord:
    """The part that lies in the store, and so holds no variable."""

    # A lane, or a split.
    lane: str
    # In seconds since the epoch.
    since: float
    # Names its network and its Compose project.
    key: str
    # The service of each container that must stay running, by the container's name.
    containers: dict[str, str]
    # The parts of its fingerprint.
    inputs: dict[str, str]
    # The ports and names that its Compose files fix.
    fixed: list[str]
    slot: int = 0

    @property
    def started_at(self) -> datetime:
        return datetime.fromtimestamp(self.since, UTC)

    def __str__(self) -> str:
        services = ", ".join(dict.fromkeys(self.containers.values())) or "no services"
        return f"{self.lane} ({services}), since {self.started_at.astimezone():%Y-%m-%d %H:%M}"


@dataclass(frozen=True)
class UpVariables:
    """The part that lies in the run's private folder."""

    # What `up` prints, and the names of what it does not.
    shown: dict[str, str]
    hidden: list[str]
    # For attached attempts: our own variables that stay as they were, and those from `prepare` and Compose.
    carried: dict[str, str]
    prepared: dict[str, str]
    secrets: list[str]
    # The HostConfig keys that put a container with the services, and their host names.
    network: dict[str, Any]
    hosts: list[str]


@dataclass(frozen=True)
class UpLane:
    run_lock: RunLock
    record: UpRecord
    # None once the temporary folder is gone, as after a restart of the machine.
    variables: UpVariables | None


def write_up(run_lock: RunLock, record: UpRecord, variables: UpVariables) -> None:
    write_atomically(run_lock.private_folder() / _PRIVATE, json.dumps(asdict(variables)))
    write_atomically(run_lock.up_record, json.dumps(asdict(record)))


def up_lanes(store: Store) -> dict[str, UpLane]:
    """Return the lanes of this checkout that are up, by name."""
    found = {}
    for run_lock in run_locks(store):
        if record := _read(run_lock.up_record, UpRecord):
            found[record.lane] = UpLane(run_lock, record, _read(run_lock.private / _PRIVATE, UpVariables))
    return dict(sorted(found.items()))


def _read(file: Path, kind: type) -> Any:
    with suppress(OSError, ValueError, TypeError):
        return kind(**json.loads(file.read_bytes()))
    return None
