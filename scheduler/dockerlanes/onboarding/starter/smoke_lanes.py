"""Lanes for what `init` cannot divide into files: a package's scripts, a stack or an image with no tests."""

import re

from dockerlanes.onboarding.starter import node_suite
from dockerlanes.onboarding.starter.compose import Build, default_files
from dockerlanes.onboarding.starter.image import declared_image
from dockerlanes.onboarding.starter.lane import StarterLane
from dockerlanes.onboarding.starter.project import Project
from dockerlanes.onboarding.starter.tables import Table, as_name

_SCRIPT_THAT_TESTS_NOTHING = re.compile(r"\s*(echo\b[^&|;]*(&& exit \d+)?|true|exit \d+|:)?\s*")
_START_SCRIPT = """\
container=$(docker run --detach "$LANE_IMAGE_APP")
sleep 3
docker logs "$container"
exit "$(docker inspect --format '{{.State.ExitCode}}' "$container")"
"""


def docker_lanes(project: Project) -> list[StarterLane]:
    # An image that Compose runs seldom starts without the rest of its stack.
    if files := default_files(project):
        lane = _lane("stack-starts", "Only shows that the Compose stack comes up and is healthy")
        lane.tables[0].set("compose", files, "up while the lane runs")
        lane.tables[0].set("run", "docker compose ps", "runs on this machine")
    elif project.has("Dockerfile"):
        last_stage = re.split(r"(?im)^\s*FROM\s", project.read("Dockerfile"))[-1]
        if re.search(r"(?im)^\s*(CMD|ENTRYPOINT)\s", last_stage):
            lane = _lane(
                "image-starts",
                "Only shows that the image builds, and that its command does not fail within 3 s",
            )
            run = _START_SCRIPT
        else:
            lane = _lane("image-builds", "Only shows that the image builds")
            run = 'docker image inspect --format "{{.Id}}" "$LANE_IMAGE_APP"'
        lane.tables[0].set("needs", ["app"], "built first")
        lane.tables[0].set(
            "run", run, "It runs on this machine. What it starts with docker is removed when it ends."
        )
        lane.tables.insert(0, declared_image("app", Build(".", "Dockerfile"), None))
    else:
        return []
    lane.tables[-1].todo("no tests for pytest, Node or Go were found: put your test command here", "run")
    return [lane]


def script_lanes(project: Project, names: tuple[str, ...], *, has_suite: bool) -> list[StarterLane]:
    """Return a lane for the first of these scripts that package.json has.

    One that cannot run yet is manual only beside a suite, so that `all` never passes with no test run.
    """
    scripts, manager = node_suite.read_package(project, ".")["scripts"], node_suite.manager(project, ".")
    for script in names:
        if not _SCRIPT_THAT_TESTS_NOTHING.fullmatch(scripts.get(script, "")):
            lane = _lane(
                as_name(f"{manager}-{script}"), f"The {script} script of package.json, on this machine"
            )
            lane.missing_tool, table = node_suite.missing_on_host(project, "."), lane.tables[0]
            if lane.missing_tool and has_suite:
                table.set("manual", True, "`all` leaves it out")
                table.todo(f"install {lane.missing_tool}, and remove this line", "manual")
            elif lane.missing_tool:
                table.todo(f"install {lane.missing_tool} on this machine, where the tests run", "run")
            table.set("run", f"{manager} run {script}", "only its exit status counts")
            table.todo("have it write a JUnit report into $LANE_ARTIFACTS, and name that in `junit`", "run")
            table.set("env", {"CI": "true"}, "test runners then run once, and do not watch")
            return [lane]
    return []


def docker_answers() -> StarterLane:
    lane = _lane("docker-answers", "Not a test: only shows that Docker answers")
    lane.tables[0].set("run", "docker version", "runs on this machine")
    lane.tables[0].todo("no tests for pytest, Node or Go were found: put your test command here", "run")
    return lane


def _lane(name: str, description: str) -> StarterLane:
    table = Table(("lanes", name), f"`dockerlanes run {name}`")
    table.set("description", description, "")
    return StarterLane(name, description, [table])
