"""Run folders: making one, finding one, and reading what it holds."""

import itertools
import json
import os
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import from_json

from dockerlanes.model.results import Summary, now
from dockerlanes.registry.problems import suggestion
from dockerlanes.store.journal import JOURNAL, replay
from dockerlanes.store.json_files import first_problem
from dockerlanes.store.layout import Store
from dockerlanes.store.openclaw_files import as_read
from dockerlanes.store.run_lock import live_run_locks
from dockerlanes.util.errors import InputError

SUMMARY = "summary.json"
FAILURES = "failures.json"
PLAN = "plan.json"


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    summary: Summary

    @property
    def id(self) -> str:
        return self.summary.run_id or self.folder.name


GENERATED_ID = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{6}")


def create_run_folder(store: Store, run_id: str | None, log_dir: str | None) -> tuple[str, Path]:
    """Create a run's folder, and return its id and path. One outside the store is linked from there."""
    run_id = run_id or f"{now():%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"
    if run_id == "latest":
        raise InputError("a run cannot have the id `latest`, which means the newest run")
    listed = store.folder / run_id
    folder = Path(os.path.expanduser(log_dir)).resolve() if log_dir else listed  # noqa: PTH111
    if listed.is_symlink() and not listed.exists():
        # The folder that it led to is gone, and with it the run.
        listed.unlink(missing_ok=True)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=bool(log_dir) and not any(folder.glob("*")))
    except FileExistsError:
        flag = "--log-dir" if log_dir else "--run-id"
        raise InputError(
            f"{folder} exists already, and a run's folder is never reused: give another {flag}"
        ) from None
    folder.chmod(0o700)
    store.write_run_marker(folder)
    if folder != listed:
        with suppress(FileExistsError):
            listed.symlink_to(folder)
    return run_id, folder


def live_folders(store: Store) -> set[Path]:
    return {run_lock.run_folder.resolve() for run_lock in live_run_locks(store)}


def is_run(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (JOURNAL, SUMMARY, FAILURES))


def run_folders(store: Store) -> list[Path]:
    """List every run in the store, live ones too, oldest first."""
    dated = []
    for folder in store.folder.glob("[!.]*"):
        for name in (PLAN, JOURNAL, SUMMARY):
            with suppress(OSError):
                dated.append(((folder / name).stat().st_mtime_ns, folder))
                break
    return [folder for _, folder in sorted(dated)]


def find_run(store: Store, run: str, *, live: bool = False) -> Path:
    """Find the folder or file that RUN means. With `live`, a run that is still going counts too."""
    path = Path(run)
    if "/" in run or not (run == "latest" or is_run(store.folder / run)):
        if path.exists():
            return path
        if "/" in run:
            raise InputError(f"{run} does not exist")
    running = set() if live else live_folders(store)
    if run == "latest":
        folders = run_folders(store)[::-1]
        # Where checkouts share a store, another's green run must not hide this one's failures.
        ended = (
            each
            for each in itertools.chain(filter(store.ran_here, folders), folders)
            if each.resolve() not in running and not _only_built(each)
        )
        if not (folder := next(ended, None)):
            raise InputError(f"no finished run in {store.folder}")
        return folder
    folder = store.folder / run if is_run(store.folder / run) else _by_prefix(store, run)
    if folder.resolve() in running:
        raise InputError(f"the run {folder.name} is still going")
    return folder


def _only_built(folder: Path) -> bool:
    """Tell whether this is a run of `build`, which must not hide the failures of the run before it."""
    with suppress(OSError, ValueError), (folder / PLAN).open("rb") as plan:
        opening = from_json(plan.read(256), allow_partial=True)
        return isinstance(opening, dict) and opening.get("profile") == "build"
    return False


def _by_prefix(store: Store, prefix: str) -> Path:
    names = [folder.name for folder in run_folders(store)]
    matches = [name for name in names if prefix and name.startswith(prefix)]
    if not matches:
        raise InputError(f"no run {prefix!r} in {store.folder}{suggestion(prefix, names[-200:])}")
    if len(matches) > 1:
        raise InputError(f"{prefix!r} begins {len(matches)} run ids, such as {matches[-1]} and {matches[-2]}")
    return store.folder / matches[0]


def read_runs(path: Path, warn: Callable[[str], None]) -> list[StoredRun]:
    """Read the run at a path, or all those in a folder of downloaded runs, oldest first."""
    if path.is_file() or is_run(path):
        return [read_run(path, warn)]
    found = (file.parent for name in (SUMMARY, JOURNAL, FAILURES) for file in path.rglob(name))
    # A lane's artifacts may hold runs of their own.
    folders = {folder for folder in found if not any(map(is_run, _between(path, folder)))}
    if not folders:
        raise InputError(f"{path} holds no run")
    runs = (read_run(folder, warn) for folder in sorted(folders))
    return sorted(runs, key=lambda run: run.summary.finished_at)


def _between(top: Path, folder: Path) -> list[Path]:
    return [top / parent for parent in folder.relative_to(top).parents]


def read_run(path: Path, warn: Callable[[str], None]) -> StoredRun:
    """Read the fullest record there is: the summary, else the journal, else the list of failures."""
    folder = path.parent if path.is_file() else path
    try:
        if path.is_file() and path.name not in (SUMMARY, FAILURES, JOURNAL):
            return StoredRun(folder, _read_results(path))
        if (folder / SUMMARY).exists():
            try:
                return StoredRun(folder, _read_results(folder / SUMMARY))
            except InputError as error:
                if not (folder / JOURNAL).exists():
                    raise
                warn(f"{error}; reading the journal instead")
        if (folder / JOURNAL).exists() and (record := replay(folder, warn)):
            return StoredRun(folder, record.close())
        if (folder / FAILURES).exists():
            return StoredRun(folder, _read_results(folder / FAILURES))
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
    raise InputError(f"{folder} holds no results that can be read")


def _read_results(path: Path) -> Summary:
    try:
        document = json.loads(path.read_bytes())
        if isinstance(document, dict) and document.get("version", 1) != 1:
            raise InputError(f"{path} has a format that this version does not know; upgrade dockerlanes")
        if isinstance(document, dict) and "generatedAt" in document:
            # failures.json has no times of its own.
            span = dict.fromkeys(("startedAt", "finishedAt"), document["generatedAt"])
            lanes = [{"command": "", "elapsedSeconds": 0, **span, **lane} for lane in document["lanes"]]
            status = "failed" if lanes else "passed"
            document = {"status": status, **document, **span, "lanes": lanes, "failures": lanes}
        return as_read(Summary.model_validate(document))
    except ValidationError as error:
        raise InputError(f"{path} is not a run's results: {first_problem(error)}") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
