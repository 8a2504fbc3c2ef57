"""Finds the log of a lane, a service or a build in stored runs, and reads it, also while it grows."""

import json
import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from dockerlanes.errors import InputError
from dockerlanes.registry.problems import suggestion
from dockerlanes.store.journal import JOURNAL
from dockerlanes.store.layout import Store, lane_log, phase_log
from dockerlanes.store.runs import live_folders
from dockerlanes.text import some

_CHUNK_BYTES = 1 << 20
_POLL_SECONDS = 0.2
_BUILD_KINDS = ("image", "package", "pull", "compose")
_CUT = b"\n[dockerlanes] the log reached its size limit and was cut; some output may be missing here\n"


def _log_of(folder: Path, name: str) -> Path | None:
    """A build is named as the run names it, `image:app`, or just `app`."""
    builds = [phase_log(folder, job) for job in _meanings(name)]
    lane = [] if "/" in name else [lane_log(folder, name)]
    return next((path for path in (*lane, *builds) if os.path.lexists(path)), None)


def _meanings(name: str) -> list[str]:
    return [name, *(f"{kind}:{name}" for kind in _BUILD_KINDS)]


def _jobs_of(folder: Path) -> list[str]:
    """All that the run set out to do."""
    with suppress(OSError, ValueError, KeyError, TypeError), (folder / JOURNAL).open("rb") as journal:
        return [str(job["name"]) for job in json.loads(journal.readline())["jobs"]]
    return [log.stem for log in folder.glob("[!_]*.log")]


def run_with_log(store: Store, folders: Sequence[Path], name: str) -> Path:
    """The first of the runs that has this log, or that is going and will have it."""
    live = live_folders(store)
    for folder in folders:
        if _log_of(folder, name) or (live and folder.resolve() in live and _job_named(folder, name)):
            return folder
    if not folders:
        raise InputError(f"no run in {store.folder}")
    jobs = _jobs_of(folders[0])
    if name in jobs:
        raise InputError(
            f"{name} has no log in the run {folders[0].name}: it did not start, or its log is gone"
        )
    members = sorted(job for job in jobs if job.startswith(f"{name}-"))
    hint = f"; name one of {some(members, 8)}" if members else suggestion(name, jobs)
    where = f"the run {folders[0].name}" if len(folders) == 1 else "any run"
    raise InputError(f"no lane or build {name!r} in {where}{hint}")


def _job_named(folder: Path, name: str) -> str | None:
    jobs = set(_jobs_of(folder))
    return next((job for job in _meanings(name) if job in jobs), None)


def read_log(folder: Path, name: str) -> Iterator[bytes]:
    if not (path := _log_of(folder, name)):
        raise InputError(f"{name} has not started yet; --follow waits for it")
    with _open(path) as log:
        yield from _rest(log)


def read_service_log(folder: Path, lane: str, service: str) -> Iterator[bytes]:
    """That of the lane's last attempt."""
    attempts = sorted(
        (folder / "lanes" / lane).glob("attempt-*"), key=lambda each: (len(each.name), each.name)
    )
    logs = {log.stem: log for attempt in attempts for log in attempt.glob("*.log")}
    if service not in logs:
        raise InputError(f"{lane} has no log of a service {service!r}{suggestion(service, logs)}")
    with _open(logs[service]) as log:
        yield from _rest(log)


def follow_log(store: Store, folder: Path, name: str) -> Iterator[bytes]:
    """Until the lane or build has ended, or the run has."""
    if folder.resolve() not in live_folders(store):
        yield from read_log(folder, name)
        return
    rounds = _while_going(store, folder, _job_named(folder, name) or name)
    if not (path := next((found for _ in rounds if (found := _log_of(folder, name))), None)):
        raise InputError(f"the run ended without starting {name}")
    with _open(path) as log:
        yield from _rest(log)
        for _ in rounds:
            if os.fstat(log.fileno()).st_size < log.tell():
                log.seek(0, os.SEEK_END)
                yield _CUT
            yield from _rest(log)


def _while_going(store: Store, folder: Path, job: str) -> Iterator[None]:
    """Yields now and then, and a last time after the job's end."""
    quoted, held, going = json.dumps(job).encode(), b"", True
    with (folder / JOURNAL).open("rb") as journal:
        yield
        while going:
            *lines, held = (held + journal.read()).split(b"\n")
            ended = any(_ends(json.loads(line), job) for line in lines if quoted in line)
            going = not ended and folder.resolve() in live_folders(store)
            time.sleep(_POLL_SECONDS)
            yield


def _ends(event: object, job: str) -> bool:
    match event:
        case {"event": "attempt-ended", "againIn": _}:
            return False
        case {"event": "attempt-ended" | "lane-abandoned", "lane": name} | {"phase": {"name": name}}:
            return bool(name == job)
    return False


def _open(path: Path) -> IO[bytes]:
    # A downloaded run may hold a link to one of the reader's own files, or a pipe.
    if not stat.S_ISREG(path.lstat().st_mode):
        raise InputError(f"{path} is not a regular file")
    return path.open("rb")


def _rest(log: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: log.read(_CHUNK_BYTES), b"")
