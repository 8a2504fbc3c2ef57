"""Reads which files of its context a Dockerfile uses. In doubt, that is all of them."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from dockerlanes.inputs.dockerfile import instructions
from dockerlanes.inputs.dockerignore import may_overlap, parts_of

_ALL = (".",)
_READS_ANYTHING = re.compile(
    r"(?im)^#\s*escape\b|^#\s*syntax\s*=(?!\s*(?:docker\.io/)?docker/dockerfile\b)|^\s*ONBUILD\s|--mount=(?!\S*\btype=(?:cache|secret|ssh|tmpfs))"
)


def context_sources(dockerfile: Path) -> tuple[str, ...]:
    """List the paths and globs that COPY and ADD take from the context."""
    text = instructions(dockerfile)
    if not text or _READS_ANYTHING.search(text):
        return _ALL
    sources: list[str] = []
    for flags, rest in re.findall(r"(?im)^\s*(?:COPY|ADD)\s+((?:--\S+\s+)*)(.+)$", text):
        if "--from=" in flags:
            continue
        try:
            words = list(map(str, json.loads(rest))) if rest.startswith("[") else rest.split()
        except ValueError:
            return _ALL
        if any(re.search(r"""[$"'\\{]|\[[!^]|\.\.""", word) for word in words[:-1]):
            return _ALL
        sources += [word.lstrip("/") or "." for word in words[:-1]]
    return tuple(sources)


def reach_of(sources: Iterable[str]) -> Callable[[str], bool]:
    """Return a test for the paths of a context that these sources may take, and for the folders above those."""
    # The file system may ignore case.
    patterns = [parts_of(source.lower()) for source in sources]
    return lambda path: any(may_overlap(path.lower().split("/"), each) for each in patterns)
