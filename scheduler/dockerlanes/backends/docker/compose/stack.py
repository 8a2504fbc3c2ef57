"""An attempt's Compose project: up before the lane, and down with its volumes after it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import anyio

from dockerlanes.backends.activity import HostCommands
from dockerlanes.backends.docker import ownership
from dockerlanes.backends.docker.backend import DockerBackend
from dockerlanes.backends.docker.compose import snapshot
from dockerlanes.backends.docker.compose.command import Compose
from dockerlanes.backends.docker.compose.names_in_use import refuse_names_in_use
from dockerlanes.backends.docker.compose.override import override_keys
from dockerlanes.backends.docker.compose.service_logs import ServiceLogs, container_of, service_of
from dockerlanes.backends.docker.compose.states import health, is_crash_loop, is_ready, seconds_to_stay_up
from dockerlanes.backends.docker.published_ports import PublishedPorts, Publisher, has_health_check
from dockerlanes.backends.docker.service_history import ACTIONS, RecordedExit, ServiceHistory
from dockerlanes.backends.docker.snapshot_files import SnapshotWriter
from dockerlanes.backends.docker.unlabelled_resources import Notes
from dockerlanes.backends.protocol import AttemptControl, Teardown
from dockerlanes.backends.snapshot import Manifest
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.clients.docker import networks, sweep
from dockerlanes.clients.docker.client import Json
from dockerlanes.clients.docker.containers import Container
from dockerlanes.clients.docker.events import ContainerEvent, Events, engine_time
from dockerlanes.clients.docker.images import inspect_image, tag_image
from dockerlanes.registry.problems import suggestion
from dockerlanes.util.durations import format_duration
from dockerlanes.util.errors import EngineError, SetupError

_POLL_SECONDS = 0.05
# The exit of a container of `docker compose run` is for the lane to judge.
_SERVICES = {ownership.COMPOSE_ONE_OFF_LABEL: "False"}


class Stack:
    def __init__(
        self, spec: AttemptSpec, control: AttemptControl, backend: DockerBackend, host: HostCommands
    ) -> None:
        # LANE_SERVICE_<NAME>_<PORT> for each published port.
        self.addresses: dict[str, str] = {}
        self._spec = spec
        self._control = control
        self._backend = backend
        self._host = host
        self._ports = PublishedPorts(backend.machine, control.output.note)
        self._logs = ServiceLogs(spec, control, backend.engine)
        # The containers as they were when the lane had ended.
        self._inspected: list[tuple[sweep.Resource, Json]] = []
        self._model: Json = {}
        self._compose: Compose | None = None
        # The volumes that are the project's own, by their keys in its files.
        self._volumes: dict[str, str] = {}
        self._requested = False
        self._is_up = False
        project = f"{sweep.COMPOSE_PROJECT_LABEL}={spec.key}"
        self._history = ServiceHistory(Events(backend.engine, project, ACTIONS))
        # For each container, the start of the run of it that became ready. Earlier crashes do not count.
        self._ready_since: dict[str, float] = {}

    @property
    def variables(self) -> dict[str, str]:
        """What the lane's own `docker compose` needs, also after a start that failed."""
        return self._compose.settings if self._compose else {}

    async def start(self, variables: Mapping[str, str]) -> None:
        """Start it and wait until it is healthy."""
        compose = self._compose = Compose(self._host, self._spec.lane, variables)
        model = self._model = await compose.model()
        for name in self._spec.lane.compose_one_shot:
            if name not in (known := model.get("services") or {}):
                raise SetupError(f"compose-one-shot: there is no service {name}{suggestion(name, known)}")
        await self._bring_up(compose, model, await self._images(variables, model))
        containers = await self._containers()
        for container in containers:
            self._logs.follow(container)
        self._is_up = True
        await self._until_healthy(containers, compose.timeout)

    async def describe(self, variables: Mapping[str, str]) -> tuple[Json, dict[str, str], dict[str, str]]:
        """Return what `start` would bring up: the resolved files, each service's image id, and its own volumes."""
        model = await Compose(self._host, self._spec.lane, variables).model()
        images = await self._built_images(variables, model)
        for name, service in (model.get("services") or {}).items():
            if name not in images and (
                found := await inspect_image(self._backend.engine, service.get("image", ""))
            ):
                images[name] = found["Id"]
        override = await override_keys(self._spec, self._backend, model, model, {})
        return model, images, snapshot.own_volumes(model, override)

    async def save(self, writer: SnapshotWriter) -> Manifest:
        return await (await self._files()).save(self._model, writer)

    async def first_crash(self) -> SetupError | None:
        """Once the lane has ended, find the first service that crashed while it ran."""
        if not self._requested:
            return None
        for container in await self._containers():
            # The lane's own processes may still be removing it.
            with suppress(SetupError):
                self._inspected.append((container, await self._inspect(container)))
        await self._history.catch_up(details for _, details in self._inspected)
        return next((_crash_error(each, "while the lane ran") for each in self._crashes()), None)

    async def close(self, teardown: Teardown) -> None:
        try:
            for container, _ in self._inspected:
                await self._logs.complete(container)
            if teardown.logs == "all":
                self._show_suspects()
        finally:
            await self._logs.close()
            await self._ports.close()
            # What cannot be removed now is tried again, and reported, when the run ends.
            with suppress(EngineError):
                if self._requested and not teardown.keep:
                    await self._take_down()

    async def _built_images(self, variables: Mapping[str, str], model: Json) -> dict[str, str]:
        spec, activity = self._spec, self._host.activity
        assert spec.built.compose
        return await spec.built.compose(
            spec.lane, variables, model, spec.key, activity.output, activity.stopping
        )

    async def _images(self, variables: Mapping[str, str], model: Json) -> dict[str, str]:
        """Give built images names of the attempt's own, so that a lane that rebuilds one affects no other."""
        spec, built, tags = self._spec, await self._built_images(variables, model), {}
        Notes(spec.run.run_lock, spec.serial).add("images")
        for service, image in built.items():
            tags[service] = f"{spec.key}-{re.sub(r'[^a-z0-9]', '-', service.lower())}".rstrip("-") + ":latest"
            await tag_image(self._backend.engine, image, tags[service])
        return tags

    async def _bring_up(self, compose: Compose, model: Json, images: Mapping[str, str]) -> None:
        self._requested, reserved = True, False
        self._control.spawn(partial(self._history.follow, self._on_event))
        while True:
            try:
                with self._backend.networks.changing_networks(promised=reserved):
                    if reserved:
                        await self._take_down()
                    override = await override_keys(
                        self._spec, self._backend, model, compose.with_all_profiles, images
                    )
                    await self._up(compose, model, override)
                return
            except SetupError as error:
                if not networks.is_exhaustion(str(error)):
                    raise
            await self._take_down()
            await self._reserve_networks(sum("labels" in each for each in override["networks"].values()))
            reserved = True

    async def _up(self, compose: Compose, model: Json, override: Json) -> None:
        flags, saved = ["--no-build", "--pull", "never"], self._spec.compose_snapshot
        self._volumes = snapshot.own_volumes(model, override)
        if saved:
            flags += ["--no-recreate", "--", *snapshot.skip_one_shots(model, override, saved.manifest)]
        await refuse_names_in_use(self._backend.engine, self._spec.run.run_lock, model, self._spec.key)
        compose.override(override, only_for=self._spec.key)
        if saved:
            await compose.capture("up", "--no-start", *flags)
            await (await self._files()).restore(saved)
        await compose.capture("up", "--detach", *flags)

    async def _files(self) -> snapshot.ProjectFiles:
        return snapshot.ProjectFiles(
            self._spec, self._backend.engine, await self._containers(), self._volumes
        )

    async def _reserve_networks(self, count: int) -> None:
        """Hold placeholders until the lane has its pools back: without its turn it must not take a fixed name."""
        spec, engine = self._spec, self._backend.engine
        labels = spec.labels | {sweep.COMPOSE_PROJECT_LABEL: spec.key}

        async def reserve() -> bool:
            for number in range(count):
                if not await networks.create_network(engine, f"{spec.key}_reserved-{number}", labels, {}):
                    await sweep.remove(engine, await ownership.of_project(engine, spec.key, ("network",)))
                    return False
            return True

        await self._backend.networks.get_networks(spec.key, self._control, reserve)

    def _on_event(self, event: ContainerEvent) -> None:
        if self._is_up and event.action == "start" and _SERVICES.items() <= event.attributes.items():
            last_exit = self._history.last_exit(event.container)
            self._logs.follow(container_of(event), last_exit.event.time if last_exit else None)

    async def _until_healthy(self, containers: list[sweep.Resource], timeout: float) -> None:
        """Wait until all are ready at once. `up --wait` would take a one-shot that exited 0 for a failure."""
        began, one_shots = anyio.current_time(), self._spec.lane.compose_one_shot
        # When each number of services was first all that was pending.
        pending_since: dict[int, float] = {}
        first_seen: dict[tuple[str, str], float] = {}

        def is_up(name: str, details: Json) -> bool:
            since = first_seen.setdefault((details["Id"], details["State"]["StartedAt"]), now)
            needed = seconds_to_stay_up(details, self._history.last_exit(details["Id"]))
            return (
                is_ready(name, details, name in one_shots, self._spec.run.masker.text)
                and now - since >= needed
            )

        while True:
            now = anyio.current_time()
            found = [(service_of(each), await self._inspect(each)) for each in containers]
            for ended in self._history.exits(_SERVICES):
                if ended.out_of_memory:
                    raise _crash_error(ended, "before the lane began")
            if not (pending := [(name, details) for name, details in found if not is_up(name, details)]):
                break
            alone = now - pending_since.setdefault(len(pending), now)
            if now > began + timeout or is_crash_loop((details for _, details in pending), alone):
                name, details = pending[0]
                last_exit = self._history.last_exit(details["Id"])
                cause = f": it {last_exit.describe('and was restarted')}" if last_exit else ""
                waited = format_duration(min(now - began, timeout))
                raise SetupError(f"service {name}: was not ready within {waited}{cause}")
            await anyio.sleep(_POLL_SECONDS * len(containers))
        for _, details in found:
            self._ready_since[details["Id"]] = engine_time(details["State"]["StartedAt"])
        self.addresses = await self._ports.variables(
            Publisher(
                name,
                Container(self._backend.engine, details["Id"]),
                None,
                has_health_check(details["Config"]),
            )
            for name, details in found
            if details["HostConfig"]["PortBindings"]
        )

    def _crashes(self) -> list[RecordedExit]:
        """List every kill for memory, and each failed exit since the stack was ready that nobody asked for."""
        all_ready = max(self._ready_since.values(), default=0)
        return [
            each
            for each in self._history.exits(_SERVICES)
            if each.out_of_memory
            or (
                each.status != 0
                and not each.requested
                and each.event.time >= self._ready_since.get(each.event.container, all_ready)
            )
        ]

    def _show_suspects(self) -> None:
        """Show the logs of the services that may explain a failure."""
        suspects = {each.event.container: container_of(each.event) for each in self._crashes()}
        for container, details in self._inspected:
            state = details["State"]
            if state["ExitCode"] or (state["Running"] and health(state) != "healthy"):
                suspects[container.id] = container
        for container in suspects.values():
            self._logs.show(container)

    async def _take_down(self) -> None:
        """Remove it at once, by label. `down` would give each service ten seconds to save data that goes anyway."""
        found = await ownership.of_project(self._backend.engine, self._spec.key)
        await self._backend.networks.remove(await ownership.without_taken_over(self._backend.engine, found))

    async def _containers(self) -> list[sweep.Resource]:
        found = await ownership.of_project(self._backend.engine, self._spec.key, ("container",))
        services = (each for each in found if each.labels[ownership.COMPOSE_ONE_OFF_LABEL] != "True")
        return sorted(services, key=lambda each: each.name)

    async def _inspect(self, container: sweep.Resource) -> Json:
        return await Container(self._backend.engine, container.id).inspect()


def _crash_error(ended: RecordedExit, when: str) -> SetupError:
    return SetupError(f"service {service_of(container_of(ended.event))}: {ended.describe(when)}")
