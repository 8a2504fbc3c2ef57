"""Shares the engine's few networks among attempts, which wait when none is left."""

import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

import anyio

from dockerlanes.engine import networks, sweep
from dockerlanes.engine.client import Engine
from dockerlanes.errors import SetupError
from dockerlanes.runners import owned
from dockerlanes.runners.attempt import Attempt
from dockerlanes.store.claims import Claim

_POLL_SECONDS = 1.0


class Networks:
    def __init__(self, engine: Engine, claim: Claim) -> None:
        self._engine = engine
        self._claim = claim
        self._bridge_options: dict[str, str] | None = None
        self._queue = anyio.Lock()
        self._freed = anyio.Event()
        self._waiters: set[str] = set()
        # Since when no waiter has had a network to hope for.
        self._hopeless_since = math.inf
        # For each change under way, whether the networks that it takes were promised to it.
        self._changes: list[bool] = []

    async def bridge_options(self) -> dict[str, str]:
        if self._bridge_options is None:
            self._bridge_options = await networks.bridge_options(self._engine)
        return self._bridge_options

    async def create_network(self, attempt: Attempt) -> None:
        options = await self.bridge_options()
        await self.get_networks(
            attempt, lambda: networks.create_network(self._engine, attempt.key, attempt.labels, options)
        )

    async def get_networks(self, attempt: Attempt, create: Callable[[], Awaitable[bool]]) -> None:
        """Waits until `create` succeeds. It gives False, and keeps nothing, when the engine has no network left."""
        with self.changing_networks():
            if not self._waiters and await create():
                return
        async with attempt.aside("waiting for a free network"):
            self._waiters.add(attempt.key)
            try:
                async with self._queue:
                    await self._keep_trying(create)
            finally:
                self._waiters.remove(attempt.key)

    @contextmanager
    def changing_networks(self, *, promised: bool = False) -> Iterator[None]:
        """A network holds its addresses before the engine lists it. No waiter takes those that were promised."""
        self._changes.append(promised)
        try:
            yield
        finally:
            self._changes.remove(promised)

    async def remove_network(self, attempt: Attempt) -> None:
        with self.changing_networks():
            await networks.remove_network(self._engine, attempt.key)
        self._announce_free_network()

    async def remove(self, resources: Sequence[sweep.Resource]) -> bool:
        """Tells whether all are gone."""
        with self.changing_networks():
            stuck = await sweep.remove(self._engine, resources)
        self._announce_free_network()
        return not stuck

    async def _keep_trying(self, create: Callable[[], Awaitable[bool]]) -> None:
        while True:
            freed = self._freed
            held_before = await self._could_free_network()
            if any(self._changes):
                held_before = True
            elif await create():
                self._hopeless_since = math.inf
                return
            if held_before or await self._could_free_network():
                self._hopeless_since = math.inf
            elif await self._free_strays():
                continue
            else:
                self._hopeless_since = min(self._hopeless_since, anyio.current_time())
            if anyio.current_time() - self._hopeless_since >= _POLL_SECONDS:
                raise SetupError(
                    "Docker has no addresses left for a network, and this run holds none that it could free: "
                    'remove unused networks, or set network = "shared"'
                )
            with anyio.move_on_after(_POLL_SECONDS):
                await freed.wait()

    async def _free_strays(self) -> bool:
        """When one of its networks fails, Compose drops its other requests, which the engine may still carry out."""
        projects = await sweep.labelled(self._engine, sweep.COMPOSE_PROJECT_LABEL, ("network",))
        strays = [each for each in projects if each.job in self._waiters]
        return bool(strays) and await self.remove(strays)

    async def _could_free_network(self) -> bool:
        """A lane that itself waits for one frees none."""
        if self._changes:
            return True
        held = sweep.without_kept(await owned.of_run(self._engine, self._claim, ("container", "network")))
        return any(each.kind == "network" and each.job not in self._waiters for each in held)

    def _announce_free_network(self) -> None:
        self._freed.set()
        self._freed = anyio.Event()
