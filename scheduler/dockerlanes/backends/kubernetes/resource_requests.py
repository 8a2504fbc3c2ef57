"""Turns what a lane's containers were measured to use into its pod's requests."""

from collections.abc import Mapping
from math import ceil
from typing import Any

from dockerlanes.model.costs import MEBIBYTE, PER_CPU, Cost


def add_learned_requests(pod: dict[str, Any], lane: str, cost: Cost | None) -> None:
    """Ask for the cost in the lane's container, for each resource of which the pod says nothing.

    The cost covers the services too, and a node is chosen by the sum of the containers' requests.
    """
    if not cost:
        return
    parts = [pod, *pod["containers"], *pod.get("initContainers", ())]
    given = {
        name for part in parts for kind in ("requests", "limits") for name in _resources(part).get(kind, ())
    }
    figures = {
        "cpu": (round(cost.container_cpus * PER_CPU), "m"),
        "memory": (ceil(cost.container_memory / MEBIBYTE), "Mi"),
    }
    learned = {
        name: f"{amount}{unit}" for name, (amount, unit) in figures.items() if amount and name not in given
    }
    container = next(each for each in pod["containers"] if each["name"] == lane)
    resources = _resources(container)
    container["resources"] = {**resources, "requests": {**resources.get("requests", {}), **learned}}


def _resources(part: Mapping[str, Any]) -> Mapping[str, Any]:
    return part.get("resources") or {}
