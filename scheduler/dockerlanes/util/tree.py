"""Lists the files under a folder: all of them, those that globs match, or those that git does not ignore."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from wcmatch import glob

from dockerlanes.util.errors import SetupError
from dockerlanes.util.git import git, split_paths
from dockerlanes.util.globs import FLAGS, exclusion_test, fixed_part, matcher, per_entry
from dockerlanes.util.store_names import DEFAULT_STORE, RESULTS_MARKER


def walk(
    root: Path,
    start: str,
    skip: Callable[[str], bool] = lambda _: False,
    *,
    follow: bool = False,
    results: bool = True,
) -> Iterator[tuple[str, bool]]:
    """Yield each path at or under `start`, parents first, and whether it is a folder.

    With `follow`, a link to a folder is entered, unless an earlier link has led there.
    Without `results`, the stores and run folders below `start` are left out.
    """
    entered: set[str] = set()

    def leads_to_folder(link: str) -> bool:
        if not follow or not os.path.isdir(link) or (real := os.path.realpath(link)) in entered:  # noqa: PTH112
            return False
        entered.add(real)
        return True

    top = root / start
    if not os.path.lexists(top):
        return
    pending = [(start, leads_to_folder(str(top)) if start != "." and top.is_symlink() else top.is_dir())]
    while pending:
        path, is_folder = pending.pop()
        if is_folder and not results and path != start and holds_results(f"{root}/{path}"):
            continue
        if path != ".":
            yield path, is_folder
        if is_folder:
            prefix = "" if path == "." else f"{path}/"
            with os.scandir(root / path) as entries:
                kept = [each for each in entries if not skip(prefix + each.name)]
            pending += [
                (prefix + each.name, leads_to_folder(each.path) if each.is_symlink() else each.is_dir())
                for each in sorted(kept, key=lambda each: each.name, reverse=True)
            ]


def holds_results(folder: str | Path) -> bool:
    """Tell whether a folder is a store, or the folder of a run that is kept elsewhere."""
    return os.path.lexists(f"{folder}/{RESULTS_MARKER}")


def is_internal(path: str) -> bool:
    """Tell whether a path is git's own folder or the default store."""
    return path in (DEFAULT_STORE, ".git") or path.endswith("/.git")


def find(
    root: Path, pattern: str, skip: Callable[[str], bool] = is_internal, *, follow: bool = False
) -> list[tuple[str, bool]]:
    """List what a path or glob matches, with all that is inside the folders it matches."""
    if os.path.lexists(root / pattern):
        return list(walk(root, pattern, skip, follow=follow, results=False))
    if "**" in pattern:
        matches, start = matcher([pattern]), fixed_part(pattern)
        # A link that the pattern itself names is always entered.
        prefix = "" if start == "." else f"{start}/"
        inside = walk(root / start, ".", lambda path: skip(prefix + path), follow=follow, results=False)
        return [(prefix + path, is_folder) for path, is_folder in inside if matches(prefix + path)]
    start = fixed_part(pattern)

    @cache
    def in_results(path: str) -> bool:
        if path in (start, ""):
            return False
        return is_internal(path) or holds_results(root / path) or in_results(path.rpartition("/")[0])

    tops = sorted(glob.glob(pattern, flags=FLAGS, root_dir=root))
    kept = (top for top in tops if not skip(top) and not in_results(top))
    return [entry for top in kept for entry in walk(root, top, skip, follow=follow, results=False)]


def find_except(
    root: Path, own: Sequence[str], skip: Callable[[str], bool] = is_internal, *, follow: bool = False
) -> list[tuple[str, bool]]:
    """Run `find` for one of `per_entry`'s lists, without entering an excluded folder."""
    if len(own) == 1:
        return find(root, own[0], skip, follow=follow)
    excluded = exclusion_test(own)
    found = find(root, own[0], lambda path: skip(path) or excluded(path), follow=follow)
    return [entry for entry in found if not excluded(entry[0])]


def files(root: Path, patterns: Iterable[str], *, follow: bool = False) -> list[str]:
    """List the files that a glob list matches, sorted."""
    found = (entry for own in per_entry(patterns).values() for entry in find_except(root, own, follow=follow))
    return sorted({path for path, is_folder in found if not is_folder})


def unignored(root: Path, patterns: Iterable[str]) -> list[tuple[str, bool]]:
    """List what a glob list matches, less what git ignores unless a pattern names it. No match is an error."""
    found: dict[str, bool] = {}
    for pattern, own in per_entry(patterns).items():
        start = pattern if os.path.lexists(root / pattern) else fixed_part(pattern)
        skip = _ignored_under(root, start)
        entries = find_except(root, own, skip)
        # With no entry, a match may still exist that `!` left out.
        if not entries and not find(root, pattern, skip):
            # A glob such as `build/*.whl` whose every match is ignored can only mean those.
            if "**" in pattern or not find(root, pattern):
                raise SetupError(f"{pattern} matches nothing in {root}")
            entries = find_except(root, own)
        found.update(entries)
    return list(found.items())


def ignored(folder: Path) -> set[str]:
    """Return the paths that git ignores under a folder. A folder stands for all that is in it."""
    listing = git(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return {path.rstrip("/") for path in split_paths(listing)}


def _ignored_under(root: Path, start: str) -> Callable[[str], bool]:
    folder = root / start
    inside = ignored(folder) if folder.is_dir() else set()
    # Inside an ignored folder git lists the folder itself, or fails. Build tools put `*` in their output's own rules.
    if "." in inside or (".gitignore" in inside and b"*" in (folder / ".gitignore").read_bytes().split()):
        inside = set()
    full = inside if start == "." else {f"{start}/{path}" for path in inside}
    return lambda path: path in full or is_internal(path)
