"""Provides the snapshot for a set-up: the one that this run or an earlier one made, or else a new one."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import anyio

from dockerlanes.backends.activity import Activity
from dockerlanes.backends.built import BuiltSnapshots
from dockerlanes.backends.connections import Backends
from dockerlanes.backends.docker.snapshot_files import SnapshotWriter
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.host.processes import ProcessGroup
from dockerlanes.backends.host.workspace import HostWorkspace
from dockerlanes.backends.protocol import AttemptControl, NotStartedError
from dockerlanes.backends.snapshot import Snapshot
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.builds.build import Build
from dockerlanes.builds.catalog import COMPOSE_SUFFIX, SNAPSHOT_PREFIX
from dockerlanes.builds.input_writes import InputWrites, is_cache
from dockerlanes.builds.snapshot_set_up import ComposeSetUp, ServicesSetUp, SetUp, SetUpBuild
from dockerlanes.builds.snapshot_store import SnapshotStore, read_manifest, write_manifest
from dockerlanes.inputs.fingerprint import Fingerprint
from dockerlanes.inputs.snapshot_inputs import SetUpHasher, SetUpInputs, change_times, checkout_paths
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.snapshots import after_set_up, depends_on_attempt, set_up_uses
from dockerlanes.secrets.masking.files import shows_secret
from dockerlanes.store.layout import remove_tree
from dockerlanes.util.errors import SetupError
from dockerlanes.util.writes import Watch


@dataclass(frozen=True)
class _Request:
    """Who asks for a snapshot: its job, or an attempt."""

    spec: AttemptSpec
    slot: int
    activity: Activity
    # Names the catalog that a new snapshot joins.
    name: str
    logs: Path
    waiting: Callable[[str], AbstractContextManager[None]]
    workspace: HostWorkspace
    is_job: bool = False


class Snapshots:
    """Each attempt asks by its own inputs, so a job only does ahead of time what they would ask for."""

    def __init__(self, run: RunEnvironment, backends: Backends, imported: Mapping[str, Path]) -> None:
        self._run = run
        self._backends = backends
        self._store = SnapshotStore(run, imported)
        # By lane. Its attempts take the files as its job found them, so that what lanes write there splits nothing.
        self._hashers: dict[str, SetUpHasher] = {}
        # None where a set-up has turned out to serve only the attempt that runs it.
        self._known: dict[str, Snapshot | None] = {}
        self._locks: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._notices: set[str] = set()

    async def run_job(self, job: Build, name: str, lanes: Sequence[Lane], slot: int) -> BuiltSnapshots:
        """Provide the snapshots of lanes that are set up alike, unless only their attempts can."""
        run, lane = self._run, lanes[0]
        if reason := depends_on_attempt(lane):
            job.output.note(f"{reason}, so each attempt finds or makes its snapshot")
            return BuiltSnapshots((), reused=False)
        self._hashers |= dict.fromkeys((each.name for each in lanes), self._new_hasher())
        # The lane's own image may not be built yet.
        image = lane.image and next(iter(lane.services.values())).image
        lane = lane.model_copy(update={"image": image, "needs": set_up_uses(run.registry, lane)})
        control = SetUpBuild(run, job.output, self._backends, job.built)
        control.slot, control.stopping = slot, job.stopping
        spec = AttemptSpec(run, job.built, lane, (), 1, control.serial, control.key, control.labels)
        control.host.inherited = spec.inherited
        workspace, logs = HostWorkspace(spec, control), run.folder / "snapshots" / name
        request = _Request(spec, slot, job, name, logs, lambda _: nullcontext(), workspace, is_job=True)
        try:
            set_ups = await self._set_ups(spec, control, control.host, workspace)
            found = [await self._provide(each, request) for each in set_ups if each]
        finally:
            with anyio.CancelScope(shield=True):
                await control.close()
                await control.host.take_back(workspace.folders())
                await workspace.close()
        return BuiltSnapshots(tuple(each for each, _ in found if each), all(reused for _, reused in found))

    async def for_attempt(
        self, spec: AttemptSpec, control: AttemptControl, host: ProcessGroup, workspace: HostWorkspace
    ) -> AttemptSpec:
        """Return the attempt as it starts from its snapshots."""
        logs = spec.folder / "snapshot"
        request = _Request(
            spec, control.begin(), host.activity, spec.lane.name, logs, control.waiting, workspace
        )
        services, stack = await self._set_ups(spec, control, host, workspace)
        if services:
            snapshot, _ = await self._provide(services, request)
            lane = after_set_up(spec.lane) if snapshot else spec.lane.model_copy(update={"snapshot": False})
            spec = replace(spec, lane=lane, snapshot=snapshot)
        return replace(spec, compose_snapshot=(await self._provide(stack, request))[0]) if stack else spec

    async def _set_ups(
        self, spec: AttemptSpec, control: AttemptControl, host: ProcessGroup, workspace: HostWorkspace
    ) -> tuple[SetUp | None, SetUp | None]:
        docker, stack = await self._backends.docker(), None
        if spec.lane.compose:
            await workspace.open()
            stack = ComposeSetUp(spec, control, docker, host, spec.environment(workspace.place(), None))
        return ServicesSetUp(spec, control.begin(), docker) if spec.lane.services else None, stack

    async def _provide(self, set_up: SetUp, request: _Request) -> tuple[Snapshot | None, bool]:
        """Also tell whether it was there already. There is none for a set-up that no two attempts share."""
        lane, note = request.spec.lane, request.activity.output.note
        inputs, late = await set_up.inputs(), lane.name not in self._hashers
        measured = await self._fingerprint(inputs, self._hashers.get(lane.name))
        unfit = (
            await self._backends.docker()
        ).engine.is_podman and "Podman's archives lose the owners of files"
        if reason := unfit or inputs.unique or (late and next(iter(measured.unknown), None)):
            self._notice_unshared(lane, reason)
            return None, False
        # What is not known counts as changed in each run, but the lanes of one run share it.
        key = await anyio.to_thread.run_sync(lambda: replace(measured, unknown=()).digest)
        if key in self._known:
            return self._known[key], True
        has_secrets = inputs.declares_secrets or any(map(self._run.is_secret, inputs.values.values()))
        with request.waiting("waiting for its snapshot"):
            async with self._locks[key]:
                if key in self._known:
                    return self._known[key], True
                if not measured.unknown and (folder := await self._store.find(key)):
                    self._known[key] = Snapshot(folder, read_manifest(folder), key, has_secrets)
                    return self._known[key], True
                own_files = partial(change_times, inputs, request.workspace.folders())
                before = await anyio.to_thread.run_sync(own_files)
                watch = await anyio.to_thread.run_sync(self._watch, inputs, request)
                folder, made_by = await self._make(set_up, request)
                if await anyio.to_thread.run_sync(own_files) != before:
                    self._notice_unshared(lane, "they write to a mounted folder of the attempt's own")
                    self._known[key] = None
                    if request.is_job:
                        remove_tree(folder)
                        return None, False
                    # This attempt has what they wrote, and they must not write it twice.
                    return Snapshot(folder, read_manifest(folder), "", has_secrets), False
                unchanged = await self._fingerprint(await set_up.inputs()) == measured
                name = request.name + COMPOSE_SUFFIX * (
                    isinstance(set_up, ComposeSetUp) and bool(lane.services)
                )
                reason = next(iter(measured.unknown), not unchanged and "an input changed meanwhile")
                if not reason:
                    writes = InputWrites(self._run.run_lock.store, SNAPSHOT_PREFIX + name)
                    reason = await anyio.to_thread.run_sync(
                        writes.objection, self._run.registry.root, watch, key
                    )
                # CI may upload or cache the whole store.
                if not reason and await anyio.to_thread.run_sync(self._shows_secret, folder):
                    reason = "its files hold a secret"
                    self._notice(f"{lane.family}: its snapshot is made in every run, since {reason}")
                if reason:
                    note(f"later runs will not reuse this snapshot: {reason}")
                else:
                    folder = await self._store.keep(folder, name, made_by, key)
                snapshot = Snapshot(folder, read_manifest(folder), "" if reason else key, has_secrets)
                if unchanged or not late:
                    self._known[key] = snapshot
                return snapshot, False

    async def _make(self, set_up: SetUp, request: _Request) -> tuple[Path, str]:
        """Run the set-up. Return the snapshot's folder, and a name for it that no other has."""
        build = SetUpBuild(self._run, request.activity.output, self._backends, request.spec.built)
        build.slot, build.stopping, folder = request.slot, request.activity.stopping, self._store.new_folder()
        build.host.inherited = request.spec.inherited
        build.labels = request.activity.labels | build.labels
        manifest = None
        try:
            keep = request.is_job and self._run.options.keep
            manifest = await set_up.save(build, request.logs, SnapshotWriter(folder), keep)
        finally:
            if build.aborted:
                request.activity.abort(build.aborted)
            if build.aborted or not manifest:
                remove_tree(folder)
        if build.aborted and build.aborted.outcome != "cancelled":
            raise SetupError(build.aborted.reason)
        if build.aborted or not manifest:
            raise NotStartedError
        write_manifest(folder, manifest)
        return folder, build.key

    def _watch(self, inputs: SetUpInputs, request: _Request) -> Watch:
        lock = self._run.run_lock
        ours = [lock.store.folder, lock.private_folder(), *request.workspace.folders()]
        return Watch(
            path for path in checkout_paths(inputs, self._run.registry.root, ours) if not is_cache(path)
        )

    def _shows_secret(self, folder: Path) -> bool:
        return any(shows_secret(file, self._run.masker) for file in folder.iterdir())

    async def _fingerprint(self, inputs: SetUpInputs, hasher: SetUpHasher | None = None) -> Fingerprint:
        return await anyio.to_thread.run_sync((hasher or self._new_hasher()).fingerprint, inputs)

    def _new_hasher(self) -> SetUpHasher:
        run, lock = self._run, self._run.run_lock
        return SetUpHasher([run.registry.root, lock.store.folder, lock.private_folder()], run.is_secret)

    def _notice_unshared(self, lane: Lane, reason: str) -> None:
        self._notice(f"{lane.family}: its services are set up in every attempt, since {reason}")

    def _notice(self, message: str) -> None:
        if message not in self._notices:
            self._notices.add(message)
            self._run.notice(message)
