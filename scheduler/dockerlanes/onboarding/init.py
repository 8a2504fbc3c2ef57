"""Writes a project's first registry: a lane for each test suite, with its image and its services."""

import posixpath
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from dockerlanes.onboarding.starter import go_suite, node_suite, pytest_suite, smoke_lanes
from dockerlanes.onboarding.starter.compose import Stack, read_stack
from dockerlanes.onboarding.starter.image import MANIFESTS
from dockerlanes.onboarding.starter.lane import StarterLane, lane_for
from dockerlanes.onboarding.starter.project import Project
from dockerlanes.onboarding.starter.service_example import service_example
from dockerlanes.onboarding.starter.suite import Suite
from dockerlanes.onboarding.starter.tables import TODO
from dockerlanes.registry.files import locate
from dockerlanes.registry.loading import load
from dockerlanes.util.errors import InputError

STARTER_PATH = "scenarios/lanes.toml"
_FINDERS = {"python": pytest_suite.find, "node": node_suite.find, "go": go_suite.find}
_USUAL_FOLDERS = ("backend", "server", "api", "app", "frontend")
_HEADER = "# A lane is a test command with all that it needs. `dockerlanes all` runs every lane.\n"


@dataclass(frozen=True)
class Starter:
    lanes: list[StarterLane]
    # The text of each file, by its path.
    files: dict[str, str]

    @property
    def todos(self) -> list[str]:
        """What is left to the user, each as `file:line: text`."""
        return [
            f"{path}:{number}: {line.removeprefix(TODO)}"
            for path, text in self.files.items()
            for number, line in enumerate(text.split("\n"), 1)
            if line.startswith(TODO)
        ]


def write_starter(root: Path) -> Starter:
    folder = (root / STARTER_PATH).parent
    if present := [file for file in sorted(folder.glob("[!.]*")) if file.suffix.lower() == ".toml"]:
        raise InputError(f"{present[0]} exists already, and init overwrites nothing; see `dockerlanes list`")
    project = Project(root)
    stack = read_stack(project)
    starter = _starter(project, stack)
    if not _loads(starter):
        # Compose takes values that a registry does not, such as a cycle or an unclosed quote.
        starter = _starter(project, replace(stack, services={}, is_readable=False))
    for path in (root / each for each in starter.files):
        if path.exists() or path.is_symlink():
            raise InputError(f"{path} exists already, and init overwrites nothing")
        if file := next(filter(Path.is_file, path.parents), None):
            raise InputError(f"{file} is a file, where init needs a folder")
    for name, text in starter.files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with (root / name).open("x", encoding="utf-8") as output:
            output.write(text)
    return starter


def _starter(project: Project, stack: Stack) -> Starter:
    suites = _suites(project, stack)
    lanes = [lane_for(project, suite, stack) for suite in suites] or smoke_lanes.docker_lanes(project)
    has_script = any(suite.language == "node" and suite.folder == "." for suite in suites)
    scripts = ("test:e2e", "e2e", *["test"] * (not has_script))
    lanes += smoke_lanes.script_lanes(project, scripts, has_suite=bool(suites))
    lanes = lanes or [smoke_lanes.docker_answers()]
    # Two lanes may share the image of a service.
    tables = {table.path: table for lane in lanes for table in lane.tables}
    parts = [
        table.to_toml() for table in sorted(tables.values(), key=lambda table: table.path[0] != "images")
    ]
    if not any("services" in path[2:] for path in tables) and (example := service_example(lanes)):
        parts.append(example)
    others = {path: text for lane in lanes for path, text in lane.files.items()}
    return Starter(lanes, {STARTER_PATH: "\n".join([_HEADER, *parts]), **others})


def _suites(project: Project, stack: Stack) -> list[Suite]:
    """Find the suites in the project's root, and in the folders of its applications."""
    builds = [service.build for service in stack.services.values() if service.build]
    built = [folder for build in builds for folder in (build.context, posixpath.dirname(build.dockerfile))]
    folders = [folder for folder in dict.fromkeys([*built, *_USUAL_FOLDERS]) if folder not in ("", ".")]
    suites: list[Suite] = []
    for language, find in _FINDERS.items():
        inner: list[Suite] = []
        # The deepest first, since a suite leaves out the folders of those within it.
        for folder in sorted(folders, key=len, reverse=True):
            if folder in map(posixpath.dirname, project.matching(MANIFESTS[language], folder)):
                inner += filter(None, [find(project, folder, [f"!{suite.folder}" for suite in inner])])
        outer = find(project, ".", [f"!{suite.folder}" for suite in inner])
        suites += [outer, *inner] if outer else inner
    return suites


def _loads(starter: Starter) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "lanes.toml")).write_text(starter.files[STARTER_PATH], encoding="utf-8")
        try:
            load(locate(path), {})
        except InputError:
            return False
    return True
