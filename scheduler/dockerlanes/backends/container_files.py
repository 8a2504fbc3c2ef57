"""The files that go into a container, and the places and variables that a lane finds there."""

import io
import os
import posixpath
import shlex
import stat
import tarfile
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Self

from dockerlanes.backends import file_lists, pipelines
from dockerlanes.backends.artifacts import Stamp
from dockerlanes.backends.spec import AttemptSpec, Place
from dockerlanes.evidence import measurements
from dockerlanes.inputs.mounts import LANE_FOLDER, WORKSPACE, is_within, workdir
from dockerlanes.registry.lanes import ContainerOptions, Service
from dockerlanes.registry.variables import input_variables, spellings
from dockerlanes.util import globs, tree

TERMINAL_SIZE = (24, 80)
# Archives keep whole seconds, so only an older file can be told from one that the lane rewrites at once.
_LEAST_AGE_SECONDS = 2


def lane_folder(options: ContainerOptions) -> str:
    """Return where our own files go, which is elsewhere if the user mounts something there."""
    taken = any(posixpath.normpath(mount.target) == LANE_FOLDER for mount in options.all_mounts)
    return "/.lane" if taken else LANE_FOLDER


def command_line(
    command: str | Sequence[str], folder: str = LANE_FOLDER, *, own_artifacts: bool = False
) -> list[str]:
    """Run a script in the best shell that the image has.

    With `own_artifacts` the shell makes our folders, and removes that of artifacts if it stays empty. When the lane is
    stopped this shell outlives the others, since the container ends with it and they would lose their grace.
    """
    if not isinstance(command, str):
        return list(command)
    script = f"""{f"mkdir -p -m 777 {folder}/artifacts {folder}/output" if own_artifacts else ""}
exec 2>&1
[ -e {folder}/kept ] && exec sleep 2147483647
# Engines before 23 ignore ConsoleSize.
[ -t 0 ] && stty rows {TERMINAL_SIZE[0]} cols {TERMINAL_SIZE[1]} 2>/dev/null
trap stopping=1 TERM
if (set -o pipefail) 2>/dev/null; then sh -e -o pipefail -c "$0"
elif command -v bash >/dev/null; then bash -eo pipefail -c "$0"
else {pipelines.REFUSE if pipelines.has_pipeline(command) else 'sh -ec "$0"'}
fi
status=$?
while [ "${{stopping-}}" ] && kill -0 -1 2>/dev/null; do sleep 0.1 || break; done
{f"rmdir {folder}/artifacts 2>/dev/null" if own_artifacts else ""}
exit $status"""
    return ["sh", "-c", script, command]


def after_input(command: Sequence[str], folder: str) -> list[str]:
    """Run a command once a line of input has come, with any variables of `Packer.add_variables`."""
    variables = f"{folder}/variables"
    script = f'read -r _ || exit 125; [ ! -e {variables} ] || . {variables}; exec "$@" </dev/null'
    return ["sh", "-c", script, "sh", *command]


def copied_paths(spec: AttemptSpec) -> set[str]:
    """List the places in the lane's container that come from the project or from its home. It blocks."""
    project = {f"{WORKSPACE}/{path}" for path, _ in spec.run.copies.entries(spec.lane, spec.lane.copy_paths)}
    return project | {f"{lane_folder(spec.lane)}/home/{place}" for place, _ in spec.home_entries()}


def brings_files(spec: AttemptSpec) -> bool:
    lane = spec.lane
    return bool(lane.copy_paths or lane.cache or spec.has_home or spec.files or spec.packages or spec.inputs)


def service_brings_files(service: Service) -> bool:
    return bool(service.copy_paths) or service_uses_lane_folder(service)


def service_uses_lane_folder(service: Service) -> bool:
    names = ("LANE_PACKAGE_", "LANE_INPUT_", "LANE_FILES_LIST}")
    return bool(service.needs) or any(_env_uses(service, name) for name in names)


def _env_uses(service: Service, variable: str) -> bool:
    return any(f"${{{variable}" in value for value in service.env.values())


def _package_path(folder: str, name: str) -> str:
    return f"{folder}/packages/{name}"


def _input_path(folder: str, name: str) -> str:
    return f"{folder}/inputs/{name}"


