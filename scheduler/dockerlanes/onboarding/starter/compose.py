"""Reads a project's Compose file into plain values, with no secret of its env files among them."""

import posixpath
import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from dockerlanes.inputs.compose_files import ComposeFiles, UnreadableError
from dockerlanes.onboarding.starter.project import Project, is_inside, joined
from dockerlanes.onboarding.starter.variables import EnvFiles

# Compose takes the first of each list that exists, whichever spelling the other has.
_FILES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
_OVERRIDES = (
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
)
_NEEDED_VARIABLE = re.compile(r"(?<!\$)\$(?:([A-Za-z_]\w*)|\{(\w+)(?:\}|:?\?))")


@dataclass(frozen=True)
class Build:
    context: str
    dockerfile: str
    target: str | None = None
    args: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Service:
    name: str
    image: str | None
    build: Build | None = None
    entrypoint: str | list[str] | None = None
    command: str | list[str] | None = None
    env: dict[str, str] = field(default_factory=dict)
    health_check: str | list[str] | None = None
    # Each service that it waits for, with the condition.
    depends_on: dict[str, str] = field(default_factory=dict)
    # Each of its ports that is published, with the number on the host.
    published: dict[int, int] = field(default_factory=dict)
    # Each place in the container that shows a path of the project, with that path.
    binds: dict[str, str] = field(default_factory=dict)
    # All its keys as the file has them.
    keys: dict[str, Any] = field(default_factory=dict)

    @property
    def command_text(self) -> str:
        parts = (self.entrypoint, self.command)
        return " ".join(each if isinstance(each, str) else shlex.join(each) for each in parts if each)


@dataclass
class Stack:
    files: list[str]
    services: dict[str, Service]
    env_files: EnvFiles
    is_readable: bool = True


def default_files(project: Project) -> list[str]:
    """List the files that `docker compose` would load."""
    found = [name for names in (_FILES, _OVERRIDES) for name in list(filter(project.has, names))[:1]]
    return found if found and found[0] in _FILES else []


def read_stack(project: Project) -> Stack:
    """Read the Compose file that suits tests best. Without one, the stack is empty."""
    files = _choose_files(project)
    folder = posixpath.dirname(files[0]) or "." if files else "."
    try:
        parsed = ComposeFiles()
        bare = _merged(parsed, project, files, {})
        public = {value for keys in bare.values() for value in keys["environment"].values() if value}
        public |= set(re.findall(r"://\w*:([^@\s]+)@", " ".join(public)))
        env_files = EnvFiles(project, bare, public)
        variables = env_files.read(joined(folder, ".env"))
        text = re.sub(r"(?m)^\s*#.*", "", "\n".join(project.read(str(path)) for path in parsed.paths()))
        for name in map("".join, _NEEDED_VARIABLE.findall(text)):
            if name == "PWD":
                variables[name] = "."
            elif not variables.get(name) and (value := env_files.for_unset(name)):
                variables[name] = value
        services = {
            name: _service(name, keys, folder, variables, env_files)
            for name, keys in _merged(parsed, project, files, variables).items()
        }
    # YAML can hold any shape where Compose wants a table or a list.
    except (UnreadableError, ValueError, TypeError, AttributeError, LookupError):
        return Stack(files, {}, EnvFiles(project, (), ()), is_readable=False)
    return Stack(files, services, env_files)


def _choose_files(project: Project) -> list[str]:
    # An override that git ignores is one person's, and may hold their secrets.
    usual = [name for name in default_files(project) if name in _FILES or name in project.files]
    others = project.matching(["{.,tests,test,docker,dev,.devcontainer}/*compose*.y{a,}ml"])
    for_tests = [path for path in others if re.search(r"(?<![a-z])(tests?|testing|ci)(?![a-z])", path)]
    if not for_tests:
        local = [path for path in others if not re.search("prod|override|deploy|stag|docs", path)]
        return usual or sorted(local, key=len)[:1]
    try:
        services = ComposeFiles().services(project.root / for_tests[0], {})
    except UnreadableError:
        services = {}
    needed = {name for keys in services.values() for name in keys.get("depends_on") or ()}
    is_whole = needed <= services.keys() and all(
        keys.keys() & {"image", "build"} for keys in services.values()
    )
    return for_tests[:1] if services and is_whole else usual[:1] + for_tests[:1]


