"""What a stored run's plan.json adds to its summary."""

from pathlib import Path

from pydantic import Field, ValidationError

from dockerlanes.planning.order import Order
from dockerlanes.store.results import Stored
from dockerlanes.store.runs import PLAN


class PlannedLane(Stored):
    name: str
    weight: int = 1


class Planned(Stored):
    order: Order = "auto"
    stagger_seconds: float = Field(0, ge=0, allow_inf_nan=False)
    lanes: list[PlannedLane] = Field(default_factory=list)


def read_planned(folder: Path) -> Planned:
    """A summary is often downloaded without its plan, and then the defaults stand in."""
    try:
        return Planned.model_validate_json((folder / PLAN).read_text(encoding="utf-8-sig", errors="replace"))
    except (OSError, ValidationError):
        return Planned()
