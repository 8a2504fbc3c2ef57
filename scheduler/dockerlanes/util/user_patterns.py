"""Matches a user's regular expressions against output, off the event loop and with a time limit."""

import math
import re
import time
from collections.abc import Sequence
from contextlib import suppress

import anyio

from dockerlanes.util.text import ESCAPES

_LIMIT_SECONDS = 1.0
# A long text gets more time.
_CHARACTERS_PER_SECOND = 5_000_000
# An escape, or a brace that begins no repetition.
_LITERAL_BRACE = re.compile(r"\\N\{|\\.|(\{)(?!\d*,?\d*\})", re.DOTALL)
# A leading `.*` never changes whether a search matches, and multiplies its time by the length of a line.
_LEADING_ANYTHING = re.compile(r"^\.\*\??(?![+?])")


def as_shown(output: str) -> str:
    """Drop escapes such as colours, and make each redrawing of a line a line of its own."""
    return ESCAPES.sub("", output).replace("\r\n", "\n").replace("\r", "\n")


async def matches(patterns: Sequence[str], text: str) -> bool | None:
    """Tell whether any pattern matches. None means that none did, and one ran out of time."""

    def search() -> bool | None:
        results = [_search(pattern, text) for pattern in patterns]
        return any(results) or (None if None in results else False)

    return await anyio.to_thread.run_sync(
        search, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(math.inf)
    )


def _search(pattern: str, text: str) -> bool | None:
    # Unlike `re`, `regex` takes a time limit and lets other threads run.
    import regex

    # `regex` would read the braces in /users/{id} as a request for approximate matching.
    literal = _LITERAL_BRACE.sub(lambda found: r"\{" if found[1] else found[0], pattern)
    compiled = regex.compile(_LEADING_ANYTHING.sub("", literal), regex.MULTILINE)
    limit = _LIMIT_SECONDS + len(text) / _CHARACTERS_PER_SECOND
    with suppress(TimeoutError):
        return bool(compiled.search(text, timeout=limit, concurrent=True))
    # One long line is the usual cause, and must not hide a match in the others.
    deadline = time.monotonic() + limit
    with suppress(TimeoutError):
        for line in sorted(text.split("\n"), key=len):
            if (left := deadline - time.monotonic()) <= 0:
                break
            if compiled.search(line, timeout=left, concurrent=True):
                return True
    return None
