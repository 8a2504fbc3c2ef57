"""receipt.json: what an export holds, and what it was built from."""

import hashlib
import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from dockerlanes import tree
from dockerlanes.builds.prebuilt import Archive
from dockerlanes.errors import InputError
from dockerlanes.registry.fields import Name
from dockerlanes.registry.models import Registry
from dockerlanes.registry.ownership import build_paths
from dockerlanes.store.documents import read_document
from dockerlanes.store.results import Source, Stored
from dockerlanes.store.source import read_source

RECEIPT = "receipt.json"


class Entry(Stored):
    file: Annotated[str, Field(pattern=r"^(image|package)-[A-Za-z0-9._-]+\.tar$")]
    sha256: str
    # The engine's for an image, and the building machine's for a package.
    platform: str
    definition: str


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


def definition_of(registry: Registry, name: str, source: Source, export: Path) -> str:
    """Of a build and all that it needs. Where no commit vouches for their files, those count too."""
    parts, own = [], f"{os.path.relpath(export.resolve(), registry.root)}/"
    for each in registry.with_needs([name]):
        parts += [
            each,
            (registry.images.get(each) or registry.packages[each]).model_dump_json(exclude_defaults=True),
        ]
        if not source.commit:
            paths = tree.files(registry.root, [pattern for _, pattern in build_paths(registry, each)])
            parts.append(
                tree.digest(tree.hashes(registry.root, (path for path in paths if not path.startswith(own))))
            )
    return tree.combine(parts)


def load_receipt(folder: Path) -> Receipt:
    return read_document(folder / RECEIPT, Receipt, "the receipt of `dockerlanes build --export`")


def read_receipt(folder: Path, registry: Registry) -> dict[str, Archive]:
    """The archives of an export that was built from this source and these definitions."""
    receipt, source = load_receipt(folder), read_source(registry.root)
    if receipt.source != source:
        raise InputError(
            f"--import: {folder} was built from {receipt.source}, and this checkout is at {source}"
        )
    archives = {}
    for entries, declared in ((receipt.images, registry.images), (receipt.packages, registry.packages)):
        for name, entry in entries.items():
            if name not in declared or entry.definition != definition_of(registry, name, source, folder):
                what = "definition" if source.commit else "definition or other files"
                raise InputError(f"--import: {name} in {folder} was built from another {what}")
            image_id = entry.id if isinstance(entry, ImageEntry) else None
            archives[name] = Archive(folder.absolute() / entry.file, entry.sha256, entry.platform, image_id)
    return archives