def _place(spec: AttemptSpec, folder: str, slot: int, paths: dict[str, str]) -> Place:
    listing = {"LANE_FILES_LIST": f"{folder}/files"} if spec.files else {}
    return Place(slot, paths | listing, partial(_package_path, folder), partial(_input_path, folder))


def lane_environment(spec: AttemptSpec, slot: int, addresses: Mapping[str, str]) -> dict[str, str]:
    folder = lane_folder(spec.lane)
    paths = {"LANE_ARTIFACTS": f"{folder}/artifacts", "LANE_OUTPUT": f"{folder}/output"}
    paths["LANE_MEASUREMENTS"] = f"{folder}/artifacts/{measurements.FILE_NAME}"
    if spec.has_home:
        paths["HOME"] = f"{folder}/home"
    if spec.lane.cache:
        paths["LANE_CACHE"] = f"{folder}/cache"
    own = spec.environment(_place(spec, folder, slot, paths), addresses)
    return {"CI": spec.run.access.environ.get("CI") or "true"} | own


def service_environment(spec: AttemptSpec, service: Service, slot: int) -> dict[str, str]:
    return spec.service_environment(service, _place(spec, lane_folder(service), slot, {}))


class Packer:
    """Writes a tar archive to unpack at the container's root, with all in it owned by the container's user.

    The engine unpacks through mounts, and deletes whatever stands in an entry's way. So nothing at or under one of
    `mounts` is packed, and nothing but folders above them. Every entry's parents are packed as folders, so that no
    link is followed.
    """

    def __init__(self, file: IO[bytes], owner: tuple[int, int], mounts: Collection[str] = ()) -> None:
        self._tar = tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT)  # noqa: SIM115
        self._owner = owner
        self._mounts = tuple(f"{target}/" for target in mounts)
        self._above_mounts = {str(parent) for target in mounts for parent in PurePosixPath(target).parents}
        self._folders = {"/"}
        self._links: set[str] = set()
        self._project: dict[str, str] = {}
        # The source of each of `copied_paths`.
        self.copied: dict[str, str] = {}
        # The files and links, as a download would show them.
        self.stamps: set[Stamp] = set()
        self._is_artifact: Callable[[str], bool] = lambda _: False

    def add_lane(self, spec: AttemptSpec, sent: Mapping[str, str] | None = None) -> None:
        """With `sent`, the `copied` of an earlier archive, add only what may differ from that one."""
        lane, own = spec.lane, lane_folder(spec.lane)
        folder = workdir(lane)
        if lane.artifacts and folder:
            matches, prefix = globs.matcher(lane.artifacts), f"{folder.rstrip('/')}/"
            self._is_artifact = lambda path: path.startswith(prefix) and matches(path.removeprefix(prefix))
        self.add_folder(f"{own}/artifacts", 0o777)
        self.add_folder(f"{own}/output", 0o777)
        self.add_project(spec, lane, sent)
        if sent is None:
            if folder and is_within(folder, WORKSPACE) and not any(is_within(folder, x) for x in self._links):
                self.add_folder(folder)
            self._add_needs(spec, (*spec.packages, *spec.inputs), own)
        if spec.files:
            self.add_bytes(file_lists.content(spec.files), f"{own}/files", 0o644)
        if lane.cache:
            self.add_folder(f"{own}/cache", 0o777)
        if spec.has_home:
            self.add_folder(f"{own}/home", 0o700)
            for place, source in spec.home_entries():
                self.add_path(str(source), f"{own}/home/{place}")
                self.copied[f"{own}/home/{place}"] = str(source)

    def add_variables(self, variables: Mapping[str, str], folder: str) -> None:
        script = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        self.add_bytes(os.fsencode(script), f"{folder}/variables", 0o644)

    def add_service(self, spec: AttemptSpec, service: Service) -> None:
        """Add what it copies and needs, and those of the lane's packages, inputs and files that its `env` names."""
        own = lane_folder(service)
        self.add_project(spec, service)
        builds = spellings(spec.lane.own_builds, spec.run.registry.families)
        of_lane = {f"LANE_PACKAGE_{word}": name for word, name in builds.items()}
        of_lane |= input_variables(spec.lane, spec.lane.needs)
        if service.needs:
            # It may need only images, and some tars refuse an empty archive.
            self.add_folder(f"{own}/inputs")
        named = [name for variable, name in of_lane.items() if _env_uses(service, f"{variable}}}")]
        self._add_needs(spec, (*service.needs, *named), own)
        if _env_uses(service, "LANE_FILES_LIST}"):
            self.add_bytes(file_lists.content(spec.files), f"{own}/files", 0o644)

    def _add_needs(self, spec: AttemptSpec, names: Iterable[str], folder: str) -> None:
        for name in dict.fromkeys(names):
            if name in spec.lane.needed_lanes:
                for place, output in spec.run.outputs.folders(name).items():
                    self.add_tree(output, _input_path(folder, name) + place)
            elif package := spec.built.packages.get(name):
                self.add_tree(package.folder, _package_path(folder, name))

    def add_project(
        self, spec: AttemptSpec, options: ContainerOptions, sent: Mapping[str, str] | None = None
    ) -> None:
        entries = spec.run.copies.entries(spec.lane, options.copy_paths)
        self._project = {f"{WORKSPACE}/{path}": source for path, source in entries}
        self.copied |= self._project
        root = spec.run.registry.root
        for (target, source), (path, _) in zip(self._project.items(), entries, strict=True):
            # A copy never changes, unlike a file that is read from the checkout.
            if sent and sent.get(target) == source != f"{root}/{path}":
                self._folders.add(target)
            else:
                self.add_path(source, target)

    def add_tree(self, source: Path, target: str) -> None:
        self.add_folder(target)
        for path, _ in tree.walk(source, "."):
            self.add_path(f"{source}/{path}", f"{target}/{path}")

    def add_folder(self, target: str, mode: int = 0o755, modified: float | None = None) -> None:
        if target not in self._folders and not self._is_mounted(target):
            self._folders.add(target)
            self._tar.addfile(self._entry(target, tarfile.DIRTYPE, mode, modified or time.time()))

    def add_bytes(self, content: bytes, target: str, mode: int) -> None:
        if not self._is_mounted(target) and target not in self._above_mounts:
            entry = self._entry(target, tarfile.REGTYPE, mode, time.time())
            entry.size = len(content)
            self._tar.addfile(entry, io.BytesIO(content))

    def add_path(self, source: str, target: str, mode: int | None = None) -> None:
        """Add a file, link or folder with its mode. Sockets and devices are left out."""
        if self._is_mounted(target):
            return
        found = os.lstat(source)
        mode, modified = mode or stat.S_IMODE(found.st_mode), found.st_mtime
        if stat.S_ISDIR(found.st_mode):
            self.add_folder(target, mode, modified)
        elif stat.S_ISLNK(found.st_mode):
            self._add_link(target, os.readlink(source), modified)  # noqa: PTH115 (keeps the text)
        elif stat.S_ISREG(found.st_mode) and target not in self._above_mounts:
            if self._is_artifact(target):
                modified = min(modified, time.time() - _LEAST_AGE_SECONDS)
            entry = self._entry(target, tarfile.REGTYPE, mode, modified)
            entry.size = found.st_size
            self.stamps.add((target, entry.mtime, entry.size, 0))
            with open(source, "rb") as content:  # noqa: PTH123
                self._tar.addfile(entry, content)

    def pack(self, fill: Callable[[Self], None]) -> None:
        """Write the whole archive, with what `fill` adds. It blocks."""
        fill(self)
        self._tar.close()

    def _add_link(self, target: str, text: str, modified: float) -> None:
        if target in self._above_mounts:
            # The engine has made a folder here for the mount. It gets a link to each thing in the linked folder.
            self.add_folder(target)
            linked = posixpath.normpath(posixpath.join(posixpath.dirname(target), text))
            for folder, name in map(posixpath.split, self._project):
                if folder == linked:
                    self._add_link(f"{target}/{name}", posixpath.join("..", text, name), modified)
        elif not self._is_mounted(target) and target not in self._folders:
            link = self._entry(target, tarfile.SYMTYPE, 0o777, modified)
            link.linkname = text
            self._links.add(target)
            self.stamps.add((target, link.mtime, 0, 0))
            self._tar.addfile(link)

    def _is_mounted(self, target: str) -> bool:
        return f"{target}/".startswith(self._mounts)

    def _entry(self, target: str, kind: bytes, mode: int, modified: float) -> tarfile.TarInfo:
        self.add_folder(target.rpartition("/")[0] or "/")
        entry = tarfile.TarInfo(target.lstrip("/"))
        entry.type, entry.mode, entry.mtime = kind, mode, int(modified)
        entry.uid, entry.gid = self._owner
        return entry
