"""Removes runs, packages and caches from the store."""

import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

from dockerlanes.builds.catalog import Catalog
from dockerlanes.cleaning.chore import Chore, OldRuns
from dockerlanes.errors import InputError
from dockerlanes.store.claims import Claim, claims, in_use, live_claims
from dockerlanes.store.layout import Store, locked, remove_tree
from dockerlanes.store.runs import read_run, run_folders

_TRASH = ".trash-"
# A claim gets its lock a moment after its folder.
_SETTLED_SECONDS = 60


def current_builds(store: Store) -> set[str]:
    """The names of the newest generation of each image and package."""
    catalogs = (Catalog(store, folder.name) for folder in store.builds.glob("*/"))
    return {
        each.name
        for catalog in catalogs
        for each in (*catalog.generations()[:1], catalog.last_built())
        if each
    }


def clean_files(chore: Chore) -> None:
    store = chore.store
    if not store.folder.is_dir():
        return
    for trash in store.folder.glob(f"{_TRASH}*"):
        _remove(chore, f"folder {trash}", trash)
    _clean_claims(chore)
    if chore.runs:
        _clean_runs(chore, chore.runs)
    if chore.builds or chore.caches:
        _clean_builds_and_caches(chore)
    if chore.everything:
        for file in store.folder.glob(f"{store.timings(None).name}*"):
            _remove(chore, f"timings {file.name}", file)


def _remove(chore: Chore, what: str, path: Path) -> None:
    gone = chore.dry_run or remove_tree(path)
    chore.settle(what, None if gone else f"some of {path} cannot be removed; another user may own it")


def _clean_claims(chore: Chore) -> None:
    """Those that no recovery takes: half made, half removed, or copied from another checkout."""
    own = {claim.name for claim in claims(chore.store)}
    for folder in chore.store.live.glob("*"):
        claim = Claim(chore.store, folder.name)
        with suppress(OSError):
            settled = time.time() - folder.stat().st_mtime > _SETTLED_SECONDS
            broken = settled and (folder.name.startswith(".") or not claim.lock.exists())
            if broken or (chore.everything and folder.name not in own and claim.is_dead()):
                _remove(chore, f"folder {folder}", folder)


def _clean_runs(chore: Chore, old: OldRuns) -> None:
    store = chore.store
    # In this order: a run that begins in between is then in neither list.
    listed = run_folders(store)
    going = {claim.run_folder.resolve() for claim in live_claims(store)}
    ended = [folder for folder in listed if not going or folder.resolve() not in going]
    for folder in ended[: max(len(ended) - old.keep_last, 0)]:
        with suppress(FileNotFoundError):
            if old.older_than is None or time.time() - folder.stat().st_mtime > old.older_than:
                _remove_run(chore, folder, log_dirs=old.log_dirs)
    for link in store.folder.glob("[!.]*"):
        if link.is_symlink() and not link.exists():
            _remove(chore, f"the link to the lost run {link.name}", link)


def _remove_run(chore: Chore, folder: Path, *, log_dirs: bool) -> None:
    if not folder.is_symlink():
        _remove(chore, f"run {folder.name}", folder)
        return
    target = folder.resolve()
    if log_dirs and _is_that_run(chore, folder) and not chore.store.root.is_relative_to(target):
        _remove(chore, f"run {folder.name} in {target}", target)
        if not chore.dry_run and not target.exists():
            remove_tree(folder)
    else:
        _remove(chore, f"the link to run {folder.name}; {target} stays", folder)


def _is_that_run(chore: Chore, link: Path) -> bool:
    """The folder may have been put to another use since."""
    try:
        return read_run(link, chore.warn).id == link.name
    except InputError:
        return False


def _clean_builds_and_caches(chore: Chore) -> None:
    store = chore.store
    doomed: dict[Path, str] = {}
    # Runs wait for this lock, so under it folders are only moved aside.
    with locked(store.pruning):
        spared = {Path(name).name for name in in_use(store)}
        if chore.builds:
            current = set() if chore.everything else current_builds(store)
            doomed |= {
                folder: f"package {folder.parent.name} ({folder.name})"
                for folder in store.builds.glob("*/dockerlanes-*")
                if folder.name not in spared | current
            }
        if chore.caches:
            doomed |= {
                each: f"cache {each.name}" for each in store.caches.glob("*") if each.name not in spared
            }
        moved = [
            (what, folder if chore.dry_run else _move_aside(store, folder)) for folder, what in doomed.items()
        ]
        if chore.everything and not chore.dry_run and not live_claims(store):
            for folder in store.builds.glob("*"):
                remove_tree(folder)
    for what, folder in moved:
        _remove(chore, what, folder)


def _move_aside(store: Store, folder: Path) -> Path:
    trash = store.folder / f"{_TRASH}{secrets.token_hex(4)}"
    with suppress(OSError):
        folder.rename(trash)
    return trash if os.path.lexists(trash) else folder
