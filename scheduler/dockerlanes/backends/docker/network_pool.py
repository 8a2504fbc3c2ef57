"""Shares the engine's few networks among attempts, which wait when none is left."""

import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import anyio

from dockerlanes.backends.docker import ownership
from dockerlanes.backends.protocol import AttemptControl
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.clients.docker import networks, sweep
from dockerlanes.clients.docker.client import Engine
from dockerlanes.store.run_lock import RunLock
from dockerlanes.util.concurrency import Broadcast, StartTask
from dockerlanes.util.errors import EngineError, SetupError

_POLL_SECONDS = 1.0


class Networks:
    def __init__(self, engine: Engine, run_lock: RunLock, start_task: StartTask) -> None:
        self._engine = engine
        self._run_lock = run_lock
        self._start_task = start_task
        self._being_removed: set[str] = set()
        self._bridge_options: dict[str, str] | None = None
        self._queue = anyio.Lock()
        self._freed = Broadcast()
        self._waiters: set[str] = set()
        # Since when the run has held no network that it could free.
        self._stuck_since = math.inf
        # For each change under way, whether its networks were promised to it, so that no waiter may take them.
        self._changes: list[bool] = []

    async def bridge_options(self) -> dict[str, str]:
        if self._bridge_options is None:
            self._bridge_options = await networks.bridge_options(self._engine)
        return self._bridge_options

    async def create_network(self, spec: AttemptSpec, control: AttemptControl) -> None:
        options = await self.bridge_options()
        await self.get_networks(
            spec.key, control, lambda: networks.create_network(self._engine, spec.key, spec.labels, options)
        )

    async def get_networks(
        self, key: str, control: AttemptControl, create: Callable[[], Awaitable[bool]]
    ) -> None:
        """Wait until `create` succeeds. It returns False, and keeps nothing, when the engine has no network left."""
        with self.changing_networks():
            if not self._waiters and await create():
                return
        async with control.release_pools_while("waiting for a free network"):
            self._waiters.add(key)
            try:
                async with self._queue:
                    await self._keep_trying(create)
            finally:
                self._waiters.remove(key)

    @contextmanager
    def changing_networks(self, *, promised: bool = False) -> Iterator[None]:
        """Count a change as under way, since a network holds its addresses before the engine lists it."""
        self._changes.append(promised)
        try:
            yield
        finally:
            self._changes.remove(promised)

    def remove_soon(self, key: str) -> None:
        """Remove an empty network in the background, so that the next lane need not wait for that."""

        async def remove() -> None:
            try:
                # What cannot be removed now is tried again, and reported, when the run ends.
                with self.changing_networks(), suppress(EngineError):
                    await networks.remove_network(self._engine, key)
            finally:
                self._being_removed.discard(key)
                self._freed.notify()

        self._being_removed.add(key)
        self._start_task(remove)

    async def finish_removals(self) -> None:
        await self._freed.until(lambda: not self._being_removed)

    async def remove(self, resources: Sequence[sweep.Resource]) -> bool:
        """Remove resources, and tell whether all are gone."""
        with self.changing_networks():
            stuck = await sweep.remove(self._engine, resources)
        self._freed.notify()
        return not stuck

    async def _keep_trying(self, create: Callable[[], Awaitable[bool]]) -> None:
        while True:
            freed = self._freed.next_event()
            held_before = await self._could_free_network()
            if any(self._changes):
                held_before = True
            elif await create():
                self._stuck_since = math.inf
                return
            if held_before or await self._could_free_network():
                self._stuck_since = math.inf
            elif await self._free_strays():
                continue
            else:
                self._stuck_since = min(self._stuck_since, anyio.current_time())
            if anyio.current_time() - self._stuck_since >= _POLL_SECONDS:
                raise SetupError(
                    "Docker has no addresses left for a network, and this run holds none that it could free: "
                    'remove unused networks, or set network = "shared"'
                )
            with anyio.move_on_after(_POLL_SECONDS):
                await freed.wait()

    async def _free_strays(self) -> bool:
        """Remove the networks that the engine made for a waiter after Compose had given up on them."""
        projects = await sweep.labelled(self._engine, sweep.COMPOSE_PROJECT_LABEL, ("network",))
        strays = [each for each in projects if each.job in self._waiters]
        return bool(strays) and await self.remove(strays)

    async def _could_free_network(self) -> bool:
        """Tell whether the run holds a network, not counting those of lanes that wait for one."""
        if self._changes:
            return True
        held = sweep.without_kept(
            await ownership.of_run(self._engine, self._run_lock, ("container", "network"))
        )
        return any(each.kind == "network" and each.job not in self._waiters for each in held)
