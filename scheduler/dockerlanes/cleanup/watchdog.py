"""Cleans up after a scheduler that was killed, or that could not finish its own cleanup.

The watchdog is a shell that reads a pipe. A scheduler that ends in order writes a line to it. If the pipe
closes without one, the shell becomes this module, so Python starts only when there is work for it.
"""

import fcntl
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio

from dockerlanes.backends.docker.unlabelled_resources import may_have_used_docker
from dockerlanes.cleanup.recovery import recover
from dockerlanes.model.results import now
from dockerlanes.store.layout import Store
from dockerlanes.store.run_lock import WATCHDOG_LOCK, RunLock

# The first shell exits at once, so that the watchdog is no descendant for a tree kill to find.
_SCRIPT = 'trap "" INT TERM HUP; exec 3<&0; { read -r _ <&3 || exec "$@"; } &'
# A create that was under way when the run died may land after the first sweep.
_LATE_ARRIVAL_PAUSES = (1, 2, 4)
# For an engine that is restarting.
_RETRY_PAUSES = (8, 15, 30)


@contextmanager
def watched(run_lock: RunLock, engine_timeout: float) -> Iterator[Callable[[], None]]:
    """Start the watchdog, and yield a function that dismisses it. Otherwise it recovers the run after the block."""
    arguments = [str(run_lock.store.root), str(run_lock.store.folder), run_lock.name, str(engine_timeout)]
    # The watchdog inherits this lock as its standard output, and so holds it for as long as it lives.
    with (run_lock.folder / WATCHDOG_LOCK).open("a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shell = subprocess.Popen(
            [
                "/bin/sh",
                "-c",
                _SCRIPT,
                "dockerlanes-watchdog",
                sys.executable,
                "-P",
                "-m",
                __name__,
                *arguments,
            ],
            stdin=subprocess.PIPE,
            stdout=lock,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
    with shell:

        def dismiss() -> None:
            assert shell.stdin
            with suppress(BrokenPipeError):
                shell.stdin.write(b"\n")

        yield dismiss


async def _take_over(run_lock: RunLock, engine_timeout: float) -> None:
    async def sweep_after(seconds: float) -> list[str]:
        await anyio.sleep(seconds)
        return await recover(run_lock, None, engine_timeout, lambda _warning: None, died_at=died_at)

    died_at = now()
    used_docker = may_have_used_docker(run_lock) or not run_lock.lock.exists()
    stuck = await sweep_after(0)
    for pause in _LATE_ARRIVAL_PAUSES if used_docker else ():
        stuck = await sweep_after(pause)
    for pause in _RETRY_PAUSES:
        if stuck:
            stuck = await sweep_after(pause)


if __name__ == "__main__":
    root, store, name, timeout = sys.argv[1:]
    anyio.run(_take_over, RunLock(Store(Path(root), Path(store)), name), float(timeout))
