"""Small tools for tasks: waking waiters, and cancelling blocks from outside."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import anyio

_Found = TypeVar("_Found")
# Starts work in the background, in a task group that outlives the caller.
StartTask = Callable[[Callable[[], Awaitable[None]]], None]


class Broadcast:
    """Wakes all waiting tasks each time that something changes."""

    def __init__(self) -> None:
        self._event = anyio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event = anyio.Event()

    def next_event(self) -> anyio.Event:
        """Return the event that the next `notify` sets, for a task that awaits other things before it waits."""
        return self._event

    async def wait(self) -> None:
        await self._event.wait()

    async def until(self, condition: Callable[[], _Found | None]) -> _Found:
        """Return the condition's first true value. It is checked now and after each `notify`."""
        while not (found := condition()):
            await self.wait()
        return found


class Trigger:
    """Fires once, and from then on cancels every block that runs under `scope`."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._scopes: set[anyio.CancelScope] = set()

    def fire(self, reason: str) -> None:
        self.reason = self.reason or reason
        for scope in self._scopes:
            scope.cancel()

    def spare(self, scope: anyio.CancelScope) -> None:
        """Exempt the rest of a block from cancellation."""
        self._scopes.discard(scope)

    @contextmanager
    def scope(self) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as scope:
            if self.reason:
                scope.cancel()
            self._scopes.add(scope)
            try:
                yield scope
            finally:
                self._scopes.discard(scope)


async def at_once(*steps: Callable[[], Awaitable[None]]) -> None:
    """Run the steps side by side. The first error cancels the rest, and is raised as itself."""

    async def run(step: Callable[[], Awaitable[None]]) -> None:
        await step()

    try:
        async with anyio.create_task_group() as tasks:
            for step in steps:
                tasks.start_soon(run, step)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def run_together(work: Callable[[str], Awaitable[_Found]], names: Sequence[str]) -> dict[str, _Found]:
    """Do the work for each name at once, and map the names to its results. The first error cancels the rest."""
    results: dict[str, _Found] = {}

    async def run(name: str) -> None:
        results[name] = await work(name)

    await at_once(*(partial(run, name) for name in names))
    return {name: results[name] for name in names}
