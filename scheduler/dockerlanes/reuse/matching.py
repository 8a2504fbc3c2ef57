"""Finds the stored passes that stand for a lane, or for files of a split."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import IO

from dockerlanes.reuse.archives import is_sound
from dockerlanes.reuse.keys import Key
from dockerlanes.store.passes import ANY_KEY, Entry, Pass, Passes
from dockerlanes.util.text import name_list

# The clocks of CI machines differ a little.
_CLOCK_SKEW_SECONDS = 300
_INPUTS_NAMED = 3
_PASSES_COMPARED = 8


@dataclass(frozen=True, eq=False)
class Hit:
    header: Pass
    archive: IO[bytes]
    # Several parts of a split may read the archive.
    lock: threading.Lock = field(default_factory=threading.Lock)


class Matcher:
    def __init__(self, folders: Sequence[Passes], max_age: float) -> None:
        """Passes come from the first folder, and failures from all."""
        self._passes, self._folders = folders[0], folders
        self._max_age = max_age
        self._read = cache(self._passes.read_pass)

    def whole(self, name: str, key: Key, *, with_output: bool) -> Hit | None:
        for entry, header in self._candidates(name, key):
            usable = not self._failed(name, entry) and (header.output or not with_output)
            if usable and (hit := self._load(entry, header)):
                return hit
        return None

    def by_file(self, name: str, key: Key) -> dict[str, Hit]:
        """Map each file of a split that has passed as it is now to its newest pass."""
        hashes, found = key.files or {}, dict[str, Hit]()
        for entry, header in self._candidates(name, key):
            ran, failed = header.files or {}, self._failed(name, entry)
            valid = [
                path
                for path, content in ran.items()
                if hashes.get(path) == content and path not in found
                if not any(each is None or each.get(path) == content for each in failed)
            ]
            # A case of no known file may be of one that has changed.
            usable = valid and (len(valid) == len(ran) or None not in header.case_files)
            if usable and (hit := self._load(entry, header)):
                found |= dict.fromkeys(valid, hit)
            if len(found) == len(hashes):
                break
        return found

    def why_not(self, name: str, key: Key, files: Sequence[str] = ()) -> str:
        """Say why a lane runs, from its most similar pass. `files` are those of a part that run."""
        entries = [entry for entry in self._passes.entries(name) if entry.kind == "pass"]
        same = [entry for entry in entries if entry.key == key.digest]
        ran, hashes = [header.files or {} for header in map(self._read, same) if header], key.files or {}
        if ran and (
            new := [path for path in files if all(each.get(path) != hashes.get(path) for each in ran)]
        ):
            known = any(path in each for path in new for each in ran)
            return f"{name_list(new, _INPUTS_NAMED)} {'changed' if known else 'had no pass'}"
        failed = [
            folder.read_failure(entry).files
            for folder, entry in self._failures(name)
            if entry.key in (key.digest, ANY_KEY)
        ]
        if any(each is None or not files or not each.keys().isdisjoint(files) for each in failed):
            return "it has failed with these inputs"
        if same:
            return "its pass cannot be used" if any(map(self._is_current, same)) else "its pass has expired"
        changes = [
            [
                label
                for label in {**key.parts, **header.parts}
                if key.parts.get(label) != header.parts.get(label)
            ]
            for header in filter(None, map(self._read, entries[:_PASSES_COMPARED]))
        ]
        return (
            f"{name_list(min(changes, key=len), _INPUTS_NAMED)} changed" if changes else "no pass is stored"
        )

    def _is_current(self, entry: Entry) -> bool:
        return -_CLOCK_SKEW_SECONDS < time.time() - entry.milliseconds / 1000 < self._max_age

    def _candidates(self, name: str, key: Key) -> Iterator[tuple[Entry, Pass]]:
        digest = key.digest
        for entry in self._passes.entries(name):
            is_candidate = entry.kind == "pass" and entry.key == digest and self._is_current(entry)
            if is_candidate and (header := self._read(entry)):
                yield entry, header

    def _failures(self, name: str) -> list[tuple[Passes, Entry]]:
        return [
            (each, entry) for each in self._folders for entry in each.entries(name) if entry.kind == "failure"
        ]

    def _failed(self, name: str, passed: Entry) -> list[Mapping[str, str] | None]:
        """List the files of each failure that stands against a pass. None stands for all."""
        return [
            folder.read_failure(entry).files
            for folder, entry in self._failures(name)
            if entry.key in (passed.key, ANY_KEY) and entry.milliseconds >= passed.milliseconds
        ]

    def _load(self, entry: Entry, header: Pass) -> Hit | None:
        archive = self._passes.read_archive(entry, header.archive)
        return Hit(header, archive) if archive and is_sound(archive) else None
