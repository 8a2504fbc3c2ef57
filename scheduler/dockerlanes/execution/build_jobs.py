"""Runs the preflight and the builds."""

import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from dockerlanes.backends.built import BuildProduct, Built, BuiltImage, BuiltPackage, BuiltSnapshots, PodImage
from dockerlanes.backends.connections import Backends, platform_of
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.protocol import PASSED, NotStartedError, cancelled
from dockerlanes.builds.build import Build
from dockerlanes.builds.packages import adopt_package, make_package
from dockerlanes.cleanup.recovery import recover_dead_runs
from dockerlanes.execution.input_tracker import PREFLIGHT, note_writes, runs_a_command
from dockerlanes.model.events import PhaseEnded, PhaseStarted
from dockerlanes.model.jobs import Job
from dockerlanes.model.prebuilt import Prebuilt
from dockerlanes.model.results import Phase, now
from dockerlanes.planning.plan import Plan
from dockerlanes.registry.snapshots import snapshot_jobs
from dockerlanes.store.layout import phase_log
from dockerlanes.util.concurrency import at_once
from dockerlanes.util.errors import DockerlanesError

if TYPE_CHECKING:
    from dockerlanes.builds.compose import ComposeImages
    from dockerlanes.builds.images import ImageBuilder
    from dockerlanes.builds.snapshots import Snapshots


@dataclass(frozen=True)
class BuildOutcome:
    phase: Phase
    # None unless a build passed.
    product: BuildProduct | None


