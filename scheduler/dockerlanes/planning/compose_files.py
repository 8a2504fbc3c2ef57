"""Reads from Compose files, without Docker, what only one project at a time can have and which files they name."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from dotenv import dotenv_values

from dockerlanes.errors import InputError
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.registry.variables import REFERENCE, fixed_variables

# Stands for a value that differs between any two running attempts.
UNIQUE = "\0"
_SECTIONS = ("services", "networks", "volumes", "configs", "secrets")
_INNERMOST = re.compile(r"\$\{(\w+)(?:(:?)([-+?])((?:(?!\$\{)[^}])*))?\}")
_Table = dict[str, Any]


class UnreadableError(InputError):
    """Compose itself may still make sense of the file, or will say what is wrong with it."""


class _Replacing:
    def __init__(self, value: object) -> None:
        self.value = value


class _Loader(yaml.SafeLoader):
    """Leaves scalars as they were typed: YAML 1.1 would read 22:22 as a number."""

    def replacing(self, node: yaml.Node) -> _Replacing:
        if node.tag == "!reset":
            return _Replacing(None)
        if isinstance(node, yaml.MappingNode):
            return _Replacing(self.construct_mapping(node, deep=True))
        if isinstance(node, yaml.SequenceNode):
            return _Replacing(self.construct_sequence(node, deep=True))
        return _Replacing(node.value)


for _kind in ("int", "float", "bool", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)
for _tag in ("!reset", "!override"):
    _Loader.add_constructor(_tag, _Loader.replacing)


def foreseen_variables(registry: Registry, lane: Lane, given: Mapping[str, str]) -> dict[str, str]:
    """The variables of a lane's attempt as far as the registry tells them, with those given."""
    ours = {"LANE_ATTEMPT": "1", **fixed_variables(lane), **given}
    declared = (registry.states[lane.state].env if lane.state else {}) | lane.env
    return ours | {
        name: REFERENCE.sub(lambda match: ours.get(match[1], ""), value) for name, value in declared.items()
    }


def interpolate(text: str, variables: Mapping[str, str]) -> str:
    def value_of(match: re.Match[str]) -> str:
        name, colon, operator, word = match.groups()
        value = variables.get(name)
        is_set = bool(value) if colon else value is not None
        if operator == "+":
            return word if is_set else ""
        return word if operator == "-" and not is_set else (value or "").replace("$", "\1")

    text, count = re.sub(r"\$([A-Za-z_]\w*)", r"${\1}", text.replace("$$", "\1")), 1
    while count:
        text, count = _INNERMOST.subn(value_of, text)
    return text.replace("\1", "$")


