"""Lists what `docker build` and Compose read besides files: other images, and variables."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dockerlanes.inputs.dockerfile import instructions, is_dockerfile, named_images
from dockerlanes.inputs.lane_files import dockerfile_path
from dockerlanes.registry.models import Image, Registry
from dockerlanes.registry.variables import spellings
from dockerlanes.reuse.references import Reference
from dockerlanes.util.errors import SetupError

_SWITCHES = {"--pull", "--load", "--quiet", "-q", "--rm", "--force-rm", "--compress"}
# What these read is in the key, or does not change the image.
_WITH_VALUE = {
    *(
        "--build-arg",
        "--build-context",
        "--secret",
        "--target",
        "--platform",
        "--label",
        "--network",
        "--add-host",
    ),
    *("--cache-from", "--cache-to", "--progress", "--builder", "--ssh", "--shm-size", "--ulimit", "--memory"),
    *("--provenance", "--sbom", "--tag", "-t"),
}
_READ_BY_DOCKER = ("DOCKER_DEFAULT_PLATFORM", "SOURCE_DATE_EPOCH")


class ImageSources(NamedTuple):
    references: list[Reference]
    variables: list[str]


def image_sources(
    registry: Registry, image: Image, environ: Mapping[str, str], *, pull: bool
) -> ImageSources:
    """Raise SetupError where it reads something that no key can cover."""
    # The images that it needs have keys of their own.
    arguments = {
        f"{each}_IMAGE": "scratch" for each in spellings(image.needs, registry.families)
    } | image.args
    variables, contexts = list(_READ_BY_DOCKER), []
    platform = image.platform or environ.get("DOCKER_DEFAULT_PLATFORM")
    for flag, value in _flags(image.build_flags):
        name, has_value, given = value.partition("=")
        if flag == "--build-arg":
            variables += [] if has_value else [name]
            arguments |= {name: given if has_value else environ.get(name, "")}
        elif flag == "--secret":
            variables += re.findall(r"\b(?:env|id|src|source)=([^,]*)", value)
        elif flag == "--build-context":
            contexts.append(name)
        platform = value if flag == "--platform" else platform
        pull = pull or flag in ("--pull", "--builder")
    names = dockerfile_images(registry.root / dockerfile_path(registry.root, image), arguments)
    return ImageSources(
        [Reference(name, pull, platform) for name in names if name not in contexts], variables
    )


def dockerfile_images(dockerfile: Path, arguments: Mapping[str, str]) -> list[str]:
    names, text = named_images(dockerfile, arguments), instructions(dockerfile)
    if any("$" in name for name in names) or re.search(r"(?im)^#\s*escape\s*=", text):
        raise SetupError(f"only a build can tell which images {dockerfile.name} names")
    if re.search(r"(?im)^\s*ADD\s(?!.*--checksum=).*(://|git@|\$)", text):
        raise SetupError(f"{dockerfile.name} may ADD a URL, and has no --checksum for it")
    return names


def compose_images(files: Sequence[Path]) -> list[str]:
    """List the images that a lane's Compose files and their Dockerfiles name, but for those that we build."""
    names = []
    for file in files:
        if is_dockerfile(file.name):
            names += dockerfile_images(file, {})
        elif file.suffix in (".yml", ".yaml", ".json"):
            text = re.sub(r"(?m)^\s*#.*", "", file.read_text("utf-8-sig", "replace"))
            names += re.findall(
                r"""(?m)(?:(?:^|[{,])\s*["']?image["']?:|^\s*FROM\s)\s*["']?([^\s"',]+)""", text
            )
    names = [name.removesuffix("}") for name in names if not re.match(r"\$\{?LANE_IMAGE_", name)]
    if varying := [name for name in names if "$" in name]:
        raise SetupError(f"only Compose can tell which image {varying[0]} is")
    return names


def _flags(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    rest = iter(words)
    for word in rest:
        flag, has_value, value = word.partition("=")
        if flag not in _SWITCHES | _WITH_VALUE:
            raise SetupError(f"an image is built with {flag}")
        yield flag, next(rest, "") if flag in _WITH_VALUE and not has_value else value
