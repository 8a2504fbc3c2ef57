"""Turns an unexpected exception into an orderly stop of the run, as for a broken environment."""

import asyncio
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.util.errors import DockerlanesError

CRASH_LOG = "_crash.log"


@contextmanager
def stop_run_on_crash(run: RunEnvironment) -> Iterator[None]:
    """Stop the run if the block raises. The exception would otherwise cancel tasks that wait for their lanes."""
    try:
        yield
    except Exception as error:
        _report(run, error)


async def run_or_stop(run: RunEnvironment, work: Callable[[], Awaitable[None]]) -> None:
    with stop_run_on_crash(run):
        await work()


@contextmanager
def stop_run_on_callback_crash(run: RunEnvironment) -> Iterator[None]:
    """Stop the run if a thread or an event loop callback raises. They read lanes' output, and have no caller."""
    asyncio.get_running_loop().set_exception_handler(
        lambda _, context: _report(run, context["exception"]) if "handle" in context else None
    )
    usual = threading.excepthook
    threading.excepthook = lambda raised: _report(run, raised.exc_value or raised.exc_type())
    try:
        yield
    finally:
        threading.excepthook = usual


def _report(run: RunEnvironment, error: BaseException) -> None:
    cause = error
    while isinstance(cause, BaseExceptionGroup):
        cause = cause.exceptions[0]
    if isinstance(cause, DockerlanesError):
        # Whatever it was, the run did not end as it should.
        run.fail_run(DockerlanesError(str(cause)))
        return
    path = run.folder / CRASH_LOG
    with suppress(OSError), path.open("a", encoding="utf-8", errors="replace") as log:
        log.write(run.masker.text("".join(traceback.format_exception(error))))
    run.fail_run(DockerlanesError(f"internal error ({type(cause).__name__}: {cause}); please report {path}"))
