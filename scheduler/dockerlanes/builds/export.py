"""`build --export`: saves images, packages and snapshots as archives with a receipt."""

import platform
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import IO, Any

from dockerlanes.backends.built import BuiltSnapshots
from dockerlanes.builds.image_archives import sharing_layers
from dockerlanes.builds.receipt import (
    RECEIPT,
    BuildOrigins,
    Entry,
    ImageEntry,
    Receipt,
    SnapshotEntry,
    checksum,
    load_receipt,
)
from dockerlanes.registry.models import Registry
from dockerlanes.secrets.access import Access
from dockerlanes.secrets.masking.extraction import is_common
from dockerlanes.secrets.masking.files import holds_secret, shows_secret
from dockerlanes.secrets.masking.masker import Masker
from dockerlanes.store.layout import write_atomically
from dockerlanes.util.durations import format_duration
from dockerlanes.util.errors import EngineError, InputError, StoreError
from dockerlanes.util.machine import architecture
from dockerlanes.util.text import plural, size

AT_ONCE = 4
_PROGRESS_SECONDS = 5


class Export:
    """An export folder. It is emptied before the build, so that a failed build leaves no older export behind."""

    def __init__(self, folder: Path, registry: Registry, names: Sequence[str]) -> None:
        self._folder = folder
        self._registry = registry
        self._written: list[Path] = []
        self._clear()
        origins = BuildOrigins(registry, folder)
        self._source = origins.source
        self._before = {name: origins.uncommitted(name) for name in names}
        self._untracked_before = {name: origins.untracked(name) for name in names}

    def _clear(self) -> None:
        folder = self._folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"--export: cannot make the folder {folder}: {error.strerror}") from None
        if (folder / RECEIPT).exists():
            receipt = load_receipt(folder)
            for entries in (receipt.images, receipt.packages, receipt.snapshots):
                for entry in entries.values():
                    (folder / entry.file).unlink(missing_ok=True)
            (folder / RECEIPT).unlink()

    def save(
        self,
        images: Mapping[str, str],
        packages: Mapping[str, Path],
        snapshots: Mapping[str, Path],
        environ: Mapping[str, str],
        say: Callable[[str], None],
        keys: Mapping[str, str] = {},
    ) -> int:
        """Save images by id, packages, and snapshots by fingerprint. Return the bytes written.

        The receipt goes last, so a partial export is refused.
        """
        engine = engine_platform(environ) if images else ""
        origins = BuildOrigins(self._registry, self._folder)
        # A build may write among its own inputs, and a checkout in either state has the same source.
        inputs = {name: sorted({before, origins.uncommitted(name)}) for name, before in self._before.items()}

        def made_from(name: str) -> dict[str, Any]:
            untracked = sorted(self._untracked_before[name] | origins.untracked(name))
            return {
                "definition": origins.definition(name),
                "inputs": inputs[name],
                "untracked": untracked,
                "key": keys.get(name),
            }

        def save_images(names: list[str]) -> dict[str, ImageEntry]:
            # By id, so that loading them moves no tag.
            ids = dict.fromkeys(images[name] for name in names)
            say(f"Saving {', '.join(names)}")
            file = self._write(f"image-{names[0]}.tar", lambda out: _docker(environ, "save", *ids, out=out))
            return {
                name: ImageEntry(id=images[name], platform=engine, **file, **made_from(name))
                for name in names
            }

        def pack(name: str) -> Entry:
            say(f"Saving {name}")
            file = self._write(f"package-{name}.tar", partial(_pack, name, packages[name]))
            return Entry(platform=host_platform(), **file, **made_from(name))

        def pack_snapshot(fingerprint: str) -> SnapshotEntry:
            fill = partial(_pack, "snapshot", snapshots[fingerprint])
            return SnapshotEntry(**self._write(f"snapshot-{fingerprint[:16]}.tar", fill))

        try:
            with ThreadPoolExecutor(AT_ONCE) as pool:
                saved = [
                    pool.submit(save_images, names) for names in sharing_layers(_layers(images, environ))
                ]
                packed = {name: pool.submit(pack, name) for name in packages}
                set_ups = {each: pool.submit(pack_snapshot, each) for each in snapshots}
                self._await([*saved, *packed.values(), *set_ups.values()], say)
            receipt = Receipt(
                source=self._source,
                images={name: entry for each in saved for name, entry in each.result().items()},
                packages={name: each.result() for name, each in packed.items()},
                snapshots={fingerprint: each.result() for fingerprint, each in set_ups.items()},
            )
            write_atomically(self._folder / RECEIPT, receipt.to_json())
        except OSError as error:
            raise StoreError(f"--export: cannot write into {self._folder}: {error.strerror}") from error
        finally:
            # Without a receipt, no later export would remove them.
            for path in () if (self._folder / RECEIPT).exists() else self._written:
                path.unlink(missing_ok=True)
        return self._size()

    def _write(self, name: str, fill: Callable[[IO[bytes]], object]) -> dict[str, Any]:
        """Write one archive. Return the `file` and `sha256` of its entries in the receipt."""
        # Not through a link.
        (path := self._folder / name).unlink(missing_ok=True)
        with path.open("xb") as file:
            self._written.append(path)
            fill(file)
        return {"file": name, "sha256": checksum(path)}

    def _await(self, jobs: Sequence[Future[Any]], say: Callable[[str], None]) -> None:
        began = time.monotonic()
        while left := wait(jobs, _PROGRESS_SECONDS).not_done:
            took = format_duration(time.monotonic() - began)
            say(f"Exporting for {took}: {size(self._size())} written, {plural(len(left), 'archive')} to go")

    def _size(self) -> int:
        return sum(path.stat().st_size for path in self._written)


