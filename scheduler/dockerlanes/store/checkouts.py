"""Lists a repository's checkouts that have used Docker, so that `clean` finds the images of one that is gone."""

import os
from contextlib import suppress
from pathlib import Path

from dockerlanes.store.run_lock import checkout
from dockerlanes.util.errors import InputError
from dockerlanes.util.git import repository_of


def remember_checkout(root: Path) -> None:
    with suppress(OSError):
        if folder := _folder(root):
            folder.mkdir(exist_ok=True)
            # Not a link, which would lead every tool that follows links back into the checkout.
            with (folder / checkout(root)).open("xb") as entry:
                entry.write(bytes(root))


def removed_checkouts(root: Path) -> dict[Path, Path]:
    """Map each of this machine's checkouts that was deleted or moved to its entry in the list."""
    found = {}
    for entry in folder.glob("*") if (folder := _folder(root)) else ():
        with suppress(OSError):
            path = Path(os.fsdecode(entry.read_bytes()))
            if entry.name == checkout(path) and not path.exists():
                found[path] = entry
    return found


def _folder(root: Path) -> Path | None:
    """Return the list's place in git's own folder, which outlasts a worktree and moves with a clone."""
    with suppress(InputError):
        if found := repository_of(root):
            return found[0] / "dockerlanes-checkouts"
    return None
