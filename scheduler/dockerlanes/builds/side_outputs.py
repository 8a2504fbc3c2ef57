"""Remembers what a `build` command wrote into the checkout for lanes to read, since reuse cannot bring that back."""

import json
from contextlib import suppress
from pathlib import Path

from dockerlanes.builds.catalog import Catalog
from dockerlanes.builds.input_writes import is_cache
from dockerlanes.inputs.lane_files import FileFinder, lane_path_lists
from dockerlanes.registry.models import Registry
from dockerlanes.store.layout import write_atomically
from dockerlanes.util import globs, hashing, tree
from dockerlanes.util.writes import was_written

_FILE = "side-outputs.json"


def are_in_place(registry: Registry, catalog: Catalog, fingerprint: str) -> bool:
    """Tell whether the checkout still has those files as this build left them. It blocks."""
    left = _read(catalog).get(fingerprint, {})
    with suppress(OSError):
        return hashing.hashes(registry.root, left) == left
    return False


def record(registry: Registry, name: str, catalog: Catalog, fingerprint: str, since: float) -> None:
    """Hash what has been written at the paths that the build's lanes name. It blocks."""
    root, known = registry.root, _read(catalog)
    lanes = (lane for lane in registry.lanes.values() if name in registry.with_needs(registry.uses(lane)))
    lists = {each.patterns for lane in lanes for each in lane_path_lists(registry, lane)}
    entries = {own for patterns in lists for own in globs.per_entry(patterns).values()}
    found = {path for own in entries for path in _files(root, own) if not is_cache(path)}
    paths = {path for path in found if was_written(root / path, since)}
    # An incremental build leaves alone what an earlier one wrote.
    earlier = found & {path for left in known.values() for path in left}
    paths.update(filter(FileFinder(root).is_ignored, earlier))
    if paths or known:
        kept = {each.fingerprint for each in catalog.generations()}
        records = {each: left for each, left in known.items() if each in kept}
        catalog.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(
            catalog.folder / _FILE, json.dumps(records | {fingerprint: hashing.hashes(root, paths)})
        )


def _files(root: Path, own: tuple[str, ...]) -> list[str]:
    """Of the whole project, leave out what git ignores, where other commands write all the time."""
    if own[0] == ".":
        return [path for path, is_folder in tree.unignored(root, own) if not is_folder]
    return tree.files(root, own)


def _read(catalog: Catalog) -> dict[str, dict[str, str]]:
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads((catalog.folder / _FILE).read_bytes()))
    return {}
