"""Tells which project paths an image's build may read from its context."""

import os
from collections.abc import Iterable
from pathlib import Path

from dockerlanes.inputs import dockerignore
from dockerlanes.inputs.dockerfile_sources import context_sources, reach_of
from dockerlanes.inputs.lane_files import PathList, dockerfile_path
from dockerlanes.registry.models import Image


class BuildContext:
    def __init__(
        self, root: Path, image: Image, *, inherits_onbuild: bool, links: Iterable[str] = ()
    ) -> None:
        """`links` are the project's symbolic links. One that is copied may lead anywhere in the context."""
        self._root, self._folder = root, image.context or "."
        dockerfile = dockerfile_path(root, image)
        shared, own = f"{self._folder}/{dockerignore.NAME}", dockerfile + dockerignore.NAME
        self.rule_files = PathList("dockerfile", (shared, own))
        # Only BuildKit reads the Dockerfile's own rules, and then not the others.
        rules = "" if (root / own).exists() else dockerignore.read_rules(root / shared)
        self._ignore = dockerignore.DockerIgnore(rules)
        sources = (".",) if inherits_onbuild else context_sources(root / dockerfile)
        if any(map(reach_of(sources), map(self._inside, links))):
            sources = (".",)
        self._is_reached = reach_of(sources)
        self.sources = PathList("context", tuple(f"{self._folder}/{each}" for each in sources))

    def leaves_out(self, path: str) -> bool:
        """Tell whether the build surely does not read this path of the context, or anything in it."""
        inside = self._inside(path)
        # Such a path is the whole context, or names it through a link.
        if inside.partition("/")[0] in (".", ".."):
            return False
        return not self._is_reached(inside) or self._ignore.excludes(inside)

    def _inside(self, path: str) -> str:
        return os.path.relpath(self._root / path, self._root / self._folder)
