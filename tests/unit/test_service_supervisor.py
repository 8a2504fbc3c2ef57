"""The supervisor's decisions, with scripted containers and a virtual clock."""

import math
from dataclasses import dataclass, field

import anyio
import pytest

from dockerlanes.registry.lanes import Service
from dockerlanes.services.container import ServiceExit
from dockerlanes.services.supervisor import ServiceFailure, ServiceSupervisor
from dockerlanes.util.errors import EngineError, EngineLostError, SetupError, StoreError
from unit.virtual_time import run_in_virtual_time

LANE_TIMEOUT = 300
CHECKED = {"ready": {"run": "check", "timeout": "30s"}}
ONE_SHOT = {"one-shot": True}


@dataclass
class Scripted:
    """A service's keys, and what its container does so many seconds after its start."""

    keys: dict = field(default_factory=dict)
    ready_after: float = 0
    exits_after: float = math.inf
    ended: ServiceExit = field(default_factory=lambda: ServiceExit(0))
    start_error: Exception | None = None
    check_error: Exception | None = None
    log_delay: float = 0
    started_at: float | None = None

    async def image_config(self):
        return {}

    async def start(self, on_output):
        if self.start_error:
            raise self.start_error
        self.started_at = anyio.current_time()

    async def wait(self):
        await anyio.sleep_until(self.started_at + self.exits_after)
        return self.ended

    async def probe_command(self, target):
        return ["probe", str(target[0])]

    async def run_check(self, command, on_output):
        if self.check_error:
            raise self.check_error
        on_output(f"{command[-1] if command[0] == 'probe' else 'check'} refused hunter2\n".encode())
        return anyio.current_time() >= self.started_at + self.ready_after

    async def log_tail(self):
        await anyio.sleep(self.log_delay)
        return "last words\n"


def supervise(containers, start):
    """Return when the start returned, and the failure by the end of a long lane."""

    async def lane():
        services = {name: Service(image="x", **each.keys) for name, each in containers.items()}
        async with anyio.create_task_group() as tasks:
            supervisor = ServiceSupervisor(
                services,
                containers,
                tasks.start_soon,
                lambda text: text.replace("hunter2", "***"),
                LANE_TIMEOUT,
                1000,
            )
            assert await start(supervisor) is supervisor.failure
            returned_at = anyio.current_time()
            await anyio.sleep(100)
            tasks.cancel_scope.cancel()
        return round(returned_at), supervisor.failure and str(supervisor.failure.as_error())

    return run_in_virtual_time(lane)


def as_on_docker(supervisor):
    return supervisor.start_all()


def as_in_a_pod(supervisor):
    return supervisor.start_group(list(supervisor.services), lambda: anyio.sleep(0))


@pytest.mark.parametrize("start", [as_on_docker, as_in_a_pod])
@pytest.mark.parametrize(
    ("script", "seconds", "message"),
    [
        ({}, 0, None),
        ({"keys": CHECKED, "ready_after": 7}, 7, None),
        ({"keys": CHECKED, "ready_after": 31}, 30, "was not ready within 30s: check refused ***"),
        (
            {"keys": {"ready": {"port": 80, "timeout": "5s"}}, "ready_after": 9},
            5,
            "was not ready within 5s: 80 refused ***",
        ),
        ({"keys": CHECKED, "ready_after": 9, "exits_after": 2}, 2, "exited with 0 before it was ready"),
        ({"exits_after": 50, "ended": ServiceExit(3)}, 0, "exited with 3 while the lane ran"),
        ({"exits_after": 50, "ended": ServiceExit(143, requested=True)}, 0, None),
        (
            {"exits_after": 50, "ended": ServiceExit(137, out_of_memory=True, requested=True)},
            0,
            "was killed for lack of memory while the lane ran",
        ),
        ({"keys": ONE_SHOT, "exits_after": 200}, 200, None),
        (
            {"keys": ONE_SHOT, "exits_after": 4, "ended": ServiceExit(2)},
            4,
            "exited with 2 and a one-shot service must exit 0",
        ),
        ({"keys": ONE_SHOT}, LANE_TIMEOUT, "did not end within 5m00s"),
        ({"keys": ONE_SHOT | {"ready": {"timeout": "8s"}}}, 8, "did not end within 8s"),
        ({"start_error": SetupError("no such user")}, 0, "no such user"),
        ({"keys": CHECKED, "check_error": EngineError("no exec")}, 1, "no exec"),
        # The exit explains a broken or late check, even if its news or its log comes later.
        (
            {"keys": CHECKED, "check_error": EngineError("no exec"), "exits_after": 0.9},
            1,
            "exited with 0 before it was ready",
        ),
        (
            {"keys": CHECKED, "ready_after": 99, "exits_after": 29, "log_delay": 4},
            33,
            "exited with 0 before it was ready",
        ),
    ],
)
def test_one_service_has_the_same_outcome_on_both_backends(start, script, seconds, message):
    assert supervise({"db": Scripted(**script)}, start) == (seconds, message and f"service db: {message}")


def test_services_start_together_unless_one_comes_after_another():
    containers = {
        "app": Scripted({"after": ["migrate", "cache"]}),
        "migrate": Scripted(ONE_SHOT | {"after": "db"}, exits_after=3),
        "db": Scripted(CHECKED, ready_after=5),
        "cache": Scripted(CHECKED, ready_after=2),
    }
    assert supervise(containers, as_on_docker) == (8, None)
    assert [round(each.started_at) for each in containers.values()] == [8, 5, 0, 0]


def test_the_first_failure_is_blamed_and_nothing_starts_after_it():
    containers = {
        "web": Scripted(exits_after=3, ended=ServiceExit(1)),
        "db": Scripted(CHECKED, ready_after=5, exits_after=2, ended=ServiceExit(9)),
        "app": Scripted({"after": "db"}),
    }
    assert supervise(containers, as_on_docker) == (2, "service db: exited with 9 before it was ready")
    assert containers["app"].started_at is None


def test_a_groups_time_to_be_ready_begins_when_it_can_be_checked():
    def start(supervisor):
        return supervisor.start_group(["db"], lambda: anyio.sleep(60))

    assert supervise({"db": Scripted(CHECKED, ready_after=70)}, start) == (70, None)


@pytest.mark.parametrize(
    ("cause", "kind"),
    [
        (EngineError, SetupError),
        (EngineLostError, EngineLostError),
        (StoreError, StoreError),
        (OSError, OSError),
    ],
)
def test_a_failure_that_concerns_the_whole_run_keeps_its_type(cause, kind):
    assert type(ServiceFailure("db", cause("x"), "").as_error()) is kind


def test_a_failure_quotes_the_end_of_the_log():
    (note,) = ServiceFailure("db", SetupError("x"), "\n".join(map(str, range(100)))).as_error().__notes__
    assert note.splitlines() == ["the log of service db ends:", *map(str, range(60, 100))]
