"""The folder of reusable passes.

Each pass or failure is one file that never changes, so runs need no lock, and two folders are joined by copying.
The folder may come from a CI cache: no link or path in it is followed, and what is damaged is a miss.
"""

import hashlib
import os
import re
import secrets
import shutil
import stat
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Literal, NamedTuple

from pydantic import Field

from dockerlanes.model.results import Case, StoredModel, Timestamp
from dockerlanes.store.layout import Store
from dockerlanes.util import hashing
from dockerlanes.util.git import repository_of
from dockerlanes.util.store_names import RESULTS_MARKER

SIZE_LIMIT = 1024**3
LARGEST_PASS = SIZE_LIMIT // 4
# The key of a failure whose inputs are not known, which stands against every pass of its lane.
ANY_KEY = "0" * 32
_NAME = re.compile(r"([0-9a-f]{16})-([0-9a-f]{32})-([0-9]{1,15})-([0-9a-f]{16})\.(pass|failure)")
_DRAFT = re.compile(r"\.[0-9a-f]{16}\.draft")
_DRAFT_SECONDS = 3600
_IN_MEMORY = 1 << 18

Kind = Literal["pass", "failure"]


class Failure(StoredModel):
    """It stands against the passes of its key that began before it ended: for these files, or else for all."""

    files: dict[str, str] | None = None
    # Written before its run ended. This also gives it another name than the failure that replaces it.
    early: bool | None = None


class Pass(StoredModel):
    """The first line of a pass's file. A tar archive of its log, artifacts and output follows."""

    lane: str
    run_id: str
    finished_at: Timestamp
    # The hashes that its key was made from, and those that its summary had.
    parts: dict[str, str]
    inputs: dict[str, str] | None = None
    # Where it is reused file by file: each file's hash, and each case's file.
    files: dict[str, str] | None = None
    cases: list[Case] | None = None
    case_files: list[str | None] = Field(default_factory=list)
    # A hash of its $LANE_OUTPUT, if another lane needed that.
    output: str | None = None
    archive: str


class Entry(NamedTuple):
    name: str
    owner: str
    key: str
    # When the pass began, or the failure ended.
    milliseconds: int
    checksum: str
    kind: str


def owner_id(name: str) -> str:
    return hashing.combine([name])[:16]


def passes_folder(store: Store, setting: str | None) -> Path:
    """Return `reuse-dir`. By default it is in git's own folder, which a repository's worktrees share."""
    if setting:
        return store.root / os.path.expanduser(setting)  # noqa: PTH111 (Path's raises for an unknown user)
    if not (found := repository_of(store.root)):
        return store.passes
    common, prefix = found
    return common / "dockerlanes-passes" / owner_id(prefix)


