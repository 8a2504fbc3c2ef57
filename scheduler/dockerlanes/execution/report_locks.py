"""Makes attempts take turns if they share a report or a cache, within a run and between the runs of a checkout.

No one can tell afterwards which process wrote a file. So while a lane is judged on a report in the checkout, no lane
that may write that report runs. Lanes that use one cache as different users take turns too.
"""

import json
import os
import posixpath
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from string import Template

import anyio

from dockerlanes.backends.connections import Backends
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.file_lists import host_steps
from dockerlanes.backends.protocol import AttemptControl
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.inputs import mounts
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.variables import fixed_variables
from dockerlanes.store.layout import locked, write_atomically
from dockerlanes.store.run_lock import live_run_locks
from dockerlanes.util import globs
from dockerlanes.util.git import git, split_paths

_POLL_SECONDS = 0.2
_MAGIC = re.compile(r"[*?\[\]{}]")
_REPORT_WORD = re.compile(r"[\w./*+$-]+\.xml\b")
_PRIVATE_PATH = re.compile(r"\$\{?LANE_ARTIFACTS\b[^\s;&|]*")
# Files that name a report without making a runner write it.
_ONLY_MENTIONS = (".md", ".rst", "ignore", ".gitlab-ci.yml", "Jenkinsfile")


@dataclass
class FileUse:
    """What an attempt does to shared files. The globs are absolute."""

    lane: str
    run_id: str
    # The reports that it is judged on, and what it is known to write.
    reports: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    # Its reports' places come from a runner's defaults or the project's files, which any lane may use.
    implicit: bool = False
    # For a lane with no report of its own there: the folders that it can write in, and its commands.
    folders: list[str] = field(default_factory=list)
    commands: str = ""
    cache: str | None = None
    user: str | None = None

    def conflict(self, other: "FileUse") -> str | None:
        """Name what the two cannot share, if anything."""
        if self.cache and self.cache == other.cache and self.user != other.user:
            return f"the cache {self.cache}"
        return self._report_written_by(other) or other._report_written_by(self)

    def _report_written_by(self, other: "FileUse") -> str | None:
        for report in self.reports:
            unnamed = other.folders if self.implicit or _name_in(report) in other.commands else []
            if any(may_overlap(report, each) for each in [*other.writes, *unnamed]):
                return f"the report {_name_in(report)}"
        return None


def may_overlap(first: str, second: str) -> bool:
    """Tell whether a path can match both globs, or lie in a folder that does. In doubt, it can."""
    for one, other in zip(first.split("/"), second.split("/"), strict=False):
        if any("**" in part or part.count("{") != part.count("}") for part in (one, other)):
            # From here the depth is unknown, but two different extensions still rule it out.
            endings = {posixpath.splitext(glob)[1] for glob in (first, second)}
            return len(endings) == 1 or any(not each or _MAGIC.search(each) for each in endings)
        if not _parts_overlap(one, other):
            return False
    return True


def _parts_overlap(one: str, other: str) -> bool:
    if not _MAGIC.search(one) or not _MAGIC.search(other):
        return (
            one == other or globs.matcher([f"x{one}"])(f"x{other}") or globs.matcher([f"x{other}"])(f"x{one}")
        )
    starts, ends = (sorted((_MAGIC.split(each)[side] for each in (one, other)), key=len) for side in (0, -1))
    return starts[1].startswith(starts[0]) and ends[1].endswith(ends[0])


def _name_in(glob: str) -> str:
    """Return the last plain part of a glob, which whatever writes there has to spell."""
    return next(part for part in reversed(glob.split("/")) if not _MAGIC.search(part))


def _commands(lane: Lane) -> str:
    """Return the lane's commands and values, with known variables filled in, less its private paths."""
    return _filled(lane, "\n".join([lane.command, host_steps(lane), *lane.env.values()]))


def _filled(lane: Lane, text: str) -> str:
    for variables in (lane.env, fixed_variables(lane) | {"PWD": "."}):
        text = Template(text.replace('"', "")).safe_substitute(variables)
    return _PRIVATE_PATH.sub("", text)


def _writable_mounts(root: Path, lane: Lane) -> dict[str, str]:
    """Map the targets of the mounts that a container lane can write in to their sources."""
    writable = (mount for mount in lane.all_mounts if not mount.read_only)
    return {posixpath.normpath(mount.target): mounts.mount_source(root, mount) for mount in writable}


def _shared_globs(root: Path, lane: Lane, workdir: str, patterns: Iterable[str]) -> Iterator[str]:
    """Turn globs of the lane's workdir into globs of this machine, or of a volume. Others are dropped."""
    binds = _writable_mounts(root, lane)
    for glob in patterns:
        path = posixpath.normpath(posixpath.join(workdir, glob))
        if not lane.image:
            fixed = globs.fixed_part(path)
            yield os.path.realpath(fixed) + path.removeprefix(fixed)
        around = mounts.mount_around(path, binds)
        for target, source in binds.items():
            if target == around:
                yield source + path.removeprefix(target)
            elif not mounts.is_within(path, target) and may_overlap(path, target):
                yield f"{source}/**"


