"""Copies the files that container lanes use when the run starts, so that later edits do not affect them."""

import itertools
import os
import posixpath
import shutil
import stat
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.util import hashing, links, tree
from dockerlanes.util.errors import SetupError

Patterns = tuple[str, ...]


def copy_lists(lane: Lane) -> list[Patterns]:
    return [each.copy_paths for each in (lane, *lane.services.values()) if each.copy_paths]


def login_places(registry: Registry, lane: Lane) -> list[str]:
    """List where its providers' files belong in a home, also absent ones: the lane may log in and write them."""
    providers = (registry.providers[name] for name in lane.providers)
    return [posixpath.normpath(path)[2:] for provider in providers for path in provider.home_files]


def copies_late(lane: Lane) -> bool:
    """Tell whether a lane copies the checkout as it is when it starts, since earlier steps write its files."""
    return bool(lane.prepare) or lane.stage == "final"


def file_version(found: os.stat_result) -> tuple[int, ...]:
    """Return what an edit changes. That is not the change time, which a build's hard links change too."""
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_mode


def _copy_file(source: str, copy: str, found: os.stat_result) -> None:
    """Copy content, mode and times, with a third of the system calls of `shutil.copy2`."""
    with open(source, "rb", buffering=0) as reader, open(copy, "xb") as writer:  # noqa: PTH123
        shutil.copyfileobj(reader, writer)
        writer.flush()
        os.fchmod(writer.fileno(), stat.S_IMODE(found.st_mode))
        os.utime(writer.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))


