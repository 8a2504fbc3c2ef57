"""The types of the registry's values, with their validators."""

import re
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from dockerlanes.util.durations import parse_duration

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([kmgt]?)i?b?", re.IGNORECASE)


def kebab(name: str) -> str:
    return name.replace("_", "-")


def as_variable(name: str) -> str:
    """Spell a name as a part of an environment variable's name."""
    return re.sub(r"[^A-Z0-9]", "_", name.upper())


class Table(BaseModel):
    model_config = ConfigDict(alias_generator=kebab, extra="forbid", frozen=True, defer_build=True)


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(
            "a name starts with a letter or digit, holds only those and . _ -, and has at most 128 characters"
        )
    return name


def as_text(value: object) -> object:
    """Turn TOML's numbers and booleans into the text that was typed, so that 3.10 stays 3.10."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | Decimal) else value


def _check_variable(name: str) -> str:
    if not _VARIABLE.fullmatch(name):
        raise ValueError("expected the name of an environment variable, such as API_KEY")
    return name


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("a NUL character cannot be passed to a process")
    return text


def _check_command(value: object) -> object:
    if isinstance(value, str) and value.strip():
        return _without_nul(value)
    if isinstance(value, list) and value:
        words = [as_text(word) for word in value]
        if words[0] and all(isinstance(word, str) for word in words):
            return tuple(_without_nul(str(word)) for word in words)
    raise ValueError("expected a command: a string or a list of arguments, not empty")


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def _check_inside(path: str) -> str:
    parsed = PurePosixPath(_without_nul(path))
    if not path or parsed.is_absolute() or ".." in parsed.parts or "\\" in path:
        raise ValueError("expected a relative path with forward slashes that does not leave its folder")
    return str(parsed)


def _check_glob(pattern: str) -> str:
    if pattern.startswith("!"):
        return f"!{_check_inside(pattern[1:])}"
    if (path := _check_inside(pattern)).startswith("!"):
        raise ValueError(f"write ?{path[1:]} for a name that starts with !")
    return path


def _check_globs(patterns: tuple[str, ...]) -> tuple[str, ...]:
    if patterns and all(pattern.startswith("!") for pattern in patterns):
        raise ValueError("an entry with ! only leaves out what another entry adds, and there is no other")
    return patterns


def _parse_size(value: object) -> int:
    match = _SIZE.fullmatch(value) if isinstance(value, str) and not value.isdigit() else None
    if not match:
        raise ValueError('expected a size with its unit, such as "512m" or "2g"')
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2].lower() or " "))


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


_Item = TypeVar("_Item")
_STRING = WithJsonSchema({"type": "string"})

Many = Annotated[tuple[_Item, ...], BeforeValidator(_as_list)]
Name = Annotated[str, AfterValidator(check_name)]
Variable = Annotated[str, AfterValidator(_check_variable)]
Text = Annotated[
    str,
    BeforeValidator(as_text),
    AfterValidator(_without_nul),
    WithJsonSchema({"type": ["string", "number", "boolean"]}),
]
Command = Annotated[str | tuple[str, ...], BeforeValidator(_check_command)]
Pattern = Annotated[str, AfterValidator(_check_pattern)]
FilePath = Annotated[str, Field(min_length=1), AfterValidator(_without_nul)]
Globs = Annotated[Many[Annotated[str, AfterValidator(_check_glob)]], AfterValidator(_check_globs)]
Count = Annotated[int, Field(ge=0, le=1_000_000), BeforeValidator(_reject_boolean)]
Positive = Annotated[int, Field(ge=1, le=1_000_000), BeforeValidator(_reject_boolean)]
Port = Annotated[int, Field(ge=1, le=65535), BeforeValidator(_reject_boolean)]
Delay = Annotated[float, BeforeValidator(parse_duration), _STRING]
Duration = Annotated[float, Field(gt=0), BeforeValidator(parse_duration), _STRING]
Size = Annotated[int, Field(gt=0), BeforeValidator(_parse_size), _STRING]
