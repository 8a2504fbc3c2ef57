"""The pod that runs an attempt, and the Secret that holds its variables."""

import base64
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dockerlanes.backends import container_files
from dockerlanes.backends.kubernetes import entrypoint, snapshot
from dockerlanes.backends.kubernetes.resource_requests import add_learned_requests
from dockerlanes.backends.kubernetes.start_groups import LANE, SEEDER, GroupMember, StartGroup
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.clients.kubernetes.api import Json
from dockerlanes.inputs.mounts import LANE_FOLDER, WORKSPACE, workdir
from dockerlanes.registry.expansion import merge
from dockerlanes.registry.lanes import ContainerOptions, arguments
from dockerlanes.services.addresses import by_host_name
from dockerlanes.services.supervisor import time_limit

# In `settings.kubernetes.pod`, the container of this name stands for every service.
_ANY_SERVICE = "service"
_TRANSFER_ALLOWANCES = 2

# The `runAsUser` and `runAsGroup` for each pair of image and `user`.
Identities = Mapping[tuple[str, str], Json]


@dataclass(frozen=True)
class PodSpec:
    pod: Json
    # The Secret's data.
    variables: dict[str, str]


def lifetime(spec: AttemptSpec, start_groups: Sequence[StartGroup]) -> int:
    """Return the longest that a Job can be of use. The cluster ends it then, even if this machine has vanished."""
    options = spec.run.options
    services = sum(time_limit(each.service, spec.timeout) for group in start_groups for each in group.members)
    waits = (2 + sum(len(group.members) + 1 for group in start_groups)) * options.kubernetes.start_timeout
    transfers = _TRANSFER_ALLOWANCES * options.cleanup_timeout
    return math.ceil(waits + services + spec.timeout + options.stop_grace + transfers)


def _service_volumes(member: GroupMember) -> dict[str, str]:
    """List the volumes that bring a service its files, each with its path in the service."""
    volumes = {member.container: WORKSPACE} if member.service.copy_paths else {}
    if container_files.service_uses_lane_folder(member.service):
        volumes[f"{member.container}-lane"] = LANE_FOLDER
    if member.from_snapshot:
        volumes[f"{member.container}-saved"] = snapshot.FOLDER
    return volumes


def _memory_folders(options: ContainerOptions) -> dict[str, str | None]:
    """List the folders that are kept in memory, each with its size as Kubernetes writes it."""
    folders: dict[str, str | None] = {"/dev/shm": str(options.shm_size)} if options.shm_size else {}
    for path, flags in options.tmpfs_options.items():
        size = re.search(r"size=(\d+)(\w?)", flags)
        folders[path] = size[1] + (size[2] and f"{size[2].upper()}i") if size else None
    return folders


def _literal(words: Sequence[str]) -> list[str]:
    """Escape each $, since Kubernetes would expand $(NAME), and turn $$ into $."""
    return [word.replace("$", "$$") for word in words]


def _join(first: Json, second: Json) -> Json:
    """Merge two tables, joining the lists at their top."""
    lists = {
        key: value + second[key]
        for key, value in first.items()
        if isinstance(value, list) and isinstance(second.get(key), list)
    }
    return merge(first, second) | lists


