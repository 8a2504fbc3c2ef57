"""Reads a registry: files in, a checked `Registry` out, or every problem at once."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import filter as glob_filter
from fnmatch import fnmatchcase
from typing import TypeVar

from pydantic import BaseModel, Field

from dockerlanes.model.jobs import BUILD_SLOTS, LANE_SLOTS, TAIL_SLOTS, WEIGHT_POOL
from dockerlanes.registry.expansion import Expander
from dockerlanes.registry.fields import Many, Name, Positive, Table, as_variable
from dockerlanes.registry.files import Definition, Location, Sections, read_sections
from dockerlanes.registry.lane_needs import graph_problems, with_needed_lanes
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import (
    BUILT_IN_POOLS,
    Audit,
    Buildable,
    Image,
    Machine,
    Package,
    Provider,
    Registry,
    State,
)
from dockerlanes.registry.placeholders import Interpolator
from dockerlanes.registry.problems import Locate, Place, Problems
from dockerlanes.registry.references import Declared, LaneChecker, check_needs, find_cycle
from dockerlanes.registry.settings import LOCAL, Settings
from dockerlanes.registry.variable_checks import VariableChecker, in_plain_values

_Model = TypeVar("_Model", bound=BaseModel)
_Build = TypeVar("_Build", Image, Package)
_RESERVED_POOLS = {LANE_SLOTS, TAIL_SLOTS, BUILD_SLOTS, "weight"}


class PoolsAndGroups(Table):
    pools: dict[Name, Positive] = Field(default_factory=dict, description="The weight that may run at once.")
    groups: dict[Name, Many[str]] = Field(default_factory=dict, description="Lane names, groups and globs.")


def load(
    location: Location, matrix: Mapping[str, Sequence[str]], *, optional_keys: Collection[str] = ()
) -> Registry:
    """Load and check a registry.

    `matrix` replaces the values of matrix keys. Each must be in some matrix, unless it is among `optional_keys`.
    """
    problems = Problems()
    sections = read_sections(location, problems)
    expander = Expander(sections["templates"], matrix, problems)
    _check_plain_sections(sections, problems)
    values = _pools_and_groups(sections, problems)
    providers = _tables(Provider, sections["providers"], problems)
    states = {"empty": State()} | _tables(State, sections["states"], problems)

    places: dict[str, Place] = {}
    taken: dict[str, tuple[str, Place]] = {}
    # Invalid ones have a family too, so that what needs them is not reported as well.
    families: dict[str, str] = {}

    def read_builds(model: type[_Build], section: str) -> dict[str, _Build]:
        found = {}
        for name, build, place in expander.builds(model, sections[section]):
            places[name], families[name] = place, (build and build.family) or name
            if _reserve_name(taken, as_variable(name), name, place, problems) and build:
                found[name] = build
        return found

    packages = read_builds(Package, "packages")
    package_names = set(places)
    images = read_builds(Image, "images")

    declared = Declared(
        pools={WEIGHT_POOL, *BUILT_IN_POOLS, *sections["pools"]},
        providers=sections["providers"],
        images=places.keys() - package_names,
        packages=package_names,
        states={"empty", *sections["states"]},
    )
    builds: dict[str, Package | Image] = {**packages, **images}
    _check_builds(builds, places, declared, problems)
    variables = VariableChecker(families, package_names, states, expander.keys_by_definition)
    for name, build in builds.items():
        for keys, message in variables.of_build(build):
            problems.add(places[name].at(*keys), message)
    lanes, groups, locates = _lanes(sections, expander, problems)
    _add_groups(groups, values.groups, lanes, sections, problems)
    for name in [name for name, lane in lanes.items() if lane.all_needs]:
        lanes[name] = with_needed_lanes(lanes[name], families, lanes, groups)
    _check_lanes(
        lanes, locates, LaneChecker(declared, lanes.keys() | groups.keys(), problems), variables, problems
    )
    _reserve_auto_parts(lanes, groups, sections, problems)
    settings = _section_model(Settings, "settings", sections, problems)
    machines = _tables(Machine, sections["machines"], problems)
    if LOCAL in machines:
        problems.add(
            sections["machines"][LOCAL].place, "this name means the machine where the command is typed"
        )
    audit = _section_model(Audit, "audit", sections, problems)
    problems.raise_any()
    for key in matrix.keys() - expander.matrix_keys - set(optional_keys):
        problems.add_unknown(Place("", "--matrix"), "matrix key", key, expander.matrix_keys)
    registry = Registry(
        location.root,
        settings,
        values.pools,
        providers,
        packages,
        images,
        states,
        lanes,
        groups,
        audit,
        machines,
    )
    for lane, message in graph_problems(registry):
        problems.add_for(locates[lane.name](""), locates[lane.name]("needs").at("needs"), message)
    problems.raise_any()
    return registry


def _check_plain_sections(sections: Sections, problems: Problems) -> None:
    """Check the sections that can have no matrix. Variables in states are checked where used."""
    for section in ("settings", "audit", "providers", "states"):
        for name, definition in sections[section].items():
            place, value = definition.place, definition.value
            if section != "states":
                # A pod's own containers may run shells.
                plain = {**value, "pod": None} if name == "kubernetes" and isinstance(value, dict) else value
                for keys, message in in_plain_values(plain):
                    problems.add(place.at(*keys), message)
            if "{{" in repr(value):
                users = [lane for lane, each in sections["lanes"].items() if each.value.get("state") == name]
                owner = Place(place.file, f"lanes.{users[0]}") if section == "states" and users else place
                value = Interpolator({}, (), owner, problems).value("", value, place)
                sections[section][name] = Definition(place, value)


def _tables(model: type[_Model], definitions: dict[str, Definition], problems: Problems) -> dict[str, _Model]:
    def table(definition: Definition) -> _Model | None:
        return problems.validate(model, definition.value, lambda _: definition.place)

    return {name: valid for name, definition in definitions.items() if (valid := table(definition))}


def _section_model(model: type[_Model], section: str, sections: Sections, problems: Problems) -> _Model:
    entries = sections[section]
    values = {key: definition.value for key, definition in entries.items()}
    valid = values and problems.validate(model, values, lambda key: Place(entries[key].place.file, section))
    return valid or model.model_construct()


def _pools_and_groups(sections: Sections, problems: Problems) -> PoolsAndGroups:
    values = PoolsAndGroups.model_construct()
    for section in ("pools", "groups"):
        for name, definition in sections[section].items():
            file, entry = Place(definition.place.file, ""), {section: {name: definition.value}}
            if section == "pools" and name in _RESERVED_POOLS:
                problems.add(definition.place, "this name belongs to a setting")
            elif valid := problems.validate(PoolsAndGroups, entry, {section: file}.__getitem__):
                getattr(values, section).update(getattr(valid, section))
    return values


def _reserve_name(
    taken: dict[str, tuple[str, Place]], spelling: str, name: str, place: Place, problems: Problems
) -> bool:
    """Reserve a name, or report a clash. Names that a file system or a variable cannot tell apart clash."""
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
    sections: Sections, expander: Expander, problems: Problems
) -> tuple[dict[str, Lane], dict[str, list[str]], dict[str, Locate]]:
    """Return the lanes, the groups that they form themselves, and where each lane's keys were written."""
    lanes: dict[str, Lane] = {}
    locates: dict[str, Locate] = {}
    groups: dict[str, list[str]] = {name: [] for name in sections["lanes"]}
    taken: dict[str, tuple[str, Place]] = {}
    for lane, locate in expander.lanes(sections["lanes"]):
        if _reserve_name(taken, lane.name.lower(), lane.name, locate(""), problems):
            lanes[lane.name], locates[lane.name] = lane, locate
        if lane.name == lane.family and not groups.get(lane.name):
            groups.pop(lane.name, None)
        for group in {lane.family, *lane.groups} - {lane.name}:
            groups.setdefault(group, []).append(lane.name)
    for lane in lanes.values():
        # A matrix row of a split is a group, unless a lane has that name.
        if (
            lane.row
            and lane.split_name
            and lane.split_name not in lanes
            and lane.split_name not in lane.groups
        ):
            groups.setdefault(lane.split_name, []).append(lane.name)
    for name in groups.keys() & lanes.keys():
        problems.add(taken[name.lower()][1], f"{name!r} is the name of a lane and of a group")
    return lanes, groups, locates


