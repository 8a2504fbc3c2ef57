"""Clears up after a scheduler that was killed.

The watchdog is a shell that reads a pipe. A scheduler that ends in order writes a line to it. If the pipe
closes without one, the shell becomes this module, so Python starts only when there is work for it.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio

from dockerlanes.execution.recovery import recover
from dockerlanes.store.claims import Claim
from dockerlanes.store.layout import Store

# The first shell exits at once, so that the watchdog is no descendant for a tree kill to find.
_SCRIPT = 'exec 3<&0; { trap "" INT TERM HUP; read -r _ <&3 || exec "$@"; } &'


@contextmanager
def watched(claim: Claim, engine_timeout: float) -> Iterator[None]:
    """The watchdog steps in unless the claim has been discarded by the end of the block."""
    arguments = [str(claim.store.root), claim.name, str(engine_timeout)]
    with subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT, "dockerlanes-watchdog", sys.executable, "-P", "-m", __name__, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    ) as shell:
        yield
        assert shell.stdin
        if not claim.folder.exists():
            with suppress(BrokenPipeError):
                shell.stdin.write(b"\n")


async def _take_over() -> None:
    root, name, engine_timeout = sys.argv[1:]
    await recover(Claim(Store(Path(root)), name), None, float(engine_timeout), print, wait=True)


if __name__ == "__main__":
    anyio.run(_take_over)
