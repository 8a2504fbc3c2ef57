"""Starts a pod's service from a snapshot, which this machine's engine has made.

No file can be put into a container before it starts. So the service's command is a small static program, which
restores its files and then becomes the service.
"""

import os
from pathlib import Path

from dockerlanes.backends.container_files import Packer
from dockerlanes.backends.snapshot import Snapshot
from dockerlanes.services import readiness
from dockerlanes.util.errors import SetupError

FOLDER = "/.dockerlanes-snapshot"
_PROGRAM, _REMOVALS, _ARCHIVE = (f"{FOLDER}/{name}" for name in ("restore", "removals", "archive"))


def command(snapshot: Snapshot, service: str) -> list[str]:
    return [_PROGRAM, _REMOVALS, _ARCHIVE, *snapshot.manifest.containers[service].command]


def hostname(snapshot: Snapshot) -> str | None:
    """Return the name that the services had, which were one host then too."""
    return next((each.hostname for each in snapshot.manifest.containers.values()), None)


def add_files(packer: Packer, snapshot: Snapshot, service: str, architecture: str) -> None:
    program = Path(readiness.__file__).with_name("probes") / f"restore-{architecture}"
    if not program.is_file():
        raise SetupError(f"a snapshot cannot be restored on a node for {architecture}")
    saved = snapshot.manifest.containers[service]
    removals = [*saved.deleted, *(f"{volume.rstrip('/')}/" for volume in saved.volumes)]
    packer.add_path(str(program), _PROGRAM, 0o755)
    packer.add_bytes(b"".join(os.fsencode(f"{path}\0") for path in removals), _REMOVALS, 0o644)
    packer.add_path(str(snapshot.folder / saved.archive), _ARCHIVE)
