"""The tables of a first registry, in which each line has a comment and open questions are marked."""

import re
import textwrap
from dataclasses import dataclass, field
from typing import Any

import tomlkit

from dockerlanes.onboarding.toml_writer import readable
from dockerlanes.registry.placeholders import PLACEHOLDER

TODO = "# TODO: "
_WIDTH = 110
_COMMENT_COLUMN = 44


@dataclass
class Table:
    path: tuple[str, ...]
    comment: str
    values: dict[str, Any] = field(default_factory=dict)
    _comments: dict[str, str] = field(default_factory=dict)
    _todos: dict[str, list[str]] = field(default_factory=dict)

    def set(self, key: str, value: Any, comment: str) -> None:
        """Add a line, unless the value is None or an empty table."""
        if value is not None and value != {}:
            self.values[key], self._comments[key] = value, comment

    def todo(self, text: str, key: str = "") -> None:
        """Say what the user must settle: above a key, or above the table if it has no such key."""
        self._todos.setdefault(key, []).append(text)

    def to_toml(self) -> str:
        long_env = len(_line("env", self.values.get("env", {}))) > _WIDTH - 30
        lines = [line for key in self._todos if key not in self.values for line in self._todo_lines(key)]
        lines.append(_commented(_header(self.path), self.comment))
        for key, value in self.values.items():
            if key != "env" or not long_env:
                lines += [*self._todo_lines(key), _commented(_line(key, value), self._comments[key])]
        if long_env:
            lines += ["", *self._todo_lines("env")]
            lines.append(_commented(_header((*self.path, "env")), self._comments["env"]))
            lines += [_line(name, value, is_variable=True) for name, value in self.values["env"].items()]
        return "\n".join(lines) + "\n"

    def _todo_lines(self, key: str) -> list[str]:
        return [todo_line(text) for text in dict.fromkeys(self._todos.get(key, ()))]


def todo_line(text: str) -> str:
    return TODO + printable(text)


def printable(text: str) -> str:
    """Keep a project's text within one comment."""
    return "".join(each if each.isprintable() else " " for each in text)


def as_name(text: str) -> str:
    """Turn a folder's or a script's name into one that the registry takes."""
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip("._-")[:100] or "unnamed"


def _header(path: tuple[str, ...]) -> str:
    return f"[{tomlkit.key(list(path)).as_string()}]"


def _line(key: str, value: Any, *, is_variable: bool = False) -> str:
    if key == "env" or is_variable:
        value = _without_placeholders(value)
    line = tomlkit.dumps({key: readable(value)}).rstrip("\n")
    if isinstance(value, list) and len(line) > _WIDTH:
        array = tomlkit.array()
        array.extend(value)
        line = tomlkit.dumps({key: array.multiline(True)}).rstrip("\n")
    return line


def _without_placeholders(value: Any) -> Any:
    """Double the braces of another program's `{{name}}`, which the registry would take for a matrix key."""
    if isinstance(value, dict):
        return {key: _without_placeholders(each) for key, each in value.items()}
    return PLACEHOLDER.sub(r"{{\g<0>}}", value)


def _commented(line: str, comment: str) -> str:
    if not (comment := printable(comment)):
        return line
    beside = f"{line + ' ':<{_COMMENT_COLUMN}} # {comment}"
    if "\n" not in line and len(beside) <= _WIDTH:
        return beside
    return "\n".join([*textwrap.wrap(comment, _WIDTH, initial_indent="# ", subsequent_indent="# "), line])
