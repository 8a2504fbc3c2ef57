"""plan.json. It holds no time and no absolute path, so the same inputs give the same bytes.

A run that follows a plan takes only names and deals from it: commands and images come from the registry.
"""

import re
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from dockerlanes.model.jobs import Order
from dockerlanes.model.results import OmittedLane, ReusedPass, Source, Split, StoredModel

MAX_SHARDS = 1000
# Whole seconds stay whole on disk.
_Seconds = int | float


# A dataclass, since a plan makes thousands. The document gives it its camelCase keys and validates it.
@dataclass(slots=True)
class PlannedLane:
    name: str
    command: str = ""
    weight: int = 1
    resources: list[str] | None = None
    live: bool = False
    estimate_seconds: _Seconds = 0
    image_kind: str | None = None
    image: str | None = None
    state_scenario: str | None = None
    timeout_ms: int | None = None
    no_output_timeout_ms: int | None = None
    exclusive: bool | None = None
    needs: list[str] | None = None
    files: list[str] | None = None
    reason: str | None = None
    # With `reuse`: the passes that stand for it or for some of its files, and why it runs, if it does.
    reused: list[ReusedPass] | None = None
    not_reused: str | None = None


class PlannedShard(StoredModel):
    index: int
    lanes: list[str]
    estimate_seconds: _Seconds = 0
    image_kinds: list[str] = Field(default_factory=list)
    packages: list[str] = Field(default_factory=list)
    references: list[str] = Field(default_factory=list)
    credentials: list[str] = Field(default_factory=list)
    needs: dict[str, bool] = Field(default_factory=dict)


class Conflict(StoredModel):
    resource: str
    lanes: list[str]


class PlanDocument(StoredModel):
    version: Literal[1]
    profile: str = "all"
    # Set in the plan of one shard's run.
    shard: str | None = None
    digest: str
    live_mode: str = "all"
    order: Order = "auto"
    stagger_seconds: _Seconds = Field(default=0, ge=0, allow_inf_nan=False)
    estimate_seconds: _Seconds = 0
    lower_bound_seconds: _Seconds = 0
    bound_by: dict[str, str] = Field(default_factory=dict)
    limits: dict[str, int] = Field(default_factory=dict)
    selected_lanes: list[str] = Field(default_factory=list)
    main_lanes: list[str] = Field(default_factory=list)
    tail_lanes: list[str] = Field(default_factory=list)
    final_lanes: list[str] = Field(default_factory=list)
    skipped: list[OmittedLane] = Field(default_factory=list)
    credentials: list[str] = Field(default_factory=list)
    missing_env: list[str] = Field(default_factory=list)
    image_kinds: list[str] = Field(default_factory=list)
    packages: list[str] = Field(default_factory=list)
    references: list[str] = Field(default_factory=list)
    needs: dict[str, bool] = Field(default_factory=dict)
    turns: list[Conflict] = Field(default_factory=list)
    lanes: list[PlannedLane]
    # For each split with `files`: the files of all its parts, also of those that are not among the lanes.
    deals: dict[str, list[list[str]]] | None = None
    # Only `plan` sets these. The plan in a run's folder has none of them.
    source: Source = Field(default_factory=Source)
    shard_lower_bound_seconds: _Seconds = 0
    shards: list[PlannedShard] = Field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [lane.name for lane in self.lanes]

    @property
    def splits(self) -> dict[str, Split]:
        return {
            name: Split(parts=len(deal), files=sorted(path for part in deal for path in part))
            for name, deal in (self.deals or {}).items()
            if any(deal)
        }

    def as_not_run(self) -> dict[str, OmittedLane]:
        """Describe each lane as one of which no run tells. A part has the files that were dealt to it."""
        parts = {
            f"{split}-{number}": (split, files)
            for split, deal in (self.deals or {}).items()
            for number, files in enumerate(deal)
        }
        found = {}
        for name in self.names:
            split, files = parts.get(name, (None, None))
            found[name] = OmittedLane(name=name, reason="no run has it", split=split, files=files or None)
        return found

    def to_json(self) -> str:
        return self.model_dump_json(indent=2, exclude_none=True, exclude_unset=True) + "\n"


def parse_shard(text: str) -> tuple[int, int] | None:
    """Parse I/N. Return None if it names no shard."""
    match = re.fullmatch(r"\s*([0-9]{1,9})/([0-9]{1,9})\s*", text)
    index, count = map(int, match.groups()) if match else (0, 0)
    return (index, count) if 1 <= index <= count <= MAX_SHARDS else None
