"""Makes lanes draw their measured CPU and memory from the machine's pools."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import ceil, floor

from dockerlanes.model.costs import MEBIBYTE, PER_CPU, Cost
from dockerlanes.model.jobs import CPU_POOL, HOST_POOLS, MEMORY_POOL, Job, Limits
from dockerlanes.model.timings import Timings
from dockerlanes.planning.graph import Graph
from dockerlanes.registry.lanes import Lane

# A lane that uses less mostly waits, and draws no CPU.
_LEAST_CPUS = 0.2
# A lane up to this factor above a whole number of CPUs draws that number, so that a helper thread idles no core.
_ROUNDED_DOWN = 1.35
# Amounts are coarse, since the dispatcher is quick when lanes have claims in common.
_CPU_STEP = 50
_MEMORY_BITS = 5


@dataclass(frozen=True)
class Capacity:
    """The limits of the machine pools, for containers and for host processes. One that is off is absent."""

    engine: Limits
    host: Limits
    # Container lanes run on a cluster, which places them itself.
    pods: bool = False


def with_machine_pools(graph: Graph, lanes: Sequence[Lane], timings: Timings, capacity: Capacity) -> Graph:
    costs = {lane.name: cost for lane in lanes if (cost := timings.cost(lane.split_name or lane.name))}
    pods = {lane.name for lane in lanes if lane.image} if capacity.pods else ()
    local = {name: Cost(*cost[:2]) if name in pods else cost for name, cost in costs.items()}
    uses_engine = any(cost.container_memory for cost in local.values()) or any(
        lane.image and not pods for lane in lanes
    )
    limits = dict(capacity.engine if uses_engine else capacity.host)
    if uses_engine and any(cost.host_cpus or cost.host_memory for cost in local.values()):
        limits |= {HOST_POOLS[pool]: limit for pool, limit in capacity.host.items() if limit != limits[pool]}
    return replace(graph, jobs=drawing(graph.jobs, local, limits), limits=graph.limits | limits, costs=costs)


def drawing(jobs: Sequence[Job], costs: Mapping[str, Cost], limits: Limits) -> list[Job]:
    """Add each job's cost to its claims. A lane that needs more than a pool has takes all of it."""

    @cache
    def claims(cost: Cost) -> tuple[tuple[str, int], ...]:
        amounts: dict[str, int] = {}
        for pool, amount, host, containers in (
            (CPU_POOL, cpu_amount, cost.host_cpus, cost.container_cpus),
            (MEMORY_POOL, _memory_amount, cost.host_memory, cost.container_memory),
        ):
            if HOST_POOLS[pool] in limits:
                amounts |= {pool: amount(containers), HOST_POOLS[pool]: amount(host)}
            elif pool in limits:
                amounts[pool] = amount(host + containers)
        return tuple((pool, min(amount, limits[pool])) for pool, amount in amounts.items() if amount)

    return [
        replace(job, claims=job.claims + more)
        if job.name in costs and (more := claims(costs[job.name]))
        else job
        for job in jobs
    ]


def cpu_amount(cpus: float) -> int:
    if cpus < floor(cpus) * _ROUNDED_DOWN:
        return floor(cpus) * PER_CPU
    return 0 if cpus < _LEAST_CPUS else round(cpus * PER_CPU) // _CPU_STEP * _CPU_STEP


def _memory_amount(memory: float) -> int:
    mebibytes = ceil(memory / MEBIBYTE)
    step = 1 << max(mebibytes.bit_length() - _MEMORY_BITS, 0)
    return ceil(mebibytes / step) * step
