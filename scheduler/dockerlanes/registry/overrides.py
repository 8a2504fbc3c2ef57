"""Overrides the registry's settings with a stored run's options, then variables, then flags."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from dockerlanes.model.jobs import BUILD_SLOTS, HOST_POOLS, LANE_SLOTS, MACHINE_POOLS, TAIL_SLOTS, WEIGHT_POOL
from dockerlanes.registry.fields import Positive, as_variable, kebab
from dockerlanes.registry.machine_limits import MachineLimits, machine_limit
from dockerlanes.registry.models import Registry
from dockerlanes.registry.problems import explain, unknown
from dockerlanes.registry.settings import Options
from dockerlanes.util.errors import InputError

PREFIX = "DOCKERLANES_"
_LIMITS = ("parallelism", "tail-parallelism", "weight-limit", "build-parallelism")
_TIMEOUTS = ("lane-timeout", "stop-grace", "deadline", "cleanup-timeout", "engine-timeout")
_KEPT_BY_RERUN = (*_LIMITS, "limit-scope", "live-mode", *_TIMEOUTS)
_IN_MILLISECONDS = {
    "stagger": "START_STAGGER_MS",
    **{key: f"{as_variable(key)}_MS" for key in (*_TIMEOUTS, "status-interval")},
}
_WITHOUT_VARIABLE = {
    "env-prefix",
    "kubernetes",
    "max-fail",
    "repeat",
    "warmup",
    "keep",
    "allow-failures",
    "verbose",
}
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
    # What differs from the registry and a rerun should inherit.
    carried: Overrides
    machine: MachineLimits
    # Tail lanes take their weight from `tail-parallelism`, as OpenClaw's variable for it demands.
    weigh_tail: bool = False


def prefixes(registry: Registry) -> list[str]:
    return [PREFIX, *filter(None, [registry.settings.env_prefix])]


def read_variable(registry: Registry, environ: Mapping[str, str], suffix: str) -> tuple[str, str] | None:
    """Return the value and full name of a setting's variable. An empty one counts as not set."""
    for prefix in prefixes(registry):
        if value := environ.get(prefix + suffix, "").strip():
            return value, prefix + suffix
    return None


def configure(
    registry: Registry, environ: Mapping[str, str], flags: Overrides, stored: Overrides | None = None
) -> Configuration:
    for pool in registry.pool_limits.keys() & MACHINE_POOLS:
        raise InputError(f"pools: {pool} is built in; give your pool another name")
    pools = dict.fromkeys((WEIGHT_POOL, *HOST_POOLS), 0) | registry.pool_limits
    for pool in flags.limits.keys() - pools.keys():
        raise InputError(f"--limit: {unknown('pool', pool, pools)}")
    stored = stored or Overrides({}, {})
    stored_settings = {key: value for key, value in stored.settings.items() if key in _KEPT_BY_RERUN}
    stored_limits = {pool: value for pool, value in stored.limits.items() if pool in pools}
    layers = [
        (_with_source(stored_settings, "the stored {}"), _with_source(stored_limits, "the stored {} limit")),
        _from_environment(registry, environ, pools),
        (_with_source(flags.settings, "--{}"), _with_source(flags.limits, "--limit {}")),
    ]
    settings: _Given = {}
    limits: _Given = {}
    for layer_settings, layer_limits in layers:
        if WEIGHT_POOL in layer_limits:
            settings["weight-limit"] = layer_limits.pop(WEIGHT_POOL)
        settings |= layer_settings
        limits |= layer_limits

    options = _validate_options(registry, settings)
    machine = {pool: machine_limit(pool, *limits.pop(pool)) for pool in HOST_POOLS if pool in limits}
    changed = {pool: _validate_limit(*given) for pool, given in limits.items()}
    effective = {
        LANE_SLOTS: options.parallelism,
        TAIL_SLOTS: options.tail_parallelism or options.parallelism,
        BUILD_SLOTS: options.build_parallelism,
        **{pool: limit for pool, limit in pools.items() if pool not in HOST_POOLS},
        **changed,
        WEIGHT_POOL: options.weight_limit or pools[WEIGHT_POOL] or options.parallelism,
    }
    carried = {key: str(settings[key][0]) for key in _KEPT_BY_RERUN if key in settings}
    _, source = settings.get(TAIL_SLOTS, (None, ""))
    weigh_tail = source == f"{options.product_prefix}DOCKER_ALL_TAIL_PARALLELISM"
    return Configuration(options, effective, Overrides(carried, changed), machine, weigh_tail)


def _with_source(values: Mapping[str, Any], source: str) -> _Given:
    return {key: (value, source.format(key)) for key, value in values.items()}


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
    for key in values.keys() & {"order", "limit-scope", "live-mode", "pull", "runner"}:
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
