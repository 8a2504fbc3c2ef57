"""The jobs that are not lanes: preflight and builds."""

import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import anyio

from dockerlanes.builds.build import Build
from dockerlanes.builds.packages import adopt_package, make_package
from dockerlanes.builds.prebuilt import Prebuilt
from dockerlanes.builds.shipping import Shipping, push
from dockerlanes.dispatch.jobs import built_by
from dockerlanes.errors import DockerlanesError
from dockerlanes.execution import clustered, recovery
from dockerlanes.planning.plan import Plan
from dockerlanes.runners.context import PodImage, ResolvedImage, RunContext
from dockerlanes.runners.protocol import PASSED, cancelled
from dockerlanes.store.events import PhaseEnded, PhaseStarted
from dockerlanes.store.layout import phase_log
from dockerlanes.store.results import Phase, now

if TYPE_CHECKING:
    from dockerlanes.builds.images import Images

PREFLIGHT = "preflight"


class Phases:
    def __init__(self, run: RunContext, plan: Plan, prebuilt: Prebuilt) -> None:
        self.active: dict[str, Build] = {}
        self._run = run
        self._plan = plan
        self._prebuilt = prebuilt
        self._shipping = Shipping(plan, prebuilt)
        self._images: Images | None = None

    def cancel(self, reason: str) -> None:
        for build in self.active.values():
            build.abort(cancelled(reason))

    async def preflight(self) -> Phase:
        return await self._phase(PREFLIGHT, self._check_and_sweep)

    async def build(self, job: str) -> Phase:
        kind, name = built_by(job)
        work = {"package": self._package, "compose": self._compose}.get(kind, self._provide_image)
        return await self._phase(job, lambda build: work(build, name))

    async def _phase(self, name: str, work: Callable[[Build], Awaitable[None]]) -> Phase:
        run, started, began = self._run, now(), time.monotonic()
        log = phase_log(run.folder, name)
        build = self.active[name] = Build(run, run.open_log(log))
        run.emit(PhaseStarted(name=name))
        verdict = None
        try:
            if run.halted.reason:
                build.abort(cancelled(run.halted.reason))
            with build.stopping.scope():
                await work(build)
                verdict = PASSED
        except (DockerlanesError, OSError) as problem:
            build.fault(problem)
            if name == PREFLIGHT and isinstance(problem, DockerlanesError):
                run.break_down(problem)
        finally:
            with anyio.CancelScope(shield=True):
                await build.host.close()
            del self.active[name]
        verdict = verdict or build.aborted
        assert verdict
        if verdict.reason:
            build.output.note(verdict.reason)
        build.output.close()
        phase = Phase(
            name=name,
            status="passed"
            if verdict.passed
            else "cancelled"
            if verdict.outcome == "cancelled"
            else "failed",
            started_at=started,
            finished_at=now(),
            elapsed_seconds=round(time.monotonic() - began, 3),
            reason=verdict.reason and run.masker.text(verdict.reason),
            log_file=str(log),
            reused=(verdict.passed and build.reused) or None,
        )
        _, image = built_by(name)
        run.emit(PhaseEnded(phase=phase, images={image: run.images[image].id} if image in run.images else {}))
        return phase

    async def _check_and_sweep(self, build: Build) -> None:
        run, plan = self._run, self._plan
        local = {*plan.builds("image"), *plan.builds("pull")} - self._shipping.remote_only
        engine = (await run.dock()).engine if local or plan.builds("compose") else None
        fleet = await run.fleet() if self._shipping.wanted else None
        if run.options.preflight:
            left = await recovery.sweep_dead_runs(
                run.claim.store, engine, run.options.engine_timeout, run.notice
            )
            if fleet:
                left += await clustered.sweep_namespace(run.options, run.notice, fleet.api)
            for stuck in left:
                run.notice(f"a dead run left this, and it cannot be removed: {stuck}")

    async def _package(self, build: Build, name: str) -> None:
        if archive := self._prebuilt.archives.get(name):
            from dockerlanes.builds.transfer import load_package

            await load_package(build, name, archive)
        elif given := self._prebuilt.packages.get(name):
            await adopt_package(build, name, given)
        else:
            await make_package(build, name)

    async def _provide_image(self, build: Build, name: str) -> None:
        run, shipping = self._run, self._shipping
        declared, reference = run.registry.images.get(name), shipping.references.get(name)
        if reference and name in shipping.remote_only:
            if declared and declared.verify:
                await build.command("verify", declared.verify, {"IMAGE_TAG": reference})
            run.images[name], build.reused = ResolvedImage(reference, reference), True
        else:
            await (self._image if declared else self._pull)(build, name)
        if name in shipping.wanted:
            run.pod_images[name] = PodImage(reference) if reference else await push(build, name)

    async def _image(self, build: Build, name: str) -> None:
        images, given = await self._image_maker(), self._prebuilt.images.get(name)
        if archive := self._prebuilt.archives.get(name):
            from dockerlanes.builds.transfer import load_image

            self._run.images[name] = await images.register(
                name, await load_image(build, archive), None, adopted=True
            )
            return
        self._run.images[name] = await (
            images.adopt(build, name, given) if given else images.make(build, name)
        )

    async def _pull(self, build: Build, reference: str) -> None:
        images = await self._image_maker()
        source = self._prebuilt.images.get(reference, reference)
        self._run.images[reference] = await images.pull(build, source)
        build.reused = source not in images.pulled

    async def _compose(self, build: Build, name: str) -> None:
        from dockerlanes.builds.compose import prepare_images

        await prepare_images(build, await self._image_maker(), f"compose:{name}", self._plan.selection.lanes)

    async def _image_maker(self) -> "Images":
        from dockerlanes.builds.images import Images

        engine = (await self._run.dock()).engine
        self._images = self._images or Images(self._run, engine)
        return self._images
