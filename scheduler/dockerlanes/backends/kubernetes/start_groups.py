"""Groups a lane's services in the order that a pod starts them, and lists the keys that pods do not support."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import TopologicalSorter

from dockerlanes.backends.container_files import service_brings_files
from dockerlanes.registry.lanes import Lane, Service
from dockerlanes.registry.settings import Options

LANE = "lane"
SEEDER = "workspace"
_HOST_NAME = re.compile(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*")
# A lane is stopped by signalling every process that its container can see, and must run only once.
_FIXED_POD_KEYS = ("hostPID", "shareProcessNamespace", "restartPolicy")


@dataclass(frozen=True)
class GroupMember:
    name: str
    service: Service
    container: str
    from_snapshot: bool


@dataclass(frozen=True)
class StartGroup:
    """Services that start together, and their gate: the container that blocks the pod until they are ready."""

    members: list[GroupMember]
    gate: str


def start_groups(lane: Lane) -> list[StartGroup]:
    """Order the services by `after`. The gate of the last group is the lane's own container."""
    members = {
        name: GroupMember(
            name, service, f"service-{index}-{re.sub('[^a-z0-9]', '', name.lower())[:40]}", lane.snapshot
        )
        for index, (name, service) in enumerate(lane.services.items())
    }
    sorter = TopologicalSorter({name: service.after for name, service in lane.services.items()})
    sorter.prepare()
    # A service's files must be in place before it starts.
    files = any(lane.snapshot or service_brings_files(service) for service in lane.services.values())
    groups: list[list[GroupMember]] = [[]] if files else []
    while names := sorter.get_ready():
        # A one-shot service holds up those that are listed after it.
        groups.append(sorted((members[name] for name in names), key=lambda each: each.service.one_shot))
        sorter.done(*names)
    *earlier, last = groups or [[]]
    return [
        *(StartGroup(group, f"gate-{index}") for index, group in enumerate(earlier)),
        StartGroup(last, LANE),
    ]


def unsupported_keys(lane: Lane) -> Iterator[str]:
    if lane.mounts:
        yield "`mounts` (the node has neither this machine's paths nor its volumes; use `copy`)"
    if lane.cache:
        yield "`cache` (nothing in a pod outlives it)"
    if lane.network == "none":
        yield '`network = "none"` (a pod always has a network)'
    if lane.init is False:
        yield "`init = false` (process 1 is a shell that keeps the container up for its artifacts)"
    if any(each.pids_limit for each in (lane, *lane.services.values())):
        yield "`pids-limit` (only the node sets that, for all its pods)"
    for name, service in lane.services.items():
        if service.mounts:
            yield f"`services.{name}.mounts` (the node has neither this machine's paths nor its volumes)"
        if service.init:
            yield f"`services.{name}.init` (a pod has no init to lend)"
        if not _HOST_NAME.fullmatch(name.lower()):
            yield f"the service name {name} (a host name there has only letters, digits, dots and hyphens)"
    for port, users in Counter(port for each in lane.services.values() for port in each.published).items():
        if users > 1:
            yield f"two services on port {port} (a pod is one host)"


def unsupported_settings(options: Options) -> Iterator[str]:
    pod = options.kubernetes.pod
    if options.keep:
        yield "--keep (the cluster removes every Job by its deadline)"
    yield from (f"`settings.kubernetes.pod.{key}`" for key in _FIXED_POD_KEYS if key in pod)
    for key in ("containers", "initContainers", "volumes", "hostAliases"):
        listed = pod.get(key, [])
        if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
            yield f"`settings.kubernetes.pod.{key}` (it must be a list of tables)"
