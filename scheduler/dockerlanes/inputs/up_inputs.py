"""Measures what a lane's services and `prepare` read, without a build, to tell when `up` is out of date."""

import os
from collections.abc import Callable, Mapping

from pydantic import BaseModel, RootModel

from dockerlanes.inputs import dockerignore
from dockerlanes.inputs.declared import Inputs, build_inputs, build_label, compose_paths, lane_inputs
from dockerlanes.inputs.fingerprint import fingerprint
from dockerlanes.inputs.lane_files import FileFinder, PathList, dockerfile_path
from dockerlanes.registry.lanes import Lane, LaneKeys
from dockerlanes.registry.models import Registry
from dockerlanes.util import hashing

_KEYS = ("compose", "compose_one_shot", "network", "snapshot", "prepare", "cleanup", "env", "state")


def measure(
    registry: Registry, lane: Lane, environ: Mapping[str, str], is_secret: Callable[[str], bool]
) -> dict[str, str]:
    """Return a hash of each input, by the words that name it in a message. It blocks."""
    keys = LaneKeys.model_construct(run="", **{key: getattr(lane, key) for key in _KEYS})
    definitions: dict[str, BaseModel] = {"the lane's definition": keys}
    paths: dict[str, list[tuple[str, ...]]] = {"its `paths`": [lane.paths] if lane.prepare else []}
    for name, service in lane.services.items():
        definitions[f"the service {name}"] = service
        mounted = tuple(each.source for each in service.all_mounts if each.in_project)
        paths[f"the files of the service {name}"] = [service.copy_paths, mounted]
    if lane.compose:
        named = compose_paths(registry, lane, environ)
        paths["the Compose files or what they name"] = [lane.compose, named.patterns if named else ()]
    given = [
        name
        for each in lane.services.values()
        for need in each.needs
        if need in lane.needed_lanes
        for name in registry.members(need)
    ]
    producers = [
        registry.lanes[name]
        for name in {*given, *registry.all_prerequisites([registry.lanes[each] for each in given])}
    ]
    for each in producers:
        # The parts of an automatic split differ from run to run.
        owner = each.split_name or each.name
        definitions[f"the lane {owner}"] = RootModel(each.command)
        paths[f"the files of the lane {owner}"] = [own.patterns for own in lane_inputs(registry, each).paths]
    finder = FileFinder(registry.root)
    files: dict[str, set[str]] = {}
    # The lane's own needs are built anew for each attached run.
    needs = lane.all_needs if lane.prepare or lane.compose else lane.all_needs[len(lane.needs) :]
    for name in registry.with_needs(
        [
            *(each.image for each in lane.services.values()),
            *lane.builds_in(needs),
            *(name for each in producers for name in registry.uses(each)),
        ]
    ):
        if name in registry.images or name in registry.packages:
            build = build_inputs(registry, name)
            definitions |= build.definitions
            found = (path for each in build.paths for path in _build_files(registry, finder, name, each))
            files[f"the files of the {build_label(registry, name)}"] = set(found)
    files |= {label: {x for own in lists for x in finder.files(own)} for label, lists in paths.items()}
    contents = {label: hashing.digest(hashing.hashes(registry.root, x)) for label, x in files.items() if x}
    variables = (*lane.required_env, *lane.optional_env) if lane.prepare or lane.compose else ()
    inputs = Inputs(definitions, (), (), variables, on_host=False, unknown=())
    return dict(fingerprint(inputs, contents, environ, is_secret).parts)


def _build_files(registry: Registry, finder: FileFinder, name: str, listed: PathList) -> list[str]:
    """List the files of one of a build's keys, without those that Docker leaves out of a context."""
    found = finder.files(listed.patterns)
    if listed.key != "context":
        return found
    root, context = registry.root, listed.patterns[0]
    own = root / (dockerfile_path(root, registry.images[name]) + dockerignore.NAME)
    rules = dockerignore.read_rules(own if own.exists() else root / context / dockerignore.NAME)
    ignore = dockerignore.DockerIgnore(rules)
    return [path for path in found if not ignore.excludes(os.path.relpath(path, context))]


def changed(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [label for label in {**before, **now} if before.get(label) != now.get(label)]
