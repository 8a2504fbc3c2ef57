"""The requests for Docker images and volumes."""

import json
import re
from collections.abc import Mapping

from dockerlanes.clients import internals
from dockerlanes.clients.docker.client import Engine, Json

# Podman gives every name in full.
_IMPLIED_REGISTRY = re.compile(r"^(docker\.io/(library/)?|localhost/)")


async def inspect_image(engine: Engine, reference: str) -> Json | None:
    """Describe an image, for the platform that a container of it would run."""

    def inspect_with(image_id: str, **params: str) -> Json:
        path = f"/images/{image_id}/json"
        return dict(internals.docker_request(engine.api, "GET", path, params=params).json())

    def request() -> Json:
        found: Json = engine.api.inspect_image(reference)
        # Docker 29 describes its own platform's variant, with empty fields if only another one was pulled.
        if not found.get("Architecture"):
            for each in inspect_with(found["Id"], manifests="1").get("Manifests") or ():
                if each["Available"] and each["Kind"] == "image":
                    platform = json.dumps(each["ImageData"]["Platform"])
                    return inspect_with(found["Id"], platform=platform) | {"Id": found["Id"]}
        return found

    return await engine.call_unless({404}, f"inspect {reference}", request)


async def registry_digest(engine: Engine, reference: str) -> str:
    """Ask the registry, through the engine, what a pull would bring."""
    found = await engine.call(
        f"look up {reference}", lambda: engine.api.inspect_distribution(reference), retry=lambda _: False
    )
    return str(found["Descriptor"]["digest"])


async def tag_image(engine: Engine, image: str, tag: str) -> None:
    repository, _, name = tag.rpartition(":")
    await engine.call(f"tag {tag}", lambda: engine.api.tag(image, repository, name), abandon=False)


async def untag_image(engine: Engine, tag: str) -> None:
    """Remove a tag, and with the last one the image, unless a container still uses it."""
    await engine.call_unless({404, 409}, f"remove {tag}", lambda: engine.api.remove_image(tag))


async def _list_images(engine: Engine, filters: Json) -> list[Json]:
    # The containerd store answers 404 if one of the images is removed meanwhile, by any program.
    return await engine.call(
        "list its images",
        lambda: list(engine.api.images(filters=filters)),
        retry=lambda error: error.status == 404 or error.status >= 500,
    )


async def any_image(engine: Engine) -> str:
    """Return the id of an image with a tag, which no build is about to remove."""
    images = await _list_images(engine, {"dangling": False})
    return str(min(images, key=lambda image: image["Created"], default={"Id": ""})["Id"])


async def list_tags(engine: Engine, repository_prefix: str) -> list[str]:
    images = await _list_images(engine, {"reference": f"{repository_prefix}*"})
    tags = [tag for image in images for tag in image.get("RepoTags") or ()]
    short = [_IMPLIED_REGISTRY.sub("", tag) for tag in tags] if engine.is_podman else tags
    return [tag for tag in short if tag.startswith(repository_prefix)]


async def create_volume(engine: Engine, name: str, labels: Mapping[str, str]) -> None:
    await engine.call(
        "create a volume", lambda: engine.api.create_volume(name, labels=dict(labels)), abandon=False
    )


async def remove_volume(engine: Engine, name: str) -> None:
    await engine.call_unless({404}, "remove a volume", lambda: engine.api.remove_volume(name))
