"""A lane's services as Docker containers: how each is created, reached, watched and removed."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio

from dockerlanes.backends import container_files
from dockerlanes.backends.docker import launch, snapshot_files
from dockerlanes.backends.docker.backend import DockerBackend
from dockerlanes.backends.docker.data_in_use import refuse_data_in_use
from dockerlanes.backends.docker.job_removal import tear_down
from dockerlanes.backends.docker.network_mode import NetworkLayout, container_name
from dockerlanes.backends.docker.published_ports import PublishedPorts, Publisher, has_health_check
from dockerlanes.backends.docker.service_history import ACTIONS, ServiceHistory, exit_of
from dockerlanes.backends.protocol import AttemptControl, Teardown
from dockerlanes.backends.snapshot import Manifest
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.clients.docker.client import Json
from dockerlanes.clients.docker.containers import Container
from dockerlanes.clients.docker.events import ContainerEvent, Events
from dockerlanes.clients.docker.streams import read_later_runs
from dockerlanes.inputs.mounts import mount_source
from dockerlanes.registry.lanes import arguments
from dockerlanes.secrets.masking.log import MaskedLog
from dockerlanes.services import addresses, readiness
from dockerlanes.services.container import ServiceExit, Sink
from dockerlanes.services.supervisor import ServiceSupervisor
from dockerlanes.store.run_lock import JOB_LABEL
from dockerlanes.util.concurrency import at_once, run_together
from dockerlanes.util.errors import EngineError, SetupError

# For a service's last output, and for the `stop` event that can follow its `die`.
_SETTLE_SECONDS = 0.5


class Services:
    def __init__(self, spec: AttemptSpec, control: AttemptControl, backend: DockerBackend) -> None:
        lane = spec.lane
        self.spec = spec
        self.control = control
        self.backend = backend
        self.layout = NetworkLayout(lane, spec.key, backend.machine.publish_on)
        self._ports = PublishedPorts(backend.machine, control.output.note)
        self.by_name = {name: _DockerService(name, self) for name in lane.services}
        self._supervisor = ServiceSupervisor(
            spec.lane.services,
            self.by_name,
            control.spawn,
            spec.run.masker.text,
            spec.timeout,
            spec.run.options.max_log_size,
        )
        self._network_requested = False
        self._history = ServiceHistory(Events(backend.engine, f"{JOB_LABEL}={spec.key}", ACTIONS))
        # Only a lane that reaches the engine can have asked for a stop.
        self._lane_can_stop = not lane.image or any("docker.sock" in mount for mount in lane.mounts)

    async def start(self, meanwhile: Callable[[], Awaitable[None]] | None = None) -> None:
        """Return once all are ready. A service that fails, then or later, aborts the attempt.

        `meanwhile` runs beside them, as soon as the lane's container can join their network.
        """
        if not self.by_name:
            return
        root = self.spec.run.registry.root
        mounts = (each for service in self.spec.lane.services.values() for each in service.all_mounts)
        writable = [
            (mount_source(root, each) if each.is_path else each.source, each.target)
            for each in mounts
            if not each.read_only
        ]
        await refuse_data_in_use(self.backend.engine, self.spec.run.run_lock, writable)
        if self.layout.own_network:
            self._network_requested = True
            await self.backend.networks.create_network(self.spec, self.control)
        self.control.spawn(partial(self._history.follow, self._on_event))
        self.control.spawn(self._supervisor.raise_first_failure)

        async def start_all() -> None:
            if failure := await self._supervisor.start_all():
                raise failure.as_error()
            if meanwhile:
                self.control.spend_on("copying")

        async def once_joinable() -> None:
            if meanwhile:
                if anchor := self.layout.joins(None):
                    await self.by_name[anchor].running.wait()
                await meanwhile()

        await at_once(start_all, once_joinable)

    async def addresses(self) -> dict[str, str]:
        services = self.spec.lane.services
        if self.spec.lane.image:
            return addresses.by_host_name(services)
        publishers = []
        for name, service in self.by_name.items():
            container = self.by_name[self.layout.joins(name) or name].container
            publishers.append(
                Publisher(name, container, services[name], has_health_check(await service.image_config()))
            )
        return await self._ports.variables(publishers)

    async def inspect_network_of(self, name: str) -> Json:
        return await self.by_name[self.layout.joins(name) or name].container.inspect()

    async def confirm_alive(self) -> None:
        """Raise if a service has crashed, even in the very moment in which the lane ended."""
        if not self.by_name:
            return
        inspected = []
        for name, service in self.by_name.items():
            try:
                inspected.append(await service.container.inspect())
            except SetupError as problem:
                if not self._lane_can_stop:
                    await self._supervisor.report_error(name, problem)
        await self._history.catch_up(inspected)
        await self._report_exits()
        if failure := self._supervisor.failure:
            raise failure.as_error()

    async def save(self, writer: snapshot_files.SnapshotWriter) -> Manifest:
        """Stop the services, which must be ready and no longer watched, and save those that are not one-shots."""
        services, grace = self.spec.lane.services, self.spec.run.options.stop_grace
        one_shots = [name for name, service in services.items() if service.one_shot]
        lasting = {name: each.container for name, each in self.by_name.items() if name not in one_shots}

        async def stop(name: str) -> None:
            if name in lasting:
                await snapshot_files.stop_cleanly(name, lasting[name], grace)

        await snapshot_files.stop_in_order({name: each.after for name, each in services.items()}, stop)
        containers = await run_together(
            lambda name: writer.save_container(name, lasting[name], was_filled=bool(one_shots)), list(lasting)
        )
        return Manifest(containers=containers, one_shots=one_shots)

    async def judge_by_events(self, service: "_DockerService") -> bool:
        """If the lane may have stopped this service, judge its exits by the engine's events and return True."""
        if not (self._lane_can_stop and service.name in self._supervisor.ready):
            return False
        assert service.log
        follow = partial(
            read_later_runs, self.backend.engine, service.container.name, tty=service.options.tty
        )
        self.control.spawn(partial(follow, service.log.write))
        await anyio.sleep(_SETTLE_SECONDS)
        await self.confirm_alive()
        return True

    async def close(self, teardown: Teardown, *meanwhile: Callable[[], Awaitable[None]]) -> str | None:
        """Remove the services and their network, or keep all of the attempt's containers and say how to get in.

        `meanwhile` closes the lane's container, which must be gone before the network.
        """
        spec = self.spec
        await at_once(*meanwhile, *(each.remove for each in self.by_name.values() if not teardown.keep))
        if self._network_requested and not teardown.keep:
            self.backend.networks.remove_soon(spec.key)
        await self._ports.close()
        for service in self.by_name.values():
            service.container.detach()
            if service.log:
                await service.log.aclose()
        return (
            await tear_down(self.backend, spec.run, spec.key, spec.serial, teardown)
            if teardown.keep
            else None
        )

    def _on_event(self, event: ContainerEvent) -> None:
        async def report_when_settled() -> None:
            await anyio.sleep(_SETTLE_SECONDS)
            await self._report_exits()

        if event.action in ("die", "oom"):
            self.control.spawn(report_when_settled)

    async def _report_exits(self) -> None:
        for name, service in self.by_name.items():
            for ended in self._history.exits({"name": service.container.name}):
                requested = ended.requested and self._lane_can_stop
                await self._supervisor.report_exit(name, replace(ended, requested=requested))


