"""Maps paths in a lane's container to the places, on this machine or in a volume, that its mounts show."""

import os
import posixpath
from collections.abc import Callable, Iterable
from pathlib import Path

from dockerlanes.registry.lanes import ContainerOptions, Mount

WORKSPACE = "/workspace"
LANE_FOLDER = "/lane"


def workdir(options: ContainerOptions) -> str | None:
    """Return a container's working folder, or None if that is left to its image."""
    if options.workdir:
        return posixpath.normpath(posixpath.join(WORKSPACE, options.workdir))
    return WORKSPACE if options.copy_paths else None


def is_within(path: str, folder: str) -> bool:
    """Tell whether an absolute path is the folder or lies in it."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def mount_around(path: str, targets: Iterable[str]) -> str | None:
    """Return the target of the innermost mount that holds a path."""
    return max((target for target in targets if is_within(path, target)), default=None)


def mount_source(root: Path | str, mount: Mount, real: Callable[[str], str] = os.path.realpath) -> str:
    """Name what a mount shows: a real path of this machine, or `volume NAME`."""
    if not mount.is_path:
        return f"volume {mount.source}"
    return real(posixpath.join(root, posixpath.expanduser(mount.source)))
