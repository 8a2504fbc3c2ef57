"""An attempt's sidecar containers: started in order, awaited, watched and removed."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import TaskGroup

from dockerlanes.durations import format_duration
from dockerlanes.engine.client import Json
from dockerlanes.engine.containers import Container
from dockerlanes.errors import DockerlanesError, EngineError, EngineLostError, SetupError
from dockerlanes.registry.fields import as_variable
from dockerlanes.registry.lanes import Service, arguments
from dockerlanes.runners import launch, readiness, staging
from dockerlanes.runners.attempt import Attempt, WithdrawnError
from dockerlanes.runners.dock import Dock
from dockerlanes.runners.placement import Placement, container_name
from dockerlanes.runners.tending import tended
from dockerlanes.store.logs import Output

_SHOWN_LOG_LINES = 40


class _Sidecar:
    def __init__(self, name: str, spec: Service, container: Container) -> None:
        self.name = name
        self.spec = spec
        self.container = container
        self.log: Output | None = None
        self.running = anyio.Event()
        self.ready = anyio.Event()


@asynccontextmanager
async def services_of(attempt: Attempt) -> AsyncIterator["Services"]:
    """They start with `Services.start`. On exit they go, with their network."""
    dock = await attempt.run.dock()
    async with tended(lambda tasks: Services(attempt, dock, tasks)) as services:
        yield services


class Services:
    def __init__(self, attempt: Attempt, dock: Dock, tasks: TaskGroup) -> None:
        self._attempt = attempt
        self._dock = dock
        self._tasks = tasks
        self._sidecars = {
            name: _Sidecar(name, spec, Container(dock.engine, container_name(attempt.key, name)))
            for name, spec in attempt.lane.services.items()
        }
        self._placement = Placement(attempt.lane, attempt.key)
        self._network_requested = False
        self._withdrawn = False
        self._tending = 0

    async def start(self) -> None:
        """Returns once all are ready. A service that fails, then or later, aborts the attempt."""
        if self._placement.own_network:
            self._network_requested = True
            await self._dock.networks.create_network(self._attempt)
        for sidecar in self._sidecars.values():
            self._tasks.start_soon(self._tend, sidecar)
        for sidecar in self._sidecars.values():
            await sidecar.ready.wait()
        if self._withdrawn:
            raise WithdrawnError

    def network(self) -> Json:
        """The HostConfig keys that put the lane's container with its services."""
        return self._placement.host_config()

    async def addresses(self) -> dict[str, str]:
        """LANE_SERVICE_<NAME>_<PORT>: where the lane reaches each port."""
        variables = {}
        for name, sidecar in self._sidecars.items():
            on_host = not self._attempt.lane.image and sidecar.spec.published
            bound = (await self._host_of(sidecar).inspect())["NetworkSettings"]["Ports"] if on_host else {}
            for port in sidecar.spec.published:
                if on_host and not bound.get(f"{port}/tcp"):
                    raise SetupError(f"service {name} has no port {port} to reach, since it is not running")
                address = f"127.0.0.1:{bound[f'{port}/tcp'][0]['HostPort']}" if on_host else f"{name}:{port}"
                variables[address_variable(name, port)] = address
        return variables

    async def confirm_alive(self) -> None:
        """A service may have died in the very moment in which the lane ended."""
        for sidecar in self._sidecars.values():
            if not sidecar.spec.one_shot and not (state := await sidecar.container.state())["Running"]:
                self._blame(sidecar, SetupError(death(state, "while the lane ran")))

    async def close(self) -> None:
        # A create that is under way cannot be abandoned, and must not land after the removal.
        while self._tending:
            await anyio.sleep(0.01)
        # What cannot be removed now is tried again, and reported, when the run ends.
        with suppress(EngineError):
            if self._attempt.kept:
                await self._dock.clear(self._attempt)
            else:
                async with anyio.create_task_group() as removals:
                    for sidecar in self._sidecars.values():
                        removals.start_soon(_remove, sidecar.container)
                if self._network_requested:
                    await self._dock.networks.remove_network(self._attempt)
        for sidecar in self._sidecars.values():
            sidecar.container.detach()
            if sidecar.log:
                sidecar.log.close()

    def _host_of(self, sidecar: _Sidecar) -> Container:
        return self._sidecars[self._placement.joins(sidecar.name) or sidecar.name].container

    async def _tend(self, sidecar: _Sidecar) -> None:
        self._tending += 1
        try:
            for earlier in sidecar.spec.after:
                await self._sidecars[earlier].ready.wait()
            if anchor := self._placement.joins(sidecar.name):
                await self._sidecars[anchor].running.wait()
            watch = readiness.LogWatch(sidecar.spec.ready.log)
            await self._launch(sidecar, watch)
            if sidecar.spec.one_shot:
                await self._run_to_end(sidecar)
                return
            async with anyio.create_task_group() as checks:
                checks.start_soon(self._await_ready, sidecar, watch)
                try:
                    state = await sidecar.container.wait()
                    when = "while the lane ran" if sidecar.ready.is_set() else "before it was ready"
                    self._blame(sidecar, SetupError(death(state, when)))
                except DockerlanesError as problem:
                    self._blame(sidecar, problem)
                checks.cancel_scope.cancel()
        except WithdrawnError:
            self._withdrawn = True
            for each in self._sidecars.values():
                each.running.set()
                each.ready.set()
        except (DockerlanesError, OSError) as problem:
            self._blame(sidecar, problem)
        finally:
            self._tending -= 1

    async def _launch(self, sidecar: _Sidecar, watch: readiness.LogWatch) -> None:
        attempt, dock, spec, name = self._attempt, self._dock, sidecar.spec, sidecar.name
        async with dock.starts:
            attempt.begin()
            attempt.folder.mkdir(parents=True, exist_ok=True)
            log = sidecar.log = attempt.run.open_log(attempt.folder / f"{name}.log")
            env, network = attempt.service_environment(spec), self._placement.host_config(name)
            config = launch.container_config(dock, attempt, spec, spec.image, env, network)
            config |= {
                "Entrypoint": arguments(spec.entrypoint),
                "Cmd": arguments(spec.command),
                "ExposedPorts": {port: {} for port in network.get("PortBindings", ())},
                "Healthcheck": {"Test": ["NONE"]},
            }
            if self._placement.own_network:
                config["NetworkingConfig"] = {"EndpointsConfig": {attempt.key: {"Aliases": [name]}}}
            await launch.create(sidecar.container, config)
            probe = spec.ready.target and readiness.probe_for(
                (await dock.image(config["Image"]))["Architecture"]
            )

            def fill(packer: staging.Packer) -> None:
                packer.add_project(attempt.run.registry.root, spec.copy_paths)
                if probe:
                    packer.add_path(str(probe), readiness.PROBE, 0o755)

            def sink(chunk: bytes) -> None:
                log.write(chunk)
                watch.feed(chunk)

            if probe or spec.copy_paths:
                await launch.copy_in(dock, sidecar.container, config, fill)
            await sidecar.container.start(sink, log.note)
        sidecar.running.set()

    async def _run_to_end(self, sidecar: _Sidecar) -> None:
        limit = one_shot_limit(self._attempt, sidecar.spec)
        with anyio.move_on_after(limit):
            if (state := await sidecar.container.wait())["ExitCode"]:
                raise SetupError(death(state, "and a one-shot service must exit 0"))
            sidecar.ready.set()
            return
        raise SetupError(f"did not end within {format_duration(limit)}")

    async def _await_ready(self, sidecar: _Sidecar, watch: readiness.LogWatch) -> None:
        ready, check = sidecar.spec.ready, readiness.Check()
        with anyio.move_on_after(ready.timeout):
            try:
                if ready.log:
                    await watch.wait()
                elif command := await self._check_command(sidecar):
                    await check.wait(sidecar.container, command)
            except DockerlanesError as problem:
                # A check also fails when its service has just died, which is the better thing to report.
                await anyio.sleep(0 if isinstance(problem, EngineLostError) else 1)
                self._blame(sidecar, problem)
            else:
                sidecar.ready.set()
            return
        self._blame(sidecar, SetupError(check.verdict(ready.timeout)))

    async def _check_command(self, sidecar: _Sidecar) -> list[str] | None:
        attempt, ready = self._attempt, sidecar.spec.ready
        if not ready.target:
            image = await self._dock.image(attempt.run.images[sidecar.spec.image].id)
            return readiness.check_command(ready, image["Config"])
        # Ask at the address that the lane will use: a server that listens on loopback alone is not ready.
        address = "127.0.0.1"
        if self._placement.own_network or not attempt.lane.image:
            networks = (await self._host_of(sidecar).inspect())["NetworkSettings"]["Networks"]
            address = next(iter(networks.values()))["IPAddress"] or address
        return readiness.probe_command(readiness.PROBE, address, ready.target)

    def _blame(self, sidecar: _Sidecar, problem: DockerlanesError | OSError) -> None:
        attempt = self._attempt
        if attempt.aborted:
            return
        if isinstance(problem, DockerlanesError):
            kind = EngineLostError if isinstance(problem, EngineLostError) else SetupError
            problem = kind(f"service {sidecar.name}: {problem}")
        attempt.fault(problem)
        if sidecar.log:
            show_service_log(attempt, sidecar.name, sidecar.log)


def show_service_log(attempt: Attempt, name: str, log: Output) -> None:
    if lines := log.tail().splitlines()[-_SHOWN_LOG_LINES:]:
        attempt.output.note("\n".join([f"the log of service {name} ends:", *lines]))


def one_shot_limit(attempt: Attempt, service: Service) -> float:
    ready = service.ready
    return ready.timeout if "timeout" in ready.model_fields_set else max(attempt.timeout, ready.timeout)


def address_variable(service: str, port: int) -> str:
    return f"LANE_SERVICE_{as_variable(service)}_{port}"


def death(state: Json, when: str) -> str:
    cause = "was killed for lack of memory" if state.get("OOMKilled") else f"exited with {state['ExitCode']}"
    return f"{cause} {when}"


async def _remove(container: Container) -> None:
    with suppress(EngineError):
        await container.remove()
