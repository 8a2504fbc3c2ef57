"""Resolves a name to one lane, for the commands that cannot take a group."""

from collections.abc import Sequence

from dockerlanes.util.errors import InputError
from dockerlanes.util.text import name_list

_NAMES_SHOWN = 20


def one_lane(typed: str, candidates: Sequence[str]) -> str:
    """Return the only lane that a name stands for, or raise an error that lists them."""
    if len(candidates) > 1:
        names = name_list(list(candidates), _NAMES_SHOWN)
        raise InputError(f"{typed} stands for {len(candidates):,} lanes; name one of {names}")
    return candidates[0]
