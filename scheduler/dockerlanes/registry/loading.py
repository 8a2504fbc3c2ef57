"""Reads a registry: files in, a checked `Registry` out, or every problem at once."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import filter as glob_filter
from typing import TypeVar

from pydantic import BaseModel, Field

from dockerlanes.dispatch.jobs import BUILD_SLOTS, LANE_SLOTS, TAIL_SLOTS, WEIGHT_POOL
from dockerlanes.registry.expansion import Expander
from dockerlanes.registry.fields import Many, Name, Positive, Table, as_variable
from dockerlanes.registry.files import Definition, Location, Sections, read_sections
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import (
    BUILT_IN_POOLS,
    Audit,
    Buildable,
    Image,
    Package,
    Provider,
    Registry,
    State,
)
from dockerlanes.registry.problems import Place, Problems
from dockerlanes.registry.references import Declared, LaneChecker, check_needs, find_cycle
from dockerlanes.registry.settings import Settings

_Model = TypeVar("_Model", bound=BaseModel)
_RESERVED_POOLS = {LANE_SLOTS, TAIL_SLOTS, BUILD_SLOTS, "weight"}


class Values(Table):
    pools: dict[Name, Positive] = Field(default_factory=dict, description="The weight that may run at once.")
    groups: dict[Name, Many[str]] = Field(default_factory=dict, description="Lane names, groups and globs.")


def load(
    location: Location, matrix: Mapping[str, Sequence[str]], *, optional_keys: Collection[str] = ()
) -> Registry:
    """`matrix` replaces keys' values. Each key must be in some matrix, unless it is optional."""
    problems = Problems()
    sections = read_sections(location, problems)
    expander = Expander(sections["templates"], matrix, problems)
    values = _values(sections, problems)
    providers = _tables(Provider, sections["providers"], problems)
    packages = _tables(Package, sections["packages"], problems)
    states = {"empty": State()} | _tables(State, sections["states"], problems)

    places = {name: definition.place for name, definition in sections["packages"].items()}
    spelled: dict[str, tuple[str, Place]] = {}
    for name, place in places.items():
        _claim(spelled, as_variable(name), name, place, problems)
    images: dict[str, Image] = {}
    for name, image, locate in expander.images(sections["images"]):
        places[name] = locate("")
        if _claim(spelled, as_variable(name), name, locate(""), problems) and image:
            images[name] = image

    declared = Declared(
        pools={WEIGHT_POOL, *BUILT_IN_POOLS, *sections["pools"]},
        providers=sections["providers"],
        images=places.keys() - sections["packages"].keys(),
        packages=sections["packages"],
        states={"empty", *sections["states"]},
    )
    _check_builds({**packages, **images}, places, declared, problems)
    lanes, groups = _lanes(sections, expander, declared, problems)
    _add_groups(groups, values.groups, lanes, sections, problems)
    settings = _keyed(Settings, "settings", sections, problems)
    audit = _keyed(Audit, "audit", sections, problems)
    problems.raise_any()
    for key in matrix.keys() - expander.matrix_keys - set(optional_keys):
        problems.add_unknown(Place("", "--matrix"), "matrix key", key, expander.matrix_keys)
    problems.raise_any()
    return Registry(
        location.root, settings, values.pools, providers, packages, images, states, lanes, groups, audit
    )


def _tables(model: type[_Model], definitions: dict[str, Definition], problems: Problems) -> dict[str, _Model]:
    def table(definition: Definition) -> _Model | None:
        return problems.validate(model, definition.value, lambda _: definition.place)

    return {name: valid for name, definition in definitions.items() if (valid := table(definition))}


def _keyed(model: type[_Model], section: str, sections: Sections, problems: Problems) -> _Model:
    entries = sections[section]
    values = {key: definition.value for key, definition in entries.items()}
    valid = values and problems.validate(model, values, lambda key: Place(entries[key].place.file, section))
    return valid or model.model_construct()


def _values(sections: Sections, problems: Problems) -> Values:
    values = Values.model_construct()
    for section in ("pools", "groups"):
        for name, definition in sections[section].items():
            file = Place(definition.place.file, "")
            if section == "pools" and name in _RESERVED_POOLS:
                problems.add(definition.place, "this name belongs to a setting")
            elif valid := problems.validate(
                Values, {section: {name: definition.value}}, {section: file}.__getitem__
            ):
                getattr(values, section).update(getattr(valid, section))
    return values


def _claim(
    taken: dict[str, tuple[str, Place]], spelling: str, name: str, place: Place, problems: Problems
) -> bool:
    """Names that a file system or a variable cannot tell apart are one name."""
    if spelling not in taken:
        taken[spelling] = (name, place)
        return True
    other, there = taken[spelling]
    clash = "is already defined" if other == name else f"differs only in case or punctuation from {other!r},"
    problems.add(place, f"{name!r} {clash} by {there.key} in {there.file}")
    return False


def _check_builds(
    builds: Mapping[str, Buildable], places: dict[str, Place], declared: Declared, problems: Problems
) -> None:
    for name, build in builds.items():
        check_needs(build.needs, places[name], declared, problems)
    if cycle := find_cycle({name: build.needs for name, build in builds.items()}):
        problems.add(places[cycle[0]].at("needs"), f"a cycle: {' → '.join(cycle)}")


def _lanes(
    sections: Sections, expander: Expander, declared: Declared, problems: Problems
) -> tuple[dict[str, Lane], dict[str, list[str]]]:
    checker = LaneChecker(declared, problems)
    lanes: dict[str, Lane] = {}
    groups: dict[str, list[str]] = {name: [] for name in sections["lanes"]}
    spelled: dict[str, tuple[str, Place]] = {}
    for lane, locate in expander.lanes(sections["lanes"]):
        if not (lane.part and lane.part.number):
            checker.check(lane, locate)
        if _claim(spelled, lane.name.lower(), lane.name, locate(""), problems):
            lanes[lane.name] = lane
        if lane.name == lane.family and not groups.get(lane.name):
            groups.pop(lane.name, None)
        for group in {lane.family, *lane.groups} - {lane.name}:
            groups.setdefault(group, []).append(lane.name)
    for name in groups.keys() & lanes.keys():
        problems.add(spelled[name.lower()][1], f"{name!r} is the name of a lane and of a group")
    return lanes, groups


def _add_groups(
    groups: dict[str, list[str]],
    declared: Mapping[str, Sequence[str]],
    lanes: dict[str, Lane],
    sections: Sections,
    problems: Problems,
) -> None:
    for group, members in declared.items():
        place = sections["groups"][group].place
        if group in lanes:
            problems.add(place, f"{group!r} is the name of a lane and of a group")
        found = list(groups.get(group, ()))
        for member in members:
            matched = matching(member, lanes, groups)
            if matched is None:
                problems.add_unknown(place, "lane or group", member, [*lanes, *groups])
            found += matched or ()
        groups[group] = list(dict.fromkeys(found))


def matching(word: str, lanes: Mapping[str, Lane], groups: Mapping[str, list[str]]) -> list[str] | None:
    """The lanes that a name, group or glob stands for; None for an unknown name. A glob passes over manual ones."""
    if word in lanes:
        return [word]
    if word in groups:
        return groups[word]
    if not set(word) & set("*?["):
        return None
    names = glob_filter(lanes, word) + [name for group in glob_filter(groups, word) for name in groups[group]]
    return [name for name in dict.fromkeys(names) if not lanes[name].manual]
