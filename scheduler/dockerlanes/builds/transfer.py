"""`--import`: verifies an export, and loads its images and packages."""

import tarfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import anyio

from dockerlanes.builds.build import Build
from dockerlanes.builds.export import AT_ONCE, engine_platform, host_platform
from dockerlanes.builds.packages import content_of
from dockerlanes.builds.prebuilt import Archive, Prebuilt
from dockerlanes.builds.receipt import (
    checksum,
)
from dockerlanes.errors import InputError, SetupError
from dockerlanes.planning.plan import Plan
from dockerlanes.runners.artifacts import unpack


def verify_import(folder: Path, prebuilt: Prebuilt, plan: Plan, environ: Mapping[str, str]) -> None:
    """Nothing is loaded or started unless the whole export is sound and holds all that the plan needs."""
    archives, images, packages = prebuilt.archives, plan.builds("image"), plan.builds("package")
    problems = [
        f"{folder} does not hold {name}" for name in (*images, *packages) if name not in prebuilt.names
    ]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        problems += filter(None, pool.map(_damage, archives.values()))
    for names, platform_here in ((packages, host_platform), (images, lambda: engine_platform(environ))):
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

    await anyio.to_thread.run_sync(_unpack_package, archive.path, folder)
    build.reused = True
    run.packages[name], run.package_contents[name] = folder, await content_of(folder)


def _unpack_package(path: Path, folder: Path) -> None:
    folder.mkdir()
    with path.open("rb") as file:
        unpack(file, folder)
    # That passes over folders with nothing in them.
    with tarfile.open(path) as archive:
        for inner in (folder.joinpath(*Path(each.name).parts[1:]) for each in archive if each.isdir()):
            if inner.resolve().is_relative_to(folder.resolve()):
                inner.mkdir(parents=True, exist_ok=True)
