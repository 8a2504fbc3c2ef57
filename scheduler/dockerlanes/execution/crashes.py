"""An exception that we did not expect stops the run in order, as a broken environment does."""

import asyncio
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from dockerlanes.errors import DockerlanesError
from dockerlanes.runners.context import RunContext

CRASH_LOG = "_crash.log"


@contextmanager
def contained(run: RunContext) -> Iterator[None]:
    """Left to spread, it would cancel the other tasks, and those wait for their lanes before they give way."""
    try:
        yield
    except Exception as error:
        _report(run, error)


async def contain(run: RunContext, work: Callable[[], Awaitable[None]]) -> None:
    with contained(run):
        await work()


@contextmanager
def contained_in_callbacks(run: RunContext) -> Iterator[None]:
    """Lanes' output is read by threads and by callbacks of the event loop, which have no caller."""
    asyncio.get_running_loop().set_exception_handler(
        lambda _, context: _report(run, context["exception"]) if "handle" in context else None
    )
    usual = threading.excepthook
    threading.excepthook = lambda raised: _report(run, raised.exc_value or raised.exc_type())
    try:
        yield
    finally:
        threading.excepthook = usual


def _report(run: RunContext, error: BaseException) -> None:
    cause = error
    while isinstance(cause, BaseExceptionGroup):
        cause = cause.exceptions[0]
    if isinstance(cause, DockerlanesError):
        # Whatever it was, the run did not end as it should.
        run.break_down(DockerlanesError(str(cause)))
        return
    path = run.folder / CRASH_LOG
    with suppress(OSError), path.open("a", encoding="utf-8", errors="replace") as log:
        log.write(run.masker.text("".join(traceback.format_exception(error))))
    run.break_down(
        DockerlanesError(f"internal error ({type(cause).__name__}: {cause}); please report {path}")
    )
