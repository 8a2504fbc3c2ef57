"""`--import`: verifies an export, and unpacks its packages."""

import tarfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio

from dockerlanes.backends.artifacts import unpack
from dockerlanes.backends.built import BuiltPackage
from dockerlanes.builds.build import Build
from dockerlanes.builds.export import AT_ONCE, engine_platform, host_platform
from dockerlanes.builds.image_archives import held_images
from dockerlanes.builds.packages import content_of
from dockerlanes.builds.receipt import checksum
from dockerlanes.model.prebuilt import Archive, Prebuilt
from dockerlanes.planning.plan import Plan
from dockerlanes.util.errors import InputError


def verify_import(folder: Path, prebuilt: Prebuilt, plan: Plan, environ: Mapping[str, str]) -> None:
    """Refuse an export that is damaged or lacks something that the plan needs, before anything starts."""
    archives, images, packages = prebuilt.archives, plan.builds("image"), plan.builds("package")
    # With `reuse` an export leaves out what no lane was expected to need, and a pass may have expired since.
    needed = () if plan.options.reuse else (*images, *packages)
    problems = [f"{folder} does not hold {name}" for name in needed if name not in prebuilt.names]
    by_path: dict[Path, list[Archive]] = {}
    for archive in (*archives.values(), *prebuilt.snapshots.values()):
        by_path.setdefault(archive.path, []).append(archive)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        problems += filter(None, pool.map(_damage, by_path, by_path.values()))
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


def _damage(path: Path, entries: list[Archive]) -> str | None:
    if not path.is_file():
        return f"{path} is missing"
    if {each.sha256 for each in entries} != {checksum(path)}:
        return f"{path} is damaged or altered: its checksum is not the receipt's"
    ids = {each.image_id for each in entries if each.image_id}
    if ids and (absent := ids - held_images(path, ids)):
        return f"{path} does not hold the image {min(absent)}"
    return None


async def load_package(build: Build, name: str, archive: Archive) -> BuiltPackage:
    folder = build.run.run_lock.folder / f"package-{name}"
    await anyio.to_thread.run_sync(_unpack_package, archive.path, folder)
    return BuiltPackage(folder, await content_of(folder), reused=True)


def _unpack_package(path: Path, folder: Path) -> None:
    folder.mkdir()
    with path.open("rb") as file:
        unpack(file, folder)
    # `unpack` skips empty folders.
    with tarfile.open(path) as archive:
        for inner in (folder.joinpath(*Path(each.name).parts[1:]) for each in archive if each.isdir()):
            if inner.resolve().is_relative_to(folder.resolve()):
                inner.mkdir(parents=True, exist_ok=True)
