"""Replaces `{{key}}` with a matrix row's value, and reports each one that would stay as it is."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from dockerlanes.registry.fields import as_variable
from dockerlanes.registry.problems import Locate, Place, Problems, unknown

PLACEHOLDER = re.compile(r"\{\{\s*([A-Za-z0-9][\w.-]*)\s*\}\}")
# Four braces stand for two, for a value that another program's template reads.
_ESCAPED_OR_NOT = re.compile(r"\{\{(\{\{[^{}]*\}\})\}\}|" + PLACEHOLDER.pattern)
# A command reads $MATRIX_KEY instead, so that a value can never become shell code.
_COMMANDS = {"run", "prepare", "cleanup", "build", "verify", "command", "entrypoint"}
# Tables whose keys the user names, so that `run` is no command there.
_USER_KEYED = {"env", "args", "services"}
_GO_KEYWORDS = {"end", "else", "break", "continue", "println"}


@dataclass(frozen=True)
class Interpolator:
    row: Mapping[str, str]
    # The keys of every row of the matrix.
    keys: Collection[str]
    # The definition that holds the values.
    owner: Place
    problems: Problems

    def table(self, values: Mapping[str, Any], locate: Locate) -> dict[str, Any]:
        return {key: self.value(key, value, locate(key).at(key)) for key, value in values.items()}

    def value(self, key: str, value: Any, place: Place, *, user_keyed: bool = False) -> Any:
        if isinstance(value, dict):
            for name in PLACEHOLDER.findall(" ".join(value)):
                self._report(place, f"{{{{{name}}}}} is replaced only in values, not in a table's keys")
            user_keyed = not user_keyed and key in _USER_KEYED
            return {
                inner: self.value(inner, each, place.at(inner), user_keyed=user_keyed)
                for inner, each in value.items()
            }
        if isinstance(value, list):
            return [self.value(key, each, place, user_keyed=user_keyed) for each in value]
        if not isinstance(value, str):
            return value
        if user_keyed or key not in _COMMANDS:
            prose = key == "description" and not user_keyed and not self.keys
            return (
                value if prose else _ESCAPED_OR_NOT.sub(lambda match: self._replacement(match, place), value)
            )
        for name in PLACEHOLDER.findall(value):
            if name in self.keys:
                advice = f"let a shell read $MATRIX_{as_variable(name)}"
                self._report(place, f"{{{{{name}}}}} is not replaced in a command; {advice}")
        return value

    def _replacement(self, match: re.Match[str], place: Place) -> str:
        escaped, name = match.groups()
        if escaped or name in self.row:
            return escaped or self.row[name]
        if name not in _GO_KEYWORDS:
            known = () if self.problems.is_full else self.row
            literal = f": there is no matrix here; for the braces themselves write {{{{{match[0]}}}}}"
            self._report(place, unknown("matrix key", name, known) + ("" if self.keys else literal))
        return match[0]

    def _report(self, place: Place, message: str) -> None:
        self.problems.add_for(self.owner, place, message)