class ComposeFiles:
    """Each file is parsed once, however many lanes name it."""

    def __init__(self) -> None:
        # Every word in the files read so far, and so every variable that they can depend on.
        self.words = {"COMPOSE_PROFILES"}
        self._documents: dict[Path, list[_Table]] = {}

    def fixed(self, paths: Sequence[Path], workdir: Path, variables: Mapping[str, str]) -> list[str]:
        """Such as `port 5432` and `container db`."""
        with _reading():
            known = self._with_dotenv([paths[0].parent / ".env", workdir / ".env"], variables)
            project = self._project(paths, known)
            profiles = {each.strip() for each in known.get("COMPOSE_PROFILES", "").split(",")}
            return [each for each in dict.fromkeys(_fixed(project, profiles)) if UNIQUE not in each]

    def inputs(self, paths: Sequence[Path], workdir: Path, variables: Mapping[str, str]) -> list[Path]:
        """All that the files may read. A relative path counts from the folder of each file that was read."""
        with _reading():
            project = self._project(
                paths, self._with_dotenv([paths[0].parent / ".env", workdir / ".env"], variables)
            )
            named = {".env", *_named_paths(project)}
            folders = {file.parent for file in self._documents}
            return [
                *self._documents,
                workdir / ".env",
                *(folder / path for folder in folders for path in named),
            ]

    def _with_dotenv(self, files: Sequence[Path], variables: Mapping[str, str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for file in filter(Path.is_file, files):
            for name, value in dotenv_values(file, interpolate=False, encoding="utf-8-sig").items():
                self.words.update([name], re.findall(r"\w+", value or ""))
                if value is not None:
                    found[name] = interpolate(value, {**found, **variables})
        return {**found, **variables}

    def _read(self, path: Path) -> list[_Table]:
        if path not in self._documents:
            text = path.read_text("utf-8-sig")
            self.words.update(re.findall(r"\w+", text))
            self._documents[path] = [each for each in yaml.load_all(text, _Loader) if each]
        return self._documents[path]

    def _project(self, paths: Sequence[Path], variables: Mapping[str, str]) -> _Table:
        project: _Table = {}
        for path in paths:
            for document in self._read(path):
                for entry in _resolved(document.get("include") or [], variables):
                    project = _merged(project, self._included(entry, path.parent, variables))
                own = {key: _resolved(document[key], variables) for key in _SECTIONS if document.get(key)}
                for name, service in own.get("services", {}).items():
                    own["services"][name] = self._extended(service, path, variables)
                project = _merged(project, own)
        return project

    def _included(self, entry: str | _Table, folder: Path, variables: Mapping[str, str]) -> _Table:
        keys = {"path": entry} if isinstance(entry, str) else entry
        paths = [folder / each for each in _listed(keys["path"])]
        home = folder / keys["project_directory"] if "project_directory" in keys else paths[0].parent
        env_files = [folder / each for each in _listed(keys.get("env_file", []))] or [home / ".env"]
        return self._project(paths, self._with_dotenv(env_files, variables))

    def _extended(self, service: Any, path: Path, variables: Mapping[str, str]) -> Any:
        if not isinstance(service, dict) or not (extends := service.get("extends")):
            return service
        keys = {"service": extends} if isinstance(extends, str) else extends
        source = path.parent / keys["file"] if "file" in keys else path
        base = _resolved(self._read(source)[0]["services"][keys["service"]], variables)
        return _merged(_merged(None, self._extended(base, source, variables)), service)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        ValueError,
        TypeError,
        AttributeError,
        LookupError,
        RecursionError,
        yaml.YAMLError,
    ) as error:
        raise UnreadableError from error


def _named_paths(project: _Table) -> Iterator[str]:
    for service in filter(None, (project.get("services") or {}).values()):
        if "build" in service:
            build = {"context": service["build"]} if isinstance(service["build"], str) else service["build"]
            context, more = build.get("context") or ".", build.get("additional_contexts") or ()
            yield from (context, f"{context}/{build.get('dockerfile') or 'Dockerfile'}")
            yield from more.values() if isinstance(more, dict) else (each.partition("=")[2] for each in more)
        for entry in _listed(service.get("env_file") or []):
            yield entry["path"] if isinstance(entry, dict) else entry
        for volume in service.get("volumes") or ():
            yield (volume.get("source") or ".env") if isinstance(volume, dict) else volume.partition(":")[0]
    for kind in ("configs", "secrets"):
        yield from (keys["file"] for keys in (project.get(kind) or {}).values() if keys and "file" in keys)


def _listed(value: str | list[Any]) -> list[Any]:
    return [value] if isinstance(value, str) else value


def _resolved(value: Any, variables: Mapping[str, str]) -> Any:
    if isinstance(value, _Replacing):
        return _Replacing(_resolved(value.value, variables))
    if isinstance(value, dict):
        return {key: _resolved(each, variables) for key, each in value.items()}
    if isinstance(value, list):
        return [_resolved(each, variables) for each in value]
    return interpolate(value, variables) if isinstance(value, str) and "$" in value else value


def _merged(base: Any, later: Any) -> Any:
    if isinstance(later, _Replacing):
        return _merged(None, later.value)
    if isinstance(later, dict):
        base = base if isinstance(base, dict) else {}
        return base | {key: _merged(base.get(key), each) for key, each in later.items()}
    if isinstance(later, list) and isinstance(base, list):
        return base + later
    return base if later is None else later


def _fixed(project: _Table, profiles: set[str]) -> Iterator[str]:
    for name, service in (project.get("services") or {}).items():
        if not service or (service.get("profiles") and not profiles & {"*", *service["profiles"]}):
            continue
        if service.get("container_name"):
            yield f"container {service['container_name']}"
        if service.get("network_mode") == "host":
            yield f"host network of {name}"
        for port in service.get("ports") or ():
            yield from _host_ports(port)
    for kind in ("network", "volume"):
        for keys in filter(None, (project.get(f"{kind}s") or {}).values()):
            if str(keys.get("external") or "false").lower() != "false":
                continue
            if keys.get("name"):
                yield f"{kind} {keys['name']}"
            for pool in (keys.get("ipam") or {}).get("config") or ():
                if pool.get("subnet"):
                    yield f"subnet {pool['subnet']}"


def _host_ports(port: str | _Table) -> Iterator[str]:
    if isinstance(port, dict):
        published, protocol = port.get("published") or "", port.get("protocol") or "tcp"
    else:
        mapping, _, protocol = port.partition("/")
        published = ["", *mapping.split(":")][-2]
    if not (match := re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", published.strip())):
        return
    # From a range for a single port Docker picks one that is free, but the range may be too small for all.
    suffix = "" if protocol.lower() in ("", "tcp") else f"/{protocol.lower()}"
    for number in range(int(match[1]), int(match[2] or match[1]) + 1):
        if number:
            yield f"port {number}{suffix}"
