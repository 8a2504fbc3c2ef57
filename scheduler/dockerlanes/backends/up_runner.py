"""The runner of `up`: it starts a lane's services and its Compose project, runs no command, and leaves them."""

import re
import time
from collections.abc import Mapping
from dataclasses import replace

import anyio

from dockerlanes.backends.docker import ownership
from dockerlanes.backends.docker.backend import DockerBackend
from dockerlanes.backends.docker.compose.service_logs import service_of
from dockerlanes.backends.docker.compose.stack import Stack
from dockerlanes.backends.docker.network_mode import NetworkLayout
from dockerlanes.backends.docker.published_ports import Publisher
from dockerlanes.backends.docker.services import Services
from dockerlanes.backends.host.processes import ProcessGroup
from dockerlanes.backends.host.workspace import HostWorkspace
from dockerlanes.backends.protocol import AttemptControl, AttemptOutput, Exit, Teardown
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.clients.docker.containers import Container
from dockerlanes.inputs.conflicts import fixed_resources
from dockerlanes.inputs.up_inputs import measure
from dockerlanes.registry.lanes import port_variables
from dockerlanes.services import addresses
from dockerlanes.store.up_lanes import UpRecord, UpVariables, write_up
from dockerlanes.util.errors import SetupError

# They describe one part of a split, which is up as a whole.
_OF_A_PART = ("LANE_INDEX", "LANE_TOTAL", "LANE_SHARD", "LANE_FILES", "LANE_FILES_LIST")


class _LastingServices(Services):
    """Services that publish their ports for a container lane too."""

    def __init__(self, spec: AttemptSpec, control: AttemptControl, backend: DockerBackend) -> None:
        super().__init__(spec, control, backend)
        if spec.lane.network != "none":
            on_host = spec.lane.model_copy(update={"image": None})
            self.layout = NetworkLayout(on_host, spec.key, backend.machine.publish_on)

    async def published(self) -> dict[str, str]:
        """Return LANE_SERVICE_* for this machine. It does not wait: a container lane's may listen on loopback."""
        found: dict[str, str] = {}
        for name, service in self.spec.lane.services.items():
            if not service.one_shot and self.spec.lane.network != "none":
                container = self.by_name[self.layout.joins(name) or name].container
                found |= addresses.variables(
                    name, await self._ports.addresses(Publisher(name, container, service))
                )
        return found

    async def leave(self) -> None:
        for service in self.by_name.values():
            service.container.detach()
            if service.log:
                await service.log.aclose()


class UpRunner:
    def __init__(
        self,
        spec: AttemptSpec,
        control: AttemptControl,
        backend: DockerBackend,
        processes: ProcessGroup,
        workspace: HostWorkspace,
    ) -> None:
        self._spec = spec
        self._control = control
        self._backend = backend
        self._activity = processes.activity
        self._workspace = workspace
        self._services = _LastingServices(spec, control, backend)
        self._stack = Stack(spec, control, backend, processes) if spec.lane.compose else None
        self._ready: tuple[UpRecord, UpVariables] | None = None

    async def start(self) -> dict[str, str]:
        spec, run, workspace = self._spec, self._spec.run, self._workspace
        if self._backend.machine.ssh:
            raise SetupError(
                "over ssh:// ports are forwarded only while a command runs; use `dockerlanes shell`"
            )
        assert run.up
        lane, inputs = run.registry.lanes[spec.lane.name], run.up.inputs
        if lane.prepare:
            # What it has written is no edit.
            inputs = await anyio.to_thread.run_sync(
                measure, run.registry, lane, run.access.environ, run.is_secret
            )
        await self._services.start()
        self._control.begin()
        await workspace.open()
        own, compose = await self._services.addresses(), {}
        if self._stack:
            try:
                await self._stack.start(spec.environment(workspace.place(), None))
            finally:
                workspace.compose_variables = self._stack.variables
            compose = self._stack.variables | {"COMPOSE_PROJECT_NAME": spec.key}
            own |= self._stack.addresses
        fixed = await anyio.to_thread.run_sync(fixed_resources, run.registry, [lane])
        record = UpRecord(
            lane.split_name or lane.name,
            time.time(),
            spec.key,
            await self._running(),
            inputs,
            list(fixed.get(lane.name, ())),
            self._control.begin(),
        )
        self._ready = record, self._variables(own, own | await self._services.published(), compose)
        return own

    async def wait(self) -> Exit:
        return Exit(0)

    async def stop(self, *, force: bool) -> None:
        """There is no command to stop."""

    async def check_services(self) -> None:
        await self._services.confirm_alive()
        if self._stack and (crash := await self._stack.first_crash()):
            raise crash

    async def collect(self) -> AttemptOutput:
        return AttemptOutput()

    async def close(self, teardown: Teardown) -> None:
        ready = None if self._activity.aborted else self._ready
        try:
            if self._stack:
                await self._stack.close(replace(teardown, keep=bool(ready)))
        finally:
            await (self._services.leave() if ready else self._services.close(teardown))
        if ready:
            write_up(self._spec.run.run_lock, *ready)

    async def _running(self) -> dict[str, str]:
        engine, services = self._backend.engine, self._services.by_name
        found = {each.container.name: name for name, each in services.items() if not each.options.one_shot}
        for each in await ownership.of_project(engine, self._spec.key, ("container",)) if self._stack else ():
            if (await Container(engine, each.id).state())["Running"]:
                found[each.name] = service_of(each)
        return found

    def _variables(
        self, own: dict[str, str], published: dict[str, str], compose: dict[str, str]
    ) -> UpVariables:
        spec, lane, place = self._spec, self._spec.lane, self._workspace.place()
        every = spec.environment(place, published) | compose
        every = {name: value for name, value in every.items() if not (lane.part and name in _OF_A_PART)}
        declared = {*lane.secrets, *spec.credentials}
        hidden = sorted(
            name for name, value in every.items() if name in declared or spec.run.is_secret(value)
        )
        shown = {
            name: self._from_here(value, published) for name, value in every.items() if name not in hidden
        }
        # `prepare` and the services may have named things after these.
        carried = own | {"LANE_RUN_ID": spec.run.run_id, "LANE_SLOT": str(place.slot)}
        alone = spec.built.variables(
            spec.run.registry.lanes[lane.name].model_copy(update={"services": {}}).own_builds
        )
        carried |= {
            name: tag for name, tag in spec.built.variables(lane.own_builds).items() if name not in alone
        }
        if lane.prepare and not lane.image:
            carried |= {name: path for name, path in place.paths.items() if not name.startswith("LANE_")}
        secrets = list(spec.run.masker.values())
        return UpVariables(
            shown,
            hidden,
            carried,
            spec.prepared | compose,
            secrets,
            self._services.layout.host_config(),
            list(lane.services),
        )

    def _from_here(self, value: str, published: Mapping[str, str]) -> str:
        """Replace each `db:5432` of a container lane by the address at which this machine reaches it."""
        lane = self._spec.lane
        for name, service in lane.services.items() if lane.image else ():
            for variable, port in port_variables(name, service.published).items():
                hosts = "|".join(
                    map(re.escape, [name, *(("localhost", "127.0.0.1") if lane.network else ())])
                )
                value = re.sub(rf"(?<![\w.-])(?:{hosts}):{port}\b", published.get(variable, r"\g<0>"), value)
        return value
