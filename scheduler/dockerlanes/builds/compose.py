"""Builds and pulls the images of Compose files, once a run."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import anyio

from dockerlanes.backends.built import Built, repository_prefix
from dockerlanes.backends.connections import Backends
from dockerlanes.backends.docker.compose.command import Compose, literal
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.builds.build import Build
from dockerlanes.builds.catalog import Catalog, repository
from dockerlanes.builds.contexts import stage_context
from dockerlanes.builds.images import ImageBuilder
from dockerlanes.clients.docker.client import Json
from dockerlanes.clients.docker.images import inspect_image, untag_image
from dockerlanes.inputs.compose_files import foreseen_variables
from dockerlanes.inputs.dockerfile import base_images
from dockerlanes.registry.lanes import Lane
from dockerlanes.secrets.masking.log import MaskedLog
from dockerlanes.store.layout import remove_tree
from dockerlanes.util import hashing
from dockerlanes.util.concurrency import Trigger
from dockerlanes.util.errors import SetupError


class ComposeImages:
    """The product of every Compose build job. An attempt calls it for what its own files resolve to."""

    def __init__(self, run: RunEnvironment, backends: Backends, images: ImageBuilder) -> None:
        self._run = run
        self._backends = backends
        self._images = images
        self._project = repository_prefix(run.registry.root).rstrip("/")
        # By the `build` keys of all services: the image id of each.
        self._built: dict[str, dict[str, str]] = {}
        self._building: dict[str, anyio.Lock] = {}

    async def __call__(
        self,
        lane: Lane,
        variables: Mapping[str, str],
        model: Json,
        project: str,
        output: MaskedLog,
        stopping: Trigger,
    ) -> dict[str, str]:
        build = Build(self._run, output, self._backends, Built(self._run.registry))
        build.stopping = stopping
        try:
            compose = Compose(build.host, lane, variables)
            return await self.provide(
                build, compose, model, project, changed=bool(lane.prepare or lane.needed_lanes)
            )
        finally:
            await build.close()

    async def prepare(self, build: Build, lanes: Sequence[Lane]) -> None:
        """Do, ahead of lanes that resolve their files alike, what each of them would ask for."""
        run, folder = self._run, str(self._run.run_lock.folder)
        await Compose(build.host, lanes[0], {}).require_plugin()
        # What `prepare` or another lane writes, and credentials, can change the files. Only an attempt has them.
        if lane := next(
            (each for each in lanes if not (each.prepare or each.providers or each.needed_lanes)), None
        ):
            ours = {
                "LANE_RUN_ID": run.run_id,
                "LANE_SLOT": "0",
                "LANE_ARTIFACTS": folder,
                "LANE_OUTPUT": folder,
                "LANE_MEASUREMENTS": folder,
                "LANE_CACHE": folder,
            }
            ours |= build.built.variables(lane.needs)
            variables = run.access.forwarded(lane) | foreseen_variables(run.registry, lane, ours)
            compose = Compose(build.host, lane, variables)
            await self.provide(build, compose, await compose.model(), build.key)

    async def provide(
        self, build: Build, compose: Compose, model: Json, project: str, *, changed: bool = False
    ) -> dict[str, str]:
        """Return the id of each service's built image. With `changed`, a context may differ from earlier builds."""
        services: Json = json.loads(
            json.dumps(model.get("services") or {}).replace(project, self._project).replace("$$", "$")
        )
        buildable = {name: service for name, service in services.items() if service.get("build")}
        builder_of = {_tagged(each["image"]): name for name, each in buildable.items() if "image" in each}
        shared = {}
        for name, service in services.items():
            if name in buildable or "image" not in service:
                continue
            if builder := builder_of.get(_tagged(service["image"])):
                shared[name] = builder
            elif service.get("pull_policy") != "never":
                await self._pull(
                    build, service["image"], service, always=service.get("pull_policy") == "always"
                )
        if not buildable:
            return {}
        recipes = {name: _recipe(service) for name, service in buildable.items()}
        key = json.dumps(recipes, sort_keys=True)
        async with self._building.setdefault(key, anyio.Lock()):
            built = None if changed else self._built.get(key)
            if not built:
                built = await (
                    self._build(build, compose, buildable)
                    if self._run.options.build
                    else self._find(buildable)
                )
            if not changed:
                self._built[key] = built
        return built | {name: built[builder] for name, builder in shared.items()}

    async def _pull(self, build: Build, reference: str, service: Json, *, always: bool = False) -> None:
        if not reference.startswith(repository_prefix(self._run.registry.root)):
            await self._images.pull(build, reference, service.get("platform"), always=always)

    async def _find(self, services: Json) -> dict[str, str]:
        found = {}
        for name, service in services.items():
            catalog = Catalog(self._run.run_lock.store, catalog_name := self._catalog_name(name, service))
            if not (generation := await self._images.if_present(catalog.find(_recipe(service)))):
                raise SetupError(f"service {name} has not been built here, and --no-build forbids that")
            found[name] = (await self._images.take_unbuilt(catalog_name, generation)).id
        return found

    async def _build(self, build: Build, compose: Compose, services: Json) -> dict[str, str]:
        """Build the services under tags that no other run can move. Docker decides what is current."""
        run, built = self._run, {}
        names = {name: self._catalog_name(name, service) for name, service in services.items()}
        drafts = {name: f"{repository(run.registry.root, names[name])}:{build.key}" for name in services}
        stages = run.run_lock.folder / f"{build.serial}-contexts"
        try:
            keys = {}
            for number, (name, service) in enumerate(services.items()):
                await self._pull_bases(build, service, services)
                place = await self._without_results(service["build"], stages / str(number))
                # The file's own name for it stays, since another Dockerfile or a script may use that.
                tags = [service["image"]] if "image" in service else []
                keys[name] = {"image": drafts[name], "build": place | {"tags": [drafts[name], *tags]}}
            compose.override({"services": keys})
            await compose.build(self._project, self._images.settings())
            for name, service in services.items():
                if not (image := await inspect_image(self._images.engine, drafts[name])):
                    raise SetupError(f"docker compose build left no image for service {name}")
                await self._images.note_bases(build, self._bases(service, services))
                built[name] = (await self._images.register(names[name], image["Id"], _recipe(service))).id
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(remove_tree, stages)
                for draft in drafts.values():
                    await untag_image(self._images.engine, draft)
        return built

    async def _pull_bases(self, build: Build, service: Json, services: Json) -> None:
        if self._run.options.pull == "always":
            for base in self._bases(service, services):
                await self._pull(build, base, service)

    def _bases(self, service: Json, services: Json) -> list[str]:
        """List a service's base images, but for those that the project or this checkout builds."""
        keys, local = (
            service["build"],
            {_tagged(each["image"]) for each in services.values() if "image" in each},
        )
        arguments = {key: value for key, value in keys.get("args", {}).items() if value}
        return [
            base
            for base in base_images(_dockerfile(keys), arguments)
            if _tagged(base) not in local and base not in keys.get("additional_contexts", ())
            if not base.startswith(repository_prefix(self._run.registry.root))
        ]

    async def _without_results(self, keys: Json, stage: Path) -> Json:
        """Stage a context that holds our results, which would spoil Docker's cache. Return the keys that use it."""
        context = Path(keys["context"])
        if not (results := self._run.results_in(context)):
            return {}
        dockerfile = await anyio.to_thread.run_sync(
            stage_context, context, _dockerfile(keys), {}, results, stage
        )
        moved = {} if "dockerfile_inline" in keys else {"dockerfile": literal(str(dockerfile))}
        return {"context": literal(str(stage)), **moved}

    def _catalog_name(self, name: str, service: Json) -> str:
        """Name a service's catalog. The build arguments are left out, so that builds from old ones expire too."""
        keys = service["build"]
        identity = hashing.combine([keys["context"], str(_dockerfile(keys)), keys.get("target", "")])
        return f"compose-{name}-{identity[:8]}"


def _dockerfile(keys: Json) -> Path:
    return Path(keys["context"], keys.get("dockerfile") or "Dockerfile")


def _recipe(service: Json) -> str:
    return hashing.combine(
        [json.dumps([service.get(key) for key in ("build", "image", "platform")], sort_keys=True)]
    )


def _tagged(reference: str) -> str:
    return reference if re.search(r":[^/]*$", reference) else f"{reference}:latest"
