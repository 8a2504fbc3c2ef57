"""Pushes an image to the repository from which the cluster pulls."""

import re

import anyio
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_random

from dockerlanes.backends.built import BuiltImage, PodImage
from dockerlanes.backends.kubernetes.cluster_platform import PUSH_MARKER
from dockerlanes.builds.build import Build
from dockerlanes.clients.docker.images import tag_image, untag_image
from dockerlanes.util.errors import SetupError

_PUSHED = re.compile(r"digest: (sha256:[0-9a-f]{64})")


async def push(build: Build, image: BuiltImage) -> PodImage:
    """Push an image. Its digest is read from the push, so no other run's tag can change what the pods get."""
    run, docker = build.run, await build.backends.docker()
    repository = run.options.kubernetes.repository
    tag = f"{repository}:{build.key}"
    (run.run_lock.folder / f"{PUSH_MARKER}{build.serial}").write_text(tag)
    await tag_image(docker.engine, image.id, tag)
    try:
        # A registry may refuse one of two pushes that bring the same layer at the same moment.
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(SetupError),
            stop=stop_after_attempt(3),
            wait=wait_random(0.2, 1),
            sleep=anyio.sleep,
            reraise=True,
        )
        await retrying(build.command, f"docker push to {repository}", ["docker", "push", "--", tag], {})
    finally:
        with anyio.CancelScope(shield=True):
            await untag_image(docker.engine, tag)
    if not (digests := _PUSHED.findall(build.output.tail())):
        raise SetupError("docker push named no digest")
    return PodImage(f"{repository}@{digests[-1]}", (await docker.image(image.id))["Config"])


async def pin(build: Build, image: BuiltImage, reference: str) -> PodImage:
    """Name a pulled image by its digest, so that pods run the very image that their snapshot is made with."""
    found = await (await build.backends.docker()).image(image.id)
    repository = "/" + re.sub(r"(:[^/@]*)?(@.*)?$", "", reference, count=1)
    digests = (
        each for each in found["RepoDigests"] or () if repository.endswith("/" + each.partition("@")[0])
    )
    return PodImage(next(digests, reference), found["Config"])
