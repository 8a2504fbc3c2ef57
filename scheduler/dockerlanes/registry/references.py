"""Checks what one table alone cannot show: that names exist, that keys fit together, that nothing loops."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from dockerlanes.registry.lanes import ContainerOptions, Lane
from dockerlanes.registry.problems import Locate, Place, Problems
from dockerlanes.registry.variables import PROVIDED

_CONTAINER_ONLY = frozenset(ContainerOptions.model_fields) - {"workdir"}
_REFERENCE = re.compile(r"[A-Za-z0-9][\w.:/@-]*", re.ASCII)


@dataclass(frozen=True)
class Declared:
    """The declared names. Those of invalid tables count too, so that one mistake is reported once."""

    pools: Collection[str]
    providers: Collection[str]
    images: Collection[str]
    packages: Collection[str]
    states: Collection[str]


def check_needs(needs: Iterable[str], place: Place, declared: Declared, problems: Problems) -> None:
    for name in needs:
        if name not in declared.images and name not in declared.packages:
            problems.add_unknown(
                place.at("needs"), "image or package", name, [*declared.images, *declared.packages]
            )


def find_cycle(graph: Mapping[str, Iterable[str]]) -> list[str] | None:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return None


class LaneChecker:
    def __init__(self, declared: Declared, lanes_and_groups: Collection[str], problems: Problems) -> None:
        self._can_be_needed = {*declared.images, *declared.packages, *lanes_and_groups}
        self._declared = declared
        self._problems = problems
        self._valid_images = set(declared.images)

    def check(self, lane: Lane, locate: Locate) -> None:
        declared = self._declared
        for key, kind, names, known in (
            ("pools", "pool", lane.pools, declared.pools),
            ("providers", "provider", lane.providers, declared.providers),
            ("state", "state", [lane.state] if lane.state else [], declared.states),
        ):
            for name in names:
                if name not in known:
                    self._problems.add_unknown(locate(key).at(key), kind, name, known)
        self._check_needs(lane.needs, locate("needs"))
        if lane.image:
            self._check_image(lane.image, locate("image").at("image"))
        if lane.services:
            self._check_services(lane, locate("services").at("services"))
        self._check_names(lane.env, locate("env"))
        for key, message in _ineffective_keys(lane):
            self._problems.add(locate(key).at(key), message)

    def _check_needs(self, needs: Iterable[str], place: Place) -> None:
        for name in needs:
            if name not in self._can_be_needed:
                known = sorted(self._can_be_needed)
                self._problems.add_unknown(place.at("needs"), "image, package, lane or group", name, known)

    def _check_image(self, image: str, place: Place) -> None:
        if image in self._valid_images:
            return
        bare = not re.search("[:/@]", image)
        nearest = bare and difflib.get_close_matches(image.lower(), self._declared.images, n=1, cutoff=0.75)
        if image in self._declared.packages:
            self._problems.add(place, f"{image!r} is a package, not an image")
        elif nearest:
            self._problems.add(
                place,
                f"unknown image {image!r}; did you mean {nearest[0]!r}? To pull it, write {image}:latest",
            )
        elif not _REFERENCE.fullmatch(image):
            self._problems.add(place, f"{image!r} is neither a declared image nor a Docker reference")
        else:
            self._valid_images.add(image)

    def _check_services(self, lane: Lane, place: Place) -> None:
        for name, service in lane.services.items():
            self._check_image(service.image, place.at(name, "image"))
            self._check_needs(service.needs, place.at(name))
            self._check_names(service.env, place.at(name))
            for earlier in service.after:
                if earlier not in lane.services:
                    self._problems.add_unknown(place.at(name, "after"), "service", earlier, lane.services)
        if len({name.lower() for name in lane.services}) < len(lane.services):
            self._problems.add(place, "two names differ only in case, so they are the same host")
        if cycle := find_cycle({name: service.after for name, service in lane.services.items()}):
            self._problems.add(place.at(cycle[0], "after"), f"a cycle: {' → '.join(cycle)}")
        ports = [port for service in lane.services.values() for port in service.published]
        if lane.network and len(set(ports)) < len(ports):
            self._problems.add(
                place, f'with network = "{lane.network}" they are one host and need distinct ports'
            )

    def _check_names(self, env: Mapping[str, str], place: Place) -> None:
        for name, value in env.items():
            if not name or "=" in name or "\0" in name:
                self._problems.add(place.at("env"), f"{name!r} cannot be the name of a variable")
            elif PROVIDED.fullmatch(name) and value != f"${{{name}}}":
                self._problems.add(place.at("env", name), "dockerlanes sets this variable")


def _ineffective_keys(lane: Lane) -> Iterable[tuple[str, str]]:
    """Yield each key that would do nothing for this lane, with the reason."""
    if not lane.image:
        for field in sorted(_CONTAINER_ONLY & lane.model_fields_set):
            if getattr(lane, field):
                yield Lane.model_fields[field].alias or field, "this needs a lane with an image"
        if lane.network == "none" or (lane.network and not lane.services):
            yield "network", 'a host lane takes only "shared", and only with services'
    elif lane.compose:
        yield "compose", "this needs a host lane: remove image, or use services"
    if lane.image and not (lane.inherit_env or lane.prepare or lane.cleanup):
        yield "inherit-env", "this needs a host lane, prepare or cleanup: a container inherits nothing"
    if lane.compose_one_shot and not lane.compose:
        yield "compose-one-shot", "this needs compose"
    if lane.snapshot and not (lane.services or lane.compose):
        yield "snapshot", "this needs services or compose"
    for prefix, each in {"": lane, **{f"services.{name}.": x for name, x in lane.services.items()}}.items():
        for target in each.tmpfs_options.keys() & {
            "/lane",
            "/lane/artifacts",
            "/lane/output",
            "/lane/inputs",
            each.copy_paths and "/workspace",
        }:
            yield f"{prefix}tmpfs", f"this would hide the files that dockerlanes keeps in {target}"
    if not lane.junit:
        for key, value in (("expect-cases", lane.expect_cases), ("allow-skips", lane.allow_skips)):
            if value:
                yield key, "this needs junit"
    if lane.retry_on and lane.retries is None and not lane.is_live:
        yield "retry-on", "this needs retries"
