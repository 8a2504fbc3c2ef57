"""What the engine's description of a Compose service's container means for the lane."""

import signal

from dockerlanes.engine.client import Json
from dockerlanes.errors import SetupError
from dockerlanes.runners.services import address_variable, death

# Docker doubles its pause from 100 ms, so this many restarts take about a minute.
_MOST_RESTARTS = 9
_ENDED_ON_REQUEST = {128 + signal.SIGINT, 128 + signal.SIGTERM, 128 + signal.SIGKILL}


def health(state: Json) -> str:
    return str((state.get("Health") or {}).get("Status", "healthy"))


def is_ready(service: str, details: Json, one_shot: bool) -> bool:
    """Raises where it never will be."""
    state = details["State"]
    if state["Restarting"] and details["RestartCount"] < _MOST_RESTARTS:
        return False
    if state["Restarting"] or not state["Running"]:
        if state["ExitCode"]:
            raise SetupError(f"service {service}: {death(state, 'before the lane began')}")
        return True
    if one_shot:
        return False
    if health(state) == "unhealthy":
        said = " ".join(state["Health"]["Log"][-1]["Output"].split())[-200:]
        raise SetupError(f"service {service}: is unhealthy{f': {said}' if said else ''}")
    return health(state) == "healthy"


def crashed(state: Json, lane_stopped_something: bool) -> bool:
    """A lane may stop its services, and a program that is stopped can exit with any status."""
    if state["Running"] or not state["ExitCode"]:
        return False
    return bool(state.get("OOMKilled")) or not (
        lane_stopped_something or state["ExitCode"] in _ENDED_ON_REQUEST
    )


def addresses(service: str, details: Json) -> dict[str, str]:
    """LANE_SERVICE_<NAME>_<PORT> for each published TCP port."""
    variables = {}
    for port, bound in (details["NetworkSettings"]["Ports"] or {}).items():
        if bound and port.endswith("/tcp"):
            host = "127.0.0.1" if bound[0]["HostIp"] in ("", "0.0.0.0", "::") else bound[0]["HostIp"]
            host = f"[{host}]" if ":" in host else host
            variables[address_variable(service, int(port.removesuffix("/tcp")))] = (
                f"{host}:{bound[0]['HostPort']}"
            )
    return variables
