"""Builds and pulls images with the `docker` command, which alone has BuildKit and the user's credential helpers."""

from collections.abc import Collection, Mapping
from pathlib import Path

import anyio

from dockerlanes.backends.built import BuiltImage
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.builds.build import Build
from dockerlanes.builds.catalog import Catalog, Generation, repository
from dockerlanes.builds.contexts import stage_context
from dockerlanes.builds.image_archives import write_subset
from dockerlanes.clients.docker.client import Engine
from dockerlanes.clients.docker.endpoint import configured
from dockerlanes.clients.docker.images import inspect_image, tag_image, untag_image
from dockerlanes.inputs.dockerfile import base_images, images_of_command
from dockerlanes.inputs.lane_files import dockerfile_path
from dockerlanes.model.prebuilt import Archive
from dockerlanes.registry.models import Image
from dockerlanes.registry.variables import REFERENCE, spellings, with_plain_names
from dockerlanes.store.layout import remove_tree
from dockerlanes.util import hashing
from dockerlanes.util.errors import SetupError


def _on_bases(fingerprint: str, ids: Mapping[str, str]) -> str:
    """Add the ids of base images to a fingerprint. An unknown one stays empty."""
    return fingerprint and hashing.combine([fingerprint, hashing.digest(dict(ids))])


