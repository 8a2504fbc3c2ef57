"""The part of `clean` that removes runs, packages and caches from the store."""

import math
import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

from dockerlanes.builds.catalog import SNAPSHOT_PREFIX, Catalog
from dockerlanes.cleanup.clean_request import CleanRequest, OldRuns
from dockerlanes.store.journal import JOURNAL
from dockerlanes.store.layout import TIMINGS, Store, locked, remove_tree
from dockerlanes.store.passes import Passes, passes_folder
from dockerlanes.store.run_lock import RunLock, in_use, live_run_locks, run_locks
from dockerlanes.store.runs import GENERATED_ID, PLAN, read_run, run_folders
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import plural

_TRASH = ".trash-"
# A run makes its lock file a moment after the folder for it.
_SETTLED_SECONDS = 60


def current_builds(store: Store) -> set[str]:
    """Return the names of the newest generation of each image and package."""
    catalogs = (Catalog(store, folder.name) for folder in store.builds.glob("*/"))
    newest = (each for catalog in catalogs for each in (*catalog.generations()[:1], catalog.last_built()))
    return {each.name for each in newest if each}


def clean_files(request: CleanRequest) -> None:
    store = request.store
    _clean_passes(request)
    if not store.folder.is_dir():
        return
    for trash in store.folder.glob(f"{_TRASH}*"):
        _remove(request, f"folder {trash}", trash)
    _clean_run_locks(request)
    if request.runs:
        _clean_runs(request, request.runs)
    if request.builds or request.caches:
        _clean_builds_and_caches(request)
    if request.everything:
        for file in (store.folder / TIMINGS, store.folder / f"{TIMINGS}.damaged"):
            if file.exists():
                _remove(request, f"timings {file.name}", file)
        if not request.dry_run:
            remove_tree(store.failures)


def _clean_passes(request: CleanRequest) -> None:
    for folder in dict.fromkeys([passes_folder(request.store, request.reuse_dir), request.store.passes]):
        old = Passes(folder).prunable(-math.inf if request.everything else request.reuse_max_age)
        # A folder that is only read, such as the main branch's, is another's to prune.
        if old and os.access(folder, os.W_OK):
            gone = request.dry_run or all(map(remove_tree, old))
            request.record(f"{plural(len(old), 'result')} kept for reuse", None if gone else f"see {folder}")


def _remove(request: CleanRequest, what: str, path: Path) -> None:
    gone = request.dry_run or remove_tree(path)
    request.record(what, None if gone else f"some of {path} cannot be removed; another user may own it")


def _clean_run_locks(request: CleanRequest) -> None:
    """Remove the run locks that no recovery takes: half made, half removed, or copied from another checkout."""
    own = {run_lock.name for run_lock in run_locks(request.store)}
    for folder in request.store.live.glob("*"):
        run_lock = RunLock(request.store, folder.name)
        with suppress(OSError):
            settled = time.time() - folder.stat().st_mtime > _SETTLED_SECONDS
            broken = settled and (folder.name.startswith(".") or not run_lock.lock.exists())
            if broken or (request.everything and folder.name not in own and run_lock.is_dead()):
                _remove(request, f"folder {folder}", folder)


def _clean_runs(request: CleanRequest, old: OldRuns) -> None:
    store = request.store
    # Other programs may come to use a folder that the user chose.
    moved = store.folder != Store(store.root).folder or store.folder.is_symlink()
    # In this order: a run that begins in between is then in neither list.
    listed = [folder for folder in run_folders(store) if not moved or _is_ours(folder)]
    live = {run_lock.run_folder.resolve() for run_lock in live_run_locks(store)}
    ended = [folder for folder in listed if not live or folder.resolve() not in live]
    for folder in ended[: max(len(ended) - old.keep_last, 0)]:
        with suppress(FileNotFoundError):
            if old.older_than is None or time.time() - folder.stat().st_mtime > old.older_than:
                _remove_run(request, folder, log_dirs=old.log_dirs)
    for folder in store.downloads.glob("*"):
        if old.older_than is None or time.time() - folder.stat().st_mtime > old.older_than:
            _remove(request, f"the download {folder.name}", folder)
    for link in store.folder.glob("[!.]*"):
        is_lost = link.is_symlink() and not link.exists() and link.readlink().is_absolute()
        if is_lost and (not moved or GENERATED_ID.fullmatch(link.name)):
            _remove(request, f"the link to the lost run {link.name}", link)


def _is_ours(folder: Path) -> bool:
    """Tell a run from another program's folder that also has a summary.json or a plan.json."""
    if (folder / JOURNAL).is_file() and (folder / PLAN).is_file():
        return True
    with suppress(InputError):
        return bool(read_run(folder, lambda _: None))
    return False


def _remove_run(request: CleanRequest, folder: Path, *, log_dirs: bool) -> None:
    if not folder.is_symlink():
        _remove(request, f"run {folder.name}", folder)
        return
    target = folder.resolve()
    if log_dirs and _is_that_run(request, folder) and not request.store.root.is_relative_to(target):
        _remove(request, f"run {folder.name} in {target}", target)
        if not request.dry_run and not target.exists():
            remove_tree(folder)
    else:
        _remove(request, f"the link to run {folder.name}; {target} stays", folder)


def _is_that_run(request: CleanRequest, link: Path) -> bool:
    """Tell whether the link's folder still holds that run. It may have been put to another use since."""
    try:
        return read_run(link, request.warn).id == link.name
    except InputError:
        return False


def _clean_builds_and_caches(request: CleanRequest) -> None:
    store = request.store
    unwanted: dict[Path, str] = {}
    # Runs wait for this lock, so under it folders are only moved aside.
    with locked(store.pruning):
        spared = {Path(name).name for name in in_use(store)}
        if request.builds:
            current = set() if request.everything else current_builds(store)
            unwanted |= {
                folder: f"{_built_thing(folder.parent.name)} ({folder.name})"
                for folder in store.builds.glob("*/dockerlanes-*")
                if folder.name not in spared | current
            }
        if request.caches:
            unwanted |= {
                each: f"cache {each.name}" for each in store.caches.glob("*") if each.name not in spared
            }
        moved = [
            (what, folder if request.dry_run else _move_aside(store, folder))
            for folder, what in unwanted.items()
        ]
        if request.everything and not request.dry_run and not live_run_locks(store):
            for folder in (*store.builds.glob("*"), *store.checkouts.glob("*")):
                remove_tree(folder)
    for what, folder in moved:
        _remove(request, what, folder)


def _built_thing(catalog: str) -> str:
    name = catalog.removeprefix(SNAPSHOT_PREFIX)
    return f"{'package' if name == catalog else 'snapshot'} {name}"


def _move_aside(store: Store, folder: Path) -> Path:
    trash = store.folder / f"{_TRASH}{secrets.token_hex(4)}"
    with suppress(OSError):
        folder.rename(trash)
    return trash if os.path.lexists(trash) else folder
