"""Decides from `docker inspect` whether a Compose service is ready."""

from collections.abc import Callable, Iterable

from dockerlanes.backends.docker.service_history import RecordedExit, exit_of
from dockerlanes.clients.docker.client import Json
from dockerlanes.util.errors import SetupError

_MIN_UPTIME_SECONDS = 0.5
# Docker too takes a container that has run this long to have started well.
_MAX_UPTIME_SECONDS = 10.0
# A database without a health check counts as ready at once, and may need this long.
_CRASH_LOOP_SECONDS = 60.0


def health(state: Json) -> str:
    return str((state.get("Health") or {}).get("Status", "healthy"))


def is_ready(service: str, details: Json, one_shot: bool, mask: Callable[[str], str]) -> bool:
    """Tell whether the lane may start. Raise where the service has failed and Docker will not restart it."""
    state = details["State"]
    if state["Restarting"]:
        return one_shot and not state["ExitCode"]
    if not state["Running"]:
        if state["ExitCode"]:
            raise SetupError(f"service {service}: {exit_of(state).describe('before the lane began')}")
        return True
    if one_shot:
        return False
    if health(state) == "unhealthy":
        output = "".join(each["Output"] for each in (state["Health"]["Log"] or [])[-1:])
        summary = " ".join(mask(output).split())[-200:]
        raise SetupError(f"service {service}: is unhealthy{f': {summary}' if summary else ''}")
    return health(state) == "healthy"


def is_crash_loop(pending: Iterable[Json], seconds_alone: float) -> bool:
    """Tell whether the services that are not ready only crash, long after all that they could wait for is ready."""
    return seconds_alone > _CRASH_LOOP_SECONDS and all(each["State"]["Restarting"] for each in pending)


def seconds_to_stay_up(details: Json, last_exit: RecordedExit | None) -> float:
    """Return how long a service must run before it counts as up.

    One with a restart policy may be meant to crash until its database answers. Without a health check, only
    time tells whether that is over.
    """
    policy = details["HostConfig"]["RestartPolicy"]["Name"]
    state = details["State"]
    if policy in ("", "no") or state.get("Health") or state["Restarting"] or not state["Running"]:
        return 0
    if not last_exit:
        return _MIN_UPTIME_SECONDS
    return min(2 * (last_exit.seconds_up + _MIN_UPTIME_SECONDS), _MAX_UPTIME_SECONDS)