class Copies:
    """The copied files of one run. Every method blocks, so call it in a thread."""

    def __init__(self, registry: Registry, lanes: Sequence[Lane]) -> None:
        self._registry = registry
        self._root = registry.root
        self._lanes = [lane for lane in lanes if not copies_late(lane) and (lane.state or copy_lists(lane))]
        self._homes: dict[tuple[str, ...], list[tuple[str, Path]]] = {}
        self._entries: dict[Patterns, list[tuple[str, str]]] = {}
        self._digests: dict[Patterns, str] = {}
        self._hashes: dict[str, str] = {}
        self._sources: dict[str, str] = {}
        self._versions: dict[str, tuple[str, tuple[int, ...], int]] = {}
        # The copied paths that a command has since written or removed.
        self.rewritten: frozenset[str] = frozenset()
        # Set when a command ends that may have written to the checkout, until `find_writes` has looked.
        self.may_be_stale = False
        self._updating = threading.Lock()
        self._numbers = itertools.count()
        self._folder = self._root

    def __bool__(self) -> bool:
        return bool(self._lanes)

    def take(self, folder: Path, check_cancelled: Callable[[], None]) -> None:
        """Copy the files into `folder`. What fails here is read again, and reported, by its lane."""
        self._folder = folder

        def copy(path: str, is_folder: bool) -> str:
            check_cancelled()
            return self._sources.get(path) or self._copy(path, is_folder)

        for patterns in dict.fromkeys(patterns for lane in self._lanes for patterns in copy_lists(lane)):
            with suppress(SetupError, PermissionError, FileNotFoundError):
                self._entries[patterns] = [(path, copy(path, kind)) for path, kind in self._find(patterns)]
        for key, lane in {self._home_key(lane): lane for lane in self._lanes}.items():
            with suppress(PermissionError, FileNotFoundError):
                self._homes[key] = [
                    (place, Path(copy(str(path), path.is_dir() and not path.is_symlink())))
                    for place, path in self.home(lane)
                ]

    def refresh(self, saved: Collection[str]) -> None:
        """Take the copies again. Only files that have changed, or are among `saved`, get a new source."""
        with self._updating:
            for path in list(self._sources):
                if path in saved or path in self.rewritten or not self._is_as_copied(path):
                    del self._sources[path]
            self._entries, self._homes, self._digests, self._hashes = {}, {}, {}, {}
            self.take(self._folder, lambda: None)
            self.rewritten = frozenset()

    def find_writes(self) -> None:
        """Add to `rewritten` if a command has ended. The lanes that follow one read those files in the checkout."""
        with self._updating:
            if self.may_be_stale:
                self.may_be_stale = False
                # A command may keep a file's size and time.
                self.rewritten |= {x for x in self._sources if not self._is_as_copied(x, by_ctime=True)}

    def _is_as_copied(self, path: str, *, by_ctime: bool = False) -> bool:
        source, version, ctime = self._versions[path]
        try:
            found = os.lstat(source)
        except OSError:
            return False
        return file_version(found) == version and (not by_ctime or found.st_ctime_ns == ctime)

    def _find(self, patterns: Sequence[str]) -> list[tuple[str, bool]]:
        return links.with_link_targets(self._root, tree.unignored(self._root, patterns))

    def _home_key(self, lane: Lane) -> tuple[str, ...]:
        return (lane.state or "", *login_places(self._registry, lane))

    def home(self, lane: Lane) -> list[tuple[str, Path]]:
        """List the home of a lane's state, parents first: each place, and the path to copy it from."""
        key, home = self._home_key(lane), lane.state and self._registry.states[lane.state].home
        if key in self._homes and self.is_unchanging(lane):
            return self._homes[key]
        return links.home_entries(self._root / home, key[1:]) if home else []

    def is_unchanging(self, lane: Lane) -> bool:
        return not copies_late(lane) and not self._follows_a_command(lane)

    def _copy(self, path: str, is_folder: bool) -> str:
        # Each gets a number for a name, so that nothing is ever written through a copied link.
        source, copy = os.path.join(self._root, path), f"{self._folder}/{next(self._numbers)}"  # noqa: PTH118 (for speed)
        found = os.lstat(source)
        if is_folder:
            Path(copy).mkdir()
            shutil.copystat(source, copy)
        elif stat.S_ISLNK(found.st_mode):
            shutil.copy2(source, copy, follow_symlinks=False)
        elif stat.S_ISREG(found.st_mode):
            _copy_file(source, copy, found)
        else:
            copy = source
        self._sources[path], self._versions[path] = copy, (source, file_version(found), found.st_ctime_ns)
        return copy

    def entries(self, lane: Lane, patterns: Sequence[str]) -> list[tuple[str, str]]:
        """List what `copy` brings, parents first: each project path, and the place to read it from."""
        taken = None if copies_late(lane) else self._entries.get(tuple(patterns))
        if taken is not None and not self._follows_a_command(lane):
            return taken
        try:
            now = {path: f"{self._root}/{path}" for path, _ in self._find(patterns)}
        except SetupError as error:
            raise SetupError(f"copy: {error}") from None
        if taken is None:
            return list(now.items())
        self.find_writes()
        return sorted((now | {path: source for path, source in taken if path not in self.rewritten}).items())

    def digest(self, lane: Lane) -> str | None:
        """Hash the names, modes and content of all that a lane copies, unless some of it is read later."""
        lists, home = copy_lists(lane), self._homes.get(self._home_key(lane), [])
        if not (lists or home) or not self.is_unchanging(lane) or not self._entries.keys() >= set(lists):
            return None
        for patterns in set(lists) - self._digests.keys():
            hashes = {path: self.hash(lane, path) for path, _ in self._entries[patterns]}
            self._digests[patterns] = hashing.digest(hashes)
        of_home = hashing.digest({place: hashing.hash_file(path) for place, path in home})
        return hashing.combine([*map(self._digests.__getitem__, lists), of_home])

    def path(self, path: str) -> str:
        """Return where to read a project file: in its copy if every lane got that, or else in the checkout."""
        return (path not in self.rewritten and self._sources.get(path)) or f"{self._root}/{path}"

    def hash(self, lane: Lane, path: str) -> str:
        """Hash a project file: as it was copied for a lane, or else as it is now."""
        if path not in self._sources or (path in self.rewritten and not self.is_unchanging(lane)):
            return hashing.hash_file(self._root / path)
        if path not in self._hashes:
            self._hashes[path] = hashing.hash_file(self._sources[path])
        return self._hashes[path]

    def _follows_a_command(self, lane: Lane) -> bool:
        registry = self._registry
        return bool(registry.built_by_commands(registry.uses(lane))) or registry.follows_a_writer(lane)
