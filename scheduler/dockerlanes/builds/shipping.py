"""Decides which images a cluster needs and which the local engine needs, and pushes ours to the cluster."""

import re

import anyio
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_random

from dockerlanes.builds.build import Build
from dockerlanes.builds.prebuilt import Prebuilt
from dockerlanes.errors import SetupError
from dockerlanes.planning.plan import Plan
from dockerlanes.registry.lanes import Lane
from dockerlanes.runners.attended import Attended
from dockerlanes.runners.context import PodImage

# Begins the name of a file in the claim that holds a tag, for removal if the run dies in mid-push.
PUSH_MARK = "pushing-"
_IMAGE_ID = re.compile(r"(sha256:)?[0-9a-f]{64}")
_PUSHED = re.compile(r"digest: (sha256:[0-9a-f]{64})")


def pod_lanes(plan: Plan) -> list[Lane]:
    if plan.options.runner != "kubernetes":
        return []
    return [lane for lane in plan.selection.lanes if lane.image and not isinstance(lane.run, Attended)]


class Shipping:
    def __init__(self, plan: Plan, prebuilt: Prebuilt) -> None:
        registry, pods = plan.registry, pod_lanes(plan)
        # What pods run.
        self.wanted = {
            str(name)
            for lane in pods
            for name in (lane.image, *(each.image for each in lane.services.values()))
        }
        named = (
            self.wanted.union(*(lane.needs for lane in pods))
            - registry.packages.keys()
            - prebuilt.archives.keys()
        )
        given = {name: prebuilt.images.get(name, None if name in registry.images else name) for name in named}
        # What the cluster can pull as it stands, with its reference. An id means something only to this engine.
        self.references = {name: ref for name, ref in given.items() if ref and not _IMAGE_ID.fullmatch(ref)}
        self.pushed = self.wanted - self.references.keys()
        # Of those references, the ones that nothing on this machine uses.
        self.remote_only = set(self.references)
        if self.remote_only:
            in_pods = {lane.name for lane in pods}
            for lane in plan.selection.lanes:
                self.remote_only -= set(() if lane.name in in_pods else registry.uses(lane))
            for name in {*plan.builds("image"), *plan.builds("package")} - prebuilt.names:
                self.remote_only -= set(registry.needs_of(name))


async def push(build: Build, name: str) -> PodImage:
    """The digest is taken from the push itself, so no other run's tag can change what the pods get."""
    from dockerlanes.engine.images import tag_image, untag_image

    run = build.run
    dock, image_id, repository = await run.dock(), run.images[name].id, run.options.kubernetes.repository
    tag = f"{repository}:{build.key}"
    (run.claim.folder / f"{PUSH_MARK}{build.serial}").write_text(tag)
    await tag_image(dock.engine, image_id, tag)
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
            await untag_image(dock.engine, tag)
    if not (digests := _PUSHED.findall(build.output.tail())):
        raise SetupError("docker push named no digest")
    return PodImage(f"{repository}@{digests[-1]}", (await dock.image(image_id))["Config"])
