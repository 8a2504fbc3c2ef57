"""Runs a lane's command against the services that `up` left, and watches them as its own would be watched."""

from functools import partial

import anyio

from dockerlanes.backends.docker.service_history import ACTIONS, ServiceHistory, exit_of
from dockerlanes.backends.protocol import AttemptControl, AttemptOutput, Exit, Runner, Teardown
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.clients.docker.client import Engine, Json
from dockerlanes.clients.docker.events import ContainerEvent, Events, engine_time
from dockerlanes.store.run_lock import JOB_LABEL
from dockerlanes.store.up_lanes import UpLane
from dockerlanes.util.errors import SetupError

# For the `stop` event that can follow a `die`.
_SETTLE_SECONDS = 0.5


async def inspect_services(engine: Engine, up: UpLane) -> dict[str, Json | None]:
    """Describe each container that must be running, or give None if it is gone."""
    return {
        name: await engine.call_unless(
            {404}, "inspect a service", partial(engine.api.inspect_container, name)
        )
        for name in up.record.containers
    }


def why_broken(up: UpLane, inspected: dict[str, Json | None]) -> str | None:
    for name, details in inspected.items():
        service = up.record.containers[name]
        if not details:
            return f"service {service}: something removed its container"
        if not details["State"]["Running"] or details["State"]["Restarting"]:
            return f"service {service}: {exit_of(details['State']).describe('since `up`')} (see `docker logs {name}`)"
    return None if up.variables else "its temporary folder is gone"


class AttachedRunner:
    def __init__(self, runner: Runner, spec: AttemptSpec, control: AttemptControl, engine: Engine) -> None:
        """`runner` runs the command of a lane that has no services of its own."""
        self._runner = runner
        self._control = control
        self._engine = engine
        self._up = spec.run.attached[spec.lane.name]
        self._history = ServiceHistory(Events(engine, f"{JOB_LABEL}={self._up.record.key}", ACTIONS))
        self._lane_can_stop = not spec.lane.image or any("docker.sock" in each for each in spec.lane.mounts)
        self._running_since: dict[str, float] = {}

    async def start(self) -> dict[str, str]:
        inspected = await inspect_services(self._engine, self._up)
        if problem := why_broken(self._up, inspected):
            raise SetupError(f"{problem}; `dockerlanes up {self._up.record.lane}` starts it anew")
        self._running_since = {
            name: engine_time(each["State"]["StartedAt"]) for name, each in inspected.items() if each
        }
        self._control.spawn(partial(self._history.follow, self._on_event))
        return await self._runner.start()

    async def wait(self) -> Exit:
        return await self._runner.wait()

    async def stop(self, *, force: bool) -> None:
        await self._runner.stop(force=force)

    async def check_services(self) -> None:
        inspected = await inspect_services(self._engine, self._up)
        await self._history.catch_up(filter(None, inspected.values()))
        if not self._up.run_lock.is_up:
            raise SetupError("its services were taken down while the lane ran")
        self._raise_first_crash()

    async def collect(self) -> AttemptOutput:
        return await self._runner.collect()

    async def close(self, teardown: Teardown) -> str | None:
        return await self._runner.close(teardown)

    def _on_event(self, event: ContainerEvent) -> None:
        async def judge_when_settled() -> None:
            await anyio.sleep(_SETTLE_SECONDS)
            self._raise_first_crash()

        if event.action in ("die", "oom"):
            self._control.spawn(judge_when_settled)

    def _raise_first_crash(self) -> None:
        assert self._up.variables
        for name, since in self._running_since.items():
            service = self._up.record.containers[name]
            for ended in self._history.exits({"name": name}):
                # A service of Compose may end by itself, if it does so with 0.
                finished = ended.status == 0 and service not in self._up.variables.hosts
                allowed = finished or (ended.requested and self._lane_can_stop)
                if ended.event.time >= since and (ended.out_of_memory or not allowed):
                    raise SetupError(f"service {service}: {ended.describe('while the lane ran')}")
