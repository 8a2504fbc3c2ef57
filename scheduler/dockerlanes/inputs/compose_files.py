"""Reads from Compose files, without Docker, what only one project at a time can have and which files they name."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from dockerlanes.inputs.compose_yaml import map_text, merged, read_documents
from dockerlanes.inputs.data_folders import DATA_TARGET, DataFolders
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.registry.variables import REFERENCE, fixed_variables
from dockerlanes.secrets.env_file import dotenv_pairs
from dockerlanes.util.errors import InputError

# Stands for a value that differs between any two running attempts.
UNIQUE = "\0"
_SECTIONS = ("services", "networks", "volumes", "configs", "secrets")
_INNERMOST = re.compile(r"\$\{(\w+)(?:(:?)([-+?])((?:(?!\$\{)[^}])*))?\}")
_Table = dict[str, Any]


class UnreadableError(InputError):
    """Compose itself may still make sense of the file, or will say what is wrong with it."""


def foreseen_variables(registry: Registry, lane: Lane, given: Mapping[str, str]) -> dict[str, str]:
    """Return the variables of a lane's attempt as far as the registry tells them, with those given."""
    ours = {"LANE_ATTEMPT": "1", **fixed_variables(lane), **given}
    declared = registry.env_of(lane)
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
    """Answers questions about Compose files. Each is parsed once, however many lanes name it."""

    def __init__(self) -> None:
        # Every word in the files read so far, and so every variable that they can depend on.
        self.words = {"COMPOSE_PROFILES"}
        self._documents: dict[Path, list[_Table]] = {}

    def fixed(
        self, paths: Sequence[Path], workdir: Path, variables: Mapping[str, str], data: DataFolders
    ) -> list[str]:
        """List what only one project at a time can have, such as `port 5432` and `container db`."""
        with _reading():
            reader = _ProjectReader(self)
            known = reader.with_dotenv([paths[0].parent / ".env", workdir / ".env"], variables)
            project = reader.project(paths, known)
            profiles = {each.strip() for each in known.get("COMPOSE_PROFILES", "").split(",")}
            found = _fixed_resources(project, profiles, partial(data.turn, paths[0].parent))
            return [each for each in dict.fromkeys(found) if UNIQUE not in each]

    def inputs(self, paths: Sequence[Path], workdir: Path, variables: Mapping[str, str]) -> list[Path]:
        """List all that the files may read. A relative path counts from the folder of each file that they use."""
        with _reading():
            reader = _ProjectReader(self)
            known = reader.with_dotenv([paths[0].parent / ".env", workdir / ".env"], variables)
            named = sorted({".env", *_named_paths(reader.project(paths, known))})
            relative = (folder / path for folder in reader.folders for path in named)
            return list(dict.fromkeys([*reader.files, *relative]))

    def services(self, path: Path, variables: Mapping[str, str]) -> dict[str, _Table]:
        """Return a file's services as only the given variables resolve them. No `.env` file is read."""
        with _reading():
            project = _ProjectReader(self, reads_dotenv=False).project([path], variables)
            return {name: dict(keys or {}) for name, keys in (project.get("services") or {}).items()}

    def paths(self) -> list[Path]:
        """List the files that have been read."""
        return list(self._documents)

    def documents(self, path: Path) -> list[_Table]:
        if path not in self._documents:
            text = path.read_text("utf-8-sig")
            self.words.update(re.findall(r"\w+", text))
            self._documents[path] = [each for each in read_documents(text) if each]
        return self._documents[path]


