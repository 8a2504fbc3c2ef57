"""Builds and pulls images with the `docker` command, which alone has BuildKit and the user's credential helpers."""

import anyio

from dockerlanes.builds.build import Build
from dockerlanes.builds.catalog import Catalog, Generation, repository
from dockerlanes.builds.contexts import stage_context
from dockerlanes.builds.dockerfile import base_images
from dockerlanes.engine.client import Engine
from dockerlanes.engine.images import inspect_image, tag_image, untag_image
from dockerlanes.errors import SetupError
from dockerlanes.registry.models import Image
from dockerlanes.runners.context import ResolvedImage, RunContext
from dockerlanes.store.claims import in_use
from dockerlanes.store.layout import remove_tree

# An attestation holds the time, which would give an unchanged image a new id.
BUILDER_SETTINGS = {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1", "BUILDKIT_PROGRESS": "plain"}


class Images:
    def __init__(self, run: RunContext, engine: Engine) -> None:
        self._run = run
        self._engine = engine
        self.pulled: set[str] = set()
        self._pulling: dict[str, anyio.Lock] = {}

    async def pull(
        self, build: Build, reference: str, platform: str | None = None, *, always: bool = False
    ) -> ResolvedImage:
        """Once a run, however many lanes and Dockerfiles name it."""
        async with self._pulling.setdefault(reference, anyio.Lock()):
            found = await inspect_image(self._engine, reference)
            # An id names nothing that a registry could have.
            is_id = found is not None and found["Id"].removeprefix("sha256:").startswith(
                reference.removeprefix("sha256:")
            )
            current = found is not None and (
                is_id or (self._run.options.pull == "missing" and not always) or reference in self.pulled
            )
            if not current:
                flags = [f"--platform={platform}"] if platform else []
                await build.command(
                    f"docker pull {reference}", ["docker", "pull", *flags, "--", reference], {}
                )
                self.pulled.add(reference)
                found = await inspect_image(self._engine, reference)
        if not found:
            raise SetupError(f"{reference} is not there after its pull")
        return ResolvedImage(found["Id"], reference)

    async def adopt(self, build: Build, name: str, reference: str) -> ResolvedImage:
        """Takes an image that the user built. Our own tag keeps its id, whatever becomes of the reference."""
        present = await inspect_image(self._engine, reference)
        image_id = (
            present["Id"]
            if present and self._run.options.pull == "missing"
            else (await self.pull(build, reference)).id
        )
        build.reused = True
        if verify := self._run.registry.images[name].verify:
            await build.command("verify", verify, {"IMAGE_TAG": reference})
        return await self.register(name, image_id, None, adopted=True)

    async def make(self, build: Build, name: str) -> ResolvedImage:
        run, image = self._run, self._run.registry.images[name]
        catalog = Catalog(run.claim.store, name)
        if not run.options.build:
            if not (latest := await self.still_there(catalog.last_built())):
                raise SetupError("it has not been built here, and --no-build forbids that")
            build.reused = True
            return await self.register(name, latest.content, None)

        fingerprint = await build.fingerprint(image) if image.build else ""
        if known := await self.still_there(catalog.find(fingerprint)):
            build.reused = True
            return await self.register(name, known.content, fingerprint)

        draft = f"{repository(run.registry.root, name)}:{build.key}"
        variables = build.variables(image) | {"IMAGE_TAG": draft}
        try:
            if image.build:
                await build.command("build", image.build, variables, image.timeout)
            else:
                await self._docker_build(build, image, variables)
            if not (built := await inspect_image(self._engine, draft)):
                raise SetupError("build left no image tagged $IMAGE_TAG")
            if not image.build:
                # Docker has decided whether the image is current. What is left to know is whether it was verified.
                fingerprint = build.identity(image, built["Id"] + await build.fingerprint(image))
                build.reused = catalog.find(fingerprint) is not None
            if image.verify and not build.reused:
                await build.command("verify", image.verify, variables, image.timeout)
            return await self.register(
                name, built["Id"], fingerprint if await build.inputs_unchanged() else ""
            )
        finally:
            with anyio.CancelScope(shield=True):
                await untag_image(self._engine, draft)

    async def still_there(self, generation: Generation | None) -> Generation | None:
        if generation:
            self._run.claim.use(generation.name)
        return generation if generation and await inspect_image(self._engine, generation.content) else None

    async def register(
        self, name: str, image_id: str, fingerprint: str | None, *, adopted: bool = False
    ) -> ResolvedImage:
        """Tags it by its id, and lets old generations go. Without a fingerprint it keeps the one that it had."""
        run, catalog = self._run, Catalog(self._run.claim.store, name)
        tag = f"{repository(run.registry.root, name)}:{image_id.removeprefix('sha256:')[:16]}"
        run.claim.use(tag)
        await tag_image(self._engine, image_id, tag)
        if fingerprint is None:
            fingerprint = next((each.fingerprint for each in catalog.generations() if each.name == tag), "")
        for old in catalog.promote(Generation(fingerprint, tag, image_id, adopted), in_use(run.claim.store)):
            # The catalog may have come with a copy of another checkout.
            if old.name.startswith(f"{repository(run.registry.root, name)}:"):
                await untag_image(self._engine, old.name)
        return ResolvedImage(image_id, tag)

    async def _docker_build(self, build: Build, image: Image, variables: dict[str, str]) -> None:
        run, root = self._run, self._run.registry.root
        context = (root / (image.context or ".")).resolve()
        candidates = (
            [root / image.dockerfile, context / image.dockerfile]
            if image.dockerfile
            else [context / "Dockerfile"]
        )
        dockerfile = next((each.parent.resolve() / each.name for each in candidates if each.is_file()), None)
        if not context.is_dir() or not dockerfile:
            raise SetupError(f"{candidates[0] if context.is_dir() else context} does not exist")

        needed = run.variable_names(image.needs)
        ours = {
            f"{spelling}_IMAGE": run.images[name].tag
            for spelling, name in needed.items()
            if name in run.images
        }
        if run.options.pull == "always":
            for base in set(base_images(dockerfile, ours | image.args)) - set(ours.values()):
                await self.pull(build, base, image.platform)

        packages = {name: run.packages[name] for name in image.needs if name in run.packages}
        stage, results = run.claim.folder / f"{build.serial}-context", run.results_in(context)
        try:
            if packages or results:
                dockerfile = await anyio.to_thread.run_sync(
                    stage_context, context, dockerfile, packages, results, stage
                )
                context = stage
            flags = [f"--build-arg={name}={value}" for name, value in (ours | image.args).items()]
            flags += [f"--{key}={value}" for key in ("target", "platform") if (value := getattr(image, key))]
            command = [
                "docker",
                "build",
                "--force-rm",
                f"--tag={variables['IMAGE_TAG']}",
                f"--file={dockerfile}",
            ]
            await build.command(
                "docker build",
                [*command, *flags, *image.build_flags, str(context)],
                variables | BUILDER_SETTINGS,
                image.timeout,
            )
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(remove_tree, stage)
