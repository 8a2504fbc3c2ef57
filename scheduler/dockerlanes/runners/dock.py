"""A run's use of the Docker engine: paced starts, networks, and what is known of its images."""

import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import anyio

from dockerlanes.engine import networks, sweep
from dockerlanes.engine.client import Engine, Json
from dockerlanes.engine.images import inspect_image
from dockerlanes.errors import SetupError
from dockerlanes.runners import kept, owned, shim
from dockerlanes.runners.activity import Activity
from dockerlanes.runners.attempt import Attempt
from dockerlanes.runners.context import RunContext
from dockerlanes.runners.usage import UsageMeter
from dockerlanes.store.claims import OWNER_LABEL

if TYPE_CHECKING:
    from dockerlanes.builds.compose import ComposeImages

# More starts at once finish no sooner, and each takes longer.
_STARTS_PER_CORE = 3
_NETWORK_POLL_SECONDS = 1.0


class Dock:
    def __init__(self, run: RunContext, engine: Engine, cores: int) -> None:
        self.engine = engine
        self.starts = anyio.CapacityLimiter(
            _STARTS_PER_CORE * cores if run.options.stagger == "auto" else math.inf
        )
        self.meter = UsageMeter()
        # The ids that each user has in each image.
        self.owners: dict[tuple[str, str], tuple[int, int]] = {}
        # Set by the first Compose build job, which every Compose lane waits for.
        self.compose_images: ComposeImages | None = None
        self._run = run
        self._images: dict[str, Json] = {}
        self._bridge_options: dict[str, str] | None = None
        self._network_queue = anyio.Lock()
        self._network_freed = anyio.Event()
        self._network_waiters: set[str] = set()
        # For each change under way, whether the networks that it takes were promised to it.
        self._network_changes: list[bool] = []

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

    async def bridge_options(self) -> dict[str, str]:
        if self._bridge_options is None:
            self._bridge_options = await networks.bridge_options(self.engine)
        return self._bridge_options

    async def create_network(self, attempt: Attempt) -> None:
        options = await self.bridge_options()
        await self.get_networks(
            attempt, lambda: networks.create_network(self.engine, attempt.key, attempt.labels, options)
        )

    async def get_networks(self, attempt: Attempt, create: Callable[[], Awaitable[bool]]) -> None:
        """Waits until `create` succeeds. It gives False, and keeps nothing, when the engine has no network left."""
        with self.changing_networks():
            if not self._network_waiters and await create():
                return
        async with attempt.aside("waiting for a free network"):
            self._network_waiters.add(attempt.key)
            try:
                async with self._network_queue:
                    await self._keep_trying(create)
            finally:
                self._network_waiters.remove(attempt.key)

    @contextmanager
    def changing_networks(self, *, promised: bool = False) -> Iterator[None]:
        """A network holds its addresses before the engine lists it. No waiter takes those that were promised."""
        self._network_changes.append(promised)
        try:
            yield
        finally:
            self._network_changes.remove(promised)

    async def remove_network(self, attempt: Attempt) -> None:
        with self.changing_networks():
            await networks.remove_network(self.engine, attempt.key)
        self._announce_free_network()

    async def remove(self, resources: Sequence[sweep.Resource]) -> bool:
        """Tells whether all are gone."""
        with self.changing_networks():
            stuck = await sweep.remove(self.engine, resources)
        self._announce_free_network()
        return not stuck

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
        if await self.remove(resources + [each for each in found if OWNER_LABEL not in each.labels]):
            shim.forget_projects(activity)
        if shim.used_compose(activity):
            await owned.untag_project_images(self.engine, f"{activity.key}-", f"{activity.key}_")

    async def _keep_trying(self, create: Callable[[], Awaitable[bool]]) -> None:
        while True:
            freed = self._network_freed
            held_before = await self._could_free_network()
            if any(self._network_changes):
                held_before = True
            elif await create():
                return
            if not held_before and not await self._could_free_network():
                raise SetupError(
                    "Docker has no addresses left for a network, and this run holds none that it could free: "
                    'remove unused networks, or set network = "shared"'
                )
            with anyio.move_on_after(_NETWORK_POLL_SECONDS):
                await freed.wait()

    async def _could_free_network(self) -> bool:
        """A lane that itself waits for one frees none."""
        if self._network_changes:
            return True
        held = sweep.without_kept(await owned.of_run(self.engine, self._run.claim, ("container", "network")))
        return any(each.kind == "network" and each.job not in self._network_waiters for each in held)

    def _announce_free_network(self) -> None:
        self._network_freed.set()
        self._network_freed = anyio.Event()
