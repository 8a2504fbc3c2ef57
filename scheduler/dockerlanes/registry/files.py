"""Finds the registry's files and gathers their tables, remembering where each was written."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import tomli

from dockerlanes.registry.fields import check_name
from dockerlanes.registry.problems import Place, Problems
from dockerlanes.util.errors import InputError

_MAX_FILE_BYTES = 32 * 1024**2
_FIXED_KEY_SECTIONS = ("settings", "audit")
_VALUE_SECTIONS = ("pools", "groups")
_TABLE_SECTIONS = ("providers", "packages", "images", "states", "templates", "lanes", "machines")
SECTIONS = _FIXED_KEY_SECTIONS + _VALUE_SECTIONS + _TABLE_SECTIONS


@dataclass(frozen=True, slots=True)
class Definition:
    place: Place
    value: Any


Sections = dict[str, dict[str, Definition]]


@dataclass(frozen=True)
class Location:
    root: Path
    files: list[Path]


def locate(given: Path | None) -> Location:
    if given is None:
        here = Path.cwd()
        for folder in (here, *here.parents):
            if (folder / "scenarios").is_dir() and (files := _toml_files(folder / "scenarios")):
                return Location(folder, files)
        raise InputError(
            f"no scenarios/*.toml in {here} or above; write one with `dockerlanes init`, or name one with --registry"
        )
    if not given.exists():
        raise InputError(f"the registry {given} does not exist")
    files = _toml_files(given) if given.is_dir() else [given]
    if not files:
        raise InputError(f"the registry {given} holds no *.toml file")
    root = given.resolve().parent if given.is_dir() else given.parent.resolve()
    return Location(root, [file.parent.resolve() / file.name for file in files])


def _toml_files(folder: Path) -> list[Path]:
    # Hidden files are editors' locks and macOS's resource forks.
    return sorted(
        path for path in folder.glob("[!.]*") if path.suffix.lower() == ".toml" and not path.is_dir()
    )


def read_sections(location: Location, problems: Problems) -> Sections:
    # What an unreadable file defines is unknown, so any further problem could be false.
    documents = {str(path.relative_to(location.root)): path for path in location.files}
    parsed = {file: _parse(path, Place(file, ""), problems) for file, path in documents.items()}
    problems.raise_any()

    sections: Sections = {section: {} for section in SECTIONS}
    for file, document in parsed.items():
        for section, entries in document.items():
            place = Place(file, section)
            if section not in sections:
                problems.add_unknown(place, "table", section, SECTIONS)
            elif not isinstance(entries, dict):
                problems.add(place, f"expected a table, written [{section}] or [{section}.NAME]")
            else:
                for name, value in entries.items():
                    _define(sections[section], section, name, Definition(place.at(name), value), problems)
    return sections


def readable_settings(location: Location) -> dict[str, Any]:
    """Read `[settings]` unchecked, also from a broken registry: each file counts up to its first syntax error."""
    settings: dict[str, Any] = {}
    for path in location.files:
        with suppress(OSError, ValueError, TypeError, RecursionError):
            text = path.read_text(encoding="utf-8-sig", errors="replace")
            try:
                document = tomli.loads(text)
            except tomli.TOMLDecodeError as error:
                document = tomli.loads("\n".join(text.split("\n")[: error.lineno - 1]))
            settings |= document.get("settings", {})
    return settings


def _parse(path: Path, place: Place, problems: Problems) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"larger than the limit of {_MAX_FILE_BYTES // 1024**2} MB")
        return tomli.loads(path.read_text(encoding="utf-8-sig"), parse_float=Decimal)
    except UnicodeDecodeError:
        problems.add(place, "not UTF-8, which TOML requires; save it as UTF-8")
    except (OSError, ValueError, RecursionError) as error:
        problems.add(place, str(error))
    return {}


def _define(
    defined: dict[str, Definition], section: str, name: str, definition: Definition, problems: Problems
) -> None:
    try:
        if name in defined:
            raise ValueError(f"already defined in {defined[name].place.file}")
        if section not in _FIXED_KEY_SECTIONS:
            check_name(name)
        if section in _TABLE_SECTIONS and not isinstance(definition.value, dict):
            raise ValueError(f"expected a table, written [{section}.NAME]")
    except ValueError as error:
        problems.add(definition.place, str(error))
    else:
        defined[name] = definition
