"""Clears up after a scheduler that was killed, or that could not finish the job itself.

The watchdog is a shell that reads a pipe. A scheduler that ends in order writes a line to it. If the pipe
closes without one, the shell becomes this module, so Python starts only when there is work for it.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio

from dockerlanes.execution.recovery import recover
from dockerlanes.runners.shim import may_have_used_docker
from dockerlanes.store.claims import Claim
from dockerlanes.store.layout import Store
from dockerlanes.store.results import now

# The first shell exits at once, so that the watchdog is no descendant for a tree kill to find.
_SCRIPT = 'trap "" INT TERM HUP; exec 3<&0; { read -r _ <&3 || exec "$@"; } &'
# A create that was under way when the run died may land after the first sweep.
_LATE_ARRIVAL_PAUSES = (1, 2, 4)
# For an engine that is restarting.
_RETRY_PAUSES = (8, 15, 30)


@contextmanager
def watched(claim: Claim, engine_timeout: float) -> Iterator[Callable[[], None]]:
    """Yields a function that dismisses the watchdog. Otherwise it steps in when the block ends."""
    arguments = [str(claim.store.root), claim.name, str(engine_timeout)]
    with subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT, "dockerlanes-watchdog", sys.executable, "-P", "-m", __name__, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    ) as shell:

        def dismiss() -> None:
            assert shell.stdin
            with suppress(BrokenPipeError):
                shell.stdin.write(b"\n")

        yield dismiss


async def _take_over(claim: Claim, engine_timeout: float) -> None:
    async def sweep_after(seconds: float) -> None:
        await anyio.sleep(seconds)
        await recover(claim, None, engine_timeout, print, died_at=died_at)

    died_at = now()
    used_docker = may_have_used_docker(claim) or not claim.lock.exists()
    await sweep_after(0)
    for pause in _LATE_ARRIVAL_PAUSES if used_docker else ():
        await sweep_after(pause)
    for pause in _RETRY_PAUSES:
        if claim.lock.exists():
            await sweep_after(pause)


if __name__ == "__main__":
    root, name, timeout = sys.argv[1:]
    anyio.run(_take_over, Claim(Store(Path(root)), name), float(timeout))
