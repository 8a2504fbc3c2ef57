"""Reads YAML and merges it as Compose does. What aliases share stays shared, so each node is handled once."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import ReusedAnchorWarning, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


@dataclass(frozen=True)
class _Replacing:
    """A value with `!override` or `!reset`, which does not merge with the one before it."""

    value: Any


def read_documents(text: str) -> list[Any]:
    """Parse a file's documents, with scalars left as the text that was typed. Raise ValueError for bad YAML."""

    @cache
    def value_of(node: Node) -> Any:
        if node.tag == "!reset":
            return _Replacing(None)
        value = None if node.tag == _NULL else node.value
        if isinstance(node, SequenceNode):
            value = [value_of(each) for each in node.value]
        elif isinstance(node, MappingNode):
            value = {key.value: value_of(each) for key, each in node.value if key.tag != _MERGE}
            for bases in (value_of(each) for key, each in node.value if key.tag == _MERGE):
                for base in bases if isinstance(bases, list) else [bases]:
                    value = (base.value if isinstance(base, _Replacing) else base) | value
        return _Replacing(value) if node.tag == "!override" else value

    try:
        with warnings.catch_warnings(action="ignore", category=ReusedAnchorWarning):
            return [value_of(node) for node in YAML(typ="safe", pure=True).compose_all(text)]
    # The parser asserts that it knows the version in a %YAML line.
    except (YAMLError, AssertionError) as error:
        raise ValueError(str(error)) from error


def map_text(top: Any, change: Callable[[str], str]) -> Any:
    """Copy a value with each string in it changed."""
    done: dict[int, Any] = {}

    def changed(value: Any) -> Any:
        if isinstance(value, _Replacing):
            return _Replacing(changed(value.value))
        if not isinstance(value, dict | list):
            return change(value) if isinstance(value, str) else value
        if id(value) not in done:
            done[id(value)] = (
                {key: changed(each) for key, each in value.items()}
                if isinstance(value, dict)
                else [changed(each) for each in value]
            )
        return done[id(value)]

    return changed(top)


def merged(first: Any, second: Any) -> Any:
    """Lay the second value over the first: tables merge, lists are joined, and anything else replaces."""
    done: dict[tuple[int, int], Any] = {}

    def merge(base: Any, later: Any) -> Any:
        if isinstance(later, _Replacing):
            return merge(None, later.value)
        if isinstance(later, dict):
            if (pair := (id(base), id(later))) not in done:
                under = base if isinstance(base, dict) else {}
                done[pair] = under | {key: merge(under.get(key), each) for key, each in later.items()}
            return done[pair]
        if isinstance(later, list) and isinstance(base, list):
            return base + later
        return base if later is None else later

    return merge(first, second)
