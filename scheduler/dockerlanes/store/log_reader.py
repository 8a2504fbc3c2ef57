"""Finds the log of a lane, a service or a build in stored runs, and reads it, also while it grows."""

import os
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from pydantic import ValidationError

from dockerlanes.model import events
from dockerlanes.registry.problems import suggestion
from dockerlanes.store.journal import JOURNAL, parse_event
from dockerlanes.store.layout import Store, lane_log, phase_log
from dockerlanes.store.log_tail import open_log
from dockerlanes.store.runs import live_folders, read_run
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import name_list

_CHUNK_BYTES = 1 << 20
_POLL_SECONDS = 0.2
_BUILD_KINDS = ("image", "package", "pull", "compose", "snapshot")
_CUT = b"\n[dockerlanes] the log reached its size limit and was cut; some output may be missing here\n"


def find_log(folder: Path, name: str) -> Path | None:
    """Find the log of a lane or a build. The build `image:app` may be named just `app`."""
    builds = [phase_log(folder, job) for job in _job_names(name)]
    lane = [] if "/" in name else [lane_log(folder, name)]
    return next((path for path in (*lane, *builds) if os.path.lexists(path)), None)


def _job_names(name: str) -> list[str]:
    return [name, *(f"{kind}:{name}" for kind in _BUILD_KINDS)]


def _jobs_of(folder: Path) -> dict[str, str | None]:
    """List the names of the run's jobs, each with its split if it is a part."""
    with suppress(OSError, ValidationError), (folder / JOURNAL).open("rb") as journal:
        if isinstance(start := parse_event(journal.readline()), events.RunStarted):
            return dict.fromkeys(job.name for job in start.jobs) | {
                each.name: each.split for each in start.lanes
            }
    # A merged run has no journal.
    with suppress(InputError):
        return {lane.name: lane.split for lane in read_run(folder, lambda _: None).summary.lanes}
    return {}


def lanes_of_group(
    folders: Sequence[Path], name: str, members: Container[str], *, in_all: bool
) -> dict[str, Path]:
    """Map the lanes or parts of a group to the first run that has any, or with `in_all` each to its first run.

    The search ends at a run that has a lane of that name.
    """
    found: dict[str, Path] = {}
    for folder in folders:
        if find_log(folder, name) or (found and not in_all):
            break
        jobs = _jobs_of(folder).items()
        found = {job: folder for job, split in jobs if job in members or (split and split in members)} | found
    return dict(sorted(found.items(), key=lambda each: (len(each[0]), each[0])))


def run_with_log(store: Store, folders: Sequence[Path], name: str) -> Path:
    """Find the first of the runs that has this log, or that is still running and will have it."""
    live = live_folders(store)
    for folder in folders:
        if find_log(folder, name) or (live and folder.resolve() in live and _job_named(folder, name)):
            return folder
    if not folders:
        raise InputError(f"no run in {store.folder}")
    jobs = _jobs_of(folders[0])
    if name in jobs:
        raise InputError(
            f"{name} has no log in the run {folders[0].name}: it did not start, or its log is gone"
        )
    members = sorted(job for job in jobs if job.startswith(f"{name}-"))
    hint = f"; name one of {name_list(members)}" if members else suggestion(name, jobs)
    where = f"the run {folders[0].name}" if len(folders) == 1 else "any run"
    raise InputError(f"no lane or build {name!r} in {where}{hint}")


def _job_named(folder: Path, name: str) -> str | None:
    jobs = set(_jobs_of(folder))
    return next((job for job in _job_names(name) if job in jobs), None)


def read_log(folder: Path, name: str) -> Iterator[bytes]:
    if not (path := find_log(folder, name)):
        raise InputError(f"{name} has no log: it was reused, or has not started; --follow waits for a start")
    with open_log(path) as log:
        yield from _rest(log)


def read_service_log(folder: Path, lane: str, service: str) -> Iterator[bytes]:
    """Read a service's log from the last attempt that has one."""
    attempts = sorted(
        (folder / "lanes" / lane).glob("attempt-*"), key=lambda each: (len(each.name), each.name)
    )
    logs = {log.stem: log for attempt in attempts for log in attempt.glob("*.log")}
    if service not in logs:
        raise InputError(f"{lane} has no log of a service {service!r}{suggestion(service, logs)}")
    with open_log(logs[service]) as log:
        yield from _rest(log)


def follow_log(store: Store, folder: Path, name: str) -> Iterator[bytes]:
    """Read a log as it grows, until its job or the run has ended."""
    if folder.resolve() not in live_folders(store):
        yield from read_log(folder, name)
        return
    polls = _poll_until_ended(store, folder, _job_named(folder, name) or name)
    if not (path := next((found for _ in polls if (found := find_log(folder, name))), None)):
        raise InputError(f"the run ended without starting {name}")
    with open_log(path) as log:
        yield from _rest(log)
        for _ in polls:
            if os.fstat(log.fileno()).st_size < log.tell():
                log.seek(0, os.SEEK_END)
                yield _CUT
            yield from _rest(log)


def _poll_until_ended(store: Store, folder: Path, job: str) -> Iterator[None]:
    """Yield at intervals, and a last time after the job's end."""
    held, running = b"", True
    with (folder / JOURNAL).open("rb") as journal:
        yield
        while running:
            *lines, held = (held + journal.read()).split(b"\n")
            ended = any(_ends(line, job) for line in lines)
            running = not ended and folder.resolve() in live_folders(store)
            time.sleep(_POLL_SECONDS)
            yield


def _ends(line: bytes, job: str) -> bool:
    with suppress(ValidationError):
        match parse_event(line):
            case events.AttemptEnded(lane=name, again_in=None) | events.LaneAbandoned(lane=name):
                return name == job
            case events.PhaseEnded(phase=phase):
                return phase.name == job
    return False


def _rest(log: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: log.read(_CHUNK_BYTES), b"")