class _DockerService:
    """Implements `ServiceContainer`."""

    def __init__(self, name: str, services: Services) -> None:
        self.name = name
        self.options = services.spec.lane.services[name]
        self.container = Container(services.backend.engine, container_name(services.spec.key, name))
        self.log: MaskedLog | None = None
        self.running = anyio.Event()
        self._services = services
        self._saved = services.spec.snapshot and services.spec.snapshot.manifest.containers[name]

    async def image_config(self) -> Json:
        return dict((await self._image())["Config"])

    async def start(self, on_output: Sink) -> None:
        spec, backend = self._services.spec, self._services.backend
        if anchor := self._services.layout.joins(self.name):
            await self._services.by_name[anchor].running.wait()
        async with backend.starts:
            slot = self._services.control.begin()
            spec.folder.mkdir(parents=True, exist_ok=True)
            log = self.log = spec.run.open_log(spec.folder / f"{self.name}.log")
            await launch.create(self.container, config := self._config(slot))
            probe = self.options.ready.target and readiness.probe_for((await self._image())["Architecture"])

            def add_files(packer: container_files.Packer) -> None:
                if not self._saved:
                    packer.add_service(spec, self.options)
                if probe:
                    packer.add_path(str(probe), readiness.PROBE, 0o755)

            def sink(chunk: bytes) -> None:
                log.write(chunk)
                on_output(chunk)

            if spec.snapshot and self._saved:
                await snapshot_files.restore_container(self.container, spec.snapshot, self._saved)
            if probe or (container_files.service_brings_files(self.options) and not self._saved):
                await launch.copy_in(backend, self.container, config, add_files)
            await self.container.start(sink, log.note)
        self.running.set()

    async def wait(self) -> ServiceExit:
        try:
            ended = exit_of(await self.container.wait())
        except SetupError:
            # Something has removed the container.
            if not await self._services.judge_by_events(self):
                raise
            return ServiceExit(requested=True)
        return ServiceExit(requested=True) if await self._services.judge_by_events(self) else ended

    async def probe_command(self, target: tuple[int, str | None]) -> list[str]:
        # Ask at the address that the lane will use: a server that listens on loopback alone is not ready.
        address = "127.0.0.1"
        if self._services.layout.own_network or not self._services.spec.lane.image:
            networks = (await self._services.inspect_network_of(self.name))["NetworkSettings"]["Networks"]
            address = next(iter(networks.values()))["IPAddress"] or address
        return readiness.probe_command(readiness.PROBE, address, target)

    async def run_check(self, command: list[str], on_output: Sink) -> bool:
        return await self.container.execute(command, on_output) == 0

    async def log_tail(self) -> str:
        return self.log.tail() if self.log else ""

    async def remove(self) -> None:
        # What cannot be removed now is tried again, and reported, when the run ends.
        with suppress(EngineError):
            await self.container.remove()

    async def _image(self) -> Json:
        return await self._services.backend.image(self._services.spec.built.images[self.options.image].id)

    def _config(self, slot: int) -> Json:
        spec, layout, options = self._services.spec, self._services.layout, self.options
        env, network = container_files.service_environment(spec, options, slot), layout.host_config(self.name)
        config = launch.container_config(self._services.backend, spec, options, options.image, env, network)
        if layout.own_network:
            config["NetworkingConfig"] = {"EndpointsConfig": {spec.key: {"Aliases": [self.name]}}}
        if self._saved:
            config["HostConfig"]["Mounts"] += snapshot_files.empty_volumes(self._saved)
            config["Hostname"] = None if layout.joins(self.name) else self._saved.hostname
        return config | {
            "Entrypoint": arguments(options.entrypoint),
            "Cmd": arguments(options.command),
            "ExposedPorts": {port: {} for port in network.get("PortBindings", ())},
            "Healthcheck": {"Test": ["NONE"]},
        }
