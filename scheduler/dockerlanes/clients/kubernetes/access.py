"""Checks that the cluster answers, and allows all that a run will ask of it."""

import re

from dockerlanes.clients.kubernetes.api import Api
from dockerlanes.util.errors import EngineError

# Group, resource and verbs: the Role in docs/how-to/run-on-kubernetes.md, less what only some clusters ask for.
NEEDED = (
    ("batch", "jobs", ("create", "get", "list", "delete", "deletecollection")),
    ("", "pods", ("get", "list", "watch")),
    ("", "pods/log", ("get",)),
    ("", "pods/exec", ("get", "create")),
    ("", "secrets", ("create",)),
    ("", "events", ("list",)),
)
# The first with sidecar containers.
_OLDEST = (1, 29)
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


async def check_access(api: Api) -> str:
    """Raise unless the version and the permissions will do. Return a line that describes the cluster."""
    version = (await api.send("give its version", "GET", "/version"))["gitVersion"]
    namespace = api.place.namespace
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise EngineError(f"the cluster runs Kubernetes {version}, and lanes need 1.{_OLDEST[1]} or later")
    missing = [
        f"{verb} {resource}"
        for group, resource, verbs in NEEDED
        for verb in verbs
        if not await _may(api, group, resource, verb)
    ]
    if missing:
        raise EngineError(
            f"missing permissions in the namespace {namespace}: {', '.join(missing)} "
            "(docs/how-to/run-on-kubernetes.md has the Role)"
        )
    return f"Kubernetes {version} at {api.address}, namespace {namespace}"


async def _may(api: Api, group: str, resource: str, verb: str) -> bool:
    resource, _, subresource = resource.partition("/")
    asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    body = {"spec": {"resourceAttributes": asked | {"namespace": api.place.namespace}}}
    return bool((await api.send("check a permission", "POST", _REVIEWS, body=body))["status"]["allowed"])
