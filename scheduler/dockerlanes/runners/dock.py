"""A run's use of the Docker engine: paced starts, networks, and what is known of its images."""

import math
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import anyio

from dockerlanes.engine import sweep
from dockerlanes.engine.client import Engine, Json
from dockerlanes.engine.images import inspect_image
from dockerlanes.errors import SetupError
from dockerlanes.runners import kept, owned, shim
from dockerlanes.runners.activity import Activity
from dockerlanes.runners.attempt import Attempt
from dockerlanes.runners.context import RunContext
from dockerlanes.runners.networks import Networks
from dockerlanes.runners.usage import UsageMeter
from dockerlanes.store.claims import OWNER_LABEL

if TYPE_CHECKING:
    from dockerlanes.builds.compose import ComposeImages

# More starts at once finish no sooner, and each takes longer.
_STARTS_PER_CORE = 3


class Dock:
    def __init__(self, run: RunContext, engine: Engine, cores: int) -> None:
        self.engine = engine
        self.starts = anyio.CapacityLimiter(
            _STARTS_PER_CORE * cores if run.options.stagger == "auto" else math.inf
        )
        self.meter = UsageMeter()
        self.networks = Networks(engine, run.claim)
        # The ids that each user has in each image.
        self.owners: dict[tuple[str, str], tuple[int, int]] = {}
        # Set by the first Compose build job, which every Compose lane waits for.
        self.compose_images: ComposeImages | None = None
        self._run = run
        self._images: dict[str, Json] = {}

    @classmethod
    async def open(cls, run: RunContext) -> "Dock":
        engine = await Engine.connect(run.options.engine_timeout)
        for url in engine.proxy_variables().values():
            with suppress(ValueError):
                run.masker.add(unquote(urlsplit(url).password or ""))
        dock = cls(run, engine, (await engine.info())["NCPU"])
        run.claim.docker_mark.touch()
        return dock

    async def image(self, image_id: str) -> Json:
        if image_id not in self._images:
            if not (found := await inspect_image(self.engine, image_id)):
                raise SetupError(f"something else removed the image {image_id}")
            self._images[image_id] = found
        return self._images[image_id]

    async def clear(self, activity: Activity) -> None:
        """Removes all that a job has in Docker, or with `--keep` marks it as kept and says how to get in."""
        adopted = shim.adopted_projects(activity)
        found = await owned.of_job(self.engine, activity.key, adopted)
        # Only what has our labels can be kept: `clean` would not find the rest.
        resources = sweep.without_kept([each for each in found if OWNER_LABEL in each.labels])
        containers = [each for each in resources if each.kind == "container"]
        if containers and isinstance(activity, Attempt) and activity.kept:
            self._run.notice(await kept.keep(self.engine, activity.lane.name, containers))
            resources = []
        if await self.networks.remove(resources + [each for each in found if OWNER_LABEL not in each.labels]):
            shim.forget_projects(activity)
        if shim.used_compose(activity):
            await owned.untag_project_images(self.engine, f"{activity.key}-", f"{activity.key}_")
