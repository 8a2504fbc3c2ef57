"""Decides where a suite runs, and returns its lane."""

import re
from dataclasses import dataclass, field

from dockerlanes.onboarding.starter.compose import Build, Stack
from dockerlanes.onboarding.starter.container_lane import ContainerLane
from dockerlanes.onboarding.starter.guessed_stack import with_guessed_servers
from dockerlanes.onboarding.starter.project import Project, joined
from dockerlanes.onboarding.starter.python_package import PythonPackage
from dockerlanes.onboarding.starter.roles import application, needed_services
from dockerlanes.onboarding.starter.suite import Suite
from dockerlanes.onboarding.starter.tables import Table

_DRIVER = re.compile(r"(?i)\b(psycopg|asyncpg|pgx|lib/pq|pg(?=\")|pymysql|mysql|redis|ioredis|pymongo|mongo)")
_DOCKERFILES = ("Dockerfile.test", "Dockerfile.dev", "Dockerfile", "docker/Dockerfile")


@dataclass
class StarterLane:
    name: str
    # One line for the output of `init`.
    summary: str
    tables: list[Table]
    # Other files to write, by their paths.
    files: dict[str, str] = field(default_factory=dict)
    # What must be installed before the lane can pass.
    missing_tool: str | None = None
    # One of its test files.
    example: str | None = None
    # Its tests start what they need, so it wants no `services`.
    starts_servers: bool = False
    # The client of a server that the project depends on and that the lane does not start.
    driver: str | None = None


def lane_for(project: Project, suite: Suite, stack: Stack) -> StarterLane:
    """Run a suite in a container, unless nothing describes one and this machine can run it."""
    found = project.matching(suite.files)
    table = Table(("lanes", suite.name), f"`dockerlanes run {suite.name}`")
    lane = StarterLane(
        suite.name, f"{len(found)} test file{'s' * (len(found) != 1)}", [table], example=found[0]
    )
    if "testcontainers" in suite.dependencies.lower():
        _run_on_host(project, suite, lane)
        lane.summary += ", where each part starts its own Testcontainers"
        lane.starts_servers = True
    else:
        _place(project, suite, stack if stack.files else with_guessed_servers(project, suite, stack), lane)
    for key, text in suite.todos:
        table.todo(text, key)
    return lane


def _place(project: Project, suite: Suite, stack: Stack, lane: StarterLane) -> None:
    table, app = lane.tables[0], application(project, suite, stack)
    dockerfile = next(filter(project.has, (joined(suite.folder, name) for name in _DOCKERFILES)), None)
    build = app.build if app else Build(suite.folder, dockerfile) if dockerfile else None
    services = needed_services(stack, app)
    if app or build or services or suite.missing_tool:
        container = ContainerLane(project, suite, stack, app, build)
        lane.tables, lane.files = container.tables(table), container.image.files
        names = [each.path[-1] for each in lane.tables if each.path[2:3] == ("services",)]
        lane.summary += ", in a container" + (f", with {', '.join(names)}" if names else "")
    else:
        _run_on_host(project, suite, lane)
    if not stack.is_readable:
        table.todo(f"{stack.files[0]} cannot be read (see `docker compose config`): add its services by hand")
    elif not services and (driver := _DRIVER.search(suite.dependencies)):
        lane.driver = driver[1]
        table.todo(
            f"the project uses {driver[1]}: if the tests need its server, add that as in the example below"
        )


def _run_on_host(project: Project, suite: Suite, lane: StarterLane) -> None:
    table = lane.tables[0]
    lane.summary += ", on this machine"
    lane.missing_tool = suite.missing_tool
    if suite.missing_tool:
        # The lane is not made manual, since `all` would then pass without these tests.
        table.todo(f"install {suite.missing_tool} on this machine, where the tests run", "run")
    suite.set_tests(table, suite.host_prefix + suite.run)
    env = dict(suite.env)
    if suite.language == "python":
        # The checkout must come before a copy that is installed.
        env["PYTHONPATH"] = (
            "." if PythonPackage(project, suite.folder).import_folder == suite.folder else "src"
        )
    table.set("env", env, "so that it tests this checkout")
