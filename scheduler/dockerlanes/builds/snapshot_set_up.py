"""One set-up of a lane's services or Compose project: what goes into it, and running it to a snapshot."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Protocol

import anyio

from dockerlanes.backends import container_files
from dockerlanes.backends.container_platform import runs_in_pod
from dockerlanes.backends.docker.backend import DockerBackend
from dockerlanes.backends.docker.compose.stack import Stack
from dockerlanes.backends.docker.services import Services
from dockerlanes.backends.docker.snapshot_files import SnapshotWriter
from dockerlanes.backends.host.processes import ProcessGroup
from dockerlanes.backends.protocol import AttemptControl, NotStartedError, Teardown
from dockerlanes.backends.snapshot import Manifest
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.builds.build import Build
from dockerlanes.inputs.declared import compose_paths
from dockerlanes.inputs.snapshot_inputs import SetUpInputs, compose_inputs, service_inputs
from dockerlanes.model.results import Task
from dockerlanes.util import hashing
from dockerlanes.util.errors import SetupError


class SetUpBuild(Build):
    """A build that stands in for an attempt towards the services. It implements `AttemptControl`."""

    slot = 0

    def begin(self) -> int:
        if self.run.stop_scheduling.reason:
            raise NotStartedError
        return self.slot

    def spend_on(self, task: Task) -> None:
        """Its time is not divided."""

    @contextmanager
    def waiting(self, reason: str) -> Iterator[None]:
        yield

    @asynccontextmanager
    async def release_pools_while(self, reason: str) -> AsyncIterator[None]:
        """It keeps its pools, which another may need in order to free what it waits for, so the wait has a limit."""
        self.output.note(reason)
        with anyio.move_on_after(self.run.options.lane_timeout) as limit:
            yield
        if limit.cancelled_caught:
            raise SetupError(f"timed out {reason}")

    def add_secrets(self, secrets: list[str]) -> None:
        self.run.masker.add_all(secrets)

    def spec_like(self, spec: AttemptSpec, logs: Path) -> AttemptSpec:
        """Describe the same attempt, but with this build's names and a folder of its own for the services' logs."""
        return replace(spec, serial=self.serial, key=self.key, labels=self.labels, log_folder=logs)


class SetUp(Protocol):
    async def inputs(self) -> SetUpInputs: ...

    async def save(
        self, build: SetUpBuild, logs: Path, writer: SnapshotWriter, keep: bool
    ) -> Manifest | None:
        """Start all, wait until it is ready, stop and save it. Return None if the build was aborted."""


@dataclass(frozen=True)
class ServicesSetUp:
    spec: AttemptSpec
    slot: int
    docker: DockerBackend

    @property
    def _spec(self) -> AttemptSpec:
        # In a pod they are one host, and their data may say so.
        lane = self.spec.lane
        in_pod = runs_in_pod(lane, self.spec.run.options)
        return replace(self.spec, lane=lane.model_copy(update={"network": "shared"})) if in_pod else self.spec

    async def inputs(self) -> SetUpInputs:
        return await anyio.to_thread.run_sync(self._inputs)

    def _inputs(self) -> SetUpInputs:
        spec = self._spec
        inputs = service_inputs(spec.lane, spec.run.registry.root)
        for name, service in spec.lane.services.items():
            inputs.contents[f"the image of {name}"] = spec.built.images[service.image].id
            variables = container_files.service_environment(spec, service, self.slot)
            inputs.values |= {f"{name}:{variable}": value for variable, value in variables.items()}
            _Listing(name, inputs).add_service(spec, service)
        return inputs

    async def save(
        self, build: SetUpBuild, logs: Path, writer: SnapshotWriter, keep: bool
    ) -> Manifest | None:
        spec = replace(self._spec, mount_sources=await build.host.proxied_mounts(self._spec.lane))
        services = Services(build.spec_like(spec, logs), build, self.docker)
        async with _closing(build, services, keep):
            async with build.background_tasks():
                with build.abort_on_error(), build.stopping.scope():
                    await services.start()
                    await services.confirm_alive()
            with build.abort_on_error(), build.stopping.scope():
                if not build.aborted:
                    return await services.save(writer)
        return None


class _Listing(container_files.Packer):
    """Notes what a service is sent, so that its inputs cannot differ from that."""

    def __init__(self, service: str, inputs: SetUpInputs) -> None:
        super().__init__(BytesIO(), (0, 0))
        self._service = service
        self._inputs = inputs

    def add_path(self, source: str, target: str, mode: int | None = None) -> None:
        self._inputs.copied[f"{self._service}:{target}"] = source

    def add_bytes(self, content: bytes, target: str, mode: int) -> None:
        self._inputs.contents[f"{self._service}:{target}"] = hashing.combine([content.hex()])


@dataclass(frozen=True)
class ComposeSetUp:
    spec: AttemptSpec
    control: AttemptControl
    docker: DockerBackend
    host: ProcessGroup
    variables: Mapping[str, str]

    async def inputs(self) -> SetUpInputs:
        spec = self.spec
        model, images, volumes = await Stack(spec, self.control, self.docker, self.host).describe(
            self.variables
        )
        registry, environ = spec.run.registry, {**spec.inherited, **self.variables}
        inputs = compose_inputs(spec.lane, model, spec.key, images, volumes, environ)
        named = await anyio.to_thread.run_sync(compose_paths, registry, spec.lane, environ)
        inputs.read_again = [
            registry.root / path for path in (named.patterns if named else spec.lane.compose)
        ]
        return inputs

    async def save(
        self, build: SetUpBuild, logs: Path, writer: SnapshotWriter, keep: bool
    ) -> Manifest | None:
        stack, manifest = Stack(build.spec_like(self.spec, logs), build, self.docker, build.host), None
        async with _closing(build, stack, keep), build.background_tasks():
            with build.abort_on_error(), build.stopping.scope():
                await stack.start(self.variables)
                manifest = await stack.save(writer)
            with build.abort_on_error(), anyio.CancelScope(shield=True):
                if crash := await stack.first_crash():
                    raise crash
        return None if build.aborted else manifest


@asynccontextmanager
async def _closing(build: SetUpBuild, started: Services | Stack, keep: bool) -> AsyncIterator[None]:
    try:
        yield
    finally:
        failed = bool(build.aborted and build.aborted.outcome != "cancelled")
        teardown = Teardown(keep and failed, "all" if failed else "none")
        with anyio.CancelScope(shield=True), build.abort_on_error():
            commands = await started.close(teardown)
            if commands := await build.host.close(teardown) or commands:
                build.run.notice(f"a failed set-up is kept until `dockerlanes clean`\n{commands}")
