"""Carries built images and packages from one job to others, as archives with a receipt."""

import platform
import subprocess
import sys
import tarfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import anyio

from dockerlanes.builds.build import Build
from dockerlanes.builds.packages import content_of
from dockerlanes.builds.prebuilt import Archive, Prebuilt
from dockerlanes.builds.receipt import (
    RECEIPT,
    Entry,
    ImageEntry,
    Receipt,
    checksum,
    definition_of,
    load_receipt,
)
from dockerlanes.errors import EngineError, InputError, SetupError
from dockerlanes.planning.plan import Plan
from dockerlanes.registry.models import Registry
from dockerlanes.store.layout import write_whole
from dockerlanes.store.results import Source

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_AT_ONCE = 4


def clear_export(folder: Path) -> None:
    """Before the build, so that one that fails leaves no older export to be taken for its result."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--export: cannot make the folder {folder}: {error.strerror}") from None
    if (folder / RECEIPT).exists():
        receipt = load_receipt(folder)
        for entry in (*receipt.images.values(), *receipt.packages.values()):
            (folder / entry.file).unlink(missing_ok=True)
        (folder / RECEIPT).unlink()


def export(
    folder: Path,
    registry: Registry,
    source: Source,
    images: Mapping[str, str],
    packages: Mapping[str, Path],
    environ: Mapping[str, str],
) -> None:
    """`images` gives ids. The receipt is written last, so an export that was cut short is refused."""
    engine = _engine_platform(environ) if images else ""
    definitions = {name: definition_of(registry, name, source, folder) for name in (*images, *packages)}

    def save(name: str) -> ImageEntry:
        path = folder / f"image-{name}.tar"
        # By id, so that loading it moves no tag.
        _docker(environ, "save", f"--output={path}", images[name])
        path.chmod(0o644)
        return ImageEntry(
            file=path.name,
            sha256=checksum(path),
            platform=engine,
            definition=definitions[name],
            id=images[name],
        )

    def pack(name: str) -> Entry:
        # In an archive, since CI systems drop the modes and links of what they carry.
        path, built = folder / f"package-{name}.tar", packages[name]
        with tarfile.open(path, "w") as archive:
            archive.add(built.resolve(), "." if built.is_dir() else built.name)
        return Entry(
            file=path.name, sha256=checksum(path), platform=_host_platform(), definition=definitions[name]
        )

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        saved, packed = pool.map(save, images), pool.map(pack, packages)
        receipt = Receipt(
            source=source,
            images=dict(zip(images, saved, strict=True)),
            packages=dict(zip(packages, packed, strict=True)),
        )
    write_whole(folder / RECEIPT, receipt.to_json())


def verify_import(folder: Path, prebuilt: Prebuilt, plan: Plan, environ: Mapping[str, str]) -> None:
    """Nothing is loaded or started unless the whole export is sound and holds all that the plan needs."""
    archives, images, packages = prebuilt.archives, plan.builds("image"), plan.builds("package")
    problems = [
        f"{folder} does not hold {name}" for name in (*images, *packages) if name not in prebuilt.names
    ]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        problems += filter(None, pool.map(_damage, archives.values()))
    for names, platform_here in ((packages, _host_platform), (images, lambda: _engine_platform(environ))):
        if not problems and (used := [name for name in names if name in archives]):
            here = platform_here()
            problems += [
                f"{name} was built for the platform {archives[name].platform}, and this is {here}"
                for name in used
                if archives[name].platform != here
            ]
    if problems:
        raise InputError("\n".join(f"--import: {problem}" for problem in problems))


def _damage(archive: Archive) -> str | None:
    if not archive.path.is_file():
        return f"{archive.path} is missing"
    if checksum(archive.path) != archive.sha256:
        return f"{archive.path} is damaged or altered: its checksum is not the receipt's"
    if archive.image_id and not _holds(archive.path, archive.image_id.removeprefix("sha256:")):
        return f"{archive.path} does not hold the image {archive.image_id}"
    return None


def _holds(path: Path, digest: str) -> bool:
    with suppress(tarfile.TarError), tarfile.open(path) as archive:
        # Before Docker 25, and from then on.
        return not {f"{digest}.json", f"blobs/sha256/{digest}"}.isdisjoint(archive.getnames())
    return False


async def load_image(build: Build, archive: Archive) -> str:
    """Returns its id. An engine that has the image already is spared the load."""
    from dockerlanes.engine.images import inspect_image

    assert archive.image_id
    engine = (await build.run.dock()).engine
    if not await inspect_image(engine, archive.image_id):
        await build.command("docker load", ["docker", "load", "--quiet", f"--input={archive.path}"], {})
        if not await inspect_image(engine, archive.image_id):
            raise SetupError(
                f"loading {archive.path.name} did not give {archive.image_id}: "
                "both engines must use the same image store, classic or containerd"
            )
    build.reused = True
    return archive.image_id


async def load_package(build: Build, name: str, archive: Archive) -> None:
    run = build.run
    folder = run.claim.folder / f"package-{name}"

    def unpack() -> None:
        try:
            with tarfile.open(archive.path) as packed:
                packed.extractall(folder, filter="tar")
        except tarfile.TarError as error:
            raise SetupError(f"cannot unpack {archive.path}: {error}") from None

    await anyio.to_thread.run_sync(unpack)
    build.reused = True
    run.packages[name], run.package_contents[name] = folder, await content_of(folder)


def _host_platform() -> str:
    return f"{sys.platform}/{_ARCHITECTURES.get(platform.machine(), platform.machine())}"


def _engine_platform(environ: Mapping[str, str]) -> str:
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
