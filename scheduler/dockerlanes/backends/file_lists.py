"""Gives a lane its files as LANE_FILES, and as the file LANE_FILES_LIST, which has no limit."""

import os
import re
from collections.abc import Mapping, Sequence

from dockerlanes.planning.deal import LONGEST_LIST_BYTES, list_bytes
from dockerlanes.registry.commands import misread_file
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import name_list

# Given nothing, most test runners would run everything or pass at once. Given this path, they fail and show it.
_TOO_MANY = "/too-many-files-for-LANE_FILES/read-LANE_FILES_LIST"
_USE = re.compile(r"\bLANE_FILES\b")


def content(files: Sequence[str]) -> bytes:
    return os.fsencode("".join(f"{path}\n" for path in files))


def variable(files: Sequence[str]) -> str:
    return "\n".join(files) if _fits(files) else _TOO_MANY


def check_file_lists(registry: Registry, lanes: Sequence[Lane], files: Mapping[str, Sequence[str]]) -> None:
    """Refuse lanes that use LANE_FILES and have more files than it can hold, or one whose name would be misread."""
    refused = [
        lane.name for lane in lanes if not _fits(files.get(lane.name, ())) and _uses_variable(registry, lane)
    ]
    if refused:
        raise InputError(
            f"{name_list(refused)}: `files` matches more than $LANE_FILES can hold (128 KB). "
            "Read the file $LANE_FILES_LIST, which has one path a line, or divide the lane with `split`"
        )
    for lane in (each for each in lanes if not each.junit):
        if path := misread_file(lane, files.get(lane.name, ()), registry.root):
            raise InputError(
                f"{lane.split_name or lane.name}: the shell or the test runner may read {path} as a pattern, and "
                'without `junit` nothing shows whether it ran; see "Unusual file names" in the manual'
            )


def host_steps(lane: Lane) -> str:
    """Return the text of its `prepare` and `cleanup`."""
    steps = (lane.prepare, lane.cleanup)
    return "\n".join(step if isinstance(step, str) else " ".join(step) for step in steps if step)


def _fits(files: Sequence[str]) -> bool:
    return list_bytes(files) <= LONGEST_LIST_BYTES


def _uses_variable(registry: Registry, lane: Lane) -> bool:
    tables = [registry.env_of(lane), *(service.env for service in lane.services.values())]
    texts = [lane.command, host_steps(lane), *(value for table in tables for value in table.values())]
    return any(_USE.search(text) for text in texts)
