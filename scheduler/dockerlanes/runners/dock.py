"""A run's use of the Docker engine: paced starts, networks, and what is known of its images."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import anyio

from dockerlanes.engine import networks, sweep
from dockerlanes.engine.client import Engine, Json
from dockerlanes.engine.images import inspect_image
from dockerlanes.errors import SetupError
from dockerlanes.runners import owned
from dockerlanes.runners.activity import Activity
from dockerlanes.runners.attempt import Attempt
from dockerlanes.runners.context import RunContext
from dockerlanes.runners.usage import UsageMeter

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
        self._run = run
        self._images: dict[str, Json] = {}
        self._bridge_options: dict[str, str] | None = None
        self._network_queue = anyio.Lock()
        self._network_freed = anyio.Event()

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

    async def create_network(self, attempt: Attempt) -> None:
        if self._bridge_options is None:
            self._bridge_options = await networks.bridge_options(self.engine)
        options = self._bridge_options
        await self.get_networks(
            attempt, lambda: networks.create_network(self.engine, attempt.key, attempt.labels, options)
        )

    async def get_networks(self, attempt: Attempt, create: Callable[[], Awaitable[bool]]) -> None:
        """Waits until `create` succeeds. It gives False, and keeps nothing, when the engine has no network left."""
        if not self._network_queue.locked() and await create():
            return
        async with attempt.aside("waiting for a free network"), self._network_queue:
            while True:
                freed = self._network_freed
                held_before = await self._holds_network(attempt)
                if await create():
                    return
                if not held_before and not await self._holds_network(attempt):
                    raise SetupError(
                        "Docker has no addresses left for a network, and this run holds none that it could free: "
                        'remove unused networks, or set network = "shared"'
                    )
                with anyio.move_on_after(_NETWORK_POLL_SECONDS):
                    await freed.wait()

    async def remove_network(self, attempt: Attempt) -> None:
        await networks.remove_network(self.engine, attempt.key)
        self._announce_free_network()

    async def clear(self, activity: Activity) -> None:
        """Removes all that a job has in Docker, or with `--keep` marks it as kept and says how to get in."""
        resources = sweep.without_kept(await owned.of_job(self.engine, activity.key))
        containers = [each for each in resources if each.kind == "container"]
        if containers and isinstance(activity, Attempt) and activity.kept:
            names = [await sweep.keep(self.engine, container) for container in containers]
            ways_in = "".join(f"\n  docker exec -it {name} sh" for name in names)
            self._run.notice(f"{activity.lane.name}: kept until `dockerlanes clean`; enter with:{ways_in}")
            return
        await sweep.remove(self.engine, resources)
        self._announce_free_network()

    async def _holds_network(self, waiter: Attempt) -> bool:
        held = sweep.without_kept(await owned.of_run(self.engine, self._run.claim, ("container", "network")))
        return any(each.kind == "network" and each.job != waiter.key for each in held)

    def _announce_free_network(self) -> None:
        self._network_freed.set()
        self._network_freed = anyio.Event()
