"""Reads and updates lane-timings.json. OpenClaw's file reads the same way."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic_core import from_json
from pydantic_core import to_json as compact

from dockerlanes.model.costs import Size, is_figure, learned
from dockerlanes.model.results import LaneResult, Summary, iso
from dockerlanes.model.timings import Entry as Entry
from dockerlanes.model.timings import Timings as Timings
from dockerlanes.model.timings import passes
from dockerlanes.store.file_times import after_lanes
from dockerlanes.store.json_files import to_json
from dockerlanes.store.layout import TIMINGS, locked, write_atomically
from dockerlanes.util.errors import StoreError
from dockerlanes.util.machine_load import whole_size

SAMPLES_KEPT = 10
_LONGEST = 365 * 86400


def read_timings(path: Path) -> Timings:
    """Read every entry that can be read, also from a file that was cut short."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except FileNotFoundError:
        return Timings()
    except OSError as error:
        return Timings(damage=f"{path} cannot be read: {error.strerror}")
    document, intact = _parse(text)
    if document.get("version", 1) != 1 or (path.name != TIMINGS and text.strip() and '"lanes"' not in text):
        damage = f"{path} is no timings file that this version knows; it is left as it is"
        return Timings(damage=damage, foreign=True)
    timings = Timings()
    for section, entries in (("lanes", timings.lanes), ("builds", timings.builds)):
        stored = document.get(section, {})
        if isinstance(stored, dict):
            entries.update((name, entry) for name, entry in stored.items() if _is_valid(entry))
        intact = intact and isinstance(stored, dict) and len(entries) == len(stored)
    if isinstance(files := document.get("files"), dict):
        timings.files = files
    if isinstance(engine := document.get("engine"), dict):
        figures = engine.get("cpus", 0), engine.get("memoryBytes", 0)
        timings.engine = (
            Size(figures[0], int(figures[1])) if all(map(is_figure, figures)) and all(figures) else None
        )
    if not intact:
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


def _is_valid(entry: object) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("status"), int):
        return False
    samples = entry.get("samples", [])
    if not isinstance(samples, list) or not isinstance(entry.get("outcomes", []), list):
        return False
    seconds = [entry.get("durationSeconds"), *samples]
    return all(isinstance(each, int | float) and 0 <= each < _LONGEST for each in seconds)


def learn(path: Path, summary: Summary, warn: Callable[[str], None], engine: Size | None = None) -> None:
    """Merge a run into the file, under a lock, so that concurrent runs keep each other's samples.

    `engine` is the size of the engine, if the run used one.
    """
    updated = iso(summary.finished_at)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path.with_name(f".{path.name}.lock")):
            timings = read_timings(path)
            if timings.foreign:
                return
            if timings.damage:
                backup = path.with_name(f"{path.name}.damaged")
                backup.write_bytes(path.read_bytes())
                warn(f"the damaged timings file is kept as {backup}")
            _add_run(timings, summary, updated)
            document = {"version": 1, "updatedAt": updated, "lanes": timings.lanes, "builds": timings.builds}
            # This machine's own size is left out, so that the file also serves a larger machine.
            if (engine := engine or timings.engine) and engine != whole_size():
                document["engine"] = {"cpus": engine.cpus, "memoryBytes": engine.memory_bytes}
            write_atomically(path, _with_files(to_json(document), timings))
    except OSError as error:
        raise StoreError(f"cannot store the timings in {path}: {error.strerror}") from error


def timed_as(lane: LaneResult) -> str:
    """Name the entry that a lane's result goes into."""
    return lane.split if lane.split and lane.files else lane.name


def _length(lane: LaneResult) -> float:
    """Return the time of one attempt with all its files, however many attempts it took."""
    return next((each for each in reversed(lane.attempts) if not each.files), lane).elapsed_seconds


def _with_files(document: str, timings: Timings) -> str:
    """Append the file times, each split's on one line. Indented, they would take twice the space."""
    if not timings.files:
        return document
    lines = (f"    {json.dumps(name)}: {compact(entry).decode()}" for name, entry in timings.files.items())
    return document.removesuffix("\n}\n") + ',\n  "files": {\n' + ",\n".join(lines) + "\n  }\n}\n"


def _add_cost(timings: Timings, name: str, lanes: list[LaneResult]) -> None:
    """Learn a lane's cost. Any part of a split may get any file, so the split has that of its costliest part."""
    usages = [each.usage for lane in lanes for each in lane.attempts if each.usage]
    passed, in_container = all(lane.passed for lane in lanes), any(lane.image for lane in lanes)
    cost = learned(timings.cost(name), usages, passed=passed, in_container=in_container)
    if cost and name in timings.lanes:
        timings.lanes[name]["cost"] = cost.stored()


def _add_run(timings: Timings, summary: Summary, updated: str) -> None:
    def add(entries: dict[str, Entry], name: str, seconds: float, outcome: str, facts: Entry) -> None:
        before = entries.get(name, {})
        samples = [*passes(before), *([] if facts["status"] else [seconds])][-SAMPLES_KEPT:]
        outcomes = [*before.get("outcomes", []), outcome][-SAMPLES_KEPT:]
        latest = {"durationSeconds": seconds, **facts, "updatedAt": updated}
        entries[name] = before | latest | {"samples": samples, "outcomes": outcomes}

    # A part has other files in each run, so its times are kept by file, and in the sum of its split.
    by_name: dict[str, list[LaneResult]] = {}
    for lane in summary.lanes:
        if lane.outcome != "cancelled" and not lane.focused and not lane.reused:
            ran = lane.model_copy(update={"files": lane.files_run}) if lane.reused_files else lane
            by_name.setdefault(timed_as(lane), []).append(ran)
    for name, lanes in by_name.items():
        split = (summary.splits or {}).get(name)
        files = (split.files if split else lanes[0].files) or []
        if files and (split or any(each.file_seconds for each in lanes[0].attempts)):
            timings.files[name] = after_lanes(timings.file_times(name), lanes, files, updated)
        if not split or {path for lane in lanes for path in lane.files or ()}.issuperset(files):
            worst = min(lanes, key=lambda lane: (lane.passed, lane.outcome == "passed"))
            seconds = round(sum(map(_length, lanes)), 3)
            add(
                timings.lanes,
                name,
                seconds,
                worst.outcome,
                {"status": worst.status, "timedOut": worst.timed_out},
            )
        _add_cost(timings, name, lanes)
        for lane in lanes if split else ():
            timings.lanes.pop(lane.name, None)
    for phase in summary.phases:
        # A reused build says nothing of how long the next real one takes, so it only stands in until there is one.
        known = "passed" in timings.builds.get(phase.name, {}).get("outcomes", ())
        if phase.status == "passed" and phase.is_build and not (phase.reused and known):
            if not known:
                timings.builds.pop(phase.name, None)
            outcome = "reused" if phase.reused else "passed"
            add(timings.builds, phase.name, phase.elapsed_seconds, outcome, {"status": 0})