class ImageBuilder:
    def __init__(self, run: RunEnvironment, engine: Engine) -> None:
        self._run = run
        self.engine = engine
        self._pulled: set[str] = set()
        self._pulling: dict[str, anyio.Lock] = {}
        self._loading: dict[Path, anyio.Lock] = {}

    def settings(self, context: str = "default") -> dict[str, str]:
        """Return the variables that make `docker build`, buildx and Compose use the engine's own builder.

        Any other neither sees the engine's images nor leaves its result there. It is named after the Docker
        context, which is the default one behind a host command's DOCKER_HOST.
        """
        return {
            "BUILDX_BUILDER": context,
            # An attestation holds the time, which would give an unchanged image a new id.
            "BUILDX_NO_DEFAULT_ATTESTATIONS": "1",
            "BUILDKIT_PROGRESS": "plain",
            # Podman has no BuildKit, so buildx would start one in a container.
            **({"DOCKER_BUILDKIT": "0"} if self.engine.is_podman else {}),
        }

    async def resolve(self, build: Build, reference: str) -> BuiltImage:
        """Pull an image if it is due, and keep its id for the run, whatever becomes of the reference."""
        image = await self.pull(build, reference)
        await self._hold(build, image.id)
        return image

    async def _hold(self, build: Build, image_id: str) -> None:
        """Tag an image until the run ends: the containerd store drops one whose last tag is built or loaded anew."""
        # One without a tag has none to lose, and would go with ours.
        if ((await inspect_image(self.engine, image_id)) or {}).get("RepoTags"):
            await tag_image(
                self.engine, image_id, f"{repository(self._run.registry.root, 'in-use')}:{build.key}"
            )

    async def pull(
        self, build: Build, reference: str, platform: str | None = None, *, always: bool = False
    ) -> BuiltImage:
        """Pull an image if it is due: once a run, however many lanes and Dockerfiles name it."""
        async with self._pulling.setdefault(reference, anyio.Lock()):
            found = await inspect_image(self.engine, reference)
            # An id names nothing that a registry could have.
            is_id = found is not None and found["Id"].removeprefix("sha256:").startswith(
                reference.removeprefix("sha256:")
            )
            current = found is not None and (
                is_id or (self._run.options.pull == "missing" and not always) or reference in self._pulled
            )
            if not current:
                flags = [f"--platform={platform}"] if platform else []
                await build.command(
                    f"docker pull {reference}", ["docker", "pull", *flags, "--", reference], {}
                )
                self._pulled.add(reference)
                found = await inspect_image(self.engine, reference)
        if not found:
            raise SetupError(f"{reference} is not there after its pull")
        build.references[reference] = found["Id"]
        return BuiltImage(found["Id"], reference, reused=reference not in self._pulled)

    async def note_bases(self, build: Build, bases: Collection[str]) -> None:
        """Record the ids of those base images that the engine has. BuildKit keeps what it pulls to itself."""
        for base in bases:
            if found := await inspect_image(self.engine, base):
                build.references[base] = found["Id"]

    async def adopt(self, build: Build, name: str, reference: str) -> BuiltImage:
        """Take an image that the user built. Our own tag keeps its id, whatever becomes of the reference."""
        present = await inspect_image(self.engine, reference)
        image_id = (
            present["Id"]
            if present and self._run.options.pull == "missing"
            else (await self.pull(build, reference)).id
        )
        await self._hold(build, image_id)
        await build.verify_supplied_image(name, reference)
        return await self.register(name, image_id, None, adopted=True)

    async def load(
        self, build: Build, name: str, archives: Mapping[str, Archive], needed: Collection[str]
    ) -> BuiltImage:
        """Load an image from an export, unless the engine has it. The `needed` ones in its archive come along."""
        path, image_id = archives[name].path, archives[name].image_id
        assert image_id
        held = {each: str(archive.image_id) for each, archive in archives.items() if archive.path == path}
        async with self._loading.setdefault(path, anyio.Lock()):
            if not await inspect_image(self.engine, image_id):
                ids = {held[each] for each in needed if each in held}
                await self._load(build, path, None if ids == set(held.values()) else ids)
                if not await inspect_image(self.engine, image_id):
                    raise SetupError(
                        f"loading {path.name} did not give {image_id}: "
                        "both engines must use the same image store, classic or containerd"
                    )
        return await self.register(name, image_id, None, adopted=True)

    async def _load(self, build: Build, path: Path, only: set[str] | None) -> None:
        subset = self._run.run_lock.folder / f"{build.serial}-images.tar"
        try:
            if only:
                await anyio.to_thread.run_sync(write_subset, path, only, subset)
            await build.command(
                "docker load", ["docker", "load", "--quiet", f"--input={subset if only else path}"], {}
            )
        finally:
            subset.unlink(missing_ok=True)

    async def make(self, build: Build, name: str) -> BuiltImage:
        """Build and verify an image, or find the one that was built from the same inputs."""
        run, image = self._run, self._run.registry.images[name]
        catalog = Catalog(run.run_lock.store, name)
        if not run.options.build:
            if not (latest := await self.if_present(catalog.last_built())):
                raise SetupError("it has not been built here, and --no-build forbids that")
            return await self.take_unbuilt(name, latest)

        fingerprint, bases = "", []
        if image.build:
            fingerprint = await build.fingerprint(name)
            bases = await anyio.to_thread.run_sync(images_of_command, run.registry.root, image.inputs)
            await self.note_bases(build, bases)
        before = dict(build.references)
        if known := await self.if_present(await build.reusable(catalog, _on_bases(fingerprint, before))):
            return await self.register(name, known.content, known.fingerprint)

        draft = f"{repository(run.registry.root, name)}:{build.key}"
        variables = build.variables(image) | {"IMAGE_TAG": draft}
        try:
            if image.build:
                await build.watch_inputs()
                await build.image_command("build", image.build, variables | self.settings(), image.timeout)
                await self.note_bases(build, bases)
                # The command may have pulled a base. Of one that moved meanwhile, it may have used either id.
                moved = before.items() - build.references.items()
                fingerprint = "" if moved else _on_bases(fingerprint, build.references)
            else:
                await self._docker_build(build, image, variables)
            if not (built := await inspect_image(self.engine, draft)):
                raise SetupError("build left no image tagged $IMAGE_TAG")
            if not image.build:
                # Docker has decided whether the image is current. What is left to know is whether it was verified.
                fingerprint = await build.fingerprint(name, built["Id"])
                await build.watch_inputs()
            reused = not image.build and catalog.find(fingerprint) is not None
            if image.verify and not reused:
                await build.command("verify", image.verify, variables, image.timeout)
            if not reused:
                fingerprint = await build.fingerprint_to_keep(name, fingerprint)
            return await self.register(name, built["Id"], fingerprint, reused=reused)
        finally:
            with anyio.CancelScope(shield=True):
                await untag_image(self.engine, draft)

    async def take_unbuilt(self, name: str, generation: Generation) -> BuiltImage:
        """Take an earlier build for `--no-build`."""
        self._run.note_not_built(name, generation.source)
        return await self.register(name, generation.content, None)

    async def if_present(self, generation: Generation | None) -> Generation | None:
        if generation:
            await anyio.to_thread.run_sync(self._run.run_lock.use, generation.name)
        return generation if generation and await inspect_image(self.engine, generation.content) else None

    async def register(
        self, name: str, image_id: str, fingerprint: str | None, *, adopted: bool = False, reused: bool = True
    ) -> BuiltImage:
        """Tag an image by its id, and untag old generations. With no fingerprint it keeps the one that it had."""
        run, catalog = self._run, Catalog(self._run.run_lock.store, name)
        tag = f"{repository(run.registry.root, name)}:{image_id.removeprefix('sha256:')[:16]}"
        await anyio.to_thread.run_sync(run.run_lock.use, tag)
        await tag_image(self.engine, image_id, tag)
        source = str(run.source)
        if fingerprint is None:
            known = (each for each in catalog.generations() if each.name == tag)
            fingerprint, source = next(((each.fingerprint, each.source) for each in known), ("", ""))
        for old in await anyio.to_thread.run_sync(
            catalog.promote, Generation(fingerprint, tag, image_id, adopted, source)
        ):
            # The catalog may have come with a copy of another checkout.
            if old.name.startswith(f"{repository(run.registry.root, name)}:"):
                await untag_image(self.engine, old.name)
        return BuiltImage(image_id, tag, reused=reused)

    async def _docker_build(self, build: Build, image: Image, variables: dict[str, str]) -> None:
        run, root = self._run, self._run.registry.root
        context = (root / (image.context or ".")).resolve()
        dockerfile = root / dockerfile_path(root, image)
        if not context.is_dir() or not dockerfile.is_file():
            raise SetupError(f"{dockerfile if context.is_dir() else context} does not exist")
        dockerfile = dockerfile.parent.resolve() / dockerfile.name

        images, folders = build.built.images, build.built.packages
        needed = spellings(image.needs, run.registry.families)
        ours = {f"{spelling}_IMAGE": images[name].tag for spelling, name in needed.items() if name in images}
        bases = set(base_images(dockerfile, ours | image.args)) - set(ours.values())
        if run.options.pull == "always":
            for base in bases:
                await self.pull(build, base, image.platform)

        names = with_plain_names(image.needs, run.registry.families)
        packages = {each: folders[name].folder for each, name in names.items() if name in folders}
        stage, results = run.run_lock.folder / f"{build.serial}-context", run.results_in(context)
        try:
            if packages or results:
                dockerfile = await anyio.to_thread.run_sync(
                    stage_context, context, dockerfile, packages, results, stage
                )
                context = stage
            flags = [f"--build-arg={name}={value}" for name, value in (ours | image.args).items()]
            flags += [f"--{key}={value}" for key in ("target", "platform") if (value := getattr(image, key))]
            flags = ["--force-rm", f"--tag={variables['IMAGE_TAG']}", f"--file={dockerfile}", *flags]
            if any(flag.partition("=")[0] == "--builder" for flag in image.build_flags):
                flags.append("--load")
            flags += [REFERENCE.sub(lambda name: variables.get(name[1], ""), x) for x in image.build_flags]
            command = ["docker", "build", *flags, str(context)]
            settings = self.settings(configured(run.inherited).context or "default")
            await build.image_command("docker build", command, variables | settings, image.timeout)
            await self.note_bases(build, bases)
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(remove_tree, stage)
