"""Turns the file system's events into saves: files that the user has changed, added or deleted."""

import math
import os
import stat
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath

import watchfiles
from anyio.to_thread import run_sync

from dockerlanes.inputs.checkout import project_files
from dockerlanes.inputs.copies import file_version
from dockerlanes.selection.by_save import Watched
from dockerlanes.selection.git_history import Changes
from dockerlanes.util import globs, hashing, tree
from dockerlanes.util.errors import DockerlanesError
from dockerlanes.util.git import git, split_paths

# A batch of events ends with a pause this long. Editors write a file in several steps.
_PAUSE_MILLISECONDS = 20
# It knows tools' caches and editors' swap files.
_IS_SOURCE = watchfiles.DefaultFilter()
# Untracked files that change during a round count as saves for this many rounds in a row, and then as output.
_MOST_RESTARTS = 2


async def events(folder: Path, root: Path, store: Path) -> AsyncIterator[set[str]]:
    """Yield batches of the paths, from `root`, that something has touched under `folder`."""
    ours, real_root = f"{store.resolve()}/", root.resolve()

    def is_wanted(path: str) -> bool:
        return (
            not f"{path}/".startswith(ours) and not ours.startswith(f"{path}/") and "/.git/" not in f"{path}/"
        )

    try:
        async for batch in watchfiles.awatch(
            folder,
            watch_filter=lambda _, path: is_wanted(path),
            step=_PAUSE_MILLISECONDS,
            ignore_permission_denied=True,
        ):
            paths = {path for _, path in batch}
            real = filter(is_wanted, await run_sync(_in_real_folders, paths))
            yield {os.path.relpath(path, root) for path in paths} | {
                os.path.relpath(path, real_root) for path in real
            }
    except (OSError, RuntimeError) as error:
        raise DockerlanesError(
            f"cannot watch {folder}: {error}\n"
            "raise the sysctl fs.inotify.max_user_watches, or set WATCHFILES_FORCE_POLLING=1"
        ) from error


def _in_real_folders(paths: Iterable[str]) -> list[str]:
    """Resolve the paths' folders. One that a link leads to, such as an npm workspace, may go by the link's name."""
    resolve = cache(os.path.realpath)
    return [f"{resolve(folder)}/{name}" for folder, name in map(os.path.split, paths)]


@dataclass
class Batch:
    # All that may differ, also what is no save, such as a file that git ignores.
    touched: set[str]
    saved: set[str] = field(default_factory=set)
    # Files that are taken for a lane's output for the first time.
    outputs: set[str] = field(default_factory=set)
    # No file has come or gone.
    only_edits: bool = True


