"""`build --export`: saves images and packages as archives with a receipt."""

import platform
import subprocess
import sys
import tarfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from dockerlanes.builds.receipt import RECEIPT, Entry, ImageEntry, Origins, Receipt, checksum, load_receipt
from dockerlanes.errors import EngineError, InputError
from dockerlanes.machine import architecture
from dockerlanes.registry.models import Registry
from dockerlanes.store.layout import write_whole

AT_ONCE = 4


class Export:
    """Begun before the build, so that one that fails leaves no older export to be taken for its result."""

    def __init__(self, folder: Path, registry: Registry, names: Sequence[str]) -> None:
        self._folder = folder
        self._registry = registry
        self._clear()
        origins = Origins(registry, folder)
        self._source = origins.source
        self._before = {name: origins.uncommitted(name) for name in names}

    def _clear(self) -> None:
        folder = self._folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"--export: cannot make the folder {folder}: {error.strerror}") from None
        if (folder / RECEIPT).exists():
            receipt = load_receipt(folder)
            for entry in (*receipt.images.values(), *receipt.packages.values()):
                (folder / entry.file).unlink(missing_ok=True)
            (folder / RECEIPT).unlink()

    def save(
        self, images: Mapping[str, str], packages: Mapping[str, Path], environ: Mapping[str, str]
    ) -> None:
        """`images` gives ids. The receipt is written last, so an export that was cut short is refused."""
        engine, origins = engine_platform(environ) if images else "", Origins(self._registry, self._folder)
        # A build may write among its own inputs, and a checkout in either state has the same source.
        inputs = {name: sorted({before, origins.uncommitted(name)}) for name, before in self._before.items()}

        def facts(name: str, path: Path) -> dict[str, Any]:
            made_from = {"definition": origins.definition(name), "inputs": inputs[name]}
            return {"file": path.name, "sha256": checksum(path), **made_from}

        def save_image(name: str) -> ImageEntry:
            path = self._folder / f"image-{name}.tar"
            # By id, so that loading it moves no tag.
            _docker(environ, "save", f"--output={path}", images[name])
            path.chmod(0o644)
            return ImageEntry(id=images[name], platform=engine, **facts(name, path))

        def pack(name: str) -> Entry:
            # In an archive, since CI systems drop the modes and links of what they carry.
            path, built = self._folder / f"package-{name}.tar", packages[name]
            with tarfile.open(path, "w") as archive:
                archive.add(built.resolve(), name if built.is_dir() else f"{name}/{built.name}")
            return Entry(platform=host_platform(), **facts(name, path))

        with ThreadPoolExecutor(AT_ONCE) as pool:
            saved, packed = pool.map(save_image, images), pool.map(pack, packages)
            receipt = Receipt(
                source=self._source,
                images=dict(zip(images, saved, strict=True)),
                packages=dict(zip(packages, packed, strict=True)),
            )
        write_whole(self._folder / RECEIPT, receipt.to_json())


def host_platform() -> str:
    return f"{sys.platform}/{architecture(platform.machine())}"


def engine_platform(environ: Mapping[str, str]) -> str:
    return _docker(environ, "version", "--format={{.Server.Os}}/{{.Server.Arch}}")


def _docker(environ: Mapping[str, str], *arguments: str) -> str:
    done = subprocess.run(
        ["docker", *arguments],
        env=environ,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        raise EngineError(f"docker {arguments[0]} failed: {done.stderr.strip()}")
    return done.stdout.strip()
