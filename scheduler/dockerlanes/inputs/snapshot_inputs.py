"""The inputs of a snapshot: all that can change what a lane's services hold once they are set up."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dockerlanes.inputs.declared import Inputs
from dockerlanes.inputs.fingerprint import Fingerprint, fingerprint
from dockerlanes.registry.lanes import Lane
from dockerlanes.util import hashing, tree

_Table = dict[str, Any]
# No container sees these, or they are replaced by what they stand for.
_UNSEEN_KEYS = ("build", "container_name", "develop", "labels", "ports", "profiles", "pull_policy")


@dataclass
class SetUpInputs:
    definitions: Mapping[str, BaseModel] = field(default_factory=dict)
    # What is known by a hash already, such as an image.
    contents: dict[str, str] = field(default_factory=dict)
    # Any of these may be secret.
    values: dict[str, str] = field(default_factory=dict)
    # For each place in a container, the file that is copied there, or the path that is mounted there.
    copied: dict[str, str] = field(default_factory=dict)
    mounted: dict[str, Path] = field(default_factory=dict)
    # What Compose files name. `values` has what they said, but Compose reads them anew when it starts.
    read_again: list[Path] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    declares_secrets: bool = False
    # Why no two attempts are set up alike, if that is so.
    unique: str | None = None


def service_inputs(lane: Lane, root: Path) -> SetUpInputs:
    """Describe a lane's `services` as far as the registry tells. Their images, variables and files come later."""
    inputs = SetUpInputs(
        {f"the service {name}": service for name, service in lane.services.items()},
        {"the network": lane.network or ""},
        declares_secrets=any(service.secrets for service in lane.services.values()),
    )
    for name, service in lane.services.items():
        for mount in service.all_mounts:
            if mount.is_path:
                inputs.mounted[f"{name}:{mount.target}"] = root / Path(mount.source).expanduser()
            else:
                inputs.unknown.append(f"service {name} mounts the volume {mount.source}, which outlives it")
    return inputs


def compose_inputs(
    lane: Lane,
    model: _Table,
    project: str,
    images: Mapping[str, str],
    own_volumes: Mapping[str, str],
    environ: Mapping[str, str],
) -> SetUpInputs:
    """Describe a project as Compose has resolved it, without its name and the checkout's path.

    `images` has the id for each service, and `environ` all that Compose was given.
    """
    inputs = SetUpInputs(contents={"the one-shots": " ".join(sorted(lane.compose_one_shot))})
    model = json.loads(json.dumps(model).replace("$$", "$"))
    kept = {kind: model.get(kind) or {} for kind in ("services", "networks", "volumes", "configs", "secrets")}
    for name, service in kept["services"].items():
        for key in _UNSEEN_KEYS:
            service.pop(key, None)
        service["image"] = images.get(name)
        if not service["image"] or service.get("devices"):
            inputs.unknown.append(f"service {name} uses something outside its containers")
        for volume in service.get("volumes") or ():
            if volume["type"] == "bind":
                inputs.mounted[f"{name}:{volume['target']}"] = Path(volume.pop("source"))
            elif volume["type"] != "tmpfs" and volume.get("source") not in (None, "", *own_volumes):
                inputs.unknown.append(f"service {name} mounts {volume['source']}, which outlives it")
        inputs.declares_secrets |= bool(service.get("secrets"))
    volumes_in_use = {
        x.get("source") for each in kept["services"].values() for x in each.get("volumes") or ()
    }
    for kind in ("networks", "volumes", "configs", "secrets"):
        for key, keys in kept[kind].items():
            if key in own_volumes if kind == "volumes" else not keys.get("external"):
                keys.pop("name", None)
            if "file" in keys:
                inputs.mounted[f"{kind}/{key}"] = Path(keys.pop("file"))
            elif keys.get("environment") in environ:
                keys["content"] = environ[keys["environment"]]
            elif kind in ("configs", "secrets") and "content" not in keys:
                inputs.unknown.append(f"{kind}.{key} of the Compose file cannot be read from here")
    inputs.values = dict(_leaves(kept, ""))
    if special := [
        key for key, keys in kept["volumes"].items() if keys.get("driver_opts") and key in volumes_in_use
    ]:
        inputs.unique = f"the volume {special[0]} has driver_opts, and cannot be saved"
    elif places := [place for place, value in inputs.values.items() if project in value]:
        inputs.unique = f"{places[0][1:]} holds the attempt's own project name"
    return inputs


