"""How long lanes and builds took in recent runs."""

import statistics
from dataclasses import dataclass, field
from typing import Any

from dockerlanes.model.costs import Cost, Size
from dockerlanes.model.file_times import FileTimes

_SAMPLES_USED = 5

# Entries stay plain JSON: a plan reads thousands of them, and keys that are not ours must survive a merge.
Entry = dict[str, Any]


@dataclass
class Timings:
    lanes: dict[str, Entry] = field(default_factory=dict)
    builds: dict[str, Entry] = field(default_factory=dict)
    # By lane or split. An entry is read when it is first asked for.
    files: dict[str, object] = field(default_factory=dict)
    # The size of the engine, unless that is this machine. A plan cannot ask it.
    engine: Size | None = None
    # What was wrong with the file, if anything.
    damage: str | None = None
    # It is of a later version, or no timings file at all, and so is never written.
    foreign: bool = False

    def file_times(self, name: str) -> FileTimes:
        """Return what is known of the files of a lane or a split. A damaged entry counts as none."""
        if not isinstance(entry := self.files.get(name, {}), FileTimes):
            try:
                entry = FileTimes.model_validate(entry)
            except ValueError:
                return FileTimes()
            if entry.updated_at:
                self.files[name] = entry
        return entry

    def usual_seconds(self, name: str, *, build: bool = False) -> float | None:
        """Return the median of the recent passes."""
        entry = (self.builds if build else self.lanes).get(name)
        recent = entry and passes(entry)[-_SAMPLES_USED:]
        return statistics.median(recent) if recent else None

    def cost(self, name: str) -> Cost | None:
        """Return what a lane, or any part of a split, was measured to use."""
        entry = self.lanes.get(name)
        return Cost.read(entry.get("cost")) if entry else None

    def failed_after(self, name: str) -> float | None:
        """Return how long the lane ran, if it failed last time."""
        entry = self.lanes.get(name)
        return float(entry["durationSeconds"]) if entry and entry["status"] else None


def passes(entry: Entry) -> list[float]:
    """Return the seconds of the stored passes, oldest first."""
    if "samples" in entry:
        return list(entry["samples"])
    return [entry["durationSeconds"]] if entry and not entry["status"] else []
