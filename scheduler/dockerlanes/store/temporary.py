"""The places where a run may keep its private folder."""

import os
import shutil
import tempfile
from pathlib import Path

from dockerlanes.store.layout import Store


def snap_folder(path: str | None = None) -> Path | None:
    """If the `docker` on this PATH is a snap, which has a /tmp of its own, return a folder that it can see."""
    docker = shutil.which("docker", path=path) or ""
    return Path("~/snap/docker/common").expanduser() if docker.startswith("/snap/") else None


def temporary_folders(store: Store) -> list[Path]:
    """List TMPDIR, and then what engines share instead: CI's own temporary folder, and one in the home.

    These others are never in the checkout or the store, from where CI uploads.
    """
    gitlab, github = os.environ.get("CI_PROJECT_DIR"), os.environ.get("GITHUB_WORKSPACE")
    home = os.path.expanduser("~/.local/state/dockerlanes")  # noqa: PTH111 (there may be no home)
    named = (snap_folder(), gitlab and f"{gitlab}.tmp", os.environ.get("RUNNER_TEMP"), home)
    uploaded = [Path(each).resolve() for each in (store.root, store.folder, gitlab, github) if each]
    others = [Path(each).resolve() for each in named if each and Path(each).is_absolute()]
    return [
        Path(tempfile.gettempdir()),
        *(each for each in others if not any(map(each.is_relative_to, uploaded))),
    ]