def _leaves(value: object, place: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list) and value:
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(each, f"{place}.{key}")
    else:
        yield place, "" if value == "" else f"={value}"


def change_times(inputs: SetUpInputs, folders: Sequence[Path]) -> dict[Path, int]:
    """Tell when each path that is mounted from these folders was last written, or given another owner or mode."""
    times = {}
    for top in (path.resolve() for path in inputs.mounted.values()):
        if any(top.is_relative_to(folder.resolve()) for folder in folders):
            # To close a folder to this user, a service has changed that folder or its parent.
            with suppress(OSError):
                times[top] = top.lstat().st_ctime_ns
                for name, _ in tree.walk(top, "."):
                    times[top / name] = (top / name).lstat().st_ctime_ns
    return times


def checkout_paths(inputs: SetUpInputs, root: Path, ours: Sequence[Path]) -> Iterator[str]:
    """List the files and folders that a set-up reads straight from the checkout, outside the folders in `ours`."""
    inside, left_out = f"{root.resolve()}/", tuple(f"{folder.resolve()}/" for folder in ours)

    def is_in_checkout(path: str | Path) -> bool:
        return f"{path}/".startswith(inside) and not f"{path}/".startswith(left_out)

    files = (str(path) for path in inputs.read_again if path.is_file())
    yield from filter(is_in_checkout, (*inputs.copied.values(), *files))
    for top in filter(is_in_checkout, {path.resolve() for path in inputs.mounted.values()}):
        yield str(top)
        # Where that fails, the fingerprint is unknown.
        with suppress(OSError):
            yield from (f"{top}/{name}" for name, _ in tree.find(top, "."))


class SetUpHasher:
    """Fingerprints set-ups, and reads each file once. `readable` has the folders whose content counts as known."""

    def __init__(self, readable: Sequence[Path], is_secret: Callable[[str], bool]) -> None:
        self._readable = [folder.resolve() for folder in readable]
        self._is_secret = is_secret
        self._copied: dict[str, str] = {}
        self._mounted: dict[Path, str] = {}

    def fingerprint(self, inputs: SetUpInputs) -> Fingerprint:
        """It blocks, so call it in a thread."""
        contents, unknown = dict(inputs.contents), list(inputs.unknown)
        self._copied |= hashing.hashes(Path("/"), {*inputs.copied.values()} - self._copied.keys())
        contents |= {f"the copy at {place}": self._copied[source] for place, source in inputs.copied.items()}
        for place, path in inputs.mounted.items():
            if found := self._hash_mounted(path.resolve()):
                contents[f"the mount at {place}"] = found
            else:
                contents[f"the mount at {place}"] = str(path)
                unknown.append(f"{path} is mounted, and is outside the project or cannot be read")
        described = Inputs(
            inputs.definitions, (), (), tuple(inputs.values), on_host=False, unknown=tuple(unknown)
        )
        return fingerprint(described, contents, inputs.values, self._is_secret)

    def _hash_mounted(self, path: Path) -> str:
        if path not in self._mounted and any(path.is_relative_to(folder) for folder in self._readable):
            try:
                if path.is_dir():
                    names = (name for name, _ in tree.find(path, ".", follow=False))
                    self._mounted[path] = hashing.digest(hashing.hashes(path, names))
                else:
                    self._mounted[path] = hashing.hash_file(path)
            except OSError:
                return ""
        return self._mounted.get(path, "")
