"""Collects what is wrong with a registry, so that all of it is reported at once."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from dockerlanes.util.errors import InputError

_MAX_SHOWN = 100
_Model = TypeVar("_Model", bound=BaseModel)


class Place(NamedTuple):
    file: str
    key: str

    def at(self, *keys: str | int) -> "Place":
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys if key != "[key]")
        return Place(self.file, (self.key + path).lstrip("."))


# Finds where a table's key was written, which may be in a template.
Locate = Callable[[str], Place]


def suggestion(name: str, known: Iterable[str]) -> str:
    by_lower = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f"; did you mean {by_lower[nearest[0]]!r}?" if nearest else ""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    return f"unknown {kind} {name!r}{suggestion(name, known)}"


def explain(error: ErrorDetails) -> str:
    """Reword pydantic's error in TOML's terms, and without the value, which may be a secret."""
    plain = {
        "missing": "this key is required",
        "tuple_type": "expected a list",
        "dict_type": "expected a table",
        "model_type": "expected a table",
        "dataclass_type": "expected a table",
        "too_short": "must not be empty",
        "string_too_short": "must not be empty",
    }
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "must", 1)
    return plain.get(error["type"], message)


def keys_of(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


class Problems:
    def __init__(self) -> None:
        self._lines: dict[str, None] = {}

    @property
    def is_full(self) -> bool:
        return len(self._lines) >= _MAX_SHOWN

    def add(self, place: Place, message: str) -> None:
        self._lines[": ".join(filter(None, [*place, message]))] = None

    def add_for(self, owner: Place, place: Place, message: str) -> None:
        """Add a problem of a definition, and name the definition if the value was written in a template."""
        self.add(place, message if place.key.startswith(owner.key) else f"{message} (in {owner.key})")

    def add_unknown(self, place: Place, kind: str, name: str, known: Iterable[str]) -> None:
        # Suggestions are slow, and those past the limit are never shown.
        self.add(place, unknown(kind, name, () if self.is_full else known))

    def validate(
        self, model: type[_Model], values: Mapping[str, Any], locate: Locate, *, partial: bool = False
    ) -> _Model | None:
        """Return the model, or None after adding its problems. With `partial`, allow missing keys and `{{key}}`."""
        try:
            return model.model_validate(values)
        except ValidationError as failure:
            errors = failure.errors()
        with_bad_items = {error["loc"][:-1] for error in errors}
        for error in errors:
            path = error["loc"]
            place = locate(str(path[0]) if path else "").at(*path)
            if error["type"] == "extra_forbidden":
                self.add_unknown(place, "key", str(path[-1]), keys_of(_table_at(model, path[:-1])))
            elif error["type"] == "too_short" and path in with_bad_items:
                continue
            elif not (partial and (error["type"] == "missing" or "{{" in str(error["input"]))):
                self.add(place, explain(error))
        return None

    def raise_any(self) -> None:
        if lines := list(self._lines):
            more = [f"and {len(lines) - _MAX_SHOWN} more"] if len(lines) > _MAX_SHOWN else []
            raise InputError("\n".join(lines[:_MAX_SHOWN] + more))


def _table_at(model: type[BaseModel], path: tuple[str | int, ...]) -> type[BaseModel]:
    steps = iter(path)
    for step in steps:
        annotation = model.model_fields[str(step).replace("-", "_")].annotation
        model = next(_models_in(annotation))
        if get_origin(annotation) is dict:
            next(steps)
    return model


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