class PodSpecBuilder:
    def __init__(self, spec: AttemptSpec, secret: str, identities: Identities) -> None:
        self._spec = spec
        self._secret = secret
        self._identities = identities
        self._variables: dict[str, str] = {}
        self._volumes: dict[str, Json] = {}
        self._settings = dict(spec.run.options.kubernetes.pod)
        listed = self._settings.pop("containers", [])
        self._defaults = {each["name"]: each for each in listed if each.get("name") in (LANE, _ANY_SERVICE)}
        self._others = [each for each in listed if each.get("name") not in self._defaults]

    def idle_pod(self, image: str) -> PodSpec:
        """Describe a pod that only lets us look into an image."""
        return self._pod([], [self._container(LANE, LANE, image, ContainerOptions(), self._waiter(LANE))])

    def lane_pod(self, start_groups: Sequence[StartGroup], slot: int) -> PodSpec:
        spec, lane = self._spec, self._spec.lane
        shared = [self._mount("lane", LANE_FOLDER)]
        shared += [
            self._mount(volume, entrypoint.service_folder(each.container, path))
            for group in start_groups
            for each in group.members
            for volume, path in _service_volumes(each).items()
        ]
        early: list[Json] = []
        workspace = [self._mount("workspace", WORKSPACE)] if lane.copy_paths else []
        if workspace:
            seeder = {
                "command": entrypoint.shell(entrypoint.SEED),
                "volumeMounts": [self._mount("workspace", entrypoint.SEEDED)],
            }
            early.append(self._in_lane_image(SEEDER, seeder))
        for group in start_groups[:-1]:
            early += [self._service(each, slot, sidecar=not each.service.one_shot) for each in group.members]
            early.append(self._in_lane_image(group.gate, self._waiter(group.gate) | {"volumeMounts": shared}))
        own = {
            "command": entrypoint.shell(entrypoint.HOLD, LANE),
            "volumeMounts": shared + workspace,
            **self._process(
                LANE, lane, container_files.lane_environment(spec, slot, by_host_name(lane.services))
            ),
        }
        last = [self._service(each, slot, sidecar=False) for each in start_groups[-1].members]
        pod = self._pod(early, [self._in_lane_image(LANE, own), *last])
        add_learned_requests(pod.pod, LANE, self._spec.run.costs.get(self._spec.lane.name))
        return pod

    def _pod(self, early: list[Json], containers: list[Json]) -> PodSpec:
        names = sorted({name.lower() for name in self._spec.lane.services})
        ours = {
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            # The lane has had its grace by the time that its pod is removed.
            "terminationGracePeriodSeconds": 1,
            **({"hostname": snapshot.hostname(self._spec.snapshot)} if self._spec.snapshot else {}),
            "hostAliases": [{"ip": "127.0.0.1", "hostnames": names}] if names else [],
            "volumes": [{"name": name, "emptyDir": kind} for name, kind in self._volumes.items()],
            "containers": containers + self._others,
        }
        return PodSpec(_join(_join(ours, self._settings), {"initContainers": early}), self._variables)

    @staticmethod
    def _waiter(name: str) -> Json:
        return {"command": entrypoint.shell(entrypoint.WAIT, name)}

    def _in_lane_image(self, name: str, keys: Json) -> Json:
        lane = self._spec.lane
        assert lane.image
        return self._container(name, LANE, lane.image, lane, keys)

    def _service(self, member: GroupMember, slot: int, *, sidecar: bool) -> Json:
        service, name = member.service, member.container
        keys = {
            "command": arguments(service.entrypoint),
            "args": arguments(service.command),
            "restartPolicy": "Always" if sidecar else None,
            "volumeMounts": [self._mount(*each) for each in _service_volumes(member).items()],
            **self._process(name, service, container_files.service_environment(self._spec, service, slot)),
        }
        if self._spec.snapshot:
            keys |= {"command": snapshot.command(self._spec.snapshot, member.name), "args": None}
        return self._container(name, _ANY_SERVICE, service.image, service, keys)

    def _process(self, name: str, options: ContainerOptions, env: Mapping[str, str]) -> Json:
        """Describe a process. Its variables go through the Secret, since any may hold what `prepare` fetched."""
        references = []
        for index, (variable, value) in enumerate(env.items()):
            key = f"{name}.{index}"
            self._variables[key] = base64.b64encode(os.fsencode(value)).decode()
            references.append(
                {"name": variable, "valueFrom": {"secretKeyRef": {"name": self._secret, "key": key}}}
            )
        return {
            "env": references,
            "workingDir": workdir(options),
            "tty": options.tty,
            "stdin": options.tty,
        }

    def _container(self, name: str, role: str, image: str, options: ContainerOptions, keys: Json) -> Json:
        run = self._spec.run
        amounts = {"cpu": options.cpus and f"{math.ceil(options.cpus * 1000)}m", "memory": options.memory}
        amounts = {key: str(amount) for key, amount in amounts.items() if amount}
        security = dict(self._identities[image, options.user]) if options.user else {}
        ours: Json = {
            "name": name,
            "image": self._spec.built.pod_image(image).reference,
            "resources": {"requests": amounts, "limits": amounts},
            "securityContext": security | ({"privileged": True} if options.privileged else {}),
            **{key: value for key, value in keys.items() if value},
        }
        for key in ours.keys() & {"command", "args"}:
            ours[key] = _literal(ours[key])
        for index, (path, size) in enumerate(_memory_folders(options).items() if "env" in keys else ()):
            memory = {"medium": "Memory", "sizeLimit": size}
            ours = _join(ours, {"volumeMounts": [self._mount(f"{name}-mem{index}", path, memory)]})
        # A node may hold an older image under the tag of the one that is being tested.
        stale = image in run.registry.images and "@" not in ours["image"]
        pulling = {"imagePullPolicy": "Always"} if stale or run.options.pull == "always" else {}
        return _join(pulling | self._defaults.get(role, {}), ours)

    def _mount(self, volume: str, path: str, kind: Json | None = None) -> Json:
        self._volumes[volume] = kind or {}
        return {"name": volume, "mountPath": path}
