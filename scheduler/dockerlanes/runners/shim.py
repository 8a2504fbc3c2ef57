"""Makes what host commands start with `docker` belong to their build or attempt. The script is bin/docker."""

import os
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from dockerlanes.errors import EngineError
from dockerlanes.runners.activity import Activity
from dockerlanes.store.claims import Claim

_SCRIPTS = Path(__file__).with_name("bin")
_LINK = "dockerlanes-shim-"
_ENGINE_VARIABLES = (
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_TLS_VERIFY",
    "DOCKER_CERT_PATH",
    "DOCKER_CONFIG",
    "HOME",
)


@cache
def _real(program: str, path: str) -> str:
    # Inside another scheduler's lane its shim is on PATH, and would label our lanes' containers as its own.
    folders = [folder for folder in path.split(os.pathsep) if _LINK not in folder]
    return shutil.which(program, path=os.pathsep.join(folders)) or ""


def _used(activity: Activity) -> str:
    """Exists once the job may have created something. Beside it, `.projects` lists its Compose projects."""
    return f"{activity.run.claim.docker_mark}-{activity.serial}"


def with_shim(activity: Activity, env: dict[str, str]) -> dict[str, str]:
    """The script finds its settings by its own path, since tools such as tox pass on little more than PATH."""
    env["COMPOSE_PROJECT_NAME"] = activity.key
    path = env.get("PATH", os.defpath)
    if not (docker := _real("docker", path)):
        return env
    standalone = _real("docker-compose", path)
    # `prepare` can hand on another PATH, with other programs on it.
    link = f"{activity.run.claim.private_folder()}/{_LINK}{activity.serial}-{hash((docker, standalone)) % 2**32:x}"
    with suppress(FileExistsError):
        os.symlink(_SCRIPTS, link)  # noqa: PTH211 (this runs before every host command)
        settings = {
            "docker": [docker],
            "standalone": [standalone],
            "used": [_used(activity)],
            "own_project": [activity.key],
            "labels": [f"--label={key}={value}" for key, value in activity.labels.items()],
            "our_engine": [f"{name}={os.environ.get(name, '')}" for name in _ENGINE_VARIABLES],
        }
        lines = "".join(f"shim_{name}=({shlex.join(words)})\n" for name, words in settings.items())
        Path(f"{link}.settings").write_bytes(os.fsencode(lines))
    # Scripts choose between the two Composes by whether `docker-compose` is found.
    env["PATH"] = os.pathsep.join([link, *([f"{link}/standalone"] if standalone else []), path])
    return env


def may_have_used_docker(claim: Claim) -> bool:
    return any(claim.folder.glob(f"{claim.docker_mark.name}*"))


def used_compose(activity: Activity) -> bool:
    return os.access(f"{_used(activity)}.projects", os.F_OK)


def stopped_something(activity: Activity) -> bool:
    return os.access(f"{_used(activity)}.stops", os.F_OK)


def _read_projects(record: Path) -> set[str]:
    try:
        return set(record.read_text(errors="replace").split())
    except FileNotFoundError:
        return set()


def adopted_projects(activity: Activity) -> set[str]:
    """The Compose projects that its scripts named themselves, and that had nothing in the engine before."""
    return _read_projects(Path(f"{_used(activity)}.projects"))


def adoptions(claim: Claim) -> dict[str, Path]:
    """The adopted projects of all the run's jobs, each with the file that records it."""
    records = claim.folder.glob(f"{claim.docker_mark.name}-*.projects")
    return {project: record for record in records for project in _read_projects(record)}


def forget_projects(activity: Activity) -> None:
    """Once they are gone, their names are anyone's again."""
    with suppress(FileNotFoundError):
        os.truncate(f"{_used(activity)}.projects", 0)


async def sweep(activity: Activity, folders: Sequence[Path]) -> None:
    """What cannot be removed now is tried again, and reported, when the run ends."""
    if os.access(_used(activity), os.F_OK):
        with suppress(EngineError):
            await (await activity.run.dock()).clear(activity)
        await take_back(activity, folders)


async def take_back(activity: Activity, folders: Sequence[Path]) -> None:
    """Makes ours what the job's containers wrote into these folders."""
    if os.access(_used(activity), os.F_OK):
        from dockerlanes.runners.reclaim import reclaim

        with suppress(EngineError):
            await reclaim((await activity.run.dock()).engine, folders, activity.labels)
