"""Decides whether a build or a set-up may be kept although its inputs were written while it ran."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from dockerlanes.inputs.unversioned import CACHES
from dockerlanes.store.layout import Store, write_atomically
from dockerlanes.util import globs, tree
from dockerlanes.util.writes import Watch, git_moved, was_written


def is_cache(path: str) -> bool:
    """Tell whether tools derive it from the source. setuptools writes its metadata there in every build."""
    return any(part in CACHES or part.endswith(".egg-info") for part in path.split("/"))


def input_folders(root: Path, patterns: Iterable[str]) -> Iterator[str]:
    """List the folders in which a file could appear that a glob list matches."""
    for pattern, own in globs.per_entry(patterns).items():
        if os.path.lexists(root / pattern):
            yield from _folders(root, pattern, own, None)
            continue
        depth = None if "**" in pattern else pattern.count("/")
        yield from _folders(root, globs.fixed_part(pattern), own, depth)
        if depth is not None:
            yield from (path for path, is_folder in tree.find_except(root, own, follow=True) if is_folder)


def _folders(root: Path, start: str, own: tuple[str, ...], depth: int | None) -> list[str]:
    excluded = globs.exclusion_test(own)

    def skip(path: str) -> bool:
        if depth is not None and (path.count("/") >= depth or not os.access(root / path, os.R_OK)):
            return True
        return tree.is_internal(path) or is_cache(path) or excluded(path)

    found = tree.walk(root, start, skip, follow=True, results=False)
    return [start, *(path for path, is_folder in found if is_folder)]


class InputWrites:
    """What was written among the inputs of one catalog's last build. It blocks.

    A file's time does not say who wrote it. So writes count as the command's own once they have come twice in a
    row on the same inputs, and from then on for as long as they keep coming.
    """

    def __init__(self, store: Store, name: str) -> None:
        self._last = store.builds / name / "writes.json"
        self._doubt = store.builds / name / "doubted"

    def objection(self, root: Path, watch: Watch, fingerprint: str) -> str | None:
        """Say why a result is not to be kept, where its inputs have the same content as before."""
        written = {os.path.relpath(path, root): is_sure for path, is_sure in watch.written().items()}
        if not written:
            self._last.unlink(missing_ok=True)
            return None
        if git_moved(root, watch.since):
            self.doubt()
        elif self._repeats(written, fingerprint):
            return None
        elif any(written.values()):
            self.doubt()
        return f"{min(written, key=lambda path: ((root / path).is_dir(), path))} was written meanwhile"

    def _repeats(self, written: Mapping[str, bool], fingerprint: str) -> bool:
        repeats = False
        with suppress(OSError, ValueError, LookupError, TypeError):
            last = json.loads(self._last.read_bytes())
            as_before = all(is_sure <= last["written"][path] for path, is_sure in written.items())
            repeats = as_before and (last["own"] or last["fingerprint"] == fingerprint)
        self._last.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(
            self._last, json.dumps({"fingerprint": fingerprint, "own": repeats, "written": written})
        )
        return repeats

    def doubt(self) -> None:
        """Note that the result may be of other inputs, so that no pass on it is stored."""
        self._doubt.parent.mkdir(parents=True, exist_ok=True)
        self._doubt.touch()

    def doubted_since(self, since: float) -> bool:
        return was_written(self._doubt, since)
