"""Archives of `docker save` that hold several images, so that the layers they share are stored once."""

import io
import json
import posixpath
import tarfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_MANIFEST = "manifest.json"
_INDEX = "index.json"


def sharing_layers(layers: Mapping[str, Collection[str]]) -> list[list[str]]:
    """Group the names of images so that no layer is in two groups."""
    groups: list[list[str]] = []
    for name, own in layers.items():
        joined = [group for group in groups if any(set(own) & set(layers[each]) for each in group)]
        groups = [group for group in groups if group not in joined]
        groups.append(sorted([name, *(each for group in joined for each in group)]))
    return groups


def held_images(path: Path, ids: Collection[str]) -> set[str]:
    """Return those of the ids that an archive holds."""
    with suppress(tarfile.TarError), tarfile.open(path) as archive:
        return set(ids) & set(map(_id_of, archive.getnames()))
    return set()


def _id_of(name: str) -> str:
    """Read the id in a file's name: ID.json before Docker 25, and blobs/sha256/ID from then on."""
    return f"sha256:{posixpath.basename(name).removesuffix('.json')}"


def write_subset(source: Path, ids: Collection[str], target: Path) -> None:
    """Copy an archive without the other images, and without the layers that only those have. It blocks."""
    with tarfile.open(source) as whole, tarfile.open(target, "w") as subset:

        def read(name: str) -> Any:
            return json.load(whole.extractfile(name) or io.BytesIO())

        names, configs = set(whole.getnames()), set(ids)
        index = read(_INDEX) if _INDEX in names else {"manifests": []}
        # In the containerd store an id is that of a manifest or an index. In the classic one it is a config's.
        index["manifests"] = [each for each in index["manifests"] if each["digest"] in ids]
        pending = list(index["manifests"])
        for descriptor in pending:
            if (blob := f"blobs/{descriptor['digest'].replace(':', '/')}") in names:
                document = read(blob)
                pending += document.get("manifests", ())
                configs |= {document["config"]["digest"]} if "config" in document else set()
        listed = read(_MANIFEST)
        kept = [image for image in listed if _id_of(image["Config"]) in configs]
        used = {layer for image in kept for layer in image["Layers"]}
        # Docker writes a layer that it has written under another name as a link.
        used |= {
            posixpath.normpath(posixpath.join(posixpath.dirname(layer), whole.getmember(layer).linkname))
            for layer in used
        }
        unused = {layer for image in listed for layer in image["Layers"]} - used
        replaced = {_MANIFEST: kept} | ({_INDEX: index} if index["manifests"] else {})
        for member in whole.getmembers():
            if member.name in replaced:
                content = json.dumps(replaced[member.name]).encode()
                member.size = len(content)
                subset.addfile(member, io.BytesIO(content))
            elif member.name not in unused:
                subset.addfile(member, whole.extractfile(member) if member.isfile() else None)
