"""Lists the logs and artifacts in a run's folder as links, which are relative so that the folder can move."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from dockerlanes.util import tree

_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".avif")
# Of each attempt. The link to its folder leads to the rest.
_MOST_FILES = 500
_MOST_IMAGES = 24


@dataclass(frozen=True, slots=True)
class Link:
    text: str
    url: str


@dataclass(frozen=True, slots=True)
class AttemptFiles:
    folder: Link
    files: list[Link]
    images: list[Link]
    total: int


class RunFiles:
    """A downloaded run may hold symbolic links to the user's own files, so none is followed or listed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._logs = {entry.name for entry in _entries(folder) if entry.is_file(follow_symlinks=False)}
        self._lanes = set() if (folder / "lanes").is_symlink() else set(_subfolders(folder / "lanes"))

    def log(self, log_file: str | None) -> Link | None:
        name = Path(log_file or "").name
        return Link(name, _url(name)) if name in self._logs else None

    def attempts(self, lane: str) -> list[AttemptFiles]:
        """List the attempts of a lane that left files, the last one first."""
        names = _subfolders(self._folder / "lanes" / lane) if lane in self._lanes else []
        names.sort(key=lambda name: (len(name), name), reverse=True)
        return [found for name in names if (found := self._attempt(f"lanes/{lane}/{name}")).total]

    def _attempt(self, start: str) -> AttemptFiles:
        top, paths = self._folder / start, []
        with suppress(OSError):
            for path, is_folder in tree.walk(top, "."):
                if not is_folder and not (top / path).is_symlink():
                    paths.append(path)
        # Services' logs come first, and a coverage report's thousand pages last.
        paths.sort(key=lambda path: (path.count("/"), not path.endswith(".log"), path))
        images = [path for path in paths if path.lower().endswith(_IMAGES)]
        return AttemptFiles(
            Link(top.name.replace("-", " "), _url(f"{start}/")),
            [Link(path, _url(f"{start}/{path}")) for path in paths[:_MOST_FILES]],
            [Link(path, _url(f"{start}/{path}")) for path in images[:_MOST_IMAGES]],
            len(paths),
        )


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []


def _subfolders(folder: Path) -> list[str]:
    return [entry.name for entry in _entries(folder) if entry.is_dir(follow_symlinks=False)]


def _url(path: str) -> str:
    return quote(os.fsencode(path))
