"""Keeps symbolic links working in a folder that is copied to another place."""

import os
import posixpath
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from dockerlanes.util import tree


def with_link_targets(root: Path, entries: list[tuple[str, bool]]) -> list[tuple[str, bool]]:
    """Add to what `copy` matched the project's files that its relative links lead to."""
    found, pending = dict(entries), [path for path, is_folder in entries if not is_folder]
    while pending:
        target = _relative_target(root, pending.pop())
        if target is None or target in found:
            continue
        # A link on the way to the target is needed too.
        linked_parents = [str(each) for each in PurePosixPath(target).parents if (root / each).is_symlink()]
        if linked_parents and linked_parents[-1] != ".":
            target = linked_parents[-1]
        new = {path: kind for path, kind in tree.unignored(root, [target]) if path not in found}
        found |= new
        pending += [path for path, is_folder in new.items() if not is_folder]
    return list(found.items())


def _relative_target(root: Path, path: str) -> str | None:
    """Return a relative link's target, if that exists in the project and is not a folder above the link."""
    if not os.path.islink(f"{root}/{path}"):  # noqa: PTH114 (a Path for each of 50,000 files is slow)
        return None
    target = lexical_target(root / path, path)
    if target.split("/")[0] in ("", "..") or PurePosixPath(target) in PurePosixPath(path).parents:
        return None
    return target if os.path.lexists(root / target) and not tree.is_internal(target) else None


def home_entries(template: Path, private: Collection[str] = ()) -> list[tuple[str, Path]]:
    """List a state's home, parents first: each place, and the path to copy it from.

    A link is replaced by what it leads to if it would dangle in the copy, or if it stands at, above or in one of the
    `private` places, which must never be written through a link.
    """
    protected = {str(each) for place in private for each in (place, *PurePosixPath(place).parents)}
    return list(_entries(template.resolve(), "", protected, tuple(f"{each}/" for each in private), ()))


def _entries(
    top: Path, prefix: str, protected: set[str], folders: tuple[str, ...], entered: tuple[Path, ...]
) -> Iterator[tuple[str, Path]]:
    for path, _ in tree.walk(top, ".", results=False):
        place, source = prefix + path, top / path
        target = lexical_target(source, path) if source.is_symlink() else None
        is_protected = place in protected or place.startswith(folders)
        if target is None or not (is_protected or target.split("/")[0] == ".."):
            yield place, source
            continue
        real = Path(os.path.realpath(source))
        if real.exists() and not any(each.is_relative_to(real) for each in (*entered, source)):
            yield place, real
            if real.is_dir():
                yield from _entries(real, f"{place}/", protected, folders, (*entered, source))
        elif not is_protected:
            yield place, source


def lexical_target(link: Path, path: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), link.readlink()))
