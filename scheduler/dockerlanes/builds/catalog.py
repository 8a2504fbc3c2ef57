"""Remembers what was built from which inputs, and which builds are old enough to remove."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter

from dockerlanes.backends.built import repository_prefix
from dockerlanes.store.layout import Store, locked, write_atomically
from dockerlanes.store.run_lock import in_use

# Enough to switch between branches without a rebuild.
GENERATIONS_KEPT = 3
# Begins the name of a snapshot's catalog. No image's or package's name has this sign.
SNAPSHOT_PREFIX = "snapshot@"
# A lane with services and a Compose stack has two snapshots, and neither is to push the other out.
COMPOSE_SUFFIX = "+compose"


@dataclass(frozen=True)
class Generation:
    # Of the definition, the inputs and the needs. Empty where it must never be reused.
    fingerprint: str
    # An image's tag, or the name of a package's folder.
    name: str
    # An image's id, or a hash of a package's files.
    content: str
    # The user supplied it, so it is not what was last built here.
    adopted: bool = False
    # The commit and changes at which it was last built, or found to be current.
    source: str = ""


_GENERATIONS = TypeAdapter(list[Generation], config=ConfigDict(defer_build=True))


def repository(root: Path, image: str) -> str:
    return repository_prefix(root) + re.sub(r"[^a-z0-9]+", "-", image.lower()).strip("-")


class Catalog:
    """The generations of one package or image, newest first."""

    def __init__(self, store: Store, name: str) -> None:
        self.folder = store.builds / name
        self._store = store
        self._file = self.folder / "generations.json"

    def generations(self) -> list[Generation]:
        try:
            listed = _GENERATIONS.validate_json(self._file.read_bytes())
        except (FileNotFoundError, ValueError):
            # It is only a cache: without it things are built again.
            return []
        # These names get removed, so none may lead elsewhere.
        return [each for each in listed if re.fullmatch(r"dockerlanes-[\w-]+(/[\w-]+:\w+)?", each.name)]

    def find(self, fingerprint: str) -> Generation | None:
        return next(
            (each for each in self.generations() if fingerprint and each.fingerprint == fingerprint), None
        )

    def last_built(self) -> Generation | None:
        return next((each for each in self.generations() if not each.adopted), None)

    def promote(self, current: Generation) -> list[Generation]:
        """Make a generation the newest. Return those that drop out and that no live run uses. It blocks."""
        with locked(self._store.pruning):
            before, used = self.generations(), in_use(self._store)
            if current.adopted and any(each.name == current.name and not each.adopted for each in before):
                return []
            ranked = [current, *(each for each in before if each.name != current.name)]
            dropped = [each for each in ranked[GENERATIONS_KEPT:] if each.name not in used]
            kept = [each for each in ranked if each not in dropped]
            if kept != before:
                self.folder.mkdir(parents=True, exist_ok=True)
                write_atomically(self._file, json.dumps([asdict(each) for each in kept]))
        return dropped
