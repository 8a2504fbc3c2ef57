"""What git knows of the project's past: the merge base, the files changed since, and the registry then."""

import os
import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from itertools import takewhile
from pathlib import Path, PurePosixPath

from dockerlanes.registry.files import Location, locate
from dockerlanes.registry.loading import load
from dockerlanes.registry.models import Registry
from dockerlanes.util import globs
from dockerlanes.util.errors import InputError
from dockerlanes.util.git import git, split_paths
from dockerlanes.util.store_names import DEFAULT_STORE


class Changes:
    """The changed files. Paths are relative to the project's root, and those outside it start with `..`."""

    def __init__(self, root: Path, paths: Iterable[str], edited: set[str]) -> None:
        self._root = root
        self._paths = set(paths)
        self._sorted = sorted(self._paths)
        self._found: dict[str, list[str]] = {}
        # Files that were there before and still are.
        self.edited = edited

    def matching(self, pattern: str) -> list[str]:
        if pattern not in self._found:
            fixed = globs.fixed_part(pattern)
            # Through a link, git names the file by where it really is.
            real = os.path.relpath((self._root / fixed).resolve(), self._root)
            rest = pattern.removeprefix(fixed) if fixed != "." else f"/{pattern}"
            forms = dict.fromkeys([os.path.normpath(real + rest), pattern])
            self._found[pattern] = [path for form in forms for path in self._search(form)]
        return self._found[pattern]

    def through_links(self, links: Iterable[str]) -> "Changes":
        """Add each other name that a link gives a changed file."""
        aliases = set()
        for link in links:
            real = os.path.relpath(os.path.realpath(self._root / link), self._root)
            inside = (path for path in self._search(real) if path.startswith(real))
            aliases |= {link + path.removeprefix(real) for path in inside}
        return Changes(self._root, self._paths | aliases, self.edited | aliases)

    def _search(self, pattern: str) -> list[str]:
        fixed = globs.fixed_part(pattern)
        # Of a submodule git names only the folder.
        above = [str(each) for each in (fixed, *PurePosixPath(fixed).parents) if str(each) in self._paths]
        if set(fixed.split("/")) == {".."}:
            return self._sorted
        if fixed == ".":
            below = [path for path in self._sorted if not path.startswith("../")]
        else:
            onward = range(bisect_left(self._sorted, f"{fixed}/"), len(self._sorted))
            paths = map(self._sorted.__getitem__, onward)
            below = list(takewhile(lambda path: path.startswith(f"{fixed}/"), paths))
        if below and fixed != pattern:
            matches = globs.matcher([pattern])
            below = [path for path in below if matches(path) or (self._root / path).is_dir()]
        return above + below


def merge_base(root: Path, ref: str) -> str:
    if git(root, "rev-parse", "--verify", "--quiet", "HEAD") is None:
        raise InputError(f"--changed needs git and a commit, and finds none in {root}")
    commit = git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    if commit is None:
        advice = "it takes a branch or a commit, such as main" if ref[:1] in "-" else "in CI, fetch it first"
        raise InputError(f"--changed: git does not know {ref!r}; {advice}")
    base = git(root, "merge-base", commit.decode().strip(), "HEAD")
    if base is None:
        raise InputError(f"--changed: {ref} and HEAD share no commit; in a shallow clone, fetch more history")
    return base.decode().strip()


def repository_top(root: Path) -> Path:
    return Path(os.fsdecode(_git(root, "rev-parse", "--show-toplevel").removesuffix(b"\n")))


def changes_since(root: Path, base: str) -> Changes:
    """Find the committed, staged, unstaged and new files."""
    top = repository_top(root)
    diff = ("diff", "-z", "--name-status", "--no-renames", "--ignore-submodules=none", base, "--")
    words = split_paths(_git(top, *diff))
    new = split_paths(_git(top, "ls-files", "-z", "--others", "--exclude-standard"))
    statuses = {
        os.path.relpath(top / path, root): status
        for path, status in [*zip(words[1::2], words[::2], strict=True), *((path, "A") for path in new)]
    }
    paths = (path for path in statuses if not path.startswith(f"{DEFAULT_STORE}/"))
    return Changes(root, paths, {path for path, status in statuses.items() if status == "M"})


def registry_at(
    commit: str, registry: Registry, location: Location, matrix: Mapping[str, list[str]]
) -> Registry | None:
    """Load the registry of a commit. Return None if it had none that is valid today."""
    root, first = location.root, location.files[0].relative_to(location.root)
    place = first.parent if first.parent.name else first
    listing = git(root, "ls-tree", "-z", "--name-only", commit, f"{place}/" if place != first else str(place))
    paths = [path for path in split_paths(listing) if place == first or path.lower().endswith(".toml")]
    texts = {root / path: git(root, "cat-file", "blob", f"{commit}:./{path}") for path in paths}
    if texts == {file: file.read_bytes() for file in location.files}:
        return registry
    with tempfile.TemporaryDirectory(prefix="dockerlanes-") as folder:
        Path(folder, first.parent).mkdir(parents=True, exist_ok=True)
        for file, text in texts.items():
            Path(folder, file.relative_to(root)).write_bytes(text or b"")
        try:
            return load(locate(Path(folder, place)), matrix, optional_keys=matrix)
        except InputError:
            return None


def _git(folder: Path, *arguments: str) -> bytes:
    """Run git, and raise if it fails: a failure must not read as an empty list of changes."""
    if (output := git(folder, *arguments)) is None:
        raise InputError(f"--changed: `git {arguments[0]}` failed in {folder}")
    return output
