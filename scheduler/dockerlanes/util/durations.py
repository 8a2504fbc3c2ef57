"""Parses and formats durations such as `1h30m`."""

import re

import durationpy

_DURATION = re.compile(r"(\d+(\.\d+)?(ms|s|m|h|d))+")


def parse_duration(value: object) -> float:
    """Return the seconds in a text such as `250ms` or `1h30m`."""
    text = str(value).replace(" ", "").lower()
    if text == "0":
        return 0.0
    if not _DURATION.fullmatch(text):
        raise ValueError('expected a duration with its unit, such as "250ms", "90s" or "1h30m"')
    return float(durationpy.from_str(text).total_seconds())


def format_duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m{rest:02}s"
    return f"{minutes // 60}h{minutes % 60:02}m"
