"""receipt.json: what an export holds, and what it was built from."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from dockerlanes.inputs.build_context import BuildContext
from dockerlanes.inputs.checkout import read_source
from dockerlanes.inputs.declared import build_inputs
from dockerlanes.model.prebuilt import Archive, Prebuilt
from dockerlanes.model.results import Source, StoredModel
from dockerlanes.registry.fields import Name
from dockerlanes.registry.models import Registry
from dockerlanes.store.json_files import read_document
from dockerlanes.util import globs, hashing, tree
from dockerlanes.util.errors import InputError, SetupError
from dockerlanes.util.git import git, split_paths
from dockerlanes.util.store_names import DEFAULT_STORE

RECEIPT = "receipt.json"


class Entry(StoredModel):
    file: Annotated[str, Field(pattern=r"^(image|package)-[A-Za-z0-9._-]+\.tar$")]
    sha256: str
    # The engine's for an image, and the building machine's for a package.
    platform: str
    definition: str
    # Hashes of its uncommitted inputs, before the build and after it.
    inputs: list[str]
    # Likewise, of the untracked files that it names.
    untracked: list[str] | None = None
    # With `reuse`: its key, if that was the same before the build and after it.
    key: str | None = None


class ImageEntry(Entry):
    id: Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]


class SnapshotEntry(StoredModel):
    file: Annotated[str, Field(pattern=r"^snapshot-[0-9a-f]+\.tar$")]
    sha256: str


class Receipt(StoredModel):
    version: Literal[1] = 1
    source: Source
    images: dict[Name, ImageEntry]
    packages: dict[Name, Entry]
    # By the fingerprints of their inputs.
    snapshots: dict[str, SnapshotEntry] = Field(default_factory=dict)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class BuildOrigins:
    """What this checkout would build from, as it is now. A build counts with all that it needs."""

    def __init__(self, registry: Registry, export: Path) -> None:
        self._registry = registry
        self._export = f"{os.path.relpath(export.resolve(), registry.root)}/"
        self.source = read_source(registry.root)
        self._new = split_paths(git(registry.root, "ls-files", "-z", "--others", "--exclude-standard"))
        self._tracked = set(split_paths(git(registry.root, "ls-files", "-z", "--recurse-submodules")))

    def definition(self, name: str) -> str:
        registry = self._registry
        builds = (
            registry.images.get(each) or registry.packages[each] for each in registry.with_needs([name])
        )
        return hashing.combine(build.model_dump_json(exclude_defaults=True) for build in builds)

    def uncommitted(self, name: str) -> str:
        """Hash the inputs that the commit does not cover: new files, and outside git all of them."""
        registry = self._registry
        lists = [
            [os.path.normpath(pattern) for pattern in paths.patterns]
            for each in registry.with_needs([name])
            for paths in build_inputs(registry, each).paths
        ]
        if not self.source.commit:
            paths = [path for patterns in lists for path in tree.files(registry.root, patterns, follow=True)]
        else:
            # The root also holds a CI job's downloads and outputs.
            matchers = [globs.matcher([each for each in patterns if each != "."]) for patterns in lists]
            paths = [path for path in self._new if any(matches(path) for matches in matchers)]
        ours = (self._export, f"{DEFAULT_STORE}/")
        return hashing.digest(
            hashing.hashes(registry.root, (path for path in paths if not path.startswith(ours)))
        )

    def untracked(self, name: str) -> set[str]:
        """Return a hash for each entry of `inputs`, or source of a COPY, that has untracked files, ignored or not."""
        registry, digests = self._registry, set()
        for each in registry.with_needs([name]) if self.source.commit else ():
            for listed in build_inputs(registry, each).paths:
                context = None
                if listed.key == "context":
                    context = BuildContext(registry.root, registry.images[each], inherits_onbuild=False)
                patterns = map(os.path.normpath, (context.sources if context else listed).patterns)
                for own in globs.per_entry([pattern for pattern in patterns if pattern != "."]).values():
                    paths = [
                        path
                        for path in self._untracked_files(own)
                        if not (context and context.leaves_out(path))
                    ]
                    digests.update([hashing.digest(hashing.hashes(registry.root, paths))] if paths else [])
        return digests

    def _untracked_files(self, patterns: Sequence[str]) -> list[str]:
        with suppress(SetupError):
            found = (
                path for path, is_folder in tree.unignored(self._registry.root, patterns) if not is_folder
            )
            return [path for path in found if path not in self._tracked and not path.startswith(self._export)]
        return []


def load_receipt(folder: Path) -> Receipt:
    return read_document(folder / RECEIPT, Receipt, "the receipt of `dockerlanes build --export`")


def read_receipt(folder: Path, registry: Registry) -> Prebuilt:
    """List an export's archives. Refuse one that was built from another source or other definitions."""
    receipt, here = load_receipt(folder), BuildOrigins(registry, folder)
    if receipt.source != here.source:
        raise InputError(
            f"--import: {folder} was built from {receipt.source}, and this checkout is at {here.source}"
        )
    archives = {}
    for entries, declared in ((receipt.images, registry.images), (receipt.packages, registry.packages)):
        for name, entry in entries.items():
            if name not in declared or entry.definition != here.definition(name):
                raise InputError(f"--import: {name} in {folder} was built from another definition")
            # A job that only imports need not have what the building job generated.
            differs = entry.untracked is not None and not here.untracked(name) <= set(entry.untracked)
            if differs or here.uncommitted(name) not in entry.inputs:
                raise InputError(
                    f"--import: {name} in {folder} was built from other files than its inputs here"
                )
            image_id = entry.id if isinstance(entry, ImageEntry) else None
            archives[name] = Archive(
                folder.absolute() / entry.file, entry.sha256, entry.platform, image_id, entry.key
            )
    snapshots = {
        fingerprint: Archive(folder.absolute() / entry.file, entry.sha256, "", None)
        for fingerprint, entry in receipt.snapshots.items()
    }
    return Prebuilt(archives=archives, snapshots=snapshots)
