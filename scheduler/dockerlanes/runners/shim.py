"""Makes what host commands start with `docker` belong to their build or attempt."""

import os
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

from dockerlanes.errors import EngineError
from dockerlanes.runners.activity import Activity
from dockerlanes.store.claims import Claim

_FOLDER = str(Path(__file__).with_name("bin"))


@cache
def _real_docker(path: str) -> str | None:
    # Inside another scheduler's lane its shim is on PATH, and would call ours back.
    folders = [folder for folder in path.split(os.pathsep) if not folder.endswith("/dockerlanes/runners/bin")]
    return shutil.which("docker", path=os.pathsep.join(folders))


def _used(activity: Activity) -> str:
    return f"{activity.run.claim.docker_mark}-{activity.serial}"


def with_shim(activity: Activity, env: dict[str, str]) -> dict[str, str]:
    env["COMPOSE_PROJECT_NAME"] = activity.key
    path = env.get("PATH", os.defpath)
    if docker := _real_docker(path):
        env["PATH"] = f"{_FOLDER}{os.pathsep}{path}"
        env["DOCKERLANES_SHIM_DOCKER"] = docker
        env["DOCKERLANES_SHIM_USED"] = _used(activity)
        env["DOCKERLANES_SHIM_LABELS"] = "\n".join(f"{key}={value}" for key, value in activity.labels.items())
    return env


def may_have_used_docker(claim: Claim) -> bool:
    return any(claim.folder.glob(f"{claim.docker_mark.name}*"))


async def sweep(activity: Activity) -> None:
    """What cannot be removed now is tried again, and reported, when the run ends."""
    if os.access(_used(activity), os.F_OK):
        with suppress(EngineError):
            await (await activity.run.dock()).clear(activity)
