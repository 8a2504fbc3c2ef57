"""Turns definitions into lanes and images: templates, matrices and splits."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dockerlanes.registry.fields import check_name
from dockerlanes.registry.files import Definition
from dockerlanes.registry.lanes import Expansion, Lane, LaneKeys, Matrix, Part
from dockerlanes.registry.models import Image, ImageKeys
from dockerlanes.registry.problems import Locate, Place, Problems, keys_of

MOST_LANES = 100_000
PLACEHOLDER = re.compile(r"\{\{\s*([A-Za-z0-9][\w.-]*)\s*\}\}")
# A command reads $MATRIX_KEY instead, so that a value can never become shell code.
_COMMANDS = {"run", "prepare", "cleanup", "build", "verify", "command", "entrypoint"}
_FREE_KEYS = {"env", "args"}
_EXPANSION_KEYS = frozenset(keys_of(Expansion))
_MATRIX_KEYS = frozenset(keys_of(Matrix))
_LANE_KEYS = frozenset(keys_of(LaneKeys)) | _EXPANSION_KEYS
_IMAGE_KEYS = frozenset(keys_of(ImageKeys)) | _MATRIX_KEYS

Row = dict[str, str]


@dataclass(frozen=True, slots=True)
class _Resolved:
    """A definition with its templates merged in."""

    place: Place
    values: dict[str, Any]
    inherited: dict[str, Place]

    def locate(self, key: str) -> Place:
        return self.inherited.get(key, self.place)


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge; any other value replaces."""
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
        self._templates = templates
        self._overrides = overrides
        self._problems = problems
        self._resolved: dict[str, _Resolved | None] = {}
        self._made = 0

    def lanes(self, definitions: dict[str, Definition]) -> Iterator[tuple[Lane, Locate]]:
        for family, definition in definitions.items():
            if resolved := self._resolve(definition, ()):
                yield from ((lane, resolved.locate) for lane in self._lanes_of(family, resolved))
        # Lanes have shown the faults of the templates that they use.
        for name in [name for name in self._templates if name not in self._resolved]:
            if template := self._template(name, ()):
                values = {key: value for key, value in template.values.items() if key not in _EXPANSION_KEYS}
                self._problems.validate(LaneKeys, values, template.locate, partial=True)

    def images(self, definitions: dict[str, Definition]) -> Iterator[tuple[str, Image | None, Locate]]:
        """An image that is not valid is still named, so that what needs it is not blamed too."""
        for family, definition in definitions.items():
            resolved = _Resolved(definition.place, self._known_keys(definition, _IMAGE_KEYS), {})
            own = {key: resolved.values.pop(key) for key in _MATRIX_KEYS & resolved.values.keys()}
            matrix = self._problems.validate(Matrix, own, resolved.locate) if own else None
            for name, row, values in self._variants(family, resolved, resolved.values, matrix, 1):
                values = {**values, "family": family, "row": row}
                yield name, self._problems.validate(Image, values, resolved.locate), resolved.locate

    def _lanes_of(self, family: str, resolved: _Resolved) -> Iterator[Lane]:
        values = dict(resolved.values)
        own = {key: values.pop(key) for key in _EXPANSION_KEYS & values.keys()}
        expansion = self._problems.validate(Expansion, own, resolved.locate) if own else None
        if own and not expansion:
            return
        parts = expansion.split if expansion else None
        for name, row, filled in self._variants(family, resolved, values, expansion, parts or 1):
            lane = self._problems.validate(
                Lane, {**filled, "name": name, "family": family, "row": row}, resolved.locate
            )
            if lane and parts:
                for number in range(parts):
                    yield lane.model_copy(update={"name": f"{name}-{number}", "part": Part(number, parts)})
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
        self._made += copies * (math.prod(map(len, axes.values())) + len(matrix.include if matrix else ()))
        if self._made > MOST_LANES:
            self._problems.add(
                resolved.place, f"this makes more than the limit of {MOST_LANES:,} lanes and images"
            )
            self._problems.raise_any()
        if not matrix:
            yield family, {}, values
            return
        for row in self._rows(matrix, axes, resolved):
            name = "-".join([family, *(re.sub(r"[^A-Za-z0-9._-]", "-", value) for value in row.values())])
            try:
                check_name(name)
            except ValueError as error:
                self._problems.add(resolved.locate("matrix").at("matrix"), f"{name[:40]}…: {error}")
                continue
            yield (
                name,
                row,
                {key: self._fill(key, value, row, resolved.locate(key)) for key, value in values.items()},
            )

    def _rows(self, matrix: Matrix, axes: Mapping[str, Sequence[str]], resolved: _Resolved) -> list[Row]:
        self.matrix_keys.update(axes, *matrix.include)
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
            if not any(tuple(map(row.get, keys)) in found for keys, found in excluded.items())
        ]
        present = {frozenset(row.items()) for row in rows}
        for row in matrix.include:
            wanted = all(value in self._overrides.get(key, [value]) for key, value in row.items())
            if wanted and frozenset(row.items()) not in present:
                rows.append({key: row[key] for key in axes if key in row} | row)
        return rows

    def _fill(self, key: str, value: Any, row: Row, place: Place, *, free: bool = False) -> Any:
        def replacement(match: re.Match[str]) -> str:
            if match[1] not in row:
                self._problems.add_unknown(place.at(key), "matrix key", match[1], row)
            return row.get(match[1], match[0])

        if key in _COMMANDS and not free:
            return value
        if isinstance(value, dict):
            free = not free and (key in _FREE_KEYS or key == "services")
            return {
                inner: self._fill(inner, each, row, place.at(key), free=free) for inner, each in value.items()
            }
        if isinstance(value, list):
            return [self._fill(key, each, row, place) for each in value]
        return PLACEHOLDER.sub(replacement, value) if isinstance(value, str) else value
