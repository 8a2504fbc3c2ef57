"""Finds the stores of a repository's other worktrees, whose timings and packages a run can use. It only reads them."""

import os
from contextlib import suppress
from pathlib import Path

from dockerlanes.model.timings import Timings
from dockerlanes.store.layout import Store
from dockerlanes.store.timings import read_timings
from dockerlanes.util.git import git

# The most recently used. Each costs every plan a read.
_WORKTREES_READ = 4


def other_stores(store: Store) -> list[Store]:
    """List the stores of the same project in the other worktrees, the one with the latest run first."""
    top = next((each for each in (store.root, *store.root.parents) if os.path.lexists(each / ".git")), None)
    has_others = top and ((top / ".git").is_file() or (top / ".git/worktrees").is_dir())
    if not top or not has_others or not store.folder.is_relative_to(store.root):
        return []
    found = {}
    for line in os.fsdecode(git(top, "worktree", "list", "--porcelain") or b"").split("\n"):
        root = Path(line.removeprefix("worktree ")) / store.root.relative_to(top)
        if line.startswith("worktree ") and root.resolve() != store.root.resolve():
            other = Store(root, root / store.folder.relative_to(store.root))
            with suppress(OSError):
                found[other] = other.folder.stat().st_mtime
    return sorted(found, key=found.__getitem__, reverse=True)


def add_shared_timings(timings: Timings, store: Store) -> None:
    """Fill in what this checkout has not timed yet."""
    for other in other_stores(store)[:_WORKTREES_READ]:
        theirs = read_timings(other.timings(None))
        timings.lanes = theirs.lanes | timings.lanes
        timings.builds = theirs.builds | timings.builds
        timings.files = theirs.files | timings.files
