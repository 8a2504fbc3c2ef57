"""The project's files: globs, what git knows of them, and their hashes."""

import hashlib
import os
import stat
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from wcmatch import glob

from dockerlanes.errors import SetupError
from dockerlanes.store.layout import ARTIFACTS

_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE


def git(root: Path, *arguments: str, stdin: bytes = b"") -> bytes | None:
    """What git printed, or None where it failed, as it does outside a checkout or where it is missing."""
    try:
        command = ["git", "--no-optional-locks", *arguments]
        done = subprocess.run(command, cwd=root, input=stdin, capture_output=True, check=False)
    except FileNotFoundError:
        return None
    return done.stdout if done.returncode == 0 else None


def split_paths(listing: bytes | None) -> list[str]:
    """The paths in git's `-z` output."""
    return [os.fsdecode(path) for path in (listing or b"").split(b"\0") if path]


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
    root: Path, start: str, skip: Callable[[str], bool] = lambda _: False, *, follow_start: bool = False
) -> Iterator[tuple[str, bool]]:
    """Each path at or under `start`, parents first, and whether it is a folder. Links are not followed."""
    top = root / start
    if not os.path.lexists(top):
        return
    pending = [(start, top.is_dir() and (follow_start or start == "." or not top.is_symlink()))]
    while pending:
        path, is_folder = pending.pop()
        if path != ".":
            yield path, is_folder
        if is_folder:
            prefix = "" if path == "." else f"{path}/"
            with os.scandir(root / path) as entries:
                inside = [(prefix + entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]
            pending += sorted((each for each in inside if not skip(each[0])), reverse=True)


def is_bookkeeping(path: str) -> bool:
    return path in (ARTIFACTS, ".git") or path.endswith("/.git")


def find(root: Path, pattern: str, skip: Callable[[str], bool] = is_bookkeeping) -> list[tuple[str, bool]]:
    """What a path or glob matches, with all that is inside the folders it matches."""
    if os.path.lexists(root / pattern):
        return list(walk(root, pattern, skip))
    if "**" in pattern:
        matches, start = matcher([pattern]), fixed_part(pattern)
        return [entry for entry in walk(root, start, skip, follow_start=True) if matches(entry[0])]
    tops = sorted(glob.glob(pattern, flags=_FLAGS, root_dir=root))
    return [entry for top in tops if not skip(top) for entry in walk(root, top, skip)]


def files(root: Path, patterns: Iterable[str]) -> list[str]:
    return sorted({path for pattern in patterns for path, is_folder in find(root, pattern) if not is_folder})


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


def _ignored_under(root: Path, start: str) -> Callable[[str], bool]:
    folder = root / start
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    # Inside an ignored folder git lists the folder itself, or fails: then nothing in it is left out.
    ignored = {path.rstrip("/") for path in split_paths(git(folder, *listing))} if folder.is_dir() else set()
    if "." in ignored or _ignores_itself(ignored):
        ignored = set()
    full = ignored if start == "." else {f"{start}/{path}" for path in ignored}
    return lambda path: path in full or is_bookkeeping(path)


def _ignores_itself(ignored: set[str]) -> bool:
    """As the folders do that build tools make, with `*` in a .gitignore of their own."""
    return ".gitignore" in ignored


def hashes(root: Path, paths: Iterable[str]) -> dict[str, str]:
    """For each path a hash of its content and its executable bit. A link counts with what it points to."""
    return {path: _hash(f"{root}/{path}", ()) for path in paths}


def _hash(path: str, followed: tuple[str, ...]) -> str:
    try:
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            target = os.path.realpath(path)
            inside = (
                [] if target in followed else [each for each, folder in walk(Path(target), ".") if not folder]
            )
            parts = [_hash(os.path.normpath(f"{target}/{each}"), (*followed, target)) for each in inside]
            if Path(target).is_file():
                parts = [_hash(target, followed)]
            return combine([str(Path(path).readlink()), *inside, *parts])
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
