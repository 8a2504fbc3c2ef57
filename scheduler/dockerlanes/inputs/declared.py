"""The inputs of a lane or a build, as the registry declares them."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pydantic import BaseModel, RootModel

from dockerlanes.inputs.lane_files import PathList, build_path_lists, lane_path_lists
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry

DEFINITION = "its definition"


@dataclass(frozen=True, slots=True)
class Inputs:
    """All that can change the result of a lane or a build."""

    # Its own table and those that it refers to, by the words that name each in a message.
    definitions: Mapping[str, BaseModel]
    paths: tuple[PathList, ...]
    # The images, packages and Docker references that it uses directly.
    needs: tuple[str, ...]
    # The host variables that it names.
    variables: tuple[str, ...]
    # It runs a host command, which sees the whole environment and the whole checkout.
    on_host: bool
    # Why this list is not complete. What is not known counts as changed.
    unknown: tuple[str, ...]
    # The lanes and groups whose output it or its services get.
    lanes: tuple[str, ...] = ()


def lane_inputs(registry: Registry, lane: Lane) -> Inputs:
    """Describe what a lane reads. The files that its Compose files name come from `compose_paths`."""
    definitions: dict[str, BaseModel] = {DEFINITION: lane}
    if lane.state:
        definitions[f"the state {lane.state}"] = registry.states[lane.state]
    definitions |= {f"the provider {name}": registry.providers[name] for name in lane.providers}
    for need in lane.needed_lanes:
        # How many parts an automatic split gets is no part of the registry.
        members = {registry.lanes[name].split_name or name for name in registry.members(need)}
        definitions[f"the list of lanes in {need}"] = RootModel(sorted(members))
    return Inputs(
        definitions,
        tuple(lane_path_lists(registry, lane)),
        registry.uses(lane),
        (*lane.required_env, *lane.optional_env, *lane.all_secrets),
        on_host=not lane.image or bool(lane.prepare or lane.cleanup),
        unknown=tuple(_unknown_of_lane(lane)),
        lanes=tuple(lane.needed_lanes),
    )


def _unknown_of_lane(lane: Lane) -> Iterator[str]:
    if not lane.paths and not lane.image:
        yield "a host lane without `paths` may read any file"
    elif not lane.paths and (lane.prepare or lane.cleanup):
        yield "without `paths`, its host commands may read any file"
    for container in (lane, *lane.services.values()):
        for mount in container.all_mounts:
            if mount.is_path and not mount.in_project:
                yield f"it mounts {mount.source}, which is outside the project"


def build_inputs(registry: Registry, name: str) -> Inputs:
    """Describe what a declared image or package is built from."""
    image = registry.images.get(name)
    build, label = image or registry.packages[name], build_label(registry, name)
    unknown = []
    if build.build and not build.inputs:
        unknown.append(f"the {label} has no `inputs`, so it may read any file")
    paths = list(build_path_lists(registry, name))
    # Each of these flags makes the build read more: NAME=PATH, or id=NAME,src=PATH.
    flags = "\0".join(image.build_flags if image else ())
    for flag, value in re.findall(r"--(build-context|secret)[=\0]([^\0]*)", flags):
        source = re.search(r"=(.*)" if flag == "build-context" else r"\b(?:src|source)=([^,]*)", value)
        if source and re.match(r"(docker-image://)?\$\{LANE_", source[1]):
            # That is one of its `needs`.
            continue
        if source and "${" not in source[1] and "://" not in source[1]:
            paths.append(PathList(f"--{flag}", (source[1],)))
        elif flag == "build-context":
            unknown.append(f"the {label} has the build context {value}, which is outside the project")
    return Inputs(
        {f"the definition of the {label}": build},
        tuple(paths),
        build.needs,
        build.secrets,
        on_host=bool(build.build or build.verify),
        unknown=tuple(unknown),
    )


def build_label(registry: Registry, name: str) -> str:
    """Name a build for a message, such as `image app`."""
    return f"{'package' if name in registry.packages else 'image'} {name}"


def compose_paths(
    registry: Registry, lane: Lane, environ: Mapping[str, str], words: set[str] | None = None
) -> PathList | None:
    """List the files that a lane's Compose files may read. Return None if they cannot be parsed.

    `words` gains every word in them, and so every variable that they name.
    """
    from dockerlanes.inputs.compose_files import ComposeFiles, UnreadableError, foreseen_variables

    root, variables = registry.root, {**environ, **foreseen_variables(registry, lane, {})}
    try:
        files = [root / path for path in lane.compose]
        found = (parsed := ComposeFiles()).inputs(files, root / (lane.workdir or "."), variables)
    except UnreadableError:
        return None
    if words is not None:
        words |= parsed.words
    return PathList("compose", tuple(sorted({os.path.relpath(path, root) for path in found})))