class Saves:
    """Knows the version of each file that counts. Its methods block, so call them in a thread."""

    def __init__(self, root: Path, store: Path, watched: Watched) -> None:
        self._root = root
        self._store = f"{os.path.relpath(store, root)}/"
        self._versions: dict[str, tuple[int, ...]] = {}
        self._folders: set[str] = set()
        self._folder_versions: dict[str, tuple[int, ...] | None] = {}
        self._empty_folders: set[str] = set()
        self._tracked: set[str] = set()
        self._ignored: set[str] = set()
        self._saved_while_idle: set[str] = set()
        self._outputs: set[str] = set()
        self._restarts = 0
        self._is_restarted = False
        self._hashes: dict[str, str] = {}
        self._round = (math.inf, math.inf)
        self._watched = watched
        self._named: set[str] = set()
        self._remember(self._list())

    def follow(self, watched: Watched) -> None:
        """Go by these inputs from now on."""
        self._watched = watched
        self._ignored.clear()
        self._list()
        # Any other new file is a save whose event is still to come.
        self._remember(self._named - self._versions.keys())

    def _remember(self, paths: Iterable[str]) -> None:
        self._versions |= {path: version for path in paths if (version := self._version(path))}

    def round_began(self, at: float) -> None:
        self._restarts = self._restarts + 1 if self._is_restarted else 0
        self._round, self._is_restarted = (at, math.inf), False

    def round_ended(self, at: float) -> None:
        self._round = (self._round[0], at)

    def unreported(self) -> set[str]:
        """List what has changed and has not been `read`.

        Linux sends no events from a folder once a link to it is removed, nor past its limit of watches.
        """
        known, empty = self._versions, self._empty_folders
        folders = {path: self._version(path) for path in self._folders | empty}
        if gone := {path for path in empty if not folders[path]}:
            return gone
        listed = self._list() if folders != self._folder_versions else set()
        self._folder_versions = folders
        return {path for path in listed | known.keys() if self._version(path) != known.get(path)}

    def read(self, touched: Collection[str]) -> Batch:
        known = self._versions
        gone = {path for path in self._empty_folders.intersection(touched) if not self._version(path)}
        self._empty_folders -= gone
        candidates = {
            path
            for path in touched
            if path in known or path in self._folders or (_is_source(path) and self._version(path))
        } - self._ignored
        if not candidates <= known.keys() or ".gitignore" in map(os.path.basename, candidates):
            listed = self._list()
            unlisted = candidates - listed - self._folders
            self._ignored = set() if candidates & known.keys() else self._ignored
            self._ignored |= {path for path in unlisted if (self._root / path).is_file()} - known.keys()
            candidates = listed | known.keys()
        versions = {
            path: version for path in candidates if (version := self._version(path)) != known.get(path)
        }
        batch = Batch({path for path in touched if path not in known} | versions.keys())
        for path, version in versions.items():
            if self._is_save(path, batch):
                batch.saved.add(path)
            batch.only_edits &= path in known and bool(version)
            known.pop(path, None)
            known |= {path: version} if version else {}
        batch.saved |= set() if self._may_be_writing() else gone
        links = [path for path, version in known.items() if stat.S_ISLNK(version[-1])]
        for paths in (batch.saved, batch.touched):
            paths.update(Changes(self._root, paths, set()).through_links(links).matching("."))
        return batch

    def _may_be_writing(self) -> bool:
        return self._watched.writes_to_checkout and self._round[0] < self._round[1] == math.inf

    def may_be_output(self, path: str) -> bool:
        return self._watched.writes_to_checkout and self._changed_in_round(path)

    def _changed_in_round(self, path: str) -> bool:
        began, ended = self._round
        try:
            return began <= (self._root / path).lstat().st_ctime <= ended
        except OSError:
            return began < ended == math.inf or (path in self._outputs and began < math.inf)

    def _is_save(self, path: str, batch: Batch) -> bool:
        """Tell a save from what a lane wrote, which must not start its round over and over."""
        watched, during = self._watched, self._changed_in_round(path)
        before = self._hashes.pop(path, None)
        if not during or not watched.writes_to_checkout:
            self._saved_while_idle |= set() if during else {path}
            return True
        if path in self._tracked or path in self._saved_while_idle or watched.may_be_test(path):
            # A generator or a formatter writes the same again.
            self._hashes[path] = hashing.hash_file(self._root / path)
            return self._hashes[path] != before
        if path in self._outputs or watched.is_artifact(path):
            return False
        if self._restarts < _MOST_RESTARTS:
            self._is_restarted = True
            return True
        self._outputs.add(path)
        batch.outputs.add(path)
        return False

    def _version(self, path: str) -> tuple[int, ...] | None:
        with suppress(OSError):
            return file_version(os.lstat(f"{self._root}/{path}"))
        return None

    def _list(self) -> set[str]:
        """List what git does not ignore, and the ignored and outside files that an input names."""
        root = self._root
        self._tracked = set(split_paths(git(root, "ls-files", "-z", "--recurse-submodules")))
        listed = {path for path in project_files(root) if not path.startswith(self._store)} | self._tracked
        listed = self._tracked | set(filter(_is_source, listed - self._tracked))
        folders = self._folders = _parents(listed)
        if not self._may_be_writing():
            self._empty_folders = _empty_folders(root, self._store) - folders
        starts = {each: os.path.normpath(globs.fixed_part(each)) for each in self._watched.patterns}
        named = [
            each for each, at in starts.items() if at not in listed and at not in folders and _is_source(at)
        ]
        found = (os.path.relpath(root / path, root) for path in tree.files(root, named))
        self._named = set(filter(_is_source, found))
        # A lane gets what a link leads to, even if git ignores that.
        links = (f"{root}/{path}" for path in listed | self._named if os.path.islink(f"{root}/{path}"))  # noqa: PTH114
        targets = (Path(link).resolve() for link in links if Path(link).is_file())
        self._named |= {os.path.relpath(each, root.resolve()) for each in targets} - listed
        return (listed | self._named) - folders


def _is_source(path: str) -> bool:
    return _IS_SOURCE(watchfiles.Change.modified, path)


def _empty_folders(root: Path, store: str) -> set[str]:
    """List the folders with nothing in them that git does not ignore. No list of files shows their removal."""
    listing = git(root, "ls-files", "-z", "--others", "--exclude-standard", "--directory")
    tops = ["."] if listing is None else [path[:-1] for path in split_paths(listing) if path.endswith("/")]
    found: dict[str, bool] = {}
    for top in tops:
        with suppress(OSError):
            found.update(tree.walk(root, top, lambda path: f"{path}/" == store or not _is_source(path)))
    return {path for path, is_folder in found.items() if is_folder} - _parents(found)


def _parents(paths: Iterable[str]) -> set[str]:
    folders = {path.rpartition("/")[0] for path in paths}
    return {str(each) for folder in map(PurePosixPath, folders) for each in (folder, *folder.parents)} | {"."}
