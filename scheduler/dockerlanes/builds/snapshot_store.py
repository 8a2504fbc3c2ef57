"""Keeps snapshots among the builds, and finds one by the fingerprint of its inputs."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import anyio

from dockerlanes.backends.artifacts import unpack
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.snapshot import MANIFEST, Manifest
from dockerlanes.builds.catalog import SNAPSHOT_PREFIX, Catalog, Generation
from dockerlanes.builds.packages import content_of
from dockerlanes.store.layout import remove_tree
from dockerlanes.util.errors import SetupError


class SnapshotStore:
    """`imported` has the archive of an export for each fingerprint."""

    def __init__(self, run: RunEnvironment, imported: Mapping[str, Path]) -> None:
        self._run_lock = run.run_lock
        self._serials = run.serials
        self._imported = imported

    def new_folder(self) -> Path:
        """Make a folder that only this user can enter, and that goes with the run unless it is kept."""
        self._run_lock.restore()
        folder = self._run_lock.folder / f"snapshot-{next(self._serials)}"
        folder.mkdir(0o700)
        return folder

    async def find(self, fingerprint: str) -> Path | None:
        """Find a whole, unaltered snapshot, whichever lane it was made for."""
        if archive := self._imported.get(fingerprint):
            await anyio.to_thread.run_sync(_unpack, archive, folder := self.new_folder())
            return folder
        store = self._run_lock.store
        for catalog in (Catalog(store, each.name) for each in store.builds.glob(f"{SNAPSHOT_PREFIX}*")):
            for generation in (each for each in catalog.generations() if each.fingerprint == fingerprint):
                await anyio.to_thread.run_sync(self._run_lock.use, generation.name)
                if await content_of(catalog.folder / generation.name) == generation.content:
                    await anyio.to_thread.run_sync(_promote, catalog, generation)
                    return catalog.folder / generation.name
        return None

    async def keep(self, folder: Path, name: str, key: str, fingerprint: str) -> Path:
        """Move a finished snapshot to where later runs find it, and remove the oldest of that name."""
        catalog = Catalog(self._run_lock.store, f"{SNAPSHOT_PREFIX}{name}")
        generation = Generation(fingerprint, key, await content_of(folder))

        def move() -> None:
            self._run_lock.use(key)
            catalog.folder.mkdir(parents=True, exist_ok=True)
            shutil.move(folder, catalog.folder / key)
            _promote(catalog, generation)

        await anyio.to_thread.run_sync(move)
        return catalog.folder / key


def write_manifest(folder: Path, manifest: Manifest) -> None:
    (folder / MANIFEST).touch(0o600)
    (folder / MANIFEST).write_text(manifest.to_json(), "utf-8")


def read_manifest(folder: Path) -> Manifest:
    try:
        return Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except ValueError:
        raise SetupError(f"{folder / MANIFEST} is damaged, or from a later version") from None


def _unpack(path: Path, folder: Path) -> None:
    with path.open("rb") as file:
        unpack(file, folder)


def _promote(catalog: Catalog, generation: Generation) -> None:
    for old in catalog.promote(generation):
        remove_tree(catalog.folder / Path(old.name).name)
