"""Builds and pulls the images of Compose files, once a run."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import anyio

from dockerlanes import tree
from dockerlanes.builds.build import Build
from dockerlanes.builds.catalog import Catalog, repository, repository_prefix
from dockerlanes.builds.contexts import stage_context
from dockerlanes.builds.dockerfile import base_images
from dockerlanes.builds.images import BUILDER_SETTINGS, Images
from dockerlanes.engine.client import Engine, Json
from dockerlanes.engine.images import inspect_image, untag_image
from dockerlanes.errors import SetupError
from dockerlanes.planning.compose_files import foreseen_variables
from dockerlanes.registry.lanes import Lane
from dockerlanes.runners.compose_command import Compose, literal
from dockerlanes.runners.context import RunContext
from dockerlanes.store.layout import remove_tree


async def prepare_images(build: Build, images: Images, job: str, lanes: Sequence[Lane]) -> None:
    """The build job of a set of Compose files. It does ahead of the lanes what each would ask for."""
    run = build.run
    dock = await run.dock()
    dock.compose_images = dock.compose_images or ComposeImages(run, dock.engine, images)
    users = [lane for lane in lanes if lane.compose and run.registry.compose_job(lane) == job]
    # What `prepare` writes and what a provider lends can change the files, and is known only to an attempt.
    lane = next((each for each in users if not each.prepare and not each.providers), None)
    await Compose(build, build.host, users[0], {}).require_plugin()
    if lane:
        folder = str(run.claim.folder)
        ours = {"LANE_RUN_ID": run.run_id, "LANE_SLOT": "0", "LANE_ARTIFACTS": folder, "LANE_CACHE": folder}
        ours |= run.build_variables(lane.needs)
        passed = run.access.passed_on(lane)
        compose = Compose(build, build.host, lane, passed | foreseen_variables(run.registry, lane, ours))
        await dock.compose_images.provide(build, compose, await compose.model(), build.key)


class ComposeImages:
    def __init__(self, run: RunContext, engine: Engine, images: Images) -> None:
        self._run = run
        self._engine = engine
        self._images = images
        self._project = repository_prefix(run.registry.root).rstrip("/")
        # By the `build` keys of all services: the image id of each.
        self._built: dict[str, dict[str, str]] = {}
        self._building: dict[str, anyio.Lock] = {}

    async def provide(
        self, build: Build, compose: Compose, model: Json, project: str, *, changed: bool = False
    ) -> dict[str, str]:
        """Returns the image id of each service that runs a built image. `changed`: a context may have."""
        services: Json = json.loads(
            json.dumps(model.get("services") or {}).replace(project, self._project).replace("$$", "$")
        )
        buildable = {name: service for name, service in services.items() if service.get("build")}
        builder_of = {_tagged(each["image"]): name for name, each in buildable.items() if "image" in each}
        borrowed = {}
        for name, service in services.items():
            if name in buildable or "image" not in service:
                continue
            if builder := builder_of.get(_tagged(service["image"])):
                borrowed[name] = builder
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
        return built | {name: built[builder] for name, builder in borrowed.items()}

    async def _pull(self, build: Build, reference: str, service: Json, *, always: bool = False) -> None:
        if not reference.startswith(repository_prefix(self._run.registry.root)):
            await self._images.pull(build, reference, service.get("platform"), always=always)

    async def _find(self, services: Json) -> dict[str, str]:
        found = {}
        for name, service in services.items():
            catalog = Catalog(self._run.claim.store, self._catalog_name(name, service))
            if not (generation := await self._images.still_there(catalog.find(_recipe(service)))):
                raise SetupError(f"service {name} has not been built here, and --no-build forbids that")
            found[name] = generation.content
        return found

    async def _build(self, build: Build, compose: Compose, services: Json) -> dict[str, str]:
        """Docker decides whether an image is current. It is built under a tag that no other run can move."""
        run, built = self._run, {}
        names = {name: self._catalog_name(name, service) for name, service in services.items()}
        drafts = {name: f"{repository(run.registry.root, names[name])}:{build.key}" for name in services}
        stages = run.claim.folder / f"{build.serial}-contexts"
        try:
            keys = {}
            for number, (name, service) in enumerate(services.items()):
                await self._pull_bases(build, service, services)
                place = await self._without_results(service["build"], stages / str(number))
                # The file's own name for it stays, since another Dockerfile or a script may use that.
                tags = [service["image"]] if "image" in service else []
                keys[name] = {"image": drafts[name], "build": place | {"tags": [drafts[name], *tags]}}
            compose.override({"services": keys})
            await compose.build(self._project, BUILDER_SETTINGS)
            for name, service in services.items():
                if not (image := await inspect_image(self._engine, drafts[name])):
                    raise SetupError(f"docker compose build left no image for service {name}")
                built[name] = (await self._images.register(names[name], image["Id"], _recipe(service))).id
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(remove_tree, stages)
                for draft in drafts.values():
                    await untag_image(self._engine, draft)
        return built

    async def _pull_bases(self, build: Build, service: Json, services: Json) -> None:
        if self._run.options.pull == "always":
            local = {_tagged(each["image"]) for each in services.values() if "image" in each}
            arguments = {key: value for key, value in service["build"].get("args", {}).items() if value}
            for base in base_images(_dockerfile(service["build"]), arguments):
                if _tagged(base) not in local and base not in service["build"].get("additional_contexts", ()):
                    await self._pull(build, base, service)

    async def _without_results(self, keys: Json, stage: Path) -> Json:
        """The keys that move a context which holds our results: they would spoil Docker's cache."""
        context = Path(keys["context"])
        if not (results := self._run.results_in(context)):
            return {}
        dockerfile = await anyio.to_thread.run_sync(
            stage_context, context, _dockerfile(keys), {}, results, stage
        )
        moved = {} if "dockerfile_inline" in keys else {"dockerfile": literal(str(dockerfile))}
        return {"context": literal(str(stage)), **moved}

    def _catalog_name(self, name: str, service: Json) -> str:
        """Without the build arguments, so that generations built from old ones go too."""
        keys = service["build"]
        return f"compose-{name}-{tree.combine([keys['context'], str(_dockerfile(keys)), keys.get('target', '')])[:8]}"


def _dockerfile(keys: Json) -> Path:
    return Path(keys["context"], keys.get("dockerfile") or "Dockerfile")


def _recipe(service: Json) -> str:
    return tree.combine(
        [json.dumps([service.get(key) for key in ("build", "image", "platform")], sort_keys=True)]
    )


def _tagged(reference: str) -> str:
    return reference if re.search(r":[^/]*$", reference) else f"{reference}:latest"
