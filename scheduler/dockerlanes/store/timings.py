"""lane-timings.json: how long lanes and builds took lately. The original's file reads the same way."""

import json
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from dockerlanes.errors import StoreError
from dockerlanes.store.documents import to_json
from dockerlanes.store.layout import TIMINGS, locked, write_whole

if TYPE_CHECKING:
    from dockerlanes.store.results import Summary

SAMPLES_KEPT = 10
_SAMPLES_USED = 5
_LONGEST = 365 * 86400

# Entries stay plain JSON: a plan reads thousands of them, and keys that are not ours must survive a merge.
Entry = dict[str, Any]


@dataclass
class Timings:
    lanes: dict[str, Entry] = field(default_factory=dict)
    builds: dict[str, Entry] = field(default_factory=dict)
    # What was wrong with the file, if anything.
    damage: str | None = None
    # It is of a later version, or no timings file at all, and so is never written.
    foreign: bool = False

    def usual_seconds(self, name: str, *, build: bool = False) -> float | None:
        """The median of the recent passes."""
        recent = passes((self.builds if build else self.lanes).get(name, {}))[-_SAMPLES_USED:]
        return statistics.median(recent) if recent else None

    def failed_after(self, name: str) -> float | None:
        """How long the lane ran, if it failed last time."""
        entry = self.lanes.get(name)
        return float(entry["durationSeconds"]) if entry and entry["status"] else None


def passes(entry: Entry) -> list[float]:
    if "samples" in entry:
        return list(entry["samples"])
    return [entry["durationSeconds"]] if entry and not entry["status"] else []


def read_timings(path: Path) -> Timings:
    """Keeps every entry that can be read, also from a file that was cut short."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except FileNotFoundError:
        return Timings()
    except OSError as error:
        return Timings(damage=f"{path} cannot be read: {error.strerror}")
    document, whole = _parse(text)
    if document.get("version", 1) != 1 or (path.name != TIMINGS and text.strip() and '"lanes"' not in text):
        return Timings(
            damage=f"{path} is no timings file that this version knows; it is left as it is", foreign=True
        )
    timings = Timings()
    for section, entries in (("lanes", timings.lanes), ("builds", timings.builds)):
        stored = document.get(section, {})
        if isinstance(stored, dict):
            entries.update((name, entry) for name, entry in stored.items() if _is_sound(entry))
        whole = whole and isinstance(stored, dict) and len(entries) == len(stored)
    if not whole:
        timings.damage = f"{path} is damaged; using the {len(timings.lanes)} lanes that could be read"
    return timings


def _parse(text: str) -> tuple[dict[str, Any], bool]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        try:
            document = from_json(text[: getattr(error, "pos", 0)], allow_partial=True)
        except ValueError:
            document = None
        return (document if isinstance(document, dict) else {}), False
    return (document, True) if isinstance(document, dict) else ({}, False)


def _is_sound(entry: object) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("status"), int):
        return False
    samples = entry.get("samples", [])
    return (
        isinstance(samples, list)
        and isinstance(entry.get("outcomes", []), list)
        and all(
            isinstance(each, int | float) and 0 <= each < _LONGEST
            for each in [entry.get("durationSeconds"), *samples]
        )
    )


def learn(path: Path, summary: "Summary", warn: Callable[[str], None]) -> None:
    """Merges a run into the file, under a lock, so that concurrent runs keep each other's samples."""
    updated = summary.model_dump(mode="json", include={"finished_at"})["finishedAt"]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path.with_name(f".{path.name}.lock")):
            timings = read_timings(path)
            if timings.foreign:
                return
            if timings.damage:
                aside = path.with_name(f"{path.name}.damaged")
                aside.write_bytes(path.read_bytes())
                warn(f"the damaged timings file is kept as {aside}")
            for entries, name, status, seconds, more in _measurements(timings, summary):
                before = entries.get(name, {})
                samples = [*passes(before), *([] if status else [seconds])][-SAMPLES_KEPT:]
                outcomes = [*before.get("outcomes", []), more.pop("outcome")][-SAMPLES_KEPT:]
                latest = {"durationSeconds": seconds, "status": status, **more, "updatedAt": updated}
                entries[name] = before | latest | {"samples": samples, "outcomes": outcomes}
            document = {"version": 1, "updatedAt": updated, "lanes": timings.lanes, "builds": timings.builds}
            write_whole(path, to_json(document))
    except OSError as error:
        raise StoreError(f"cannot store the timings in {path}: {error.strerror}") from error


def _measurements(
    timings: Timings, summary: "Summary"
) -> Iterable[tuple[dict[str, Entry], str, int, float, Entry]]:
    for lane in summary.lanes:
        if lane.outcome != "cancelled" and not lane.focused:
            # One attempt is the lane's length, however many it took.
            seconds = (lane.attempts[-1] if lane.attempts else lane).elapsed_seconds
            yield (
                timings.lanes,
                lane.name,
                lane.status,
                seconds,
                {"timedOut": lane.timed_out, "outcome": lane.outcome},
            )
    for phase in summary.phases:
        if phase.status == "passed" and ":" in phase.name:
            yield (
                timings.builds,
                phase.name,
                0,
                phase.elapsed_seconds,
                {"outcome": "reused" if phase.reused else "passed"},
            )
