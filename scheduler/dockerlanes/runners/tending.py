"""Gives a part of a runner its background tasks, and closes it however the attempt ends."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Protocol, TypeVar

import anyio
from anyio.abc import TaskGroup


class _Closable(Protocol):
    async def close(self) -> None: ...


_Part = TypeVar("_Part", bound=_Closable)


@asynccontextmanager
async def tended(make: Callable[[TaskGroup], _Part]) -> AsyncIterator[_Part]:
    """Its tasks are cancelled before it is closed."""
    async with anyio.create_task_group() as tasks:
        part = make(tasks)
        try:
            yield part
        finally:
            tasks.cancel_scope.cancel()
            with anyio.CancelScope(shield=True):
                await part.close()
