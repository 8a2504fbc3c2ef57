"""Finds every process that a command started, wherever it went.

A process group misses `setsid`, and a variable misses `env -i` and daemons that rewrite their title. So on
Linux a command sets its limit on file locks, which the kernel no longer enforces and every descendant
inherits, to a number of its own. Other systems have no such limit, and there a variable has to do.
"""

import os
import resource
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import anyio

_RLIMIT_LOCKS = 10
_VARIABLE = "DOCKERLANES_PROCESS_MARK"
_COMMANDS_IN_A_RUN = 1 << 22
_POLL_SECONDS = 0.02


def marks_of_run(token: str) -> range:
    first = int(token, 16) * _COMMANDS_IN_A_RUN
    return range(first, first + _COMMANDS_IN_A_RUN)


def marking(mark: int) -> str:
    """Bash that marks its shell, to go before a command."""
    return (
        f"ulimit -Sx {mark} 2>/dev/null || :; " if sys.platform == "linux" else f"export {_VARIABLE}={mark}; "
    )


if sys.platform == "linux":

    def marked(marks: range | set[int]) -> list[int]:
        found = []
        for name in os.listdir("/proc"):  # noqa: PTH208 (this runs after every lane)
            if name[0] <= "9":
                try:
                    if resource.prlimit(int(name), _RLIMIT_LOCKS)[0] in marks and not _is_zombie(name):
                        found.append(int(name))
                except OSError:
                    continue
        return found

    def _is_zombie(pid: str) -> bool:
        return Path("/proc", pid, "stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")

else:

    def marked(marks: range | set[int]) -> list[int]:
        import psutil

        found = (
            (each.pid, (each.info["environ"] or {}).get(_VARIABLE, ""))
            for each in psutil.process_iter(["environ"])
        )
        return [pid for pid, mark in found if mark.isdigit() and int(mark) in marks]


def with_descendants(pids: Iterable[int]) -> set[int]:
    """A scheduler that runs inside a lane gives its own lanes other marks."""
    import psutil

    children: dict[int, list[int]] = {}
    for process in psutil.process_iter(["ppid"]):
        children.setdefault(process.info["ppid"], []).append(process.pid)
    found = list(pids)
    for pid in found:
        found += children.pop(pid, ())
    return set(found)


def send(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


async def until_gone(marks: range | set[int]) -> None:
    while marked(marks):
        await anyio.sleep(_POLL_SECONDS)


async def end(marks: range | set[int], grace: float) -> list[int]:
    """TERM, the grace, then KILL until nothing forks any more. Returns the processes that would not die."""
    if not (found := marked(marks)):
        return []
    send(found, signal.SIGTERM)
    with anyio.move_on_after(grace):
        await until_gone(marks)
    with anyio.move_on_after(5):
        while left := marked(marks):
            send(with_descendants(left), signal.SIGKILL)
            await anyio.sleep(_POLL_SECONDS)
    return marked(marks)
