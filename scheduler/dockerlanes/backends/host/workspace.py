"""The folders that an attempt's host commands share: `prepare`, a host lane's `run`, and `cleanup`."""

import os
import posixpath
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio

from dockerlanes.backends import file_lists
from dockerlanes.backends.artifacts import HostWatch, Source
from dockerlanes.backends.protocol import AttemptControl
from dockerlanes.backends.spec import AttemptSpec, Place, folder_secrets, login_secrets
from dockerlanes.evidence import measurements
from dockerlanes.inputs.mounts import WORKSPACE, mount_around, workdir
from dockerlanes.registry.lanes import Lane
from dockerlanes.store.layout import remove_tree
from dockerlanes.util.errors import SetupError


class HostWorkspace:
    def __init__(self, spec: AttemptSpec, control: AttemptControl) -> None:
        self._spec = spec
        self._control = control
        self._artifacts: Path | None = None
        self._output: Path | None = None
        self._private: Path | None = None
        # They name the files of its stack. Without them `docker compose` in `cleanup` would act on compose.yaml.
        self.compose_variables: dict[str, str] = {}
        self._paths: dict[str, str] = {}
        self._watches: list[HostWatch] = []

    def private_folder(self) -> Path:
        if not self._private:
            self._private = self._spec.run.run_lock.private_folder() / str(self._spec.serial)
            self._private.mkdir()
        return self._private

    async def open(self) -> None:
        """Make the attempt's folders. Call it before each step, since the last may have run `git clean`."""
        spec, lane = self._spec, self._spec.lane
        opened, self._artifacts = self._artifacts, spec.inbox("artifacts")
        if not os.path.lexists(self._artifacts):
            spec.run.run_lock.restore()
            self._artifacts.mkdir()
        if opened:
            return
        self._paths["LANE_ARTIFACTS"] = str(self._artifacts)
        self._paths["LANE_MEASUREMENTS"] = f"{self._artifacts}/{measurements.FILE_NAME}"
        self._output = spec.run.outputs.draft(spec.serial)
        self._paths["LANE_OUTPUT"] = str(self._output)
        if spec.packages or spec.inputs or spec.files or spec.has_home:
            # On the loop, since the run's private folder is made by the first lane that asks.
            self.private_folder()
        if self._private or lane.cache:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._fill)

    def place(self) -> Place:
        return Place(
            self._control.begin(), self._paths, partial(self._own, "packages"), partial(self._own, "inputs")
        )

    def folders(self) -> list[Path]:
        return [folder for folder in (self._artifacts, self._output, self._private) if folder]

    async def watch(self) -> None:
        """Take what is written under the `artifacts` globs from the first call on as the attempt's."""
        spec, lane = self._spec, self._spec.lane
        if lane.artifacts and not self._watches:
            folders = _watched_folders(spec.run.registry.root, lane)
            watches = [HostWatch(folder, lane.artifacts, self._control.output.note) for folder in folders]
            for watch in watches:
                await anyio.to_thread.run_sync(watch.begin)
            self._watches = watches

    async def collect(self, step: Source) -> None:
        """Keep what has been written under the `artifacts` globs since the last step."""
        for watch in self._watches:
            await anyio.to_thread.run_sync(watch.collect, self._spec.inbox(step), self._spec.inbox("touched"))

    async def close(self) -> None:
        if self._private:
            if places := self._spec.login_places:
                self._control.add_secrets(await anyio.to_thread.run_sync(home_secrets, self._private, places))
            await anyio.to_thread.run_sync(remove_tree, self._private)

    def _fill(self) -> None:
        spec, lane, run_lock = self._spec, self._spec.lane, self._spec.run.run_lock
        if lane.cache:
            cache = run_lock.store.caches / lane.cache
            run_lock.use(str(cache))
            cache.mkdir(parents=True, exist_ok=True)
            self._paths["LANE_CACHE"] = str(cache)
        if spec.files:
            listing = self.private_folder() / "files"
            listing.write_bytes(file_lists.content(spec.files))
            self._paths["LANE_FILES_LIST"] = str(listing)
        if spec.has_home and not lane.image:
            self._make_home()
        for name, package in spec.packages.items():
            shutil.copytree(package, self._own("packages", name), symlinks=True)
        for need in spec.inputs:
            for place, output in spec.run.outputs.folders(need).items():
                shutil.copytree(output, self._own("inputs", need) + place, symlinks=True)

    def _own(self, kind: str, name: str) -> str:
        """Return the path of a copy, so that no lane can change what the others test."""
        return str(self.private_folder() / kind / name)

    def _make_home(self) -> None:
        home = self.private_folder() / "home"
        home.mkdir(mode=0o700)
        folders = {"CONFIG": ".config", "CACHE": ".cache", "DATA": ".local/share", "STATE": ".local/state"}
        self._paths |= {
            "HOME": str(home),
            **{f"XDG_{kind}_HOME": str(home / path) for kind, path in folders.items()},
            # Its contexts, certificates and plugins are how `docker` finds the engine.
            "DOCKER_CONFIG": os.environ.get("DOCKER_CONFIG") or str(Path("~/.docker").expanduser()),
        }
        entries = self._spec.home_entries()
        for place, source in entries:
            (home / place).parent.mkdir(parents=True, exist_ok=True)
            if source.is_symlink() or source.is_file():
                shutil.copy2(source, home / place, follow_symlinks=False)
            elif source.is_dir():
                (home / place).mkdir(exist_ok=True)
        # Last, since a folder may be read-only.
        for place, source in reversed(entries):
            if source.is_dir() and not source.is_symlink():
                shutil.copystat(source, home / place)


def _watched_folders(root: Path, lane: Lane) -> set[Path]:
    """Return where `artifacts` is matched on the host. For a container lane: the root, and its workdir's source."""
    if not lane.image:
        return {root / (lane.workdir or ".")}
    folder = workdir(lane) or WORKSPACE
    sources = {WORKSPACE: "."} | {
        posixpath.normpath(x.target): x.source for x in lane.all_mounts if x.in_project
    }
    if not (around := mount_around(folder, sources)):
        return {root}
    return {root, (root / sources[around] / posixpath.relpath(folder, around)).resolve()}


def home_secrets(private_folder: Path, login_places: list[str]) -> list[str]:
    """List the secrets in the logins of an attempt's home on the host."""
    secrets = []
    for login in (private_folder / "home" / place for place in login_places):
        with suppress(OSError):
            if login.is_file():
                with login.open("rb") as file:
                    secrets += login_secrets(file)
        for path in (Path(folder, name) for folder, _, names in os.walk(login) for name in names):
            with suppress(OSError):
                if path.is_file():
                    with path.open("rb") as file:
                        secrets += folder_secrets(file)
    return secrets


def read_lane_env(path: Path) -> tuple[dict[str, str], int | None]:
    """Read KEY=value lines, with values as they stand. Also return the number of the first line that is not one."""
    if not path.is_file():
        raise SetupError("$LANE_ENV was removed, or is no longer a file")
    variables, malformed = {}, None
    for number, line in enumerate(path.read_text("utf-8-sig", "surrogateescape").split("\n"), 1):
        name, equals, value = line.partition("=")
        if equals and name.isidentifier() and "\0" not in value:
            variables[name] = value
        elif line.strip() and not line.startswith("#"):
            malformed = malformed or number
    return variables, malformed