class BuildJobs:
    """The modules that need Docker's client are imported on first use, since a run may have only packages."""

    def __init__(
        self,
        run: RunEnvironment,
        backends: Backends,
        plan: Plan,
        prebuilt: Prebuilt,
        echo: Callable[[str, bytes], None],
    ) -> None:
        self.active: dict[str, Build] = {}
        self._run = run
        self._backends = backends
        self._plan = plan
        self._prebuilt = prebuilt
        self._echo = echo
        self._remote = platform_of(run.options).remote_images(plan, prebuilt)
        self._images: ImageBuilder | None = None
        self._compose_images: ComposeImages | None = None
        # The plan of `build` has no lanes.
        self._lanes = plan.selection.to_run or list(plan.registry.lanes.values())
        self.snapshots: Snapshots | None = None
        if plan.builds("snapshot"):
            from dockerlanes.builds import snapshots

            self.snapshots = snapshots.Snapshots(
                run, backends, {key: x.path for key, x in prebuilt.snapshots.items()}
            )

    def cancel(self, reason: str) -> None:
        for build in self.active.values():
            build.abort(cancelled(reason))

    async def preflight(self) -> Phase:
        """Take the copies, open the backends that the plan needs, and remove what dead runs left."""
        return (await self._run_phase(PREFLIGHT, "", Built(self._run.registry), self._preflight)).phase

    async def build(self, job: Job, built: Built, slot: int) -> BuildOutcome:
        """`slot` is the LANE_SLOT of a snapshot's services."""
        by_kind: dict[str, Callable[[Build, Job], Awaitable[BuildProduct]]] = {
            "package": self._package,
            "compose": self._compose,
            "snapshot": partial(self._snapshot, slot),
        }
        work = by_kind.get(job.kind, self._image)

        async def make(build: Build) -> BuildProduct:
            product = await work(build, job)
            if runs_a_command(self._run.registry, job):
                await note_writes(self._run.copies)
            return product

        return await self._run_phase(job.name, job.subject, built, make)

    async def ping_engine(self) -> None:
        """Notice a hung engine, for which `docker build` and `docker pull` would wait until their timeouts."""
        users = {job.name for job in self._plan.build_jobs if job.kind != "package"}
        while docker := self._backends.open_docker:
            await anyio.sleep(self._run.options.engine_timeout / 2)
            if not users.isdisjoint(self.active):
                await docker.engine.ping()

    async def _run_phase(
        self, name: str, subject: str, built: Built, work: Callable[[Build], Awaitable[BuildProduct | None]]
    ) -> BuildOutcome:
        run, started, began = self._run, now(), anyio.current_time()
        log = phase_log(run.folder, name)
        output = run.open_log(log, partial(self._echo, name) if run.options.verbose else None)
        build = self.active[name] = Build(run, output, self._backends, built)
        run.emit(PhaseStarted(name=name))
        verdict = product = None
        try:
            if run.stop_scheduling.reason:
                build.abort(cancelled(run.stop_scheduling.reason))
            with build.stopping.scope():
                product, verdict = await work(build), PASSED
        except NotStartedError:
            build.abort(cancelled(str(run.stop_scheduling.reason)))
        except (DockerlanesError, OSError) as problem:
            build.fault(problem)
            if name == PREFLIGHT and isinstance(problem, DockerlanesError):
                run.fail_run(problem)
        finally:
            await build.close()
            del self.active[name]
        verdict = verdict or build.aborted
        assert verdict
        if verdict.reason:
            output.note(verdict.reason)
        await output.aclose()
        phase = Phase(
            name=name,
            status=verdict.outcome if verdict.outcome in ("passed", "cancelled") else "failed",
            started_at=started,
            finished_at=now(),
            elapsed_seconds=round(anyio.current_time() - began, 3),
            reason=verdict.reason,
            log_file=str(log),
            references=build.references or None,
            reused=(isinstance(product, BuiltImage | BuiltPackage | BuiltSnapshots) and product.reused)
            or None,
        )
        run.emit(
            PhaseEnded(phase=phase, images={subject: product.id} if isinstance(product, BuiltImage) else {})
        )
        return BuildOutcome(phase, product)

    async def _preflight(self, _: Build) -> None:
        run, plan, backends = self._run, self._plan, self._backends

        async def copy() -> None:
            if run.copies:
                # Not under the store, which CI may upload: `copy` can name a file of secrets.
                folder = Path(tempfile.mkdtemp(prefix="copies-", dir=run.run_lock.private_folder()))
                await anyio.to_thread.run_sync(run.copies.take, folder, anyio.from_thread.check_cancelled)

        async def connect() -> None:
            local = {*plan.builds("image"), *plan.builds("pull")} - self._remote.remote_only
            if local or plan.builds("compose"):
                await backends.docker()
            if self._remote.wanted:
                await backends.kubernetes()

        await at_once(copy, connect)
        if run.options.preflight:
            stuck = await recover_dead_runs(run.run_lock.store, run.options.engine_timeout, run.notice)
            stuck += [each for backend in backends.opened for each in await backend.sweep_dead_runs()]
            for each in dict.fromkeys(stuck):
                run.notice(f"a dead run left this, and it cannot be removed: {each}")

    async def _package(self, build: Build, job: Job) -> BuildProduct:
        name = job.subject
        if archive := self._prebuilt.archives.get(name):
            from dockerlanes.builds.import_archives import load_package

            return await load_package(build, name, archive)
        given = self._prebuilt.packages.get(name)
        return await (adopt_package(build, name, given) if given else make_package(build, name))

    async def _image(self, build: Build, job: Job) -> BuildProduct:
        name, reference = job.subject, self._remote.references.get(job.subject)
        if reference and name in self._remote.pinned:
            await (await self._image_builder(build)).pull(build, reference, always="@" not in reference)
        if reference and name in self._remote.remote_only:
            await build.verify_supplied_image(name, reference)
            image = BuiltImage(reference, reference, reused=True)
        else:
            image = await self._local_image(build, job)
        if name not in self._remote.wanted:
            return image
        from dockerlanes.builds.push import pin, push

        if reference and name in self._remote.pinned:
            return replace(image, pod=await pin(build, image, reference))
        return replace(image, pod=PodImage(reference) if reference else await push(build, image))

    async def _local_image(self, build: Build, job: Job) -> BuiltImage:
        name, images = job.subject, await self._image_builder(build)
        given = self._prebuilt.images.get(name)
        if job.kind == "pull":
            return await images.resolve(build, given or name)
        if name in self._prebuilt.archives:
            return await images.load(build, name, self._prebuilt.archives, self._plan.builds("image"))
        return await (images.adopt(build, name, given) if given else images.make(build, name))

    async def _compose(self, build: Build, job: Job) -> BuildProduct:
        from dockerlanes.builds.compose import ComposeImages

        run, images = self._run, await self._image_builder(build)
        self._compose_images = self._compose_images or ComposeImages(run, self._backends, images)
        lanes = [lane for lane in self._lanes if lane.compose]
        await self._compose_images.prepare(
            build, [lane for lane in lanes if run.registry.compose_job(lane) == job.name]
        )
        return self._compose_images

    async def _snapshot(self, slot: int, build: Build, job: Job) -> BuildProduct:
        assert self.snapshots
        lanes = snapshot_jobs(self._run.registry, self._lanes)[job.subject]
        return await self.snapshots.run_job(build, job.subject, lanes, slot)

    async def _image_builder(self, build: Build) -> "ImageBuilder":
        from dockerlanes.builds.images import ImageBuilder

        engine = (await build.backends.docker()).engine
        self._images = self._images or ImageBuilder(self._run, engine)
        return self._images
