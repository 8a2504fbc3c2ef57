"""Writes and reads a run's journal, events.jsonl: one event a line, written as it happens."""

from codecs import BOM_UTF8
from collections.abc import Callable
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter, ValidationError

from dockerlanes.model.events import Event, RunStarted
from dockerlanes.store.record import RunRecord

JOURNAL = "events.jsonl"
_EVENTS: TypeAdapter[Event] = TypeAdapter(Event, config=ConfigDict(defer_build=True))


class Journal:
    def __init__(self, folder: Path) -> None:
        self._file = (folder / JOURNAL).open("xb", buffering=0)
        self._mid_line = False

    def append(self, event: Event) -> None:
        line = event.model_dump_json(exclude_none=True).encode() + b"\n"
        # A line that a full disk cut short must not corrupt the next one too.
        line, self._mid_line = b"\n" * self._mid_line + line, True
        while line:
            line = line[self._file.write(line) :]
        self._mid_line = False

    def close(self) -> None:
        self._file.close()


def parse_event(line: bytes) -> Event:
    """Parse one line of a journal. Raises ValidationError."""
    return _EVENTS.validate_json(line.removeprefix(BOM_UTF8))


def replay(folder: Path, warn: Callable[[str], None]) -> RunRecord | None:
    """Fold the readable lines into a record. Return None if `run-started` is unreadable."""
    record, unreadable = None, 0
    with (folder / JOURNAL).open("rb") as lines:
        for line in filter(bytes.strip, lines):
            try:
                event = parse_event(line)
                if record:
                    record.apply(event)
                elif isinstance(event, RunStarted):
                    record = RunRecord(event)
            except (ValidationError, KeyError):
                unreadable += 1
    if unreadable:
        warn(f"{folder / JOURNAL} is cut or damaged: {unreadable} of its lines could not be read")
    return record
