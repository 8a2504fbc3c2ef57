"""Hashes the names, modes and content of files for a key. No time or size stands in for the content."""

import os
import posixpath
import stat
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from dockerlanes.inputs.dockerfile_sources import reach_of
from dockerlanes.inputs.dockerignore import NAME, DockerIgnore, read_rules
from dockerlanes.inputs.unversioned import CACHES
from dockerlanes.util import globs, hashing, tree
from dockerlanes.util.errors import SetupError
from dockerlanes.util.git import git
from dockerlanes.util.writes import is_since

# The `output_digest` of an empty folder.
NO_OUTPUT = hashing.digest({})[:32]


class Contents:
    def __init__(self, root: Path, ours: Sequence[Path], unchanged_since: float | None = None) -> None:
        """`ours` are the folders of our results. A file that was written after `unchanged_since` is an error."""
        self._root = root
        self._ours = ours
        self._since = unchanged_since
        self._hashes: dict[tuple[str, bool], str] = {}

    def file(self, path: str, *, follow: bool = True) -> str:
        """Hash a file, a folder's own mode, or a link: with `follow`, together with the file that it leads to."""
        if (path, follow) not in self._hashes:
            found = os.lstat(path)
            if stat.S_ISLNK(found.st_mode):
                target = self.file(os.path.realpath(path)) if follow and os.path.exists(path) else ""  # noqa: PTH110
                content = f"link {os.readlink(path)} {target}"  # noqa: PTH115 (Path would tidy it)
            else:
                content = f"{found.st_mode:o} {hashing.hash_file(path)}"
                # An edit that has been undone since may be what was tested.
                if self._since and stat.S_ISREG(found.st_mode) and is_since(found.st_mtime, self._since):
                    raise SetupError(f"{path} was written during the run")
            self._hashes[path, follow] = content
        return self._hashes[path, follow]

    def matching(self, patterns: Iterable[str]) -> dict[str, str]:
        """Hash all that a glob list matches in the checkout, also what git ignores, but no tool's cache."""
        found: dict[str, str] = {}
        for pattern, own in globs.per_entry(patterns).items():
            entries = tree.find_except(self._root, own, _is_left_out, follow=True)
            # A misspelt pattern would hide every later change.
            if not entries and not os.path.lexists(self._root / pattern):
                raise SetupError(f"{pattern} matches nothing")
            found |= {path: self.file(f"{self._root}/{path}") for path, _ in entries}
        return self.without_ours(self._root, found)

    def context(self, folder: Path, dockerfile: Path, sources: Sequence[str] = (".",)) -> str:
        """Hash all that Docker may read of a build context, from which the build takes only `sources`."""
        own = dockerfile.with_name(dockerfile.name + NAME)
        rules = [read_rules(folder / NAME), *([read_rules(own)] if own.exists() else [])]
        # Only BuildKit reads the Dockerfile's own rules, and then not the others.
        ignores = [DockerIgnore(each) for each in rules]
        is_reached = reach_of(sources)

        def is_ignored(path: str) -> bool:
            return not is_reached(path) or (all(rules) and all(each.excludes(path) for each in ignores))

        def skip(path: str) -> bool:
            return tree.is_internal(path) or is_ignored(path)

        found = self.without_ours(folder, self.folder(folder, skip))
        # A link may lead anywhere in the context.
        if "." not in sources and any(content.startswith("link ") for content in found.values()):
            return self.context(folder, dockerfile)
        # Git's own files differ between clones, so the commit and its tag stand for them.
        has_git = os.path.lexists(folder / ".git") and not is_ignored(".git")
        commit = has_git and git(folder, "rev-parse", "--verify", "--quiet", "HEAD")
        tags = commit and git(folder, "describe", "--always", "--tags", "--abbrev=40")
        return hashing.combine([hashing.digest(found), *rules, repr(commit), repr(tags)])

    def folder(self, folder: Path, skip: Callable[[str], bool] = lambda _: False) -> dict[str, str]:
        entries = tree.walk(folder, ".", skip, results=False)
        return {path: self.file(f"{folder}/{path}", follow=False) for path, _ in entries}

    def without_ours(self, top: Path, found: dict[str, str]) -> dict[str, str]:
        """Drop the folders that hold our results, which a fresh checkout does not have yet."""
        for path in (os.path.relpath(each, top) for each in self._ours):
            while path and not path.startswith(".."):
                found.pop(path, None)
                path = posixpath.dirname(path)
        return found


def _is_left_out(path: str) -> bool:
    return tree.is_internal(path) or posixpath.basename(path) in CACHES


def output_digest(folder: Path) -> str:
    contents = Contents(folder, ())
    return hashing.digest(
        {path: contents.file(f"{folder}/{path}", follow=False) for path, _ in tree.walk(folder, ".")}
    )[:32]
