"""Finds out which image each Docker reference stands for, without pulling it."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import anyio

from dockerlanes.clients.docker.client import Engine
from dockerlanes.clients.docker.images import inspect_image, registry_digest
from dockerlanes.reuse.onbuild import is_plain_base
from dockerlanes.util.errors import DockerlanesError


class Reference(NamedTuple):
    name: str
    # It will be pulled although the engine has it.
    pulled: bool = False
    platform: str | None = None


class Resolved(NamedTuple):
    # What holds on any machine: the registry's digest, or else the image's id. None where that is not known.
    identity: str | None
    # Its id on this engine, or why it is not known.
    detail: str = ""
    # As a base it may take files from a build's context, with ONBUILD.
    may_copy: bool = True


def resolve(references: Iterable[Reference], timeout: float) -> tuple[str, dict[Reference, Resolved]]:
    """Return the engine's platform, which is empty if it does not answer, and each reference's image. It blocks."""
    return anyio.run(_resolve, set(references), timeout)


def current_ids(names: Collection[str], timeout: float, *, pull: bool) -> dict[str, str]:
    """Return each reference's image id, or "" if a run would pull another image. Without Docker, return none."""
    platform, found = resolve({Reference(name, each) for name in names for each in (False, pull)}, timeout)
    pairs = ((name, found[Reference(name)], found[Reference(name, pull)]) for name in names if platform)
    return {
        name: here.detail if here.identity and here.identity == used.identity else ""
        for name, here, used in pairs
    }


async def _resolve(references: set[Reference], timeout: float) -> tuple[str, dict[Reference, Resolved]]:
    try:
        engine = await Engine.connect(timeout)
    except DockerlanesError:
        return "", dict.fromkeys(references, Resolved(None, "Docker does not answer"))
    found = {}

    async def add(reference: Reference) -> None:
        try:
            found[reference] = await _identify(engine, reference)
        except DockerlanesError:
            found[reference] = Resolved(None, f"neither Docker nor a registry knows {reference.name}")

    async with anyio.create_task_group() as tasks:
        for reference in references:
            tasks.start_soon(add, reference)
    engine.api.close()
    return engine.platform, found


async def _identify(engine: Engine, reference: Reference) -> Resolved:
    name, _, pinned = reference.name.partition("@")
    platform = "/".join((reference.platform or engine.platform).split("/")[:2])
    may_copy = not is_plain_base(reference.name)
    image = await inspect_image(engine, reference.name)
    if image:
        here = f"{image.get('Os')}/{image.get('Architecture')}"
        listed = (each.partition("@") for each in image.get("RepoDigests") or ())
        digests = sorted({digest for place, _, digest in listed if _repository(place) == _repository(name)})
        is_id = image["Id"].removeprefix("sha256:").startswith(name.removeprefix("sha256:"))
        # A build for another platform than the image's asks the registry.
        if is_id or not (reference.pulled or (reference.platform and here != platform)):
            # An image from a registry must be judged as on a machine that lacks it, or their keys would differ.
            may_copy = bool((image.get("Config") or {}).get("OnBuild") or (digests and may_copy))
            return Resolved(f"{pinned or ' '.join(digests) or image['Id']} {here}", image["Id"], may_copy)
    return Resolved(f"{pinned or await registry_digest(engine, reference.name)} {platform}", "", may_copy)


def _repository(reference: str) -> str:
    return re.sub(r"^(docker\.io/)?(library/)?|:[^/]*$", "", reference)
