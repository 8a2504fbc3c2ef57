"""Masks the free text of an event. Lane names, ids, paths and digests are read back later, so they stay."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel

from dockerlanes.model.results import Case
from dockerlanes.secrets.masking.masker import Masker

_Event = TypeVar("_Event", bound=BaseModel)

# The fields that can quote a lane, a tool or an error, in any model and at any depth.
_TEXT = frozenset({"reason", "message", "command", "leftovers"})
# The name of a parametrized test holds its arguments.
_CASE_TEXT = _TEXT | {"name", "classname", "details", "selector"}


def mask_event(event: _Event, masker: Masker) -> _Event:
    """Return the event, or a copy with the secrets in its text masked."""
    if not masker:
        return event
    texts: dict[str, str] = {}
    _map_text(event, lambda text: texts.setdefault(text, text))
    # Nearly every event is clean, and one search shows that even for thousands of cases.
    joined = "\n".join(texts)
    if masker.text(joined) == joined:
        return event
    masked: _Event = _map_text(event, masker.text)
    return masked


def _map_text(value: Any, change: Callable[[str], str], is_text: bool = False) -> Any:
    """Apply `change` to each text field, and copy only the models that it changes."""
    if isinstance(value, str):
        return change(value) if is_text else value
    if isinstance(value, list):
        return [_map_text(each, change, is_text) for each in value]
    if not isinstance(value, BaseModel):
        return value
    names = _CASE_TEXT if isinstance(value, Case) else _TEXT
    changed = {
        name: new
        for name, old in vars(value).items()
        if old and (new := _map_text(old, change, name in names)) is not old and new != old
    }
    return value.model_copy(update=changed) if changed else value
