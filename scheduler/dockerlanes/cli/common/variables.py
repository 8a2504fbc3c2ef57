"""Reads the variables that choose what a command does, and finds misspelt ones."""

import difflib
import re
from collections.abc import Iterator, Mapping

from dockerlanes.model.jobs import HOST_POOLS, WEIGHT_POOL
from dockerlanes.registry.fields import as_variable
from dockerlanes.registry.models import Registry
from dockerlanes.registry.overrides import VARIABLES, prefixes
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import one_line

_NO_SETTINGS = ("LANES", "REGISTRY", "LEDGER_DIR", "PLAN_JSON", "PROFILE", "CHUNK", "LANE_NAME")


def selected_names(registry: Registry, environ: Mapping[str, str]) -> list[str]:
    """Return the names that the environment selects. A selection that cannot be followed never means every lane."""
    variables = [f"{prefix}LANES" for prefix in prefixes(registry)]
    if product := registry.settings.product_prefix:
        variables += [f"{product}DOCKER_E2E_LANES", "DOCKER_E2E_LANES"]
    for variable in filter(environ.get, variables):
        if not (names := re.findall(r"[^,\s]+", environ[variable])):
            raise InputError(f"{variable} names no lane")
        return names
    prefix = registry.settings.env_prefix
    if product and (profile := environ.get(f"{prefix}PROFILE") or "all") != "all":
        group = one_line(environ.get(f"{prefix}CHUNK") or environ.get("DOCKER_E2E_CHUNK") or profile)
        raise InputError(
            f"{prefix}PROFILE={one_line(profile)}: the registry has groups in place of profiles and chunks.\n"
            f'List its lanes under [groups], as {group} = ["LANE", …], and set {prefix}LANES={group}.\n'
            "The old scheduler's --plan-json prints them."
        )
    return []


def wants_plan_json(registry: Registry, environ: Mapping[str, str]) -> bool:
    value = environ.get(f"{registry.settings.env_prefix}PLAN_JSON", "")
    return bool(registry.settings.product_prefix) and value.lower() not in ("", "0", "false", "no")


def misspelt(registry: Registry, environ: Mapping[str, str]) -> Iterator[str]:
    """Describe each variable that is nearly one of ours. Others with the prefix may be the project's own."""
    pools = (WEIGHT_POOL, *HOST_POOLS, *registry.pool_limits)
    known = {*VARIABLES.values(), *_NO_SETTINGS, *(f"{as_variable(pool)}_LIMIT" for pool in pools)}
    for prefix in dict.fromkeys(prefixes(registry)):
        for rest in sorted(
            {name.removeprefix(prefix) for name in environ if name.startswith(prefix)} - known
        ):
            for nearest in difflib.get_close_matches(rest.upper(), known, n=1, cutoff=0.8):
                yield f"{prefix}{one_line(rest)} is no setting; did you mean {prefix}{nearest}?"
