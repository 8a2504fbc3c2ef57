"""Reads Linux control groups of both versions. Elsewhere there are none."""

import math
import os
from contextlib import suppress
from pathlib import Path

ROOT = "/sys/fs/cgroup"
_CONTROLLERS = ("cpu", "cpuacct", "memory")


def read(path: str) -> str:
    """Return one of the kernel's files, or nothing if it is gone."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (many times a second)
            return file.readall().decode(errors="replace")
    except OSError:
        return ""


def counters(text: str) -> dict[str, int]:
    """Read lines of a name and a number."""
    rows = map(str.split, text.splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def folders_of(membership: str, root: str = ROOT) -> dict[str, str]:
    """Return the folder of each controller, given the text of /proc/PID/cgroup."""
    folders: dict[str, str] = {}
    for line in membership.splitlines():
        _, names, path = line.split(":", 2)
        if names:
            folders |= {name: f"{root}/{name}{path}" for name in names.split(",") if name in _CONTROLLERS}
        else:
            folders = dict.fromkeys(_CONTROLLERS, root + path) | folders
    return folders


def cpu_limit(folder: str) -> float:
    words = read(f"{folder}/cpu.max") or read(f"{folder}/cpu.cfs_quota_us") + read(
        f"{folder}/cpu.cfs_period_us"
    )
    with suppress(ValueError):
        quota, period = map(int, words.split())
        if quota > 0:
            return quota / period
    return math.inf


def number(folder: str, *names: str) -> int | None:
    """Return the number in the first of these files that has one."""
    texts = (read(f"{folder}/{name}").strip() for name in names)
    return next((int(text) for text in texts if text.isdigit()), None)


def memory_limit(folder: str) -> float:
    return number(folder, "memory.max", "memory.limit_in_bytes") or math.inf


def memory_charged(folder: str) -> int:
    return number(folder, "memory.current", "memory.usage_in_bytes") or 0


def page_cache(stat: dict[str, int]) -> int:
    """Return the cached files in `memory.stat`, which the kernel can drop. Version 1 has totals with children."""
    return sum(stat.get(f"total_{kind}", stat.get(kind, 0)) for kind in ("inactive_file", "active_file"))


def own_and_above(controller: str, membership: str | None = None, root: str = ROOT) -> list[str]:
    """List the folders whose limits apply to this process. In a container only the topmost may exist."""
    folder = folders_of(read("/proc/self/cgroup") if membership is None else membership, root).get(controller)
    path = Path(os.path.normpath(folder or "/"))
    return [str(each) for each in (path, *path.parents) if each.is_relative_to(root)]
