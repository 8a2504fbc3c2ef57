"""Lays flags, variables and a stored run's options over the registry's settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from dockerlanes.dispatch.jobs import BUILD_SLOTS, LANE_SLOTS, TAIL_SLOTS, WEIGHT_POOL
from dockerlanes.errors import InputError
from dockerlanes.registry.fields import Positive, as_variable, kebab
from dockerlanes.registry.models import Registry
from dockerlanes.registry.problems import explain, unknown
from dockerlanes.registry.settings import Options

PREFIX = "DOCKERLANES_"
# Limits, timeouts and the live mode: all that a rerun takes over.
CARRIED_OVER = (
    *("parallelism", "tail-parallelism", "weight-limit", "build-parallelism", "live-mode"),
    *("lane-timeout", "stop-grace", "deadline", "cleanup-timeout", "engine-timeout"),
)
_IN_MILLISECONDS = {
    "stagger": "START_STAGGER_MS",
    **{
        key: f"{as_variable(key)}_MS"
        for key in (
            "lane-timeout",
            "stop-grace",
            "deadline",
            "cleanup-timeout",
            "engine-timeout",
            "status-interval",
        )
    },
}
_WITHOUT_VARIABLE = {"env-prefix", "kubernetes", "max-fail", "repeat", "keep", "allow-failures", "verbose"}
_KUBERNETES = [f"kubernetes-{key}" for key in ("context", "namespace", "repository")]
VARIABLES = {
    key: _IN_MILLISECONDS.get(key, as_variable(key))
    for key in [*map(kebab, Options.model_fields), *_KUBERNETES]
    if key not in _WITHOUT_VARIABLE
}

# A value, and where it was written.
_Given = dict[str, tuple[Any, str]]


@dataclass(frozen=True)
class Overrides:
    settings: Mapping[str, Any]
    limits: Mapping[str, Any]


@dataclass(frozen=True)
class Configuration:
    options: Options
    limits: dict[str, int]
    # What differs from the registry and a rerun should take over.
    carried: Overrides


def prefixes(registry: Registry) -> list[str]:
    return [PREFIX, *filter(None, [registry.settings.env_prefix])]


def read_variable(registry: Registry, environ: Mapping[str, str], suffix: str) -> tuple[str, str] | None:
    """The value and full name of a setting's variable. An empty one counts as not set."""
    for prefix in prefixes(registry):
        if value := environ.get(prefix + suffix, "").strip():
            return value, prefix + suffix
    return None


def configure(
    registry: Registry, environ: Mapping[str, str], flags: Overrides, stored: Overrides | None = None
) -> Configuration:
    pools = {WEIGHT_POOL: 0} | registry.pool_limits
    for pool in flags.limits.keys() - pools.keys():
        raise InputError(f"--limit: {unknown('pool', pool, pools)}")
    stored = stored or Overrides({}, {})
    layers: list[tuple[_Given, _Given]] = [
        (
            {
                key: (value, f"the stored {key}")
                for key, value in stored.settings.items()
                if key in CARRIED_OVER
            },
            {
                pool: (value, f"the stored {pool} limit")
                for pool, value in stored.limits.items()
                if pool in pools
            },
        ),
        _from_environment(registry, environ, pools),
        (
            {key: (value, f"--{key}") for key, value in flags.settings.items()},
            {pool: (value, f"--limit {pool}") for pool, value in flags.limits.items()},
        ),
    ]
    settings: _Given = {}
    limits: _Given = {}
    for layer_settings, layer_limits in layers:
        if WEIGHT_POOL in layer_limits:
            settings["weight-limit"] = layer_limits.pop(WEIGHT_POOL)
        settings |= layer_settings
        limits |= layer_limits

    options = _validate_options(registry, settings)
    changed = {pool: _validate_limit(*given) for pool, given in limits.items()}
    in_force = {
        LANE_SLOTS: options.parallelism,
        TAIL_SLOTS: options.tail_parallelism or options.parallelism,
        BUILD_SLOTS: options.build_parallelism,
        **pools,
        **changed,
        WEIGHT_POOL: options.weight_limit or pools[WEIGHT_POOL] or options.parallelism,
    }
    carried = {key: str(settings[key][0]) for key in CARRIED_OVER if key in settings}
    return Configuration(options, in_force, Overrides(carried, changed))


def _from_environment(
    registry: Registry, environ: Mapping[str, str], pools: Mapping[str, int]
) -> tuple[_Given, _Given]:
    settings: _Given = {}
    for key, suffix in VARIABLES.items():
        if found := read_variable(registry, environ, suffix):
            value, name = found
            settings[key] = (f"{value}ms" if key in _IN_MILLISECONDS and value[-1].isdigit() else value, name)
    limits = {pool: read_variable(registry, environ, f"{as_variable(pool)}_LIMIT") for pool in pools}
    return settings, {pool: found for pool, found in limits.items() if found}


def _validate_options(registry: Registry, given: _Given) -> Options:
    values = {key: value for key, (value, _) in given.items()}
    for key in values.keys() & {"order", "live-mode", "pull", "runner"}:
        values[key] = values[key].lower()
    cluster = {key.partition("-")[2]: values.pop(key) for key in _KUBERNETES if key in values}
    try:
        changed = Options.model_validate(values)
    except ValidationError as error:
        lines = [f"{given[str(each['loc'][0])][1]}: {explain(each)}" for each in error.errors()]
        raise InputError("\n".join(lines)) from None
    declared = {key: value for key, value in registry.settings if key not in changed.model_fields_set}
    return changed.model_copy(
        update=declared | {"kubernetes": registry.settings.kubernetes.model_copy(update=cluster)}
    )


def _validate_limit(value: object, source: str) -> int:
    try:
        limit: int = TypeAdapter(Positive).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{source}: {explain(error.errors()[0])}") from None
    return limit
