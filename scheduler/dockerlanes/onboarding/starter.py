"""The registry that `init` writes: lanes for what the project already has, each saying what it shows."""

import json
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dockerlanes.errors import InputError

STARTER = Path("scenarios/lanes.toml")
_COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
_PYTEST_FILES = ("test_*.py", "*_test.py")
_NODE_MANAGERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_NODE_SCRIPTS = ("test:e2e", "e2e", "test")
_SCRIPT_THAT_TESTS_NOTHING = re.compile(r"\s*(echo\b[^&|;]*(&& exit \d+)?|true|exit \d+|:)?\s*")

_HEAD = "# The lanes of this project. `dockerlanes all` runs them, and `dockerlanes plan` shows how.\n"
_IMAGE = '[images.app]\ncontext = "."\n\n'
_STARTS = """\
# With no `image` a lane runs on the host. What it starts with docker is removed when it ends.
needs = ["app"]
run = '''
container=$(docker run --detach "$LANE_IMAGE_APP")
sleep 3
docker logs "$container"
exit "$(docker inspect --format '{{.State.ExitCode}}' "$container")"
'''
"""
_EXAMPLE = """\
# A lane that runs in a container, beside a database of its own:
#
# [lanes.api]
# image = "{image}"
# copy = ["tests/api"]
# run = "pytest tests/api"
#
# [lanes.api.services.db]
# image = "postgres:17"
# env = {{ POSTGRES_PASSWORD = "test" }}
# ready = {{ run = "pg_isready -h 127.0.0.1" }}
"""


@dataclass(frozen=True)
class Starter:
    name: str
    description: str
    keys: str
    # The tables that come before it.
    preamble: str = ""
    # What must be installed before it can pass. Until then it is manual.
    lacks: str | None = None

    @property
    def toml(self) -> str:
        manual = (
            f"# Remove the next line once {self.lacks} is installed.\nmanual = true\n" if self.lacks else ""
        )
        return f'{self.preamble}[lanes.{self.name}]\ndescription = "{self.description}"\n{manual}{self.keys}'


def write_starter(root: Path) -> list[Starter]:
    path = root / STARTER
    if present := [file for file in sorted(path.parent.glob("[!.]*")) if file.suffix.lower() == ".toml"]:
        raise InputError(f"{present[0]} exists already, and init overwrites nothing; see `dockerlanes list`")
    if path.parent.is_file():
        raise InputError(f"{path.parent} is a file, where the registry needs a folder")
    lanes = [*_docker(root), *_pytest(root), *_node(root)]
    if all(lane.lacks for lane in lanes):
        lanes.append(
            Starter(
                "docker-answers", "Not a test: only shows that Docker answers", 'run = "docker version"\n'
            )
        )
    example = _EXAMPLE.format(image="app" if any(lane.preamble for lane in lanes) else "python:3.13")
    path.parent.mkdir(exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write("\n".join([_HEAD, *(lane.toml for lane in lanes), example]))
    return lanes


def _docker(root: Path) -> Iterator[Starter]:
    # An image that Compose runs seldom starts without the rest of its stack.
    if compose := next((name for name in _COMPOSE_FILES if (root / name).is_file()), None):
        override = compose.replace(".", ".override.")
        files = json.dumps([compose, override] if (root / override).is_file() else compose)
        keys = f'compose = {files}\n# Put your tests here. The stack is up while they run.\nrun = "docker compose ps"\n'
        yield Starter("stack-starts", "Only shows that the Compose stack comes up and is healthy", keys)
    elif (root / "Dockerfile").is_file():
        last_stage = re.split(r"(?im)^\s*FROM\s", _read(root / "Dockerfile"))[-1]
        if re.search(r"(?im)^\s*(CMD|ENTRYPOINT)\s", last_stage):
            description = "Only shows that the image builds, and that its command does not fail within 3 s"
            yield Starter("image-starts", description, _STARTS, _IMAGE)
        else:
            keys = 'needs = ["app"]\nrun = \'docker image inspect --format "{{.Id}}" "$LANE_IMAGE_APP"\'\n'
            yield Starter("image-builds", "Only shows that the image builds", keys, _IMAGE)


def _pytest(root: Path) -> Iterator[Starter]:
    places = [f"{folder}{pattern}" for folder in ("", "tests/**/", "test/**/") for pattern in _PYTEST_FILES]
    if not any(any(root.glob(place)) for place in places):
        return
    local = [path for path in (".venv/bin/pytest", "venv/bin/pytest") if (root / path).is_file()]
    managed = [f"{tool} run pytest" for tool in ("uv", "poetry") if (root / f"{tool}.lock").is_file()]
    usable = [*local, *(command for command in [*managed, "pytest"] if shutil.which(command.split()[0]))]
    keys = (
        f"run = '{next(iter(usable), 'pytest')} --junitxml \"$LANE_ARTIFACTS/junit.xml\"'\n"
        '# The lane passes only if this report shows a passed test.\njunit = "junit.xml"\nallow-skips = "*"\n'
    )
    yield Starter(
        "pytest", "The project's pytest suite, on the host", keys, lacks=None if usable else "pytest"
    )


def _node(root: Path) -> Iterator[Starter]:
    if not (path := root / "package.json").is_file():
        return
    try:
        package = json.loads(_read(path))
        scripts = dict(package.get("scripts") or {})
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} cannot be read as a package file: {error}") from None
    real = (
        name for name in _NODE_SCRIPTS if not _SCRIPT_THAT_TESTS_NOTHING.fullmatch(str(scripts.get(name, "")))
    )
    if not (script := next(real, None)):
        return
    manager = next((tool for lock, tool in _NODE_MANAGERS.items() if (root / lock).is_file()), "npm")
    depends = package.get("dependencies") or package.get("devDependencies")
    bare = depends and not any((root / name).exists() for name in ("node_modules", ".pnp.cjs"))
    lacks = manager if not shutil.which(manager) else "node_modules" if bare else None
    keys = f'run = "{manager} run {script}"\n# Test runners then run once, and do not watch.\nenv = {{ CI = "true" }}\n'
    name = f"{manager}-{script.replace(':', '-')}"
    yield Starter(name, f"The {script} script of package.json, on the host", keys, lacks=lacks)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")
