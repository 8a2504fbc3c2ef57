"""Reads what Node prints after its tests. A suite's failed `after` hook is only there, and Node 22 even exits 0."""

import re

from dockerlanes.util.user_patterns import as_shown

_LAST_TOTAL = "\N{INFORMATION SOURCE} duration_ms "
# A todo, which may fail, has a comment after its time.
_FAILURE = re.compile(r"^\N{HEAVY MULTIPLICATION X} (.*) \([\d.]+ms\)$", re.MULTILINE)


def listed_failures(output: str) -> list[str] | None:
    """Return the names under "failing tests", or None if the output does not hold that whole list."""
    _, totals, rest = as_shown(output).rpartition(_LAST_TOTAL)
    return _FAILURE.findall(rest) if totals else None
