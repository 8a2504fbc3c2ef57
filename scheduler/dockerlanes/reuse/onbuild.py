"""Finds the images whose bases may copy files with ONBUILD, which their own Dockerfiles do not show."""

import re
from contextlib import closing, suppress

import anyio

from dockerlanes.inputs.dockerfile import instructions, named_images
from dockerlanes.inputs.lane_files import dockerfile_path
from dockerlanes.registry.models import Registry
from dockerlanes.registry.variables import spellings
from dockerlanes.util.errors import DockerlanesError

# Docker's official images have ONBUILD only in tags that say so. A registry does not tell without a pull.
_PLAIN_BASE = re.compile(
    r"(?!.*onbuild)(docker\.io/)?(library/)?"
    r"(alpine|busybox|debian|ubuntu|python|node|golang|ruby|rust|php|eclipse-temurin|postgres|redis)(:[^/]*)?\Z"
)


def is_plain_base(reference: str) -> bool:
    """Tell from its name that an image of a registry has no ONBUILD."""
    return bool(_PLAIN_BASE.match(reference))


def inherits_onbuild(registry: Registry, timeout: float, name: str) -> bool:
    """Tell whether a base of this image may have ONBUILD. One that is not known may. It blocks."""
    root, image = registry.root, registry.images[name]
    for need in set(image.needs) - registry.packages.keys():
        base = registry.images.get(need)
        if (
            not base
            or base.build
            or re.search(r"(?im)^\s*ONBUILD\s", instructions(root / dockerfile_path(root, base)))
        ):
            return True
    flags = " ".join(image.build_flags)
    if "--build-context" in flags or "BUILDKIT_" in f"{flags} {' '.join(image.args)}":
        return True
    ours = {f"{each}_IMAGE": "scratch" for each in spellings(image.needs, registry.families)}
    # What a flag gives an argument may come from the environment.
    unknown = dict.fromkeys(re.findall(r"--build-arg[= ](\w+)", flags), "$")
    bases = named_images(root / dockerfile_path(root, image), ours | image.args | unknown, only_bases=True)
    return any("$" in base or not (is_plain_base(base) or _lacks_onbuild(base, timeout)) for base in bases)


def _lacks_onbuild(reference: str, timeout: float) -> bool:
    from dockerlanes.clients.docker.client import Engine
    from dockerlanes.clients.docker.images import inspect_image

    async def ask() -> bool:
        # The build will say what is wrong with the engine.
        with suppress(DockerlanesError), closing((engine := await Engine.connect(timeout)).api):
            image = await inspect_image(engine, reference)
            return image is not None and not (image.get("Config") or {}).get("OnBuild")
        return False

    return anyio.run(ask)
