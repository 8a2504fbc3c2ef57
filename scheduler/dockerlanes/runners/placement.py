"""Where a lane and its services are on the network."""

from graphlib import TopologicalSorter

from dockerlanes.engine.client import Json
from dockerlanes.registry.lanes import Lane


def container_name(key: str, service: str) -> str:
    return f"{key}-{service}"


class Placement:
    """Each is a host on the attempt's own network, or they are one host.

    As one host, all join the first service that stays up, the anchor. Those that must end before it run alone.
    """

    def __init__(self, lane: Lane, key: str) -> None:
        self.own_network = bool(lane.services) and not lane.network
        self._lane = lane
        self._key = key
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
        """The service whose network this one, or without a name the lane, shares."""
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
        return {"PortBindings": {f"{port}/tcp": [{"HostIp": "127.0.0.1", "HostPort": ""}] for port in ports}}
