"""Tells from Docker's events how services ended: crashed, killed for memory, or stopped on request."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from dockerlanes.clients.docker.client import Json
from dockerlanes.clients.docker.events import ContainerEvent, Events, engine_time
from dockerlanes.services.container import ServiceExit

ACTIONS = ("start", "kill", "die", "stop", "oom", "exec_start")
_INT, _QUIT, _KILL, _TERM = 2, 3, 9, 15
# Docker's default stop timeout.
_GRACE_SECONDS = 10
_AT_ONCE_SECONDS = 3
_BY_SIGNAL = range(129, 193)
# `kill -0` only looks, as health checks do.
_KILL_COMMAND = re.compile(r"\b(?:kill|pkill|killall) (?!-0\b)")


@dataclass(frozen=True, kw_only=True)
class RecordedExit(ServiceExit):
    event: ContainerEvent
    seconds_up: float = 0


def exit_of(state: Json) -> ServiceExit:
    """Read the `State` of a container that has stopped."""
    return ServiceExit(state["ExitCode"], bool(state.get("OOMKilled")))


class ContainerHistory:
    def __init__(self) -> None:
        self.events: set[ContainerEvent] = set()
        self._grace = _GRACE_SECONDS

    def exits(self) -> list[RecordedExit]:
        """List them, oldest first. The engine reports a `kill` before the `die` that a client asked for."""
        exits: list[RecordedExit] = []
        requests: list[ContainerEvent] = []
        started, exited_after_signal = None, False
        for event in sorted(self.events):
            if event.action == "start":
                started, requests, exited_after_signal = event.time, [], False
            elif event.action == "oom":
                exits.append(RecordedExit(event=event, out_of_memory=True))
            elif event.action == "die":
                status = int(event.attributes["exitCode"]) if "exitCode" in event.attributes else None
                requested = any(self._explains(each, status, event.time - each.time) for each in requests)
                up = event.time - (started or event.time)
                exits.append(RecordedExit(status, requested=requested, event=event, seconds_up=up))
                exited_after_signal, requests = any(each.action == "kill" for each in requests), []
            # An image's STOPSIGNAL can be any signal. Only `stop`, before or after `die`, shows that it was one.
            elif event.action == "stop" and exited_after_signal:
                exits[-1] = replace(exits[-1], requested=True)
            elif event.action != "stop" or requests:
                requests.append(event)
        return exits

    def _explains(self, request: ContainerEvent, status: int | None, delay: float) -> bool:
        """Tell whether a request caused an exit. A container can outlive a signal, and crash later."""
        at_once, within_grace = delay <= _AT_ONCE_SECONDS, delay <= max(self._grace, _AT_ONCE_SECONDS)
        if request.action.startswith("exec_start"):
            return (
                at_once if status == 128 + _KILL else within_grace and status in (0, 128 + _INT, 128 + _TERM)
            )
        signal = int(request.attributes.get("signal", _KILL))
        if request.action == "stop" or signal == _KILL or (within_grace and status == 128 + signal):
            return True
        if signal == _QUIT:
            # It stops nginx in order, but only asks Java for a thread dump.
            return at_once or (within_grace and status == 0)
        # Many servers exit 1 when stopped. Other signals, such as HUP, ask for a reload.
        return signal in (_INT, _TERM) and (at_once or (within_grace and (status or 0) not in _BY_SIGNAL))

    def reconcile(self, details: Json) -> None:
        """Add what the container's description shows and its events lack, since events can be lost."""
        state, started = details["State"], engine_time(details["State"]["StartedAt"])
        self._grace = details["Config"].get("StopTimeout") or _GRACE_SECONDS
        attributes = {**details["Config"]["Labels"], "name": details["Name"].lstrip("/")}

        def add(time: float, action: str, **more: str) -> None:
            self.events.add(ContainerEvent(time, details["Id"], action, attributes | more))

        def times(action: str) -> list[float]:
            return [event.time for event in self.events if event.action == action]

        if state.get("OOMKilled") and not times("oom"):
            add(started, "oom")
        is_down = started > 0 and (state["Restarting"] or not state["Running"])
        if is_down and max(times("die"), default=0) < started:
            last = max([started, engine_time(state["FinishedAt"]), *(event.time for event in self.events)])
            add(last + 1e-3, "die", exitCode=str(state["ExitCode"]))
        elif not is_down and details["RestartCount"] > len(times("die")):
            add(started - 1e-3, "die")


class ServiceHistory:
    """The history of each container that the events cover."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._containers: dict[str, ContainerHistory] = {}

    async def follow(self, on_event: Callable[[ContainerEvent], None]) -> None:
        """Record events until cancelled, and pass on each once."""
        passed_on: set[ContainerEvent] = set()

        def record(event: ContainerEvent) -> None:
            if self._add(event) and event not in passed_on:
                passed_on.add(event)
                on_event(event)

        await self._events.follow(record)

    async def catch_up(self, inspected: Iterable[Json] = ()) -> None:
        """Complete the record up to now, and check it against descriptions that were just read."""
        for event in await self._events.recent():
            self._add(event)
        for details in inspected:
            self._of(details["Id"]).reconcile(details)

    def exits(self, matching: Mapping[str, str]) -> list[RecordedExit]:
        """List the exits of the containers that have these attributes. Lack of memory comes first."""
        every = (ending for history in self._containers.values() for ending in history.exits())
        found = (each for each in every if matching.items() <= each.event.attributes.items())
        return sorted(found, key=lambda each: (not each.out_of_memory, each.event))

    def last_exit(self, container: str) -> RecordedExit | None:
        return next((each for each in self._of(container).exits()[::-1] if not each.out_of_memory), None)

    def _of(self, container: str) -> ContainerHistory:
        return self._containers.setdefault(container, ContainerHistory())

    def _add(self, event: ContainerEvent) -> bool:
        if event.action.startswith("exec_start") and not _KILL_COMMAND.search(event.action):
            return False
        self._of(event.container).events.add(event)
        return True