class _ProjectReader:
    """Follows one project's includes and extends, and notes the files and folders that it meets."""

    def __init__(self, parsed: ComposeFiles, *, reads_dotenv: bool = True) -> None:
        self._reads_dotenv = reads_dotenv
        self.files: list[Path] = []
        self.folders: dict[Path, None] = {}
        self._parsed = parsed

    def with_dotenv(self, files: Sequence[Path], variables: Mapping[str, str]) -> dict[str, str]:
        found: dict[str, str] = {}
        self.files += files
        for file in filter(Path.is_file, files if self._reads_dotenv else ()):
            for name, value in dotenv_pairs(file):
                self._parsed.words.update([name], re.findall(r"\w+", value or ""))
                if value is not None:
                    found[name] = interpolate(value, {**found, **variables})
        return {**found, **variables}

    def project(self, paths: Sequence[Path], variables: Mapping[str, str]) -> _Table:
        project: _Table = {}
        for path in paths:
            for document in self._read(path):
                for entry in _resolved(document.get("include") or [], variables):
                    project = merged(project, self._included(entry, path.parent, variables))
                own = _resolved({key: document[key] for key in _SECTIONS if document.get(key)}, variables)
                if services := own.get("services"):
                    own["services"] = {
                        name: self._extended(service, path, variables) for name, service in services.items()
                    }
                project = merged(project, own)
        return project

    def _read(self, path: Path) -> list[_Table]:
        self.files.append(path)
        self.folders[path.parent] = None
        return self._parsed.documents(path)

    def _included(self, entry: str | _Table, folder: Path, variables: Mapping[str, str]) -> _Table:
        keys = {"path": entry} if isinstance(entry, str) else entry
        paths = [folder / each for each in _listed(keys["path"])]
        home = folder / keys["project_directory"] if "project_directory" in keys else paths[0].parent
        self.folders[home] = None
        env_files = [folder / each for each in _listed(keys.get("env_file", []))] or [home / ".env"]
        return self.project(paths, self.with_dotenv(env_files, variables))

    def _extended(self, service: Any, path: Path, variables: Mapping[str, str]) -> Any:
        if not isinstance(service, dict) or not (extends := service.get("extends")):
            return service
        keys = {"service": extends} if isinstance(extends, str) else extends
        source = path.parent / keys["file"] if "file" in keys else path
        base = _resolved(self._read(source)[0]["services"][keys["service"]], variables)
        return merged(merged(None, self._extended(base, source, variables)), service)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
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
    return map_text(value, lambda text: interpolate(text, variables) if "$" in text else text)


def _fixed_resources(
    project: _Table, profiles: set[str], turn: Callable[[str, str], str | None]
) -> Iterator[str]:
    for name, service in (project.get("services") or {}).items():
        if not service or (service.get("profiles") and not profiles & {"*", *service["profiles"]}):
            continue
        if service.get("container_name"):
            yield f"container {service['container_name']}"
        if service.get("network_mode") == "host":
            yield f"host network of {name}"
        for port in service.get("ports") or ():
            yield from _host_ports(port)
        for source, target in _writable_mounts(service):
            keys = (project.get("volumes") or {}).get(source) or {}
            if (folder := (keys.get("driver_opts") or {}).get("device", source)).startswith((".", "/")):
                yield from () if UNIQUE in folder else filter(None, [turn(folder, target)])
            elif _is_external(keys) and DATA_TARGET.fullmatch(target):
                yield f"volume {keys.get('name') or source}"
    yield from (f"network {name}" for name in host_names(project))
    for kind in ("network", "volume"):
        for keys in filter(None, (project.get(f"{kind}s") or {}).values()):
            if _is_external(keys):
                continue
            if keys.get("name"):
                yield f"{kind} {keys['name']}"
            for pool in (keys.get("ipam") or {}).get("config") or ():
                if pool.get("subnet"):
                    yield f"subnet {pool['subnet']}"


def _is_external(keys: _Table) -> bool:
    return str(keys.get("external") or "false").lower() != "false"


def host_names(project: _Table) -> dict[str, set[str]]:
    """Map each network that has a name to its services' host names, if they may look each other up there."""
    members: dict[str, list[set[str]]] = {}
    for name, service in (project.get("services") or {}).items():
        if service and not service.get("network_mode"):
            joined = service.get("networks") or ["default"]
            for key in joined:
                keys = (joined[key] if isinstance(joined, dict) else None) or {}
                members.setdefault(key, []).append({name, *(keys.get("aliases") or ())})
    return {
        keys.get("name") or key: set().union(*members[key])
        for key, keys in (project.get("networks") or {}).items()
        # One service joins an external network to reach what is there already.
        if keys and key in members and (len(members[key]) > 1 if _is_external(keys) else keys.get("name"))
    }


def _writable_mounts(service: _Table) -> Iterator[tuple[str, str]]:
    """List the source and the target of each. A source is a volume's key, or a path that starts with . or /."""
    for volume in service.get("volumes") or ():
        if isinstance(volume, dict):
            source, target = volume.get("source"), volume.get("target")
            if source and volume.get("type") == "bind":
                source = posixpath.join(".", source)
            read_only = str(volume.get("read_only")).lower() == "true"
        else:
            source, target, options = [*volume.split(":"), "", ""][:3]
            read_only = "ro" in options.split(",")
        if source and target and not read_only:
            yield source, target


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
