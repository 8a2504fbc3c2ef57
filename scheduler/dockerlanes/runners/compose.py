"""An attempt's Compose project: up before the lane, and down with its volumes after it."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from dockerlanes.builds.build import Build
from dockerlanes.durations import format_duration
from dockerlanes.engine import networks, sweep
from dockerlanes.engine.client import Json
from dockerlanes.engine.containers import Container
from dockerlanes.engine.images import tag_image
from dockerlanes.engine.sweep import exists
from dockerlanes.errors import DockerlanesError, EngineError, SetupError
from dockerlanes.registry.problems import suggestion
from dockerlanes.runners import owned, shim
from dockerlanes.runners.attempt import Attempt
from dockerlanes.runners.compose_command import Compose, Replacement, literal
from dockerlanes.runners.compose_logs import ServiceLogs, service_of
from dockerlanes.runners.compose_states import addresses, crashed, health, is_ready
from dockerlanes.runners.dock import Dock
from dockerlanes.runners.processes import Host
from dockerlanes.runners.services import death
from dockerlanes.runners.tending import tended

_POLL_SECONDS = 0.05


@asynccontextmanager
async def stack_of(attempt: Attempt, host: Host) -> AsyncIterator["Stack"]:
    dock = await attempt.run.dock()
    async with tended(lambda tasks: Stack(attempt, host, dock, tasks)) as stack:
        yield stack


class Stack:
    def __init__(self, attempt: Attempt, host: Host, dock: Dock, tasks: TaskGroup) -> None:
        # LANE_SERVICE_<NAME>_<PORT> for each published port.
        self.addresses: dict[str, str] = {}
        self._attempt = attempt
        self._host = host
        self._dock = dock
        self._tasks = tasks
        self._logs = ServiceLogs(attempt, dock.engine)
        self._requested = False

    async def start(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Returns once all is healthy, with the variables that the lane's own `docker compose` needs."""
        compose = Compose(self._attempt, self._host, self._attempt.lane, variables)
        try:
            model = await compose.model()
            for name in self._attempt.lane.compose_one_shot:
                if name not in (known := model.get("services") or {}):
                    raise SetupError(f"compose-one-shot: there is no service {name}{suggestion(name, known)}")
            await self._bring_up(compose, model, await self._images(compose, model))
        except SetupError:
            # A command that failed because the attempt was cancelled is no error of the lane's.
            await anyio.lowlevel.checkpoint()
            raise
        containers = await self._containers()
        for container in containers:
            self._logs.follow(container, self._tasks)
        await self._until_healthy(containers, compose.timeout)
        return compose.settings

    async def close(self) -> None:
        attempt = self._attempt
        try:
            if self._requested:
                await self._review()
        except (DockerlanesError, OSError) as problem:
            attempt.fault(problem)
        self._logs.close()
        # What cannot be removed now is tried again, and reported, when the run ends.
        with suppress(EngineError):
            if self._requested and not attempt.kept:
                await self._take_down()

    async def _images(self, compose: Compose, model: Json) -> dict[str, str]:
        """Gives built images names of the attempt's own, so that a lane that rebuilds one affects no other."""
        attempt, tags = self._attempt, {}
        assert self._dock.compose_images
        build = Build(attempt.run, attempt.output)
        build.stopping = attempt.stopping
        try:
            built = await self._dock.compose_images.provide(
                build,
                compose.variant(build, build.host),
                model,
                attempt.key,
                changed=bool(attempt.lane.prepare),
            )
        finally:
            with anyio.CancelScope(shield=True):
                await build.host.close()
        for service, image in built.items():
            tags[service] = (
                f"{attempt.key}-{re.sub(r'[^a-z0-9]', '-', service.lower())}".rstrip("-") + ":latest"
            )
            await tag_image(self._dock.engine, image, tags[service])
        return tags

    async def _bring_up(self, compose: Compose, model: Json, images: Mapping[str, str]) -> None:
        self._requested, reserved = True, False
        while True:
            try:
                with self._dock.networks.changing_networks(promised=reserved):
                    if reserved:
                        await self._take_down()
                    compose.override(override := await self._override(model, images))
                    await compose.capture("up", "--detach", "--no-build", "--pull", "never")
                return
            except SetupError as error:
                if not networks.is_exhaustion(str(error)):
                    raise
            await self._take_down()
            await self._reserve_networks(sum("labels" in each for each in override["networks"].values()))
            reserved = True

    async def _override(self, model: Json, images: Mapping[str, str]) -> Json:
        labels = {key: literal(value) for key, value in self._attempt.labels.items()}
        override: Json = {"services": {}, "networks": {}, "volumes": {}}
        for name in model.get("services") or ():
            built = {"image": images[name], "pull_policy": "never"} if name in images else {}
            override["services"][name] = {"labels": labels, **built}
        for kind in ("networks", "volumes"):
            for name, keys in (model.get(kind) or {}).items():
                if keys.get("external"):
                    continue
                if await self._is_foreign(kind, keys["name"]):
                    # Compose would make it anew because our labels differ, and a lane's `down` would remove it.
                    override[kind][name] = Replacement(name=keys["name"], external=True)
                    continue
                override[kind][name] = {"labels": labels}
                if kind == "networks" and keys.get("driver", "bridge") == "bridge":
                    options = await self._dock.networks.bridge_options() | keys.get("driver_opts", {})
                    override[kind][name]["driver_opts"] = options
        return override

    async def _is_foreign(self, kind: str, name: str) -> bool:
        return not name.startswith(f"{self._attempt.key}_") and await exists(self._dock.engine, kind, name)

    async def _reserve_networks(self, count: int) -> None:
        """Holds placeholders until the lane has its pools back: without its turn it must not take a fixed name."""
        attempt, engine = self._attempt, self._dock.engine
        labels = attempt.labels | {sweep.COMPOSE_PROJECT_LABEL: attempt.key}

        async def reserve() -> bool:
            for number in range(count):
                if not await networks.create_network(engine, f"{attempt.key}_reserved-{number}", labels, {}):
                    await sweep.remove(engine, await owned.of_project(engine, attempt.key, ("network",)))
                    return False
            return True

        await self._dock.networks.get_networks(attempt, reserve)

    async def _until_healthy(self, containers: list[sweep.Resource], timeout: float) -> None:
        """`up --wait` would take a one-shot service that has exited 0 for a failure."""
        deadline, one_shots = anyio.current_time() + timeout, self._attempt.lane.compose_one_shot
        while True:
            found = [(service_of(each), await self._inspect(each)) for each in containers]
            pending = [name for name, details in found if not is_ready(name, details, name in one_shots)]
            if not pending:
                break
            if anyio.current_time() > deadline:
                raise SetupError(f"service {pending[0]}: was not ready within {format_duration(timeout)}")
            await anyio.sleep(_POLL_SECONDS * len(containers))
        # Of replicas, the first has the last word.
        for name, details in reversed(found):
            self.addresses |= addresses(name, details)

    async def _review(self) -> None:
        """Completes the logs, spoils a pass beside a service that crashed, and shows what may explain a failure."""
        attempt, states = self._attempt, []
        for container in await self._containers():
            await self._logs.complete(container)
            # The lane's own processes may still be removing it.
            with suppress(SetupError):
                states.append((container, (await self._inspect(container))["State"]))
        verdict = attempt.aborted or attempt.verdict
        for container, state in states:
            if verdict and verdict.passed and crashed(state, shim.stopped_something(attempt)):
                verdict = attempt.fault(
                    SetupError(f"service {service_of(container)}: {death(state, 'while the lane ran')}")
                )
        if verdict and not verdict.passed and verdict.outcome != "cancelled":
            for container, state in states:
                if state["ExitCode"] or (state["Running"] and health(state) != "healthy"):
                    self._logs.show(container)

    async def _take_down(self) -> None:
        """By label and at once. `down` would give each service ten seconds to save data that goes anyway."""
        await self._dock.networks.remove(await owned.of_project(self._dock.engine, self._attempt.key))

    async def _containers(self) -> list[sweep.Resource]:
        found = await owned.of_project(self._dock.engine, self._attempt.key, ("container",))
        services = (each for each in found if each.labels[owned.COMPOSE_ONE_OFF_LABEL] != "True")
        return sorted(services, key=lambda each: each.name)

    async def _inspect(self, container: sweep.Resource) -> Json:
        return await Container(self._dock.engine, container.id).inspect()