class Passes:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def entries(self, owner: str) -> list[Entry]:
        """List the passes and failures of a lane or a split, newest first."""
        return self._by_owner.get(owner_id(owner), [])

    @cached_property
    def _by_owner(self) -> dict[str, list[Entry]]:
        found = defaultdict(list)
        for entry in self._list():
            found[entry.owner].append(entry)
        return found

    def _names(self) -> list[str]:
        with suppress(OSError):
            return os.listdir(self.folder)  # noqa: PTH208 (only the names are needed)
        return []

    def _list(self) -> list[Entry]:
        matches = filter(None, map(_NAME.fullmatch, self._names()))
        entries = (Entry(each[0], each[1], each[2], int(each[3]), each[4], each[5]) for each in matches)
        return sorted(entries, key=lambda entry: (entry.milliseconds, entry.name), reverse=True)

    @contextmanager
    def _open(self, entry: Entry) -> Iterator[tuple[bytes, IO[bytes]]]:
        """Yield the first line, and the file at its second."""
        with os.fdopen(
            os.open(self.folder / entry.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb"
        ) as file:
            found = os.fstat(file.fileno())
            is_file = stat.S_ISREG(found.st_mode) and found.st_size <= SIZE_LIMIT
            if not is_file or _checksum(entry.key, line := file.readline()) != entry.checksum:
                raise ValueError("damaged")
            yield line, file

    def read_pass(self, entry: Entry) -> Pass | None:
        with suppress(OSError, ValueError), self._open(entry) as (line, _):
            return Pass.model_validate_json(line)
        return None

    def read_failure(self, entry: Entry) -> Failure:
        with suppress(OSError, ValueError), self._open(entry) as (line, _):
            return Failure.model_validate_json(line)
        return Failure()

    def read_archive(self, entry: Entry, expected: str) -> IO[bytes] | None:
        """Return a checked copy of a pass's archive, which stays whatever other runs remove."""
        copy = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        with suppress(OSError, ValueError), self._open(entry) as (_, file):
            shutil.copyfileobj(file, copy)
            if archive_checksum(copy) == expected:
                return copy
        copy.close()
        return None

    def add(
        self, owner: str, key: str, at: Timestamp, header: Pass | Failure, archive: IO[bytes] | None = None
    ) -> Path:
        line = header.model_dump_json(exclude_none=True).encode() + b"\n"
        kind: Kind = "pass" if isinstance(header, Pass) else "failure"
        name = f"{owner_id(owner)}-{key}-{int(at.timestamp() * 1000)}-{_checksum(key, line)}.{kind}"
        self.create()
        draft = self.folder / f".{secrets.token_hex(8)}.draft"
        try:
            with draft.open("xb") as file:
                file.write(line)
                if archive:
                    shutil.copyfileobj(archive, file)
            return draft.replace(self.folder / name)
        finally:
            draft.unlink(missing_ok=True)

    def create(self) -> None:
        """Make the folder, hidden from git and from lanes."""
        if not self.folder.is_dir():
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / RESULTS_MARKER).touch()
            (self.folder / ".gitignore").write_text("*\n")

    def remove(self, entry: Entry) -> None:
        (self.folder / entry.name).unlink(missing_ok=True)

    def prunable(self, max_age: float) -> list[Path]:
        """List what is expired or past the size limit, oldest first: no pass outlives a failure against it."""
        now, size, found = time.time(), 0, []
        for entry in self._list():
            with suppress(OSError):
                size += (self.folder / entry.name).lstat().st_size
            if size > SIZE_LIMIT or now - entry.milliseconds / 1000 >= max_age:
                found.append(self.folder / entry.name)
        for draft in (self.folder / name for name in self._names() if _DRAFT.fullmatch(name)):
            with suppress(OSError):
                if now - draft.lstat().st_mtime > _DRAFT_SECONDS:
                    found.append(draft)
        return found[::-1]


class EarlyFailures:
    """Failures whose keys are measured only when their run ends. If it is killed, they stand against any key."""

    def __init__(self, store: Store, setting: str | None) -> None:
        self._folders = dict.fromkeys((passes_folder(store, setting), store.passes))
        self._written: list[Path] = []

    def add(self, owner: str, at: Timestamp) -> None:
        if not any(map(os.path.exists, self._folders)):
            return
        for folder in self._folders:
            # `reuse-dir` may be read-only, and the end of the run reports a store that is.
            with suppress(OSError):
                self._written.append(Passes(folder).add(owner, ANY_KEY, at, Failure(early=True)))

    def withdraw(self) -> None:
        """Call it once the failures are stored under their keys."""
        for path in self._written:
            with suppress(OSError):
                path.unlink()


def _checksum(key: str, line: bytes) -> str:
    return hashlib.sha256(key.encode() + line).hexdigest()[:16]


def archive_checksum(file: IO[bytes]) -> str:
    """Hash all of a file, and rewind it."""
    file.seek(0)
    digest = hashlib.sha256()
    while chunk := file.read(_IN_MEMORY):
        digest.update(chunk)
    file.seek(0)
    return digest.hexdigest()
