"""receipt.json: what an export holds, and what it was built from."""

import hashlib
import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from dockerlanes import tree
from dockerlanes.builds.prebuilt import Archive
from dockerlanes.errors import InputError
from dockerlanes.git import git, split_paths
from dockerlanes.registry.fields import Name
from dockerlanes.registry.models import Registry
from dockerlanes.registry.ownership import build_paths
from dockerlanes.store.documents import read_document
from dockerlanes.store.layout import ARTIFACTS
from dockerlanes.store.results import Source, Stored
from dockerlanes.store.source import read_source

RECEIPT = "receipt.json"


class Entry(Stored):
    file: Annotated[str, Field(pattern=r"^(image|package)-[A-Za-z0-9._-]+\.tar$")]
    sha256: str
    # The engine's for an image, and the building machine's for a package.
    platform: str
    definition: str
    # Hashes of its uncommitted inputs, before the build and after it.
    inputs: list[str]


class ImageEntry(Entry):
    id: Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]


class Receipt(Stored):
    version: Literal[1] = 1
    source: Source
    images: dict[Name, ImageEntry]
    packages: dict[Name, Entry]


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Origins:
    """What this checkout would build from, as it is now. A build counts with all that it needs."""

    def __init__(self, registry: Registry, export: Path) -> None:
        self._registry = registry
        self._export = f"{os.path.relpath(export.resolve(), registry.root)}/"
        self.source = read_source(registry.root)
        self._new = split_paths(git(registry.root, "ls-files", "-z", "--others", "--exclude-standard"))

    def definition(self, name: str) -> str:
        registry = self._registry
        builds = (
            registry.images.get(each) or registry.packages[each] for each in registry.with_needs([name])
        )
        return tree.combine(build.model_dump_json(exclude_defaults=True) for build in builds)

    def uncommitted(self, name: str) -> str:
        """A hash of the inputs that the source does not vouch for: new files, and outside git all of them."""
        registry = self._registry
        patterns = [
            os.path.normpath(pattern)
            for each in registry.with_needs([name])
            for _, pattern in build_paths(registry, each)
        ]
        if not self.source.commit:
            paths = tree.files(registry.root, patterns, follow=True)
        else:
            # The root also holds a CI job's downloads and outputs.
            paths = list(filter(tree.matcher([each for each in patterns if each != "."]), self._new))
        ours = (self._export, f"{ARTIFACTS}/")
        return tree.digest(tree.hashes(registry.root, (path for path in paths if not path.startswith(ours))))


def load_receipt(folder: Path) -> Receipt:
    return read_document(folder / RECEIPT, Receipt, "the receipt of `dockerlanes build --export`")


def read_receipt(folder: Path, registry: Registry) -> dict[str, Archive]:
    """The archives of an export that was built from this source and these definitions."""
    receipt, here = load_receipt(folder), Origins(registry, folder)
    if receipt.source != here.source:
        raise InputError(
            f"--import: {folder} was built from {receipt.source}, and this checkout is at {here.source}"
        )
    archives = {}
    for entries, declared in ((receipt.images, registry.images), (receipt.packages, registry.packages)):
        for name, entry in entries.items():
            if name not in declared or entry.definition != here.definition(name):
                raise InputError(f"--import: {name} in {folder} was built from another definition")
            if here.uncommitted(name) not in entry.inputs:
                raise InputError(
                    f"--import: {name} in {folder} was built from other files than its inputs here"
                )
            image_id = entry.id if isinstance(entry, ImageEntry) else None
            archives[name] = Archive(folder.absolute() / entry.file, entry.sha256, entry.platform, image_id)
    return archives
