"""Finds each `${LANE_…}` and `${MATRIX_…}` that would not expand, and so would reach a program as text or empty."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dockerlanes.registry.lanes import Lane, Service, arguments, port_variables
from dockerlanes.registry.models import Image, Package, State
from dockerlanes.registry.problems import suggestion
from dockerlanes.registry.variables import (
    CASE_VARIABLES,
    REFERENCE,
    fixed_variables,
    input_variables,
    matrix_variables,
    spellings,
)

# The keys that lead to a value, and what is wrong with it.
Problem = tuple[tuple[str, ...], str]

_MENTION = re.compile(r"\$(\{?)((?:LANE|MATRIX)_\w+)(\}?)")
_PLAIN_IN_SHELL = re.compile(r"(?<!\\)\$(\{)?((?:LANE|MATRIX)_\w+)(?(1)[}%#/])")
_SHELL = re.compile(r"(.*/)?((ba|da|a|z|k|mk|fi)?sh|su|runuser|flock|script)")
_BUILDS_GET = "a build gets only its matrix and the images and packages in its `needs`"
_REASONS = {
    "LANE_(INDEX|TOTAL|SHARD)": "it needs `split`",
    "LANE_FILES(_LIST)?": "it needs `files`",
    "LANE_CACHE": "it needs `cache`",
    "LANE_ENV": "only `prepare` gets it",
    "LANE_(IMAGE|PACKAGE|INPUT)_.*": "it needs that name in `needs`",
    "LANE_SERVICE_.*": "it needs that port in the service's `ports`, and `prepare` runs before any service",
}


@dataclass(frozen=True)
class _Scope:
    """The variables that a value can use."""

    names: Collection[str]
    # Compose's ports are known only once its stack is up.
    any_address: bool = False
    # Why a variable is missing, where that is the same for all.
    reason: str = ""

    def problem(self, name: str) -> str | None:
        if name in self.names or (self.any_address and name.startswith("LANE_SERVICE_")):
            return None
        reason = self.reason or next((why for each, why in _REASONS.items() if re.fullmatch(each, name)), "")
        hint = suggestion(name, self.names) if name.endswith(tuple("0123456789")) or not reason else ""
        return f"unknown variable {name!r}{f': {reason}' if reason else ''}{hint}"


class VariableChecker:
    def __init__(
        self,
        families: Mapping[str, str],
        packages: Collection[str],
        states: Mapping[str, State],
        matrix_keys: Mapping[str, Collection[str]],
    ) -> None:
        """Set up the checks. `matrix_keys` maps each definition's TOML key to the keys that any of its rows has."""
        self._families = families
        self._packages = packages
        self._states = states
        self._matrix_keys = matrix_keys

    def of_lane(self, lane: Lane) -> Iterator[Problem]:
        state = self._states.get(lane.state or "", State.model_construct())
        values = lane.model_dump(by_alias=True, exclude_unset=True, exclude={"name", "family", "description"})
        if not _MENTION.search(f"{values}{state.env}{state.home}"):
            return
        common = {
            "LANE_RUN_ID",
            "LANE_ATTEMPT",
            "LANE_SLOT",
            *fixed_variables(lane),
            *self._built(lane.own_builds),
        }
        common |= input_variables(lane, lane.needs).keys()
        common |= {"LANE_FILES", "LANE_FILES_LIST"} if lane.files else set()
        own = common | {"LANE_ARTIFACTS", "LANE_OUTPUT", "LANE_MEASUREMENTS", *CASE_VARIABLES}
        own |= {"LANE_CACHE"} if lane.cache else set()
        addresses = {
            name + part
            for host, service in lane.services.items()
            for name in port_variables(host, service.published)
            for part in ("", "_HOST", "_PORT")
        }
        has_compose = bool(lane.compose)
        scope = _Scope(own | addresses, has_compose)
        yield from _in_env(("env",), lane.env, scope)
        for keys, message in (*_in_env(("env",), state.env, scope), *in_plain_values(state.home, ("home",))):
            if keys[-1] not in lane.env:
                yield ("state",), f"states.{lane.state}.{'.'.join(keys)}: {message}"

        rows = self._row_variables(f"lanes.{lane.family}")
        own |= {*rows, *lane.env, *state.env, *lane.required_env, *lane.optional_env, *lane.secrets}
        commands = {"run": lane.run, "prepare": lane.prepare, "cleanup": lane.cleanup}
        for key, command in commands.items():
            scope = _Scope(own | {"LANE_ENV"}) if key == "prepare" else _Scope(own | addresses, has_compose)
            yield from _in_command((key,), command, scope, str(lane.prepare))
        for host, service in lane.services.items():
            needed = {*self._built(service.needs), *input_variables(lane, service.needs)}
            yield from _of_service(("services", host), service, common | needed, {*rows, *needed})
            values["services"][host] = _without(values["services"][host], "env", "command", "entrypoint")
            values["services"][host].get("ready", {}).pop("run", None)
        # A value of the matrix expands where `{{key}}` has put it in `env`.
        envs = [*lane.env.values(), *(text for each in lane.services.values() for text in each.env.values())]
        row = {key: value for key, value in lane.row.items() if not any(value in text for text in envs)}
        yield from in_plain_values(_without(values, "env", "row", *commands) | {"matrix": row})

    def of_build(self, build: Image | Package) -> Iterator[Problem]:
        values = build.model_dump(by_alias=True, exclude_unset=True)
        rows = self._row_variables(f"{'images' if isinstance(build, Image) else 'packages'}.{build.family}")
        scope = _Scope({*rows, *build.secrets, *self._built(build.needs)}, reason=_BUILDS_GET)
        for key in ("build", "verify"):
            yield from _in_command((key,), values.pop(key, None), scope)
        for flag in values.pop("build-flags", ()):
            yield from _in_value(("build-flags",), flag, scope, "build-flags")
        yield from in_plain_values(_without(values, "row") | {"matrix": values.get("row")})

    def _built(self, names: Sequence[str]) -> set[str]:
        return {
            f"LANE_{'PACKAGE' if name in self._packages else 'IMAGE'}_{spelling}"
            for spelling, name in spellings(names, self._families).items()
        }

    def _row_variables(self, place: str) -> Collection[str]:
        """List the variables of all of a definition's rows: a command may read a key that only some have."""
        return matrix_variables(dict.fromkeys(self._matrix_keys.get(place, ()), ""))


