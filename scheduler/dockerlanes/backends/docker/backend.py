"""A run's use of the Docker engine: limited starts, networks, and what is known of its images."""

import math
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import anyio

from dockerlanes.backends.docker import ownership, run_removal
from dockerlanes.backends.docker.network_pool import Networks
from dockerlanes.backends.docker.usage import ContainerMeter
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.stray_folders import remove_orphaned_folders
from dockerlanes.clients.docker import sweep
from dockerlanes.clients.docker.client import Engine, Json
from dockerlanes.clients.docker.images import inspect_image
from dockerlanes.clients.docker.machine import EngineMachine, find_machine
from dockerlanes.store.checkouts import remember_checkout
from dockerlanes.util.concurrency import StartTask
from dockerlanes.util.errors import SetupError

# More starts at once finish no sooner, and each takes longer.
_STARTS_PER_CORE = 3


class DockerBackend:
    def __init__(
        self, run: RunEnvironment, engine: Engine, info: Json, machine: EngineMachine, start_task: StartTask
    ) -> None:
        self.engine = engine
        self.machine = machine
        self.starts = anyio.CapacityLimiter(
            _STARTS_PER_CORE * info["NCPU"] if run.options.stagger == "auto" else math.inf
        )
        self.meter = ContainerMeter(run, engine, info)
        self.networks = Networks(engine, run.run_lock, start_task)
        # The ids that each user has in each image.
        self.owners: dict[tuple[str, str], tuple[int, int]] = {}
        self._run = run
        self._images: dict[str, Json] = {}

    @classmethod
    async def open(cls, run: RunEnvironment, start_task: StartTask) -> "DockerBackend":
        engine = await Engine.connect(run.options.engine_timeout)
        for url in engine.proxy_variables().values():
            with suppress(ValueError):
                run.masker.add(unquote(urlsplit(url).password or ""))
        machine = await anyio.to_thread.run_sync(find_machine)
        backend = cls(run, engine, await engine.first_info(), machine, start_task)
        run.run_lock.docker_marker.touch()
        await anyio.to_thread.run_sync(remember_checkout, run.registry.root)
        return backend

    async def run_background(self) -> None:
        await self.meter.follow()

    def hurry(self) -> None:
        self.engine.hurry()

    async def sweep_dead_runs(self) -> list[str]:
        if not (resources := sweep.without_kept(await ownership.of_dead_runs(self.engine))):
            return []
        self._run.notice(f"removing what dead runs left: {', '.join(map(str, resources))}")
        stuck, labels = await sweep.remove(self.engine, resources), [each.labels for each in resources]
        await anyio.to_thread.run_sync(remove_orphaned_folders, self._run.run_lock.store, labels)
        return stuck

    async def remove_leftovers(self) -> list[str]:
        with self._run.abort_cleanup.scope():
            await self.networks.finish_removals()
        return await run_removal.remove_in_time(self._run, self.engine)

    async def image(self, image_id: str) -> Json:
        if image_id not in self._images:
            if not (found := await inspect_image(self.engine, image_id)):
                raise SetupError(f"something else removed the image {image_id}")
            self._images[image_id] = found
        return self._images[image_id]
