"""Matches paths against glob lists, in which a leading `!` excludes. It reads no files."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from wcmatch import glob

FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE


def inclusions(patterns: Iterable[str]) -> list[str]:
    """Return the entries of a glob list that add files: those without a leading `!`."""
    return [pattern for pattern in patterns if not pattern.startswith("!")]


def per_entry(patterns: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Map each entry that adds files to a list of its own: that entry, and the `!` entries that apply to it.

    A `!` entry applies to the whole list, except to a later entry that it matches: that one adds files back.
    """
    entries = list(patterns)
    exclusions = [(place, entry) for place, entry in enumerate(entries) if entry.startswith("!")]
    return {
        entry: (entry, *(each for at, each in exclusions if at > place or not _any_of((each[1:],))(entry)))
        for place, entry in enumerate(entries)
        if not entry.startswith("!")
    }


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Return a test of whether a glob list matches a path, or a folder above it."""
    if len(inclusions(patterns)) == len(patterns):
        return _any_of(tuple(patterns))
    tests = [(_any_of(own[:1]), exclusion_test(own)) for own in per_entry(patterns).values()]
    return lambda path: any(added(path) and not excluded(path) for added, excluded in tests)


def exclusion_test(own: Sequence[str]) -> Callable[[str], bool]:
    """Return a test of whether the `!` entries of one of `per_entry`'s lists exclude a path."""
    return _any_of(tuple(entry[1:] for entry in own[1:]))


@lru_cache(maxsize=1024)
def _any_of(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    if not patterns:
        return lambda _: False
    if "." in patterns:
        return lambda _: True
    expanded = [
        form for each in patterns for plain in (each, glob.escape(each)) for form in (plain, f"{plain}/**")
    ]
    return glob.compile(expanded, flags=FLAGS, limit=0).match


def fixed_part(pattern: str) -> str:
    """Return a glob's leading path without wildcards, which holds all that it can match."""
    parts = pattern.split("/")
    magic = (index for index, part in enumerate(parts) if glob.is_magic(part, flags=FLAGS))
    return "/".join(parts[: next(magic, len(parts))]) or "."
