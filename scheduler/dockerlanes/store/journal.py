"""events.jsonl: one event a line, written as it happens."""

from collections.abc import Callable
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from dockerlanes.store.events import Event, RunStarted
from dockerlanes.store.record import Record

JOURNAL = "events.jsonl"


class Journal:
    def __init__(self, folder: Path) -> None:
        self._file = (folder / JOURNAL).open("xb", buffering=0)
        self._torn = False

    def append(self, event: Event) -> None:
        line = event.model_dump_json(exclude_none=True).encode() + b"\n"
        # What a full disk cut short must not spoil the next line too.
        line, self._torn = b"\n" * self._torn + line, True
        while line:
            line = line[self._file.write(line) :]
        self._torn = False

    def close(self) -> None:
        self._file.close()


def replay(folder: Path, warn: Callable[[str], None]) -> Record | None:
    """Folds every line that can be read. None when not even the first can."""
    events: TypeAdapter[Event] = TypeAdapter(Event)
    record, unreadable = None, 0
    with (folder / JOURNAL).open("rb") as lines:
        for line in filter(bytes.strip, lines):
            try:
                event = events.validate_json(line.removeprefix(b"\xef\xbb\xbf"))
                if record:
                    record.apply(event)
                elif isinstance(event, RunStarted):
                    record = Record(event)
            except (ValidationError, KeyError):
                unreadable += 1
    if unreadable:
        warn(f"{folder / JOURNAL} is cut or damaged: {unreadable} of its lines could not be read")
    return record
