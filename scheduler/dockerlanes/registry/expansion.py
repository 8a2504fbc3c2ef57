"""Turns definitions into lanes, images and packages: templates, matrices and splits."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from dockerlanes.registry.fields import check_name
from dockerlanes.registry.files import Definition
from dockerlanes.registry.lanes import AUTO, Expansion, Lane, LaneKeys, Matrix
from dockerlanes.registry.models import Image, ImageKeys, Package, PackageKeys
from dockerlanes.registry.placeholders import PLACEHOLDER, Interpolator
from dockerlanes.registry.problems import Locate, Place, Problems, keys_of

MAX_LANES = 100_000
_EXPANSION_KEYS = frozenset(keys_of(Expansion))
_MATRIX_KEYS = frozenset(keys_of(Matrix))
_LANE_KEYS = frozenset(keys_of(LaneKeys)) | _EXPANSION_KEYS
_IMAGE_KEYS = frozenset(keys_of(ImageKeys)) | _MATRIX_KEYS
_PACKAGE_KEYS = frozenset(keys_of(PackageKeys)) | _MATRIX_KEYS

Row = dict[str, str]
_Build = TypeVar("_Build", Image, Package)


@dataclass(frozen=True, slots=True)
class _Resolved:
    """A definition with its templates merged in."""

    place: Place
    values: dict[str, Any]
    inherited: dict[str, Place]

    def locate(self, key: str) -> Place:
        return self.inherited.get(key, self.place)


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Merge two tables recursively. Any other value in `over` replaces the one in `base`."""
    merged = dict(base)
    for key, value in over.items():
        under = merged.get(key)
        merged[key] = merge(under, value) if isinstance(under, dict) and isinstance(value, dict) else value
    return merged


