"""The checks of `doctor`. They only look, and change nothing."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from dockerlanes.credentials.access import Access
from dockerlanes.engine import sweep
from dockerlanes.engine.client import Engine
from dockerlanes.errors import DockerlanesError
from dockerlanes.onboarding.findings import Finding
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.registry.settings import Options
from dockerlanes.runners import owned
from dockerlanes.store.claims import claims
from dockerlanes.store.layout import Store
from dockerlanes.text import counted, size, some

_PATIENCE_SECONDS = 15.0
_LEAST_FREE = 256 * 1024**2
_AMPLE_FREE = 5 * 1024**3
_NAMED = 5


def check_programs(registry: Registry | None, *, docker_needed: bool) -> Iterator[Finding]:
    lanes = list(registry.lanes.values()) if registry else []
    if not shutil.which("bash"):
        yield Finding(
            "bash", "problem", "not on PATH", "Install bash: host commands and builds run under it."
        )
    if not shutil.which("docker"):
        remedy = "Install Docker's command line: builds, pulls and Compose go through it."
        yield Finding.lack("docker", "not on PATH", remedy, needed=docker_needed)
        return
    if version := _docker_says("buildx", "version"):
        yield Finding("builder", "ok", f"BuildKit, through buildx {' '.join(version.split()[1:2])}")
    else:
        detail = "no buildx, so builds use the slower legacy builder, which lacks RUN --mount and heredocs"
        yield Finding("builder", "warning", detail, "Install the buildx plugin (docker-buildx-plugin).")
    users = [lane for lane in lanes if lane.compose]
    if version := _docker_says("compose", "version", "--short"):
        yield Finding("compose", "ok", f"Docker Compose {version}")
    elif users:
        detail = f"`docker compose` does not run, and is needed by {_names(users)}"
        remedy = "Install the Compose plugin (docker-compose-plugin)."
        yield Finding.lack("compose", detail, remedy, needed=not all(lane.manual for lane in users))
    else:
        yield Finding("compose", "ok", "not installed, and no lane has a `compose` key")


def uses_docker(registry: Registry, options: Options) -> bool:
    """A cluster pulls references itself, but Docker still builds for it and serves host lanes."""
    return any(
        lane.compose
        or any(
            name in registry.images or options.runner == "docker" or not lane.image
            for name in registry.uses(lane)
            if name not in registry.packages
        )
        for lane in registry.lanes.values()
    )


async def check_engine(*, needed: bool) -> tuple[list[Finding], list[sweep.Resource] | None]:
    """Also what dead runs have in the engine, where it answers."""
    try:
        engine = await Engine.connect(_PATIENCE_SECONDS)
        info, left = await engine.info(), await owned.of_dead_runs(engine)
    except DockerlanesError as problem:
        remedy = (
            "Give your user access to the socket (join the group `docker` and log in again), or use rootless Docker."
            if "permission denied" in str(problem).lower()
            else "Start Docker, or name the right engine with DOCKER_HOST or `docker context use`."
        )
        return [Finding.lack("engine", str(problem), remedy, needed=needed)], None
    machine = f"{counted(info['NCPU'], 'core')}, {size(info['MemTotal'])}"
    found = [Finding("engine", "ok", f"Docker {info['ServerVersion']} at {engine.address}: {machine}")]
    if info.get("MemoryLimit") is False:
        remedy = "Enable the memory cgroup controller for Docker, or leave out `memory`."
        found.append(Finding("engine", "warning", "it cannot enforce memory limits", remedy))
    # A remote or virtual engine's folder is not on this machine.
    if info.get("Name") == os.uname().nodename and info.get("DockerRootDir"):
        with suppress(OSError):
            remedy = "Run `dockerlanes clean`, and see what else takes room with `docker system df`."
            found.append(_room(Path(info["DockerRootDir"]), "images", remedy))
    return found, left


async def check_cluster(options: Options) -> Finding:
    try:
        from dockerlanes.cluster import access

        return Finding("cluster", "ok", await access.check_cluster(options))
    except DockerlanesError as problem:
        remedy = "Compare [settings.kubernetes] with `kubectl config get-contexts` and `kubectl auth can-i --list`."
        return Finding("cluster", "problem", str(problem), remedy)


def check_store(store: Store) -> Finding:
    nearest = next(folder for folder in (store.folder, *store.folder.parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        return Finding(
            "disk", "problem", f"results cannot be written in {nearest}", "Make it a folder that you own."
        )
    return _room(nearest, "results", f"Free some room, for instance by deleting old runs in {store.folder}.")


def check_credentials(registry: Registry, access: Access, selected: Sequence[Lane]) -> Iterator[Finding]:
    wanting: dict[str, list[Lane]] = {}
    for lane in registry.lanes.values():
        builds = registry.with_needs(registry.uses(lane))
        for name in {
            *access.missing(lane),
            *(each for build in builds for each in access.missing_for_build(build)),
        }:
            wanting.setdefault(name, []).append(lane)
    running = {lane.name for lane in selected}
    for name, lanes in sorted(wanting.items()):
        skip = (
            ", or leave those lanes out with --live-mode available"
            if all(lane.is_live for lane in lanes)
            else ""
        )
        yield Finding.lack(
            "credentials",
            f"{name} is not set, and is required by {_names(lanes)}",
            f"Export it or load it with --env-file{skip}.",
            needed=any(lane.name in running for lane in lanes),
        )
    if not wanting:
        yield Finding("credentials", "ok", "no lane lacks a variable or a file")


def check_leftovers(store: Store, in_docker: Sequence[sweep.Resource] | None) -> Finding:
    left = [str(resource) for resource in in_docker or ()]
    for claim in claims(store):
        if claim.is_dead():
            left.append(f"the files of the dead run {claim.run_folder.resolve().name}")
    if not left:
        return Finding(
            "leftovers", "ok", "none on disk; Docker was not asked" if in_docker is None else "none"
        )
    remedy = "Run `dockerlanes clean` in the project that left them. It also removes what --keep kept."
    return Finding("leftovers", "warning", some(left, _NAMED), remedy)


def _room(folder: Path, purpose: str, remedy: str) -> Finding:
    free = shutil.disk_usage(folder).free
    detail = f"{size(free)} free for {purpose}"
    if free >= _AMPLE_FREE:
        return Finding("disk", "ok", detail)
    return Finding.lack("disk", f"only {detail}, in {folder}", remedy, needed=free < _LEAST_FREE)


def _docker_says(*arguments: str) -> str:
    """Nothing where the command fails."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["docker", *arguments]
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=_PATIENCE_SECONDS, check=True
        )
        return done.stdout.strip()
    return ""


def _names(lanes: Sequence[Lane]) -> str:
    return some([lane.name for lane in lanes], _NAMED)
