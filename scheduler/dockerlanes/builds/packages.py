"""Builds a package into a folder, or finds the one that was built from the same inputs."""

import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio

from dockerlanes.backends.built import BuiltPackage
from dockerlanes.builds.build import Build
from dockerlanes.builds.catalog import Catalog, Generation
from dockerlanes.store.layout import remove_tree
from dockerlanes.store.worktrees import other_stores
from dockerlanes.util import hashing, tree
from dockerlanes.util.errors import SetupError


async def content_of(folder: Path) -> str:
    """Hash a folder's files. Return "" if it has none, or if `clean` has removed it."""
    if not folder.is_dir():
        return ""

    def measure() -> str:
        paths = [path for path, is_folder in tree.walk(folder, ".") if not is_folder]
        return hashing.digest(hashing.hashes(folder, paths)) if paths else ""

    return await anyio.to_thread.run_sync(measure)


async def adopt_package(build: Build, name: str, given: Path) -> BuiltPackage:
    """Take a file or a folder that the user built, and verify it like one of ours."""
    folder = given
    if given.is_file():
        folder = build.run.run_lock.folder / f"package-{name}"
        folder.mkdir()
        await anyio.to_thread.run_sync(shutil.copy2, given, folder)
    if not (content := await content_of(folder)):
        raise SetupError(f"{given} holds no file")
    if verify := build.run.registry.packages[name].verify:
        await build.command("verify", verify, {"PACKAGE_OUT": str(folder)})
    return BuiltPackage(folder, content, reused=True)


async def make_package(build: Build, name: str) -> BuiltPackage:
    run = build.run
    catalog = Catalog(run.run_lock.store, name)
    if run.options.build:
        fingerprint = await build.fingerprint(name)
        generation = await build.reusable(catalog, fingerprint)
    else:
        fingerprint, generation = "", next(iter(catalog.generations()), None)
    if generation:
        await anyio.to_thread.run_sync(run.run_lock.use, generation.name)
    # A folder that was edited since is no longer the package.
    reused = (
        generation is not None and await content_of(catalog.folder / generation.name) == generation.content
    )
    if not (generation and reused):
        if not run.options.build:
            raise SetupError("it has not been built here, and --no-build forbids that")
        shared = await _from_another_worktree(build, name, catalog, fingerprint)
        generation, reused = shared or await _build(build, name, catalog, fingerprint), bool(shared)
    if run.options.build:
        generation = replace(generation, source=str(run.source))
    else:
        run.note_not_built(name, generation.source)
    for old in await anyio.to_thread.run_sync(catalog.promote, generation):
        await anyio.to_thread.run_sync(remove_tree, catalog.folder / Path(old.name).name)
    return BuiltPackage(catalog.folder / generation.name, generation.content, reused)


async def _from_another_worktree(
    build: Build, name: str, catalog: Catalog, fingerprint: str
) -> Generation | None:
    run_lock = build.run.run_lock
    draft = run_lock.folder / f"shared-package-{name}"
    for store in await anyio.to_thread.run_sync(other_stores, run_lock.store) if fingerprint else ():
        # That worktree may remove it at any time.
        with suppress(OSError):
            if found := await build.reusable(theirs := Catalog(store, name), fingerprint):
                await anyio.to_thread.run_sync(
                    partial(shutil.copytree, theirs.folder / found.name, draft, symlinks=True)
                )
                if await content_of(draft) == found.content:
                    return await _keep(
                        build, catalog, draft, Generation(fingerprint, build.key, found.content)
                    )
        await anyio.to_thread.run_sync(remove_tree, draft)
    return None


async def _build(build: Build, name: str, catalog: Catalog, fingerprint: str) -> Generation:
    run, package = build.run, build.run.registry.packages[name]
    # It joins the catalog only once it is verified.
    draft = run.run_lock.folder / f"package-{name}"
    draft.mkdir()
    variables = build.variables(package) | {"PACKAGE_OUT": str(draft)}
    await build.watch_inputs()
    try:
        await build.command("build", package.build, variables, package.timeout)
    finally:
        with anyio.CancelScope(shield=True):
            await build.host.take_back([draft])
    if not await content_of(draft):
        raise SetupError("build wrote nothing into $PACKAGE_OUT")
    if package.verify:
        await build.command("verify", package.verify, variables, package.timeout)
    generation = Generation(
        await build.fingerprint_to_keep(name, fingerprint), build.key, await content_of(draft)
    )
    return await _keep(build, catalog, draft, generation)


async def _keep(build: Build, catalog: Catalog, draft: Path, generation: Generation) -> Generation:
    await anyio.to_thread.run_sync(build.run.run_lock.use, generation.name)
    catalog.folder.mkdir(parents=True, exist_ok=True)
    draft.rename(catalog.folder / generation.name)
    return generation
