"""Finds a run's temporary folders by their names, since the links to them may be gone. They hold its secrets."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from dockerlanes.backends.activity import job_prefix
from dockerlanes.store.layout import Store, remove_tree
from dockerlanes.store.run_lock import LOCK_LABEL, OWNER_LABEL
from dockerlanes.store.temporary import temporary_folders


def folders_of_run(store: Store, token: str) -> set[Path]:
    parents = (*temporary_folders(store), Path("/tmp"))
    return {each for parent in parents for each in parent.resolve().glob(f"{job_prefix(token)}*")}


def remove_orphaned_folders(store: Store, dead: Iterable[Mapping[str, str]]) -> None:
    """Given the labels of what dead runs left, remove the folders of those that no store will recover."""
    owners = {each[OWNER_LABEL] for each in dead if not Path(each.get(LOCK_LABEL, "")).exists()}
    for token in (owner.rpartition(":")[2] for owner in owners):
        for folder in folders_of_run(store, token) if re.fullmatch(r"[0-9a-f]+", token) else ():
            remove_tree(folder)