def _merged(
    parsed: ComposeFiles, project: Project, files: list[str], variables: dict[str, str]
) -> dict[str, Any]:
    """Lay each file over those before it. Tables merge and mounts add up, but a command is replaced."""
    services: dict[str, Any] = {}
    for path in files:
        for name, keys in parsed.services(project.root / path, variables).items():
            before = services.get(name, {})
            if isinstance(keys.get("build"), str):
                keys["build"] = {"context": keys["build"]}
            for key in ("environment", "depends_on", "build"):
                keys[key] = before.get(key, {}) | _table(keys.get(key))
            for key in ("volumes", "ports", "env_file"):
                own = keys.get(key) or []
                keys[key] = before.get(key, []) + ([own] if isinstance(own, str) else own)
            services[name] = before | keys
    return services


def _table(value: Any) -> dict[str, Any]:
    """Read a table, or a list of `NAME=value` and `NAME`."""
    if isinstance(value, list):
        return {name: text if sign else None for name, sign, text in (each.partition("=") for each in value)}
    return dict(value or {})


def _values(table: dict[str, Any], variables: dict[str, str]) -> dict[str, str]:
    found = {name: variables.get(name) if value is None else str(value) for name, value in table.items()}
    return {name: value for name, value in found.items() if value is not None}


def _service(
    name: str, keys: dict[str, Any], folder: str, variables: dict[str, str], env_files: EnvFiles
) -> Service:
    env: dict[str, str] = {}
    for entry in keys["env_file"]:
        env |= env_files.read(joined(folder, entry["path"] if isinstance(entry, dict) else entry))
    for variable, value in keys["environment"].items():
        if value is None and variable not in variables and (chosen := env_files.for_unset(variable)):
            env[variable] = chosen
    build = None
    if given := keys["build"]:
        context = joined(folder, given.get("context") or ".")
        dockerfile = joined(context, given.get("dockerfile") or "Dockerfile")
        build = Build(context, dockerfile, given.get("target"), _values(_table(given.get("args")), variables))
    ports = (
        f"{each.get('published')}:{each['target']}" if isinstance(each, dict) else each
        for each in keys["ports"]
    )
    mounts = (
        (each.get("source") or "", each["target"]) if isinstance(each, dict) else [*each.split(":"), ""][:2]
        for each in keys["volumes"]
    )
    entrypoint, command = keys.get("entrypoint"), keys.get("command") or None
    if entrypoint in ("", [], [""]):
        # A registry cannot clear an entrypoint, only replace it.
        entrypoint, command = command, None
    texts = [keys.get(key) for key in ("image", "user", "working_dir")]
    texts += [word for each in (entrypoint, command) for word in (each if isinstance(each, list) else [each])]
    if not all(isinstance(each, str | None) for each in texts):
        raise TypeError(name)
    return Service(
        name,
        keys.get("image"),
        build,
        entrypoint,
        command,
        env | _values(keys["environment"], variables),
        _health_check(keys.get("healthcheck") or {}),
        {other: (how or {}).get("condition", "") for other, how in keys["depends_on"].items()},
        {
            int(pair[2]): int(pair[1])
            for each in ports
            if (pair := re.search(r"(?:^|:)(\d+):(\d+)(?:/tcp)?$", each))
        },
        {
            posixpath.normpath(target): joined(folder, source)
            for source, target in mounts
            if source.startswith(".") and target.startswith("/") and is_inside(joined(folder, source))
        },
        keys,
    )


def _health_check(check: dict[str, Any]) -> str | list[str] | None:
    test = None if check.get("disable") == "true" else check.get("test")
    if isinstance(test, list):
        return " ".join(test[1:]) if test[:1] == ["CMD-SHELL"] else test[1:] or None
    return test or None
