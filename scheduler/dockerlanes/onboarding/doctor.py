"""The checks of `doctor`. They change nothing in the project or the engine."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from dockerlanes.backends.connections import platform_of
from dockerlanes.backends.docker import ownership
from dockerlanes.clients.docker import sweep
from dockerlanes.clients.docker.client import Engine
from dockerlanes.onboarding.doctor_engine import check_folders, check_limits
from dockerlanes.onboarding.findings import Finding
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.registry.settings import Options
from dockerlanes.secrets.access import Access
from dockerlanes.store.layout import MOVE_THE_STORE, Store
from dockerlanes.store.run_lock import run_locks
from dockerlanes.util.errors import DockerlanesError
from dockerlanes.util.text import name_list, plural, size

_TIMEOUT_SECONDS = 15.0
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
        yield Finding.missing("docker", "not on PATH", remedy, needed=docker_needed)
        return
    if buildx := " ".join(_docker_output("buildx", "version").split()[1:2]):
        yield Finding("builder", "ok", f"BuildKit, through buildx {buildx}")
    else:
        detail = "no buildx, so builds use the slower legacy builder, which lacks RUN --mount and heredocs"
        yield Finding("builder", "warning", detail, "Install the buildx plugin (docker-buildx-plugin).")
    users = [lane for lane in lanes if lane.compose]
    if version := _docker_output("compose", "version", "--short"):
        if buildx and _numbers(buildx) < (0, 17) and _numbers(version) >= (2, 40, 2):
            detail = f"Docker Compose {version} refuses to build with buildx {buildx}"
            yield Finding(
                "compose", "warning", detail, "Install buildx 0.17 or later (docker-buildx-plugin)."
            )
        else:
            yield Finding("compose", "ok", f"Docker Compose {version}")
    elif users:
        detail = f"`docker compose` does not run, and is needed by {_names(users)}"
        remedy = "Install the Compose plugin (docker-compose-plugin)."
        yield Finding.missing("compose", detail, remedy, needed=not all(lane.manual for lane in users))
    else:
        yield Finding("compose", "ok", "not installed, and no lane has a `compose` key")


def uses_docker(registry: Registry, options: Options) -> bool:
    """Tell whether any lane needs Docker. A cluster pulls images itself, but Docker still builds for it."""
    return any(
        lane.compose
        or any(
            name in registry.images or not platform_of(options).is_remote or not lane.image
            for name in registry.uses(lane)
            if name not in registry.packages
        )
        for lane in registry.lanes.values()
    )


async def check_engine(
    registry: Registry | None, lanes: Sequence[Lane], store: Store, *, needed: bool
) -> tuple[list[Finding], list[sweep.Resource] | None]:
    """Check the engine for these lanes. If it answers, also return what dead runs have in it."""
    try:
        engine = await Engine.connect(_TIMEOUT_SECONDS)
        info, left = await engine.info(), await ownership.of_dead_runs(engine)
        folders = await check_folders(engine, registry, lanes, store) if registry else []
    except DockerlanesError as problem:
        remedy = (
            "Give your user access to the socket (join the group `docker` and log in again), or use rootless Docker."
            if "permission denied" in str(problem).lower()
            else "Start Docker, or name the right engine with DOCKER_HOST or `docker context use`."
        )
        return [Finding.missing("engine", str(problem), remedy, needed=needed)], None
    machine = f"{plural(info['NCPU'], 'core')}, {size(info['MemTotal'])}"
    found = [Finding("engine", "ok", f"Docker {info['ServerVersion']} at {engine.address}: {machine}")]
    found += [*check_limits(info, lanes), *folders]
    # A remote or virtual engine's folder is not on this machine.
    if info.get("Name") == os.uname().nodename and info.get("DockerRootDir"):
        with suppress(OSError):
            remedy = "Run `dockerlanes clean`, and see what else takes room with `docker system df`."
            found.append(_check_disk(Path(info["DockerRootDir"]), "images", remedy))
    return found, left


async def check_target(options: Options) -> list[Finding]:
    """Check the cluster, if container lanes run in one."""
    try:
        description = await platform_of(options).describe()
    except DockerlanesError as problem:
        remedy = "Compare [settings.kubernetes] with `kubectl config get-contexts` and `kubectl auth can-i --list`."
        return [Finding("cluster", "problem", str(problem), remedy)]
    return [Finding("cluster", "ok", description)] if description else []


def check_store(store: Store) -> Finding:
    nearest = next(folder for folder in (store.folder, *store.folder.parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        remedy = f"Make it a folder that you own, or {MOVE_THE_STORE}."
        return Finding("disk", "problem", f"results cannot be written in {nearest}", remedy)
    return _check_disk(
        nearest, "results", f"Free some room, for instance by deleting old runs in {store.folder}."
    )


def check_credentials(registry: Registry, access: Access, selected: Sequence[Lane]) -> Iterator[Finding]:
    lacking: dict[str, list[Lane]] = {}
    for lane in registry.lanes.values():
        builds = registry.with_needs(registry.uses(lane))
        for name in set(access.missing(lane)).union(*map(access.missing_for_build, builds)):
            lacking.setdefault(name, []).append(lane)
    running = {lane.name for lane in selected}
    for name, lanes in sorted(lacking.items()):
        all_live = all(lane.is_live for lane in lanes)
        skip = ", or leave those lanes out with --live-mode available" if all_live else ""
        yield Finding.missing(
            "credentials",
            f"{name} is not set, and is required by {_names(lanes)}",
            f"Export it or load it with --env-file{skip}.",
            needed=any(lane.name in running for lane in lanes),
        )
    if not lacking:
        yield Finding("credentials", "ok", "no lane lacks a variable or a file")


def check_leftovers(store: Store, in_docker: Sequence[sweep.Resource] | None) -> Finding:
    left = [str(resource) for resource in in_docker or ()]
    for run_lock in run_locks(store):
        if run_lock.is_dead():
            left.append(f"the files of the dead run {run_lock.run_folder.resolve().name}")
    if not left:
        return Finding(
            "leftovers", "ok", "none on disk; Docker was not asked" if in_docker is None else "none"
        )
    remedy = "Run `dockerlanes clean` in the project that left them. It also removes what --keep kept."
    return Finding("leftovers", "warning", name_list(left, _NAMED), remedy)


def _check_disk(folder: Path, purpose: str, remedy: str) -> Finding:
    free = shutil.disk_usage(folder).free
    detail = f"{size(free)} free for {purpose}"
    if free >= _AMPLE_FREE:
        return Finding("disk", "ok", detail)
    return Finding.missing("disk", f"only {detail}, in {folder}", remedy, needed=free < _LEAST_FREE)


def _docker_output(*arguments: str) -> str:
    """Return what a `docker` command prints, or "" if it fails."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["docker", *arguments]
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=_TIMEOUT_SECONDS, check=True
        )
        return done.stdout.strip()
    return ""


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def _names(lanes: Sequence[Lane]) -> str:
    return name_list([lane.name for lane in lanes], _NAMED)
