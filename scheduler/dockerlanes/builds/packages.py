"""Builds a package into a folder, or finds the one that was built from the same inputs."""

import shutil
from pathlib import Path

import anyio

from dockerlanes import tree
from dockerlanes.builds.build import Build
from dockerlanes.builds.catalog import Catalog, Generation
from dockerlanes.errors import SetupError
from dockerlanes.runners import shim
from dockerlanes.store.claims import in_use
from dockerlanes.store.layout import remove_tree


async def content_of(folder: Path) -> str:
    """Empty for a folder with no file in it, or one that `clean` has removed."""
    if not folder.is_dir():
        return ""

    def measure() -> str:
        paths = [path for path, is_folder in tree.walk(folder, ".") if not is_folder]
        return tree.digest(tree.hashes(folder, paths)) if paths else ""

    return await anyio.to_thread.run_sync(measure)


async def adopt_package(build: Build, name: str, given: Path) -> None:
    """Takes a file or a folder that the user built. It is verified like one of ours."""
    folder = given
    if given.is_file():
        folder = build.run.claim.folder / f"package-{name}"
        folder.mkdir()
        await anyio.to_thread.run_sync(shutil.copy2, given, folder)
    if not (content := await content_of(folder)):
        raise SetupError(f"{given} holds no file")
    if verify := build.run.registry.packages[name].verify:
        await build.command("verify", verify, {"PACKAGE_OUT": str(folder)})
    build.reused = True
    build.run.packages[name], build.run.package_contents[name] = folder, content


async def make_package(build: Build, name: str) -> None:
    run = build.run
    catalog = Catalog(run.claim.store, name)
    if run.options.build:
        fingerprint = await build.fingerprint(run.registry.packages[name])
        generation = catalog.find(fingerprint)
    else:
        fingerprint, generation = "", next(iter(catalog.generations()), None)
    if generation:
        run.claim.use(generation.name)
    # A folder that was edited since is no longer the package.
    build.reused = (
        generation is not None and await content_of(catalog.folder / generation.name) == generation.content
    )
    if not (generation and build.reused):
        if not run.options.build:
            raise SetupError("it has not been built here, and --no-build forbids that")
        generation = await _build(build, name, catalog, fingerprint)
    for old in catalog.promote(generation, in_use(run.claim.store)):
        await anyio.to_thread.run_sync(remove_tree, catalog.folder / Path(old.name).name)
    run.packages[name], run.package_contents[name] = catalog.folder / generation.name, generation.content


async def _build(build: Build, name: str, catalog: Catalog, fingerprint: str) -> Generation:
    run, package = build.run, build.run.registry.packages[name]
    # It joins the catalog only once it is verified.
    draft = run.claim.folder / f"package-{name}"
    draft.mkdir()
    variables = build.variables(package) | {"PACKAGE_OUT": str(draft)}
    try:
        await build.command("build", package.build, variables, package.timeout)
    finally:
        with anyio.CancelScope(shield=True):
            await shim.take_back(build, [draft])
    if not await content_of(draft):
        raise SetupError("build wrote nothing into $PACKAGE_OUT")
    if package.verify:
        await build.command("verify", package.verify, variables, package.timeout)
    generation = Generation(
        fingerprint if await build.inputs_unchanged() else "", build.key, await content_of(draft)
    )
    run.claim.use(generation.name)
    catalog.folder.mkdir(parents=True, exist_ok=True)
    draft.rename(catalog.folder / generation.name)
    return generation