class Expander:
    def __init__(
        self, templates: dict[str, Definition], overrides: Mapping[str, Sequence[str]], problems: Problems
    ) -> None:
        self.matrix_keys: set[str] = set()
        # The keys that any row of a definition has.
        self.keys_by_definition: dict[str, set[str]] = {}
        self._templates = templates
        self._overrides = overrides
        self._problems = problems
        self._resolved: dict[str, _Resolved | None] = {}
        self._count = 0

    def lanes(self, definitions: dict[str, Definition]) -> Iterator[tuple[Lane, Locate]]:
        for family, definition in definitions.items():
            if resolved := self._resolve(definition, ()):
                yield from ((lane, resolved.locate) for lane in self._lanes_of(family, resolved))
        # The templates that lanes use were checked with those lanes.
        for name in [name for name in self._templates if name not in self._resolved]:
            if template := self._template(name, ()):
                values = {key: value for key, value in template.values.items() if key not in _EXPANSION_KEYS}
                self._problems.validate(LaneKeys, values, template.locate, partial=True)

    def builds(
        self, model: type[_Build], definitions: dict[str, Definition]
    ) -> Iterator[tuple[str, _Build | None, Place]]:
        """Yield each image or package. An invalid one comes as None, so that what needs it is not reported too."""
        known = _IMAGE_KEYS if model is Image else _PACKAGE_KEYS
        for family, definition in definitions.items():
            resolved = _Resolved(definition.place, self._known_keys(definition, known), {})
            own = {key: resolved.values.pop(key) for key in _MATRIX_KEYS & resolved.values.keys()}
            matrix = self._problems.validate(Matrix, own, resolved.locate) if own else None
            for name, row, values in self._variants(family, resolved, resolved.values, matrix, 1):
                identity = {"family": family, "row": row} if row or model is Image else {}
                yield name, self._problems.validate(model, values | identity, resolved.locate), resolved.place

    def _lanes_of(self, family: str, resolved: _Resolved) -> Iterator[Lane]:
        values = dict(resolved.values)
        own = {key: values.pop(key) for key in _EXPANSION_KEYS & values.keys()}
        expansion = self._problems.validate(Expansion, own, resolved.locate) if own else None
        if own and not expansion:
            return
        parts = expansion.split if expansion else None
        for name, row, interpolated in self._variants(family, resolved, values, expansion, parts or 1):
            identity = {"name": name, "family": family, "row": row}
            lane = self._problems.validate(Lane, interpolated | identity, resolved.locate)
            if lane and parts:
                yield from lane.as_parts(parts)
            elif lane and parts == 0:
                if not lane.files:
                    self._problems.add_for(
                        resolved.place, resolved.locate("split").at("split"), '"auto" needs `files` to divide'
                    )
                yield lane.model_copy(update={"part": AUTO})
            elif lane:
                yield lane

    def _known_keys(self, definition: Definition, known: frozenset[str]) -> dict[str, Any]:
        for key in definition.value:
            if key not in known:
                self._problems.add_unknown(definition.place.at(key), "key", key, sorted(known))
        return {key: value for key, value in definition.value.items() if key in known}

    def _resolve(self, definition: Definition, chain: tuple[str, ...]) -> _Resolved | None:
        own = self._known_keys(definition, _LANE_KEYS)
        extends = own.pop("extends", [])
        values: dict[str, Any] = {}
        inherited: dict[str, Place] = {}
        for name in map(str, extends if isinstance(extends, list) else [extends]):
            place = definition.place.at("extends")
            if name not in self._templates:
                self._problems.add_unknown(place, "template", name, self._templates)
                return None
            if name in chain or len(chain) > 100:
                self._problems.add(place, f"a cycle of templates: {' → '.join([*chain, name])}")
                return None
            if not (template := self._template(name, chain)):
                return None
            values = merge(values, template.values)
            inherited |= {key: template.locate(key) for key in template.values if key not in own}
        return _Resolved(definition.place, merge(values, own) if values else own, inherited)

    def _template(self, name: str, chain: tuple[str, ...]) -> _Resolved | None:
        if name not in self._resolved:
            self._resolved[name] = self._resolve(self._templates[name], (*chain, name))
        return self._resolved[name]

    def _variants(
        self, family: str, resolved: _Resolved, values: dict[str, Any], matrix: Matrix | None, copies: int
    ) -> Iterator[tuple[str, Row, dict[str, Any]]]:
        matrix = matrix if matrix and (matrix.matrix or matrix.include or matrix.exclude) else None
        axes = {key: self._overrides.get(key, each) for key, each in matrix.matrix.items()} if matrix else {}
        self._count += copies * (math.prod(map(len, axes.values())) + len(matrix.include if matrix else ()))
        if self._count > MAX_LANES:
            self._problems.add(
                resolved.place, f"this makes more than the limit of {MAX_LANES:,} lanes and images"
            )
            self._problems.raise_any()
        if not matrix:
            yield family, {}, self._interpolated(resolved, values, {})
            return
        for row in self._rows(matrix, axes, resolved):
            name = "-".join([family, *(re.sub(r"[^A-Za-z0-9._-]", "-", value) for value in row.values())])
            try:
                check_name(name)
            except ValueError as error:
                self._problems.add(resolved.locate("matrix").at("matrix"), f"{name[:40]}…: {error}")
                continue
            yield name, row, self._interpolated(resolved, values, row)

    def _rows(self, matrix: Matrix, axes: Mapping[str, Sequence[str]], resolved: _Resolved) -> list[Row]:
        self.keys_by_definition[resolved.place.key] = keys = set(axes).union(*matrix.include)
        self.matrix_keys |= keys
        for key, value in [*axes.items(), *(item for row in matrix.include for item in row.items())]:
            for name in keys.intersection(PLACEHOLDER.findall(str(value))):
                message = f"{{{{{name}}}}} is not replaced in a matrix's own values"
                self._problems.add_for(resolved.place, resolved.locate("matrix").at("matrix", key), message)
        excluded: dict[tuple[str, ...], set[tuple[str, ...]]] = {}
        for row in matrix.exclude:
            for key in row.keys() - axes.keys():
                self._problems.add_unknown(resolved.locate("exclude").at("exclude"), "matrix key", key, axes)
            excluded.setdefault(tuple(row), set()).add(tuple(row.values()))
        combinations = itertools.product(*axes.values()) if axes else ()
        rows = [dict(zip(axes, combination, strict=True)) for combination in combinations]
        rows = [
            row
            for row in rows
            if not any(tuple(map(row.get, names)) in found for names, found in excluded.items())
        ]
        present = {frozenset(row.items()) for row in rows}
        for row in matrix.include:
            wanted = all(value in self._overrides.get(key, [value]) for key, value in row.items())
            if wanted and frozenset(row.items()) not in present:
                rows.append({key: row[key] for key in axes if key in row} | row)
        return rows

    def _interpolated(self, resolved: _Resolved, values: dict[str, Any], row: Row) -> dict[str, Any]:
        if "{{" not in repr(values):
            return values
        keys = self.keys_by_definition.get(resolved.place.key, ())
        return Interpolator(row, keys, resolved.place, self._problems).table(values, resolved.locate)
