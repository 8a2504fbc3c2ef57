"""What the two ends of a remote run say to each other: one message a line, over ssh's standard input and output.

    there: hello    here: files    there: ready    here: (rsync) run    there: event, file, echo, lines… exit
    here: (rsync) done

Meanwhile this end sends `alive`, and `signal` for each one that it gets.
"""

import json
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from dockerlanes.model.timings import Timings
from dockerlanes.planning.selection import Selection

SERVE = "--serve-remote-run"
# The folders of a workspace that rsync reaches.
TREE, GIVEN, RUN = "tree", "given", "run"
PACK = "commit.pack"
# A login script may print to the same stream.
_MARK = b"\x1edockerlanes "

Message = tuple[str, Any]


@dataclass
class Request:
    """A selection as it was made here, with all that the other machine needs to plan and run it."""

    # The project's folder within the tree, and the registry's files within that.
    root: str
    registry_files: list[str]
    digest: str
    commit: str | None
    settings: dict[str, Any]
    inherited_settings: dict[str, str]
    limits: list[str]
    inherited_limits: dict[str, int]
    matrix: dict[str, list[str]]
    images: list[str]
    # These paths count from GIVEN.
    packages: dict[str, str]
    imported: str | None
    deals: dict[str, list[list[str]]]
    lanes: list[str]
    # Without its lanes.
    selection: Selection
    timings: Timings
    variables: dict[str, str]
    # In base64, by their path in a home.
    home_files: dict[str, str]
    # Words of the command line that hold a secret, which the other machine may not know as one.
    to_mask: list[str]


def own_version() -> str:
    return version("dockerlanes")


def encode(kind: str, value: object = None) -> bytes:
    return _MARK + json.dumps([kind, value]).encode() + b"\n"


def decode(line: bytes) -> Message | None:
    """Return None for a line that is no message, or that a lost connection cut short."""
    _, mark, text = line.partition(_MARK)
    if not mark or not line.endswith(b"\n"):
        return None
    kind, value = json.loads(text)
    return kind, value
