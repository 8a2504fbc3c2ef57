"""Finds lanes that could pass on each other's reports, since their artifacts lie in a folder that they share."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dockerlanes.inputs.mounts import LANE_FOLDER, mount_around, mount_source, workdir
from dockerlanes.registry.lanes import Lane, Mount


class _Use(NamedTuple):
    """A lane's use of every path that begins with `start`: a real path of the host, or `volume NAME/…`."""

    start: str
    lane: Lane
    writes: bool


def shared_reports(root: Path, lanes: Sequence[Lane]) -> dict[str, tuple[str, ...]]:
    """Map each lane that must not run beside certain others to the places that they share."""
    if not any(lane.junit for lane in lanes):
        return {}
    places = _Places(root)
    uses = [use for lane in lanes for use in places.collected(lane)]
    uses += places.report_mounts(lanes, {use.start for use in uses if use.lane.junit})
    overlapping: dict[str, list[_Use]] = {}
    widest = None
    for use in sorted(uses, key=lambda use: use.start):
        widest = widest if widest is not None and use.start.startswith(widest) else use.start
        overlapping.setdefault(widest, []).append(use)
    wants: dict[str, tuple[str, ...]] = {}
    for start, members in overlapping.items():
        if any(use.lane.junit for use in members) and any(use.writes for use in members):
            shown = start.removeprefix(places.root).rstrip("/") or "."
            for name in dict.fromkeys(use.lane.name for use in members):
                wants[name] = (*wants.get(name, ()), f"files {shown}")
    return {lane.name: wants[lane.name] for lane in lanes if lane.name in wants}


def _start(glob: str) -> str:
    """Return the text that begins every path that a glob matches."""
    return re.split(r"[*?\[{]", f"{posixpath.normpath(glob).rstrip('/')}/", maxsplit=1)[0]


def _folder(path: str) -> str:
    return f"{posixpath.normpath(path).rstrip('/')}/"


class _Places:
    def __init__(self, root: Path) -> None:
        self._real = cache(os.path.realpath)
        self.root = _folder(self._real(root))

    def collected(self, lane: Lane) -> Iterator[_Use]:
        """List the shared places that a lane's artifacts are taken from."""
        patterns = [pattern for pattern in lane.artifacts if not pattern.startswith("!")]
        if not lane.image:
            base = _folder(posixpath.join(self.root, lane.workdir or "."))
            for pattern in patterns:
                yield _Use(self._resolved(base + _start(pattern).removeprefix("./")), lane, True)
            return
        mounts = {_folder(mount.target): self._use(lane, mount) for mount in lane.all_mounts}
        starts = [f"{LANE_FOLDER}/artifacts/"]
        if folder := workdir(lane):
            starts += [_folder(folder) + _start(pattern).removeprefix("./") for pattern in patterns]
        elif patterns:
            # The image's own workdir is not known before it is built, so it may be in any mount.
            yield from (use for target, use in mounts.items() if _may_hold(use.start, target, patterns))
        if lane.cache:
            mounts[f"{LANE_FOLDER}/cache/"] = _Use(f"cache {lane.cache}/", lane, True)
        for start in starts:
            if above := mount_around(posixpath.dirname(start), mounts):
                yield mounts[above]._replace(start=self._resolved(mounts[above].start + start[len(above) :]))
            yield from (use for target, use in mounts.items() if target.startswith(start))

    def report_mounts(self, lanes: Sequence[Lane], judged: set[str]) -> Iterator[_Use]:
        """List the writable mounts, services' too, of the folder of a report that a lane is judged on.

        A mount of the whole project says no more about what is written there than a host lane does.
        """
        folders = {_folder(posixpath.dirname(start.rstrip("/"))) for start in judged}
        starts = tuple(start for start in judged if not self.root.startswith(start))
        for lane in lanes:
            mounts = (mount for each in (lane, *lane.services.values()) for mount in each.all_mounts)
            for use in (self._use(lane, mount) for mount in mounts if not mount.read_only):
                for_reports = use.start in folders or use.start.startswith(starts)
                if for_reports and not self.root.startswith(use.start) and not os.path.isfile(use.start[:-1]):  # noqa: PTH113
                    yield use

    def _use(self, lane: Lane, mount: Mount) -> _Use:
        return _Use(_folder(mount_source(self.root, mount, self._real)), lane, not mount.read_only)

    def _resolved(self, start: str) -> str:
        """Follow the links in a start, which may end in the first letters of a name."""
        folder, _, letters = start.rpartition("/")
        return _folder(self._real(folder or "/")) + letters if start.startswith("/") else start


def _may_hold(source: str, target: str, patterns: Sequence[str]) -> bool:
    """Tell whether a mount may hold an artifact. A mounted socket, or a file of another name, cannot."""
    path = Path(source)
    if not path.is_absolute() or os.path.isdir(path) or not os.path.exists(path):  # noqa: PTH110, PTH112 (may be unreadable)
        return not source.endswith(".sock/")
    name = Path(target).name
    return path.is_file() and any(fnmatchcase(name, Path(each).name) or "{" in each for each in patterns)