class ReportLocks:
    """One run's view of the attempts under way. Other runs see them as files in its folder under `.live`."""

    def __init__(self, run: RunEnvironment, backends: Backends) -> None:
        self._backends = backends
        self._registry = run.registry
        self._folder = run.run_lock.folder / "turns"
        self._run_lock = run.run_lock
        self._any_reports = any(lane.junit and lane.artifacts for lane in run.registry.lanes.values())
        self._held: dict[int, tuple[FileUse, anyio.Event]] = {}
        self._taking = anyio.Lock()
        self._in_project: dict[str, bool] = {}

    @asynccontextmanager
    async def hold(self, spec: AttemptSpec, control: AttemptControl) -> AsyncIterator[None]:
        """Wait, without pools and with the lane's clock stopped, until nothing that runs conflicts with it."""
        use = await self._use_of(spec)
        record, ended = self._folder / f"{spec.serial}.json", anyio.Event()
        if not use:
            yield
            return
        try:
            while True:
                async with self._taking:
                    reason = self._own_conflict(use)[0] or await anyio.to_thread.run_sync(
                        self._record, use, record
                    )
                    if not reason:
                        self._held[spec.serial] = use, ended
                        break
                async with control.release_pools_while(reason):
                    await self._until_free(use)
            yield
        finally:
            self._held.pop(spec.serial, None)
            record.unlink(missing_ok=True)
            ended.set()

    async def _until_free(self, use: FileUse) -> None:
        while True:
            if ended := self._own_conflict(use)[1]:
                await ended.wait()
            elif await anyio.to_thread.run_sync(self._other_run_conflict, use):
                await anyio.sleep(_POLL_SECONDS)
            else:
                return

    def _own_conflict(self, use: FileUse) -> tuple[str | None, anyio.Event | None]:
        for other, ended in self._held.values():
            if what := use.conflict(other):
                return f"taking turns with {other.lane} for {what}", ended
        return None, None

    def _other_run_conflict(self, use: FileUse) -> str | None:
        # A lane that starts a run of its own would wait for itself.
        parent = os.environ.get("LANE_RUN_ID"), os.environ.get("LANE_NAME")
        folders = {each.folder / self._folder.name for each in live_run_locks(self._run_lock.store)}
        for record in (each for folder in folders - {self._folder} for each in folder.glob("*.json")):
            with suppress(OSError, ValueError, TypeError):
                other = FileUse(**json.loads(record.read_text()))
                if (other.run_id, other.lane) != parent and (what := use.conflict(other)):
                    return f"taking turns with {other.lane} of the run {other.run_id} for {what}"
        return None

    def _record(self, use: FileUse, record: Path) -> str | None:
        self._run_lock.restore()
        self._folder.mkdir(exist_ok=True)
        with locked(self._run_lock.store.folder / ".turns"):
            if not (reason := self._other_run_conflict(use)):
                write_atomically(record, json.dumps(asdict(use)))
        return reason

    async def _use_of(self, spec: AttemptSpec) -> FileUse | None:
        lane, run = spec.lane, spec.run
        use = FileUse(lane.name, run.run_id)
        shares = self._any_reports and not run.interactive
        workdir = str(run.registry.root / (lane.workdir or "."))
        if lane.image and (lane.cache or (shares and lane.mounts)):
            image = (await (await self._backends.docker()).image(spec.built.images[lane.image].id))["Config"]
            workdir = mounts.workdir(lane) or image.get("WorkingDir") or "/"
            user = (lane.user or image.get("User") or "0").partition(":")[0]
            use.cache, use.user = lane.cache, "0" if user == "root" else user
        if shares and (not lane.image or lane.mounts or lane.prepare or lane.cleanup):
            await anyio.to_thread.run_sync(
                self._add_files, use, lane, workdir, run.masker.text(_commands(lane))
            )
        return use if use.cache or use.reports or use.writes or use.folders else None

    def _add_files(self, use: FileUse, lane: Lane, workdir: str, commands: str) -> None:
        root = self._registry.root
        kept, judged = globs.inclusions(lane.artifacts), globs.inclusions(lane.junit)
        # A report is among the artifacts, so the one of the two globs that says more stands for it.
        pairs = [(report, glob) for report in judged for glob in kept if _may_keep(glob, report)]
        reports = {max(pair, key=lambda each: len(globs.fixed_part(each).strip("."))) for pair in pairs}
        named = [word for word in _REPORT_WORD.findall(commands) if "$" not in word]
        use.reports = list(_shared_globs(root, lane, workdir, reports))
        use.writes = list(_shared_globs(root, lane, workdir, [*kept, *named]))
        use.writes += [
            os.path.realpath(root / word) for word in named if word in _filled(lane, host_steps(lane))
        ]
        use.implicit = any(
            name not in commands or self._is_in_project(name) for name in map(_name_in, use.reports)
        )
        if not use.reports:
            use.folders = (
                list(_writable_mounts(root, lane).values()) if lane.image else [os.path.realpath(root)]
            )
            use.commands = commands

    def _is_in_project(self, name: str) -> bool:
        """Tell whether a script or a configuration file of the project names a report."""
        if name not in self._in_project:
            root = self._registry.root
            found = git(root, "grep", "--no-index", "--exclude-standard", "-lzIF", "-e", name)
            self._in_project[name] = any(
                not path.endswith(_ONLY_MENTIONS)
                and not path.startswith(".github/")
                and not (path.endswith(".toml") and b"[lanes" in (root / path).read_bytes())
                for path in split_paths(found)
            )
        return self._in_project[name]


def _may_keep(artifact: str, report: str) -> bool:
    return "." in (artifact, report) or may_overlap(artifact, report)
