"""Drives `dockerlanes watch`, and times it from a save to the verdict."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import DOCKERLANES, Timed

_READY = "Ready for the next save"


@contextmanager
def watching(folder: Path, target: str) -> Iterator[Callable[[Callable[[], object]], Timed]]:
    """Yield a function that times an edit, which must pass, and returns once `watch` is ready for the next."""
    command = [DOCKERLANES, "watch", target]
    watch = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    def await_line(wanted: Callable[[str], bool]) -> str:
        assert watch.stderr
        return next(filter(wanted, watch.stderr), "") or sys.exit(f"watch ended with {watch.wait()}")

    def save(edit: Callable[[], object]) -> Timed:
        began = time.perf_counter()
        edit()
        verdict = await_line(lambda line: "[1/1]" in line)
        seconds = time.perf_counter() - began
        if " passed " not in verdict:
            sys.exit(verdict)
        await_line(lambda line: _READY in line)
        return Timed(seconds, 0)

    try:
        await_line(lambda line: _READY in line)
        yield save
    finally:
        watch.terminate()
        watch.communicate()
