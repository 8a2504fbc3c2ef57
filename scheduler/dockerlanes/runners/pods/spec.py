"""The pod that runs an attempt, and the Secret that holds its variables."""

import base64
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dockerlanes.cluster.api import Json
from dockerlanes.registry.expansion import merge
from dockerlanes.registry.lanes import ContainerOptions, arguments
from dockerlanes.runners import staging
from dockerlanes.runners.attempt import Attempt
from dockerlanes.runners.pods import holder
from dockerlanes.runners.pods.layout import LANE, SEEDER, Member, Wave
from dockerlanes.runners.services import one_shot_limit

# In `settings.kubernetes.pod`, the container of this name stands for every service.
_ANY_SERVICE = "service"
_TRANSFER_ALLOWANCES = 2

# The `runAsUser` and `runAsGroup` for each pair of image and `user`.
Identities = Mapping[tuple[str, str], Json]


@dataclass(frozen=True)
class Blueprint:
    pod: Json
    # The Secret's data.
    variables: dict[str, str]


def lifetime(attempt: Attempt, waves: Sequence[Wave]) -> int:
    """The longest that a Job can be of use. The cluster ends it then, even if this machine has vanished."""
    options = attempt.run.options
    services = sum(
        one_shot_limit(attempt, each.service) if each.service.one_shot else each.service.ready.timeout
        for wave in waves
        for each in wave.members
    )
    waits = (2 + sum(len(wave.members) + 1 for wave in waves)) * options.kubernetes.start_timeout
    transfers = _TRANSFER_ALLOWANCES * options.cleanup_timeout
    return math.ceil(waits + services + attempt.timeout + options.stop_grace + transfers)


def _literal(words: Sequence[str]) -> list[str]:
    """Kubernetes would expand $(NAME), and turn $$ into $."""
    return [word.replace("$", "$$") for word in words]


def _join(first: Json, second: Json) -> Json:
    """Like `merge`, but lists at the top are joined."""
    lists = {
        key: value + second[key]
        for key, value in first.items()
        if isinstance(value, list) and isinstance(second.get(key), list)
    }
    return merge(first, second) | lists


class Designer:
    def __init__(self, attempt: Attempt, secret: str, identities: Identities) -> None:
        self._attempt = attempt
        self._secret = secret
        self._identities = identities
        self._variables: dict[str, str] = {}
        self._volumes: dict[str, Json] = {}
        self._settings = dict(attempt.run.options.kubernetes.pod)
        listed = self._settings.pop("containers", [])
        self._defaults = {each["name"]: each for each in listed if each.get("name") in (LANE, _ANY_SERVICE)}
        self._others = [each for each in listed if each.get("name") not in self._defaults]

    def idle_pod(self, image: str) -> Blueprint:
        """One that only lets us look into an image."""
        return self._pod([], [self._container(LANE, LANE, image, ContainerOptions(), self._waiter(LANE))])

    def lane_pod(self, waves: Sequence[Wave]) -> Blueprint:
        attempt, lane = self._attempt, self._attempt.lane
        shared = [self._mount("lane", staging.LANE_FOLDER)]
        shared += [
            self._mount(each.container, holder.service_workspace(each.container))
            for wave in waves
            for each in wave.members
            if each.service.copy_paths
        ]
        early: list[Json] = []
        workspace = [self._mount("workspace", staging.WORKSPACE)] if lane.copy_paths else []
        if workspace:
            seeder = {
                "command": holder.shell(holder.SEED),
                "volumeMounts": [self._mount("workspace", holder.SEEDED)],
            }
            early.append(self._in_lane_image(SEEDER, seeder))
        for wave in waves[:-1]:
            early += [self._service(each, sidecar=not each.service.one_shot) for each in wave.members]
            early.append(self._in_lane_image(wave.gate, self._waiter(wave.gate) | {"volumeMounts": shared}))
        own = {
            "command": holder.shell(holder.HOLD, LANE),
            "volumeMounts": shared + workspace,
            **self._process(LANE, lane, staging.lane_environment(attempt)),
        }
        last = [self._service(each, sidecar=False) for each in waves[-1].members]
        return self._pod(early, [self._in_lane_image(LANE, own), *last])

    def _pod(self, early: list[Json], containers: list[Json]) -> Blueprint:
        names = sorted({name.lower() for name in self._attempt.lane.services})
        ours = {
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            # The lane has had its grace by the time that its pod is removed.
            "terminationGracePeriodSeconds": 1,
            "hostAliases": [{"ip": "127.0.0.1", "hostnames": names}] if names else [],
            "volumes": [{"name": name, "emptyDir": kind} for name, kind in self._volumes.items()],
            "containers": containers + self._others,
        }
        return Blueprint(_join(_join(ours, self._settings), {"initContainers": early}), self._variables)

    @staticmethod
    def _waiter(name: str) -> Json:
        return {"command": holder.shell(holder.WAIT, name)}

    def _in_lane_image(self, name: str, keys: Json) -> Json:
        lane = self._attempt.lane
        assert lane.image
        return self._container(name, LANE, lane.image, lane, keys)

    def _service(self, member: Member, *, sidecar: bool) -> Json:
        service, name = member.service, member.container
        keys = {
            "command": arguments(service.entrypoint),
            "args": arguments(service.command),
            "restartPolicy": "Always" if sidecar else None,
            "volumeMounts": [self._mount(name, staging.WORKSPACE)] if service.copy_paths else [],
            **self._process(name, service, self._attempt.service_environment(service)),
        }
        return self._container(name, _ANY_SERVICE, service.image, service, keys)

    def _process(self, name: str, options: ContainerOptions, env: Mapping[str, str]) -> Json:
        """Every variable goes through the Secret, since any of them may hold what `prepare` fetched."""
        references = []
        for index, (variable, value) in enumerate(env.items()):
            key = f"{name}.{index}"
            self._variables[key] = base64.b64encode(os.fsencode(value)).decode()
            references.append(
                {"name": variable, "valueFrom": {"secretKeyRef": {"name": self._secret, "key": key}}}
            )
        return {
            "env": references,
            "workingDir": staging.workdir(options),
            "tty": options.tty,
            "stdin": options.tty,
        }

    def _container(self, name: str, role: str, image: str, options: ContainerOptions, keys: Json) -> Json:
        run = self._attempt.run
        amounts = {"cpu": options.cpus and f"{math.ceil(options.cpus * 1000)}m", "memory": options.memory}
        amounts = {key: str(amount) for key, amount in amounts.items() if amount}
        security = dict(self._identities[image, options.user]) if options.user else {}
        ours: Json = {
            "name": name,
            "image": run.pod_images[image].reference,
            "resources": {"requests": amounts, "limits": amounts},
            "securityContext": security | ({"privileged": True} if options.privileged else {}),
            **{key: value for key, value in keys.items() if value},
        }
        for key in ours.keys() & {"command", "args"}:
            ours[key] = _literal(ours[key])
        if options.shm_size and "env" in keys:
            memory = {"medium": "Memory", "sizeLimit": str(options.shm_size)}
            ours = _join(ours, {"volumeMounts": [self._mount(f"{name}-shm", "/dev/shm", memory)]})
        # A node may hold an older image under the tag of the one that is being tested.
        stale = image in run.registry.images and "@" not in ours["image"]
        pulling = {"imagePullPolicy": "Always"} if stale or run.options.pull == "always" else {}
        return _join(pulling | self._defaults.get(role, {}), ours)

    def _mount(self, volume: str, path: str, kind: Json | None = None) -> Json:
        self._volumes[volume] = kind or {}
        return {"name": volume, "mountPath": path}
