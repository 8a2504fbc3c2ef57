"""Chooses the Docker network mode and the published ports of a lane and its services."""

from graphlib import TopologicalSorter

from dockerlanes.clients.docker.client import Json
from dockerlanes.registry.lanes import Lane, ServicePort


def container_name(key: str, service: str) -> str:
    return f"{key}-{service}"


def _engine_port(port: ServicePort) -> str:
    """Spell a port as the engine does, with its protocol."""
    return f"{port}/tcp" if isinstance(port, int) else port


class NetworkLayout:
    """Each container is a host on the attempt's own network, or all share one network namespace.

    A shared one is that of the first service that stays up, the anchor. Those that end before it run alone.
    """

    def __init__(self, lane: Lane, key: str, publish_on: str) -> None:
        self.own_network = bool(lane.services) and not lane.network
        self._lane = lane
        self._key = key
        self._publish_on = publish_on
        self._anchor: str | None = None
        self._before_anchor: set[str] = set()
        if lane.services and not self.own_network:
            graph = {name: service.after for name, service in lane.services.items()}
            order = list(TopologicalSorter(graph).static_order())
            self._anchor = next((name for name in order if not lane.services[name].one_shot), None)
            for name in reversed(order):
                if name == self._anchor or name in self._before_anchor:
                    self._before_anchor.update(graph[name])

    def joins(self, service: str | None) -> str | None:
        """Return the service whose network namespace this service shares. None stands for the lane."""
        return None if service == self._anchor or service in self._before_anchor else self._anchor

    def host_config(self, service: str | None = None) -> Json:
        if self.own_network:
            return {"NetworkMode": self._key, **self._publishing([service] if service else [])}
        if anchor := self.joins(service):
            return {"NetworkMode": f"container:{container_name(self._key, anchor)}"}
        return {
            "NetworkMode": "none" if self._lane.network == "none" else "default",
            "ExtraHosts": [f"{each}:127.0.0.1" for each in self._lane.services],
            **self._publishing(list(self._lane.services) if service and service == self._anchor else []),
        }

    def _publishing(self, services: list[str]) -> Json:
        lane = self._lane
        ports = [] if lane.image else [port for name in services for port in lane.services[name].published]
        return {
            "PortBindings": {
                _engine_port(port): [{"HostIp": self._publish_on, "HostPort": ""}] for port in ports
            }
        }
