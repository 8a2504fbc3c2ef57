"""What a lane was measured to use, and the built-in pools that it draws that from."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from dockerlanes.model.jobs import CPU_POOL, HOST_POOLS, MACHINE_POOLS, MEMORY_POOL
from dockerlanes.model.results import Usage
from dockerlanes.util.text import size

MEBIBYTE = 1 << 20
# The CPU pools count thousandths of a CPU, and the memory pools mebibytes.
PER_CPU = 1000
# A lane that computes for less is over before it could slow another down.
BRIEF_CPU_SECONDS = 0.1
_KEYS = ("hostCpus", "hostMemoryBytes", "containerCpus", "containerMemoryBytes")
# The share of the way by which a figure falls to a lower measurement. It rises to a higher one at once.
_FALL = (0.5, 0.25, 0.5, 0.25)
_LARGEST = 1 << 60


class Size(NamedTuple):
    cpus: float
    memory_bytes: int

    def limits(self) -> dict[str, int]:
        return {
            CPU_POOL: max(round(self.cpus * PER_CPU), 1),
            MEMORY_POOL: max(self.memory_bytes // MEBIBYTE, 1),
        }


class Cost(NamedTuple):
    """The CPUs that a lane keeps busy when nothing is in its way, and its peak memory in bytes."""

    host_cpus: float = 0
    host_memory: float = 0
    container_cpus: float = 0
    container_memory: float = 0

    @classmethod
    def of(cls, usage: Usage) -> "Cost":
        cpus, memory = usage.container_cpus or 0, usage.container_memory_bytes or 0
        host_cpus = max((usage.cpus or 0) - cpus, 0)
        if (usage.cpu_seconds or 0) < BRIEF_CPU_SECONDS:
            host_cpus = cpus = 0
        return cls(host_cpus, max((usage.peak_memory_bytes or 0) - memory, 0), cpus, memory)

    @classmethod
    def read(cls, stored: object) -> "Cost | None":
        """Read the `cost` of an entry in the timings. A damaged one counts as none."""
        if not isinstance(stored, dict):
            return None
        figures = [stored.get(key, 0) for key in _KEYS]
        return cls(*figures) if all(map(is_figure, figures)) else None

    def stored(self) -> dict[str, Any]:
        return {
            key: round(each, 2 if "Cpus" in key else None)
            for key, each in zip(_KEYS, self, strict=True)
            if each
        }


def is_figure(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < _LARGEST


def learned(before: Cost | None, usages: Iterable[Usage], *, passed: bool, in_container: bool) -> Cost | None:
    """Add a run's attempts to what is known. One that failed may have ended early, so it lowers nothing."""
    usages = list(usages)
    # Neither a pod nor an engine that measures nothing shows that a container is cheap.
    blind = in_container and all(each.container_memory_bytes is None for each in usages)
    if not usages or (blind and not before):
        return before
    cost = Cost(*map(max, Cost(), *map(Cost.of, usages)))
    if not before:
        return cost if passed or any(cost) else None
    if cost == before:
        return cost
    falls = (0, 0, 0, 0) if not passed else (*_FALL[:2], 0, 0) if blind else _FALL
    return Cost(
        *(max(new, old - (old - new) * fall) for old, new, fall in zip(before, cost, falls, strict=True))
    )


def working_seconds(time_spent: Mapping[str, float]) -> float:
    """Return the part of an attempt in which its own commands and services ran."""
    return sum(time_spent.get(task, 0) for task in ("prepare", "services", "command", "cleanup"))


def amount_text(pool: str, amount: int) -> str:
    """Write an amount of any pool in its own unit."""
    if pool not in MACHINE_POOLS:
        return str(amount)
    return f"{amount / PER_CPU:g}" if pool in (CPU_POOL, HOST_POOLS[CPU_POOL]) else size(amount * MEBIBYTE)
