"""Images and volumes, which outlive a run."""

from collections.abc import Mapping

from dockerlanes.engine.client import Engine, Json


async def inspect_image(engine: Engine, reference: str) -> Json | None:
    return await engine.call_unless(
        {404}, f"inspect {reference}", lambda: engine.api.inspect_image(reference)
    )


async def tag_image(engine: Engine, image: str, tag: str) -> None:
    repository, _, name = tag.rpartition(":")
    await engine.call(f"tag {tag}", lambda: engine.api.tag(image, repository, name), abandon=False)


async def untag_image(engine: Engine, tag: str) -> None:
    """The image goes with its last tag. One that a container still uses stays."""
    await engine.call_unless({404, 409}, f"remove {tag}", lambda: engine.api.remove_image(tag))


async def any_image(engine: Engine) -> str:
    """One with a tag, which no build is about to remove."""
    images = await engine.call("list its images", lambda: engine.api.images(filters={"dangling": False}))
    return str(min(images, key=lambda image: image["Created"], default={"Id": ""})["Id"])


async def list_tags(engine: Engine, repository_prefix: str) -> list[str]:
    filters = {"reference": f"{repository_prefix}*"}
    images = await engine.call("list its images", lambda: engine.api.images(filters=filters))
    return [
        tag for image in images for tag in image.get("RepoTags") or () if tag.startswith(repository_prefix)
    ]


async def create_volume(engine: Engine, name: str, labels: Mapping[str, str]) -> None:
    await engine.call(
        "create a volume", lambda: engine.api.create_volume(name, labels=dict(labels)), abandon=False
    )


async def remove_volume(engine: Engine, name: str) -> None:
    await engine.call_unless({404}, "remove a volume", lambda: engine.api.remove_volume(name))
