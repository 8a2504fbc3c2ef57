"""The project's files: globs, what git knows of them, and their hashes."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from wcmatch import glob

from dockerlanes.errors import SetupError
from dockerlanes.git import git, split_paths
from dockerlanes.store.layout import ARTIFACTS

_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Tells whether a path is matched by a glob, or lies in a folder that is."""
    if "." in patterns:
        return lambda _: True
    expanded = [
        form for each in patterns for plain in (each, glob.escape(each)) for form in (plain, f"{plain}/**")
    ]
    return glob.compile(expanded, flags=_FLAGS, limit=0).match


def fixed_part(pattern: str) -> str:
    """The path that holds everything a glob can match."""
    parts = pattern.split("/")
    magic = (index for index, part in enumerate(parts) if glob.is_magic(part, flags=_FLAGS))
    return "/".join(parts[: next(magic, len(parts))]) or "."


def walk(
    root: Path, start: str, skip: Callable[[str], bool] = lambda _: False, *, follow: bool = False
) -> Iterator[tuple[str, bool]]:
    """Each path at or under `start`, parents first, and whether it is a folder.

    With `follow`, a link to a folder is entered, unless an earlier link has led there.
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
        if path != ".":
            yield path, is_folder
        if is_folder:
            prefix = "" if path == "." else f"{path}/"
            with os.scandir(root / path) as entries:
                kept = sorted(
                    (each for each in entries if not skip(prefix + each.name)), key=lambda each: each.name
                )
            pending += [
                (prefix + each.name, leads_to_folder(each.path) if each.is_symlink() else each.is_dir())
                for each in reversed(kept)
            ]


def is_bookkeeping(path: str) -> bool:
    return path in (ARTIFACTS, ".git") or path.endswith("/.git")


def find(
    root: Path, pattern: str, skip: Callable[[str], bool] = is_bookkeeping, *, follow: bool = False
) -> list[tuple[str, bool]]:
    """What a path or glob matches, with all that is inside the folders it matches."""
    if os.path.lexists(root / pattern):
        return list(walk(root, pattern, skip, follow=follow))
    if "**" in pattern:
        matches, start = matcher([pattern]), fixed_part(pattern)
        # A link that the pattern itself names is always entered.
        prefix = "" if start == "." else f"{start}/"
        inside = walk(root / start, ".", lambda path: skip(prefix + path), follow=follow)
        return [(prefix + path, is_folder) for path, is_folder in inside if matches(prefix + path)]
    tops = sorted(glob.glob(pattern, flags=_FLAGS, root_dir=root))
    return [entry for top in tops if not skip(top) for entry in walk(root, top, skip, follow=follow)]


def files(root: Path, patterns: Iterable[str], *, follow: bool = False) -> list[str]:
    found = (entry for pattern in patterns for entry in find(root, pattern, follow=follow))
    return sorted({path for path, is_folder in found if not is_folder})


def unignored(root: Path, patterns: Iterable[str]) -> list[tuple[str, bool]]:
    """Like `find`, less what git ignores, unless a pattern names it. One that matches nothing is an error."""
    found: dict[str, bool] = {}
    for pattern in patterns:
        start = pattern if os.path.lexists(root / pattern) else fixed_part(pattern)
        entries = find(root, pattern, _ignored_under(root, start))
        if start != pattern and "**" not in pattern and not entries:
            # A glob such as `build/*.whl` whose every match is ignored can only mean those.
            entries = find(root, pattern)
        if not entries:
            raise SetupError(f"{pattern} matches nothing in {root}")
        found.update(entries)
    return list(found.items())


def ignored(folder: Path) -> set[str]:
    """What git ignores under a folder. A folder stands for all that is in it."""
    listing = git(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return {path.rstrip("/") for path in split_paths(listing)}


def _ignored_under(root: Path, start: str) -> Callable[[str], bool]:
    folder = root / start
    inside = ignored(folder) if folder.is_dir() else set()
    # Inside an ignored folder git lists the folder itself, or fails. Build tools put `*` in their output's own rules.
    if "." in inside or (".gitignore" in inside and b"*" in (folder / ".gitignore").read_bytes().split()):
        inside = set()
    full = inside if start == "." else {f"{start}/{path}" for path in inside}
    return lambda path: path in full or is_bookkeeping(path)


def hashes(root: Path, paths: Iterable[str]) -> dict[str, str]:
    """For each path a hash of its content and its executable bit. A link counts with the file that it leads to."""
    return {path: _hash(f"{root}/{path}") for path in paths}


def _hash(path: str) -> str:
    try:
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            link = Path(path)
            return combine([str(link.readlink()), _hash(str(link.resolve())) if link.is_file() else ""])
        if not stat.S_ISREG(mode):
            return "special"
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path for each of 50,000 files is slow)
            digest = hashlib.sha256(b"x" if mode & stat.S_IXUSR else b"-")
            while chunk := file.read(1 << 16):
                digest.update(chunk)
            return digest.hexdigest()
    except FileNotFoundError:
        return "missing"


def combine(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()


def digest(by_path: dict[str, str]) -> str:
    return combine(part for item in sorted(by_path.items()) for part in item)