def exportable(
    built: Mapping[str, BuiltSnapshots], masker: Masker, say: Callable[[str], None]
) -> dict[str, Path]:
    """Map the fingerprint of each snapshot that may leave this machine to its folder, and name the others."""
    folders = {}
    for name, snapshot in ((name, each) for name, job in built.items() for each in job.snapshots):
        if not snapshot.fingerprint:
            say(f"snapshot:{name} is not exported, since it serves only one run; see its log")
        elif snapshot.has_secrets or any(holds_secret(each, masker) for each in snapshot.folder.iterdir()):
            say(f"snapshot:{name} is not exported, since its services had secrets")
        else:
            folders[snapshot.fingerprint] = snapshot.folder
    return folders


def refuse_secrets(
    registry: Registry, images: Mapping[str, str], packages: Mapping[str, Path], access: Access
) -> None:
    """Refuse a build that shows one of its secrets. A job that imports it could not mask that."""

    def values(variables: Sequence[str]) -> list[str]:
        return [each for each in map(access.environ.get, variables) if each and not is_common(each)]

    for name, image in images.items():
        if secrets := values(registry.images[name].secrets):
            history = _docker(access.environ, "history", "--no-trunc", "--format={{.CreatedBy}}", image)
            if any(each in history for each in secrets):
                raise InputError(
                    f"--export: the history of the image {name} holds a secret; pass it with --secret, not --build-arg"
                )
    for name, built in packages.items():
        masker = Masker(values(registry.packages[name].secrets))
        for path in sorted(built.rglob("*")) if masker else ():
            if path.is_file() and not path.is_symlink() and shows_secret(path, masker):
                place = masker.text(str(path.relative_to(built)))
                raise InputError(
                    f"--export: the package {name} holds a secret, in {place}; have its build remove that"
                )


def _pack(name: str, built: Path, file: IO[bytes]) -> None:
    # In an archive, since CI systems drop the modes and links of what they carry.
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.add(built.resolve(), name if built.is_dir() else f"{name}/{built.name}")


def _layers(images: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, list[str]]:
    """List each image's id and layers."""
    layout = "--format={{.Id}}{{range .RootFS.Layers}} {{.}}{{end}}"
    lines = _docker(environ, "image", "inspect", layout, *images.values()).splitlines() if images else []
    return dict(zip(images, map(str.split, lines), strict=True))


def host_platform() -> str:
    return f"{sys.platform}/{architecture(platform.machine())}"


def engine_platform(environ: Mapping[str, str]) -> str:
    return _docker(environ, "version", "--format={{.Server.Os}}/{{.Server.Arch}}")


def _docker(environ: Mapping[str, str], *arguments: str, out: IO[bytes] | None = None) -> str:
    done = subprocess.run(
        ["docker", *arguments],
        env=environ,
        stdin=subprocess.DEVNULL,
        stdout=out or subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        check=False,
    )
    if done.returncode:
        raise EngineError(f"docker {arguments[0]} failed: {done.stderr.strip()}")
    return (done.stdout or "").strip()
