"""Writes TOML tables that people will go on to edit."""

from collections.abc import Mapping
from typing import Any

import tomlkit


def toml_table(section: str, name: str, keys: Mapping[str, Any], comments: Mapping[str, str] = {}) -> str:
    """Format `[section.name]`, or `[section]` if the name is empty. A comment goes above its key."""
    table = tomlkit.table()
    for key, value in keys.items():
        if key in comments:
            table.add(tomlkit.comment(comments[key]))
        table[key] = readable(value)
    return tomlkit.dumps({section: {name: table} if name else table})


def readable(value: Any) -> Any:
    """Keep a mapping on one line, and use a literal string where that saves escapes."""
    if isinstance(value, dict):
        inline = tomlkit.inline_table()
        inline.update(value)
        return inline
    if (
        isinstance(value, str)
        and "\n" in value
        and "'''" not in value
        and value.replace("\n", "").isprintable()
    ):
        return tomlkit.string(f"\n{value}", literal=True, multiline=True, escape=False)
    if isinstance(value, str) and {'"', "\\"} & set(value) and "'" not in value and value.isprintable():
        return tomlkit.string(value, literal=True)
    return value
