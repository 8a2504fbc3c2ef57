"""Remembers what was built from which inputs, and which builds are old enough to go."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter

from dockerlanes.store.claims import checkout
from dockerlanes.store.layout import Store, locked, write_whole

# Enough to switch between branches without a rebuild.
GENERATIONS_KEPT = 3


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


_GENERATIONS = TypeAdapter(list[Generation], config=ConfigDict(defer_build=True))


def repository_prefix(root: Path) -> str:
    return f"dockerlanes-{checkout(root)}/"


def repository(root: Path, image: str) -> str:
    return repository_prefix(root) + re.sub(r"[^a-z0-9]+", "-", image.lower()).strip("-")


class Catalog:
    """The generations of one package or image, newest first."""

    def __init__(self, store: Store, name: str) -> None:
        self.folder = store.builds / name
        self._lock = store.pruning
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

    def promote(self, current: Generation, in_use: set[str]) -> list[Generation]:
        """Makes it the newest. Returns those that have dropped out and that no live run uses."""
        with locked(self._lock):
            before = self.generations()
            if current.adopted and any(each.name == current.name and not each.adopted for each in before):
                return []
            ranked = [current, *(each for each in before if each.name != current.name)]
            dropped = [each for each in ranked[GENERATIONS_KEPT:] if each.name not in in_use]
            kept = [each for each in ranked if each not in dropped]
            if kept != before:
                self.folder.mkdir(parents=True, exist_ok=True)
                write_whole(self._file, json.dumps([asdict(each) for each in kept]))
        return dropped