def _of_service(
    keys: tuple[str, ...], service: Service, common: Collection[str], given: Collection[str]
) -> Iterator[Problem]:
    yield from _in_env((*keys, "env"), service.env, _Scope(common, reason="a service does not get it"))
    scope = _Scope({*given, *service.env, *service.secrets}, reason="set it in the service's `env`")
    entrypoint, command = arguments(service.entrypoint) or [], arguments(service.command) or []
    yield from _in_command((*keys, "entrypoint"), entrypoint, scope)
    yield from _in_command((*keys, "command"), command, scope, before=entrypoint)
    yield from _in_command((*keys, "ready", "run"), service.ready.run, scope)


def _in_env(keys: tuple[str, ...], env: Mapping[str, str], scope: _Scope) -> Iterator[Problem]:
    yield from in_plain_values(list(env), keys)
    for name, value in env.items():
        yield from _in_value((*keys, name), value, scope, "env")


def _in_value(keys: tuple[str, ...], value: str, scope: _Scope, key: str) -> Iterator[Problem]:
    for mention in _MENTION.finditer(value):
        if not REFERENCE.fullmatch(mention[0]):
            yield keys, f"{mention[0]} does not expand in `{key}`; write exactly ${{{mention[2]}}}"
        elif problem := scope.problem(mention[2]):
            yield keys, problem


def _in_command(
    keys: tuple[str, ...],
    command: str | Sequence[str] | None,
    scope: _Scope,
    earlier: str = "",
    before: Sequence[str] = (),
) -> Iterator[Problem]:
    """Check a command. `earlier` is a script that may pass variables on; `before` has the words that precede it."""
    words = [command] if isinstance(command, str) else [*before, *(command or ())]
    script = 0 if isinstance(command, str) else script_index(words)
    for index, word in enumerate(words[len(before) :], len(before)):
        if index != script:
            for mention in _MENTION.finditer(word):
                yield keys, f'no shell expands ${mention[2]} here; write the command as ["sh", "-c", "…"]'
            continue
        for _, name in _PLAIN_IN_SHELL.findall(word):
            # The script sets the variable itself, or expects that it may be unset.
            handled = rf"(?<![$\w{{]){name}\b|\$\{{{name}:?[-+=]|-[nz] \W{{1,3}}{name}\b"
            if (problem := scope.problem(name)) and not re.search(handled, f"{word}\n{earlier}"):
                yield keys, f"{problem} (if it may be unset, or is set elsewhere, write ${{{name}-}})"


def script_index(words: Sequence[str]) -> int | None:
    """Find the argument that a shell runs, as in `sh -c SCRIPT`. The shell may be the image's entrypoint."""
    in_shell, wanted = bool(words) and words[0].startswith("-"), False
    for index, word in enumerate(words):
        if wanted and not word.startswith("-"):
            return index
        wanted = wanted or (in_shell and bool(re.fullmatch(r"-[a-z]*c[a-z]*|--command", word)))
        in_shell = in_shell or bool(_SHELL.fullmatch(word))
    return None


def in_plain_values(value: Any, keys: tuple[str, ...] = ()) -> Iterator[Problem]:
    """Check a value, with all that it holds, in which nothing expands."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from in_plain_values(key, keys)
            yield from in_plain_values(each, (*keys, key))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from in_plain_values(each, keys)
    elif isinstance(value, str):
        for _, name, _ in _MENTION.findall(value):
            hint = "; write {{key}} for a matrix key" if name.startswith("MATRIX_") else ""
            yield keys, f"${name} expands only in `env` and in shell commands{hint}"


def _without(table: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in keys}
