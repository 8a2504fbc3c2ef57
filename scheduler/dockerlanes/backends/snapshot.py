"""A snapshot: the saved files of a lane's services, from which each attempt starts its own copy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from dockerlanes.model.results import StoredModel

MANIFEST = "snapshot.json"
# An archive in GNU tar's format, to unpack at a container's root.
_Archive = Annotated[str, Field(pattern=r"^[0-9]+\.tar$")]


class SavedContainer(StoredModel):
    # Its volumes, and what it added or changed among its own files.
    archive: _Archive
    # Where its volumes are mounted. They start empty, and not with the image's files.
    volumes: list[str]
    # What it removed of the image's files.
    deleted: list[str]
    # Some servers, such as RabbitMQ, find their data by it.
    hostname: str
    # The entrypoint with its arguments, which a pod's spec has to spell out.
    command: list[str]


class Manifest(StoredModel):
    version: Literal[1] = 1
    # By service, and for a Compose file by service and replica, as in `db/1`.
    containers: dict[str, SavedContainer]
    # A Compose file's named volumes.
    volumes: dict[str, _Archive] = Field(default_factory=dict)
    # The services that ran to their end.
    one_shots: list[str] = Field(default_factory=list)


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    manifest: Manifest
    # Of its inputs. Empty where it serves only the run that made it.
    fingerprint: str
    has_secrets: bool
