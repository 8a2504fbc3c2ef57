"""Interprets a pod's status, or the cluster's refusal to make a pod."""

import re
from dataclasses import dataclass

from kubernetes.utils import parse_quantity

from dockerlanes.clients.kubernetes.api import Json

_PERMANENT = ("InvalidImageName", "ErrImageNeverPull", "CreateContainerError", "RunContainerError")
_PULL_FAILED = ("ErrImagePull", "ImagePullBackOff")
_NO_SUCH_IMAGE = re.compile(
    r"not found|manifest unknown|unauthorized|denied|authorization failed|no match for platform",
    re.IGNORECASE,
)
_QUOTA = re.compile(r"exceeded quota: .*requested: (\S+), used: \S+, limited: (\S+)")


@dataclass(frozen=True)
class Pending:
    """Why a pod or a container has not started yet."""

    reason: str
    # Waiting would not help.
    permanent: bool = False
    # It lacks only room that other pods have taken.
    cluster_full: bool = False
    # Every pod passes through it.
    routine: bool = False


def _condition(pod: Json, kind: str) -> Json:
    return next((each for each in pod.get("status", {}).get("conditions", ()) if each["type"] == kind), {})


def _container(pod: Json, name: str) -> Json:
    status = pod.get("status", {})
    every = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    return next((each for each in every if each["name"] == name), {})


def is_placed(pod: Json) -> bool:
    return bool(pod.get("spec", {}).get("nodeName"))


def ending(pod: Json, container: str) -> Json | None:
    """Return how the container ended, even if it has been started again since."""
    status = _container(pod, container)
    ended = status.get("lastState", {}).get("terminated") or status.get("state", {}).get("terminated")
    return ended or ({"exitCode": 137} if status.get("restartCount") else None)


def ran_out_of_memory(ended: Json) -> bool:
    return ended.get("reason") == "OOMKilled"


def start_failure(ended: Json) -> str | None:
    failed = ended.get("reason") in ("StartError", "ContainerCannotRun")
    return str(ended.get("message", "")).rpartition("process: ")[2] if failed else None


def disruption(pod: Json, *, gone: bool) -> str | None:
    """Return why the cluster took the pod away, if it did."""
    status, target = pod.get("status", {}), _condition(pod, "DisruptionTarget")
    if status.get("phase") == "Failed" and status.get("reason"):
        return f"the cluster ended the pod ({status['reason']}): {status.get('message', '')}".strip(": ")
    if target.get("status") == "True":
        return f"the pod was evicted: {target.get('message') or target.get('reason')}"
    return "the pod was deleted" if gone or pod.get("metadata", {}).get("deletionTimestamp") else None


def wait_for_node(pod: Json) -> Pending | None:
    if is_placed(pod):
        return None
    if not (message := _condition(pod, "PodScheduled").get("message")):
        return Pending("waiting for a node", routine=True)
    problem, _, preemption = message.partition(" preemption: ")
    # Where no node would do even if it were empty, the scheduler says so of every one.
    full = re.search("Insufficient|Too many pods", problem) and (
        "victims" in preemption or "not helpful" not in preemption
    )
    return Pending(
        f"waiting for a node: {problem.partition('. no new claims')[0].rstrip('.,')}", cluster_full=bool(full)
    )


def wait_for_container(pod: Json, name: str) -> Pending | None:
    status = _container(pod, name)
    state = status.get("state", {})
    if "running" in state or ending(pod, name):
        return None
    reason, message = (state.get("waiting", {}).get(key, "") for key in ("reason", "message"))
    if reason in _PULL_FAILED:
        return Pending(
            f"cannot pull {status['image']}: {message}", permanent=bool(_NO_SUCH_IMAGE.search(message))
        )
    if message:
        # The Secret is made just after the Job, and a node can be quicker.
        misconfigured = reason == "CreateContainerConfigError" and "secret" not in message
        return Pending(f"{reason}: {message}", permanent=reason in _PERMANENT or misconfigured)
    if pod["status"].get("phase") == "Failed":
        early = (each["name"] for each in pod["spec"].get("initContainers", ()))
        failed = [each for each in early if (ending(pod, each) or {}).get("exitCode")]
        return Pending(f"the pod failed as it started, in {', '.join(failed) or name}", permanent=True)
    return Pending("pulling images and starting the pod", routine=True)


def wait_for_quota(refusal: str) -> Pending:
    """Interpret the refusal of a pod. Only a quota that is full for now is worth waiting for."""
    if "status unknown for quota" in refusal:
        return Pending("waiting for the quota to be counted")
    if not (match := _QUOTA.search(refusal)):
        return Pending(refusal, permanent=True)
    requested, limited = (dict(pair.split("=") for pair in listing.split(",")) for listing in match.groups())
    if any(parse_quantity(requested[name]) > parse_quantity(limit) for name, limit in limited.items()):
        return Pending(f"it needs {match[1]}, and the whole quota is {match[2]}", permanent=True)
    return Pending(f"waiting for the quota ({match[2]})")