def _check_lanes(
    lanes: Mapping[str, Lane],
    locates: Mapping[str, Locate],
    checker: LaneChecker,
    variables: VariableChecker,
    problems: Problems,
) -> None:
    for lane in lanes.values():
        if not (lane.part and lane.part.number):
            checker.check(lane, locate := locates[lane.name])
            for keys, message in variables.of_lane(lane):
                problems.add_for(locate(""), locate(keys[0]).at(*keys), message)


def _reserve_auto_parts(
    lanes: Mapping[str, Lane], groups: Collection[str], sections: Sections, problems: Problems
) -> None:
    automatic = {lane.name.lower(): lane for lane in lanes.values() if lane.is_auto}
    for name in (*lanes, *groups) if automatic else ():
        split, _, number = name.lower().rpartition("-")
        if number.isdecimal() and (lane := automatic.get(split)):
            place = sections["lanes"][lane.family].place.at("split")
            problems.add(place, f'"auto" may need the name {name!r} for a part; rename one of them')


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
        left_out: set[str] = set()
        for member in members:
            word = member.removeprefix("!")
            matched = matching(word, lanes, groups, manual=word != member)
            if matched is None:
                problems.add_unknown(place, "lane or group", word, [*lanes, *groups])
            elif word != member:
                left_out.update(matched)
            else:
                found += matched
                # As with files, a later entry adds back the lane that it names.
                left_out.discard(word)
        groups[group] = [name for name in dict.fromkeys(found) if name not in left_out]


def matching(
    word: str, lanes: Mapping[str, Lane], groups: Mapping[str, list[str]], *, manual: bool = False
) -> list[str] | None:
    """List the lanes that a name, group or glob selects, or None for an unknown name.

    `live:NAME` stands for a provider's lanes. Like a glob, it skips manual ones.
    """
    if word in lanes:
        return [word]
    if word in groups:
        return groups[word]
    if word.startswith("live:") and (live := [lane for lane in lanes.values() if word in lane.all_pools]):
        return [lane.name for lane in live if manual or not lane.manual]
    if not set(word) & set("*?["):
        return None
    names = glob_filter(lanes, word) + [name for group in glob_filter(groups, word) for name in groups[group]]
    # An automatic split is matched by the names that its parts will have.
    names += [name for name, lane in lanes.items() if lane.is_auto and fnmatchcase(f"{name}-0", word)]
    return [name for name in dict.fromkeys(names) if manual or not lanes[name].manual]
