"""Finds every process that a command started, wherever it went.

A process group misses `setsid`, and a variable misses `env -i` and daemons that rewrite their title. So on
Linux a command sets its limit on file locks, which the kernel no longer enforces and every descendant
inherits, to a number of its own. Other systems have no such limit, and are served by `sessions`.
"""

import os
import resource
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import anyio

_RLIMIT_LOCKS = 10
_COMMANDS_IN_A_RUN = 1 << 22
_POLL_SECONDS = 0.02
_BEFORE_IDS_WRAP_SECONDS = 0.2
_FEW_PROCESSES = 100


def tags_of_run(token: str) -> range:
    first = int(token, 16) * _COMMANDS_IN_A_RUN
    return range(first, first + _COMMANDS_IN_A_RUN)


if sys.platform == "linux":

    def tag_prefix(tag: int, private_folder: Callable[[], Path]) -> str:
        """Return bash that tags its shell, to go before a command."""
        return f"ulimit -Sx {tag} 2>/dev/null || :; "

    def recall(private_folders: Iterable[Path], *, long_dead: bool) -> None:
        """Prepare to search for a dead run's processes."""

    def command_ended(tags: set[int]) -> None:
        """Forget what could later be taken for another's process."""

    def tagged(tags: range | set[int], candidates: Iterable[int] | None = None) -> list[int]:
        found = []
        for pid in candidates or (int(name) for name in os.listdir("/proc") if name[0] <= "9"):  # noqa: PTH208
            try:
                if resource.prlimit(pid, _RLIMIT_LOCKS)[0] in tags and not _is_zombie(pid):
                    found.append(pid)
            except OSError:
                continue
        return found

    def any_tagged(tags: set[int], first_pid: int, seconds: float) -> bool:
        """Tell whether commands that began `seconds` ago, with this process id, have left a process.

        This runs after every lane. After a short one it looks only at the ids that were handed out since.
        """
        newer = range(0)
        if seconds < _BEFORE_IDS_WRAP_SECONDS:
            with suppress(OSError), open("/proc/sys/kernel/ns_last_pid", "rb", buffering=0) as last:  # noqa: PTH123
                newer = range(first_pid, int(last.read(16)) + 1)
        return bool(tagged(tags, newer if len(newer) < _FEW_PROCESSES else None))

    def _is_zombie(pid: int) -> bool:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")

else:
    from dockerlanes.backends.host import sessions

    recall, tagged, command_ended = sessions.recall, sessions.tagged, sessions.tagged

    def tag_prefix(tag: int, private_folder: Callable[[], Path]) -> str:
        return sessions.tag_prefix(tag, private_folder())

    def any_tagged(tags: set[int], first_pid: int, seconds: float) -> bool:
        if not (found := tagged(tags)):
            sessions.forget(tags)
        return bool(found)


def with_descendants(pids: Iterable[int]) -> set[int]:
    """Add their descendants, since a scheduler that runs inside a lane gives its own lanes other tags."""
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


async def until_gone(tags: range | set[int]) -> None:
    while tagged(tags):
        await anyio.sleep(_POLL_SECONDS)


async def end(tags: range | set[int], grace: float) -> list[int]:
    """Send TERM, and after the grace KILL until nothing forks any more. Return the processes that would not die."""
    if not (found := tagged(tags)):
        return []
    send(found, signal.SIGTERM)
    with anyio.move_on_after(grace):
        await until_gone(tags)
    with anyio.move_on_after(5):
        while left := tagged(tags):
            send(with_descendants(left), signal.SIGKILL)
            await anyio.sleep(_POLL_SECONDS)
    return tagged(tags)
