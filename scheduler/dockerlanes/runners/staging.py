"""The files that go into a container, and the places and variables that a lane finds there."""

import os
import posixpath
import stat
import tarfile
import time
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from dockerlanes import tree
from dockerlanes.errors import SetupError
from dockerlanes.registry.lanes import ContainerOptions
from dockerlanes.runners.attempt import Attempt

WORKSPACE = "/workspace"
LANE_FOLDER = "/lane"
ARTIFACTS = f"{LANE_FOLDER}/artifacts"
HOME = f"{LANE_FOLDER}/home"
CACHE = f"{LANE_FOLDER}/cache"
KEPT_MARK = f"{LANE_FOLDER}/kept"
TERMINAL_SIZE = (24, 80)

# Runs the lane's script, which is $0, in the best shell that the image has. When the lane is stopped this shell
# outlives the others, since the container ends with it and they would lose their grace.
_SHELL = f"""exec 2>&1
[ -e {KEPT_MARK} ] && exec sleep 2147483647
# Engines before 23 ignore ConsoleSize.
[ -t 0 ] && stty rows {TERMINAL_SIZE[0]} cols {TERMINAL_SIZE[1]} 2>/dev/null
trap stopping=1 TERM
if (set -o pipefail) 2>/dev/null; then sh -e -o pipefail -c "$0"
elif command -v bash >/dev/null; then bash -eo pipefail -c "$0"
else sh -ec "$0"
fi
status=$?
while [ "${{stopping-}}" ] && kill -0 -1 2>/dev/null; do sleep 0.1 || break; done"""


def command_line(command: str | Sequence[str], *, own_artifacts: bool = False) -> list[str]:
    """With `own_artifacts` the shell makes that folder, and removes it again if it stays empty."""
    if not isinstance(command, str):
        return list(command)
    before, after = (
        (f"mkdir -p -m 777 {ARTIFACTS}", f"rmdir {ARTIFACTS} 2>/dev/null") if own_artifacts else ("", "")
    )
    return ["sh", "-c", f"{before}\n{_SHELL}\n{after}\nexit $status", command]


def brings_files(attempt: Attempt) -> bool:
    lane = attempt.lane
    packages = any(name in attempt.run.packages for name in lane.needs)
    return bool(lane.copy_paths or lane.cache or attempt.has_home or packages)


def workdir(options: ContainerOptions) -> str | None:
    """None leaves it to the image."""
    if options.workdir:
        return posixpath.normpath(posixpath.join(WORKSPACE, options.workdir))
    return WORKSPACE if options.copy_paths else None


def package_path(name: str) -> str:
    return f"{LANE_FOLDER}/packages/{name}"


def lane_environment(attempt: Attempt) -> dict[str, str]:
    local = {"LANE_ARTIFACTS": ARTIFACTS}
    if attempt.has_home:
        local["HOME"] = HOME
    if attempt.lane.cache:
        local["LANE_CACHE"] = CACHE
    return {"CI": attempt.run.access.environ.get("CI") or "true"} | attempt.environment(local, package_path)


class Packer:
    """Writes a tar archive to unpack at the container's root, with all in it owned by the container's user."""

    def __init__(self, file: IO[bytes], owner: tuple[int, int]) -> None:
        self._tar = tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT)  # noqa: SIM115
        self._owner = owner
        self._folders = {"/"}

    def add_lane(self, attempt: Attempt) -> None:
        lane, run = attempt.lane, attempt.run
        self.add_folder(ARTIFACTS, 0o777)
        self.add_project(run.registry.root, lane.copy_paths)
        if (folder := workdir(lane)) and PurePosixPath(folder).is_relative_to(WORKSPACE):
            self.add_folder(folder)
        for name in run.registry.uses(lane):
            if name in run.packages:
                self.add_tree(run.packages[name], package_path(name))
        if lane.cache:
            self.add_folder(CACHE, 0o777)
        if attempt.has_home:
            self.add_folder(HOME, 0o700)
        if attempt.home_template:
            self.add_tree(attempt.home_template, HOME)
        for place, source in attempt.home_files.items():
            self.add_path(str(source.resolve()), f"{HOME}/{place}")

    def add_project(self, root: Path, patterns: Sequence[str]) -> None:
        try:
            entries = tree.unignored(root, patterns)
        except SetupError as error:
            raise SetupError(f"copy: {error}") from None
        for path, _ in entries:
            self.add_path(f"{root}/{path}", f"{WORKSPACE}/{path}")

    def add_tree(self, source: Path, target: str) -> None:
        self.add_folder(target)
        for path, _ in tree.walk(source, "."):
            self.add_path(f"{source}/{path}", f"{target}/{path}")

    def add_folder(self, target: str, mode: int = 0o755, modified: float | None = None) -> None:
        if target not in self._folders:
            self._folders.add(target)
            self._tar.addfile(self._entry(target, tarfile.DIRTYPE, mode, modified or time.time()))

    def add_path(self, source: str, target: str, mode: int | None = None) -> None:
        """Modes and links are kept. Sockets and devices are left out."""
        found = os.lstat(source)
        mode = mode or stat.S_IMODE(found.st_mode)
        if stat.S_ISDIR(found.st_mode):
            self.add_folder(target, mode, found.st_mtime)
        elif stat.S_ISLNK(found.st_mode):
            link = self._entry(target, tarfile.SYMTYPE, mode, found.st_mtime)
            link.linkname = os.readlink(source)  # noqa: PTH115 (a Path would tidy the link's text)
            self._tar.addfile(link)
        elif stat.S_ISREG(found.st_mode):
            entry = self._entry(target, tarfile.REGTYPE, mode, found.st_mtime)
            entry.size = found.st_size
            with open(source, "rb") as content:  # noqa: PTH123
                self._tar.addfile(entry, content)

    def close(self) -> None:
        self._tar.close()

    def _entry(self, target: str, kind: bytes, mode: int, modified: float) -> tarfile.TarInfo:
        self.add_folder(target.rpartition("/")[0] or "/")
        entry = tarfile.TarInfo(target.lstrip("/"))
        entry.type, entry.mode, entry.mtime = kind, mode, int(modified)
        entry.uid, entry.gid = self._owner
        return entry
