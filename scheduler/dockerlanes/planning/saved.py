"""A plan that another job saved. It gives names only: commands and images come from the registry."""

import re
from pathlib import Path
from typing import Literal

from pydantic import Field

from dockerlanes.errors import InputError
from dockerlanes.registry.fields import Name
from dockerlanes.registry.models import Registry
from dockerlanes.store.documents import read_document
from dockerlanes.store.results import Absence, Source, Stored

MOST_SHARDS = 1000


class PlannedLane(Stored):
    name: Name


class PlannedShard(Stored):
    index: int
    lanes: list[str]


class SavedPlan(Stored):
    version: Literal[1]
    profile: str = "all"
    digest: str
    source: Source = Field(default_factory=Source)
    lanes: list[PlannedLane]
    skipped: list[Absence] = Field(default_factory=list)
    shards: list[PlannedShard] = Field(default_factory=list)
    # Set in the plan of one shard's run.
    shard: str | None = None

    @property
    def names(self) -> list[str]:
        return [lane.name for lane in self.lanes]

    def check_registry(self, registry: Registry) -> None:
        if self.digest != registry.digest:
            raise InputError(
                "the plan's digest does not match this registry: plan again, or give the same --matrix"
            )
        if strangers := [name for name in self.names if name not in registry.lanes]:
            raise InputError(f"the plan is damaged: the registry has no lane {strangers[0]}")

    def lanes_of(self, index: int, count: int) -> list[str]:
        if count != len(self.shards):
            raise InputError(
                f"--shard {index}/{count}: the plan has {len(self.shards) or 'no'} shards; "
                f"make it with `plan --shards {count} --json`"
            )
        return self.shards[index - 1].lanes


def parse_shard(text: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"\s*([0-9]{1,9})/([0-9]{1,9})\s*", text)
    return (
        (int(match[1]), int(match[2]))
        if match and 1 <= int(match[1]) <= int(match[2]) <= MOST_SHARDS
        else None
    )


def read_plan(path: Path) -> SavedPlan:
    plan = read_document(path, SavedPlan, "a plan from `dockerlanes plan --json`")
    if plan.shard or plan.profile == "build":
        part = f"shard {plan.shard}" if plan.shard else "a build"
        raise InputError(f"{path} is the plan of {part} alone; give the plan of the whole run")
    numbered = [shard.index for shard in plan.shards] == list(range(1, len(plan.shards) + 1))
    dealt = sorted(name for shard in plan.shards for name in shard.lanes)
    if plan.shards and not (numbered and dealt == sorted(plan.names)):
        raise InputError(f"{path} is damaged: its shards do not hold each of its lanes once")
    return plan
