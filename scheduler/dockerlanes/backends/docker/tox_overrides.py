"""Makes tox pass DOCKER_HOST on to its tests. By default it drops it, and an SDK there would miss the proxy."""

import configparser
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

_PASSED = ("DOCKER_HOST", "TESTCONTAINERS_HOST_OVERRIDE")
# The sections that all environments inherit from. In an older tox, `pass_env` would hide a file's `passenv`.
_BASES = {"testenv": "passenv", "env_run_base": "pass_env", "tool.tox.env_run_base": "pass_env"}


@cache
def tox_overrides(folder: Path) -> str:
    """Return a TOX_OVERRIDE that adds to the inherited list, and to each list that the folder's files set."""
    keys = dict(_BASES)
    for section, table in _sections(folder):
        for key in ("passenv", "pass_env"):
            if key in table and not re.search("[;=]", section):
                keys[section] = key
    return ";".join(f"{section}.{key}+={name}" for section, key in keys.items() for name in _PASSED)


def _expanded(name: str) -> list[str]:
    """List the names that one such as `testenv:py{311,312}-e2e` stands for."""
    if not (braces := re.search(r"\{([^{}]*)\}", name)):
        return [name]
    return [
        each for part in braces[1].split(",") for each in _expanded(name.replace(braces[0], part.strip(), 1))
    ]


def _sections(folder: Path) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """List the sections of environments. What is wrong with a file is for tox to say."""
    with suppress(configparser.Error, ValueError):
        ini = configparser.ConfigParser(interpolation=None, strict=False)
        ini.read([folder / "setup.cfg", folder / "tox.ini"], "utf-8-sig")
        for name in ini:
            if name.partition(":")[0] == "testenv":
                yield from ((each, ini[name]) for each in _expanded(name))
    for name, path in (("tox.toml", ()), ("pyproject.toml", ("tool", "tox"))):
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            table = tomllib.loads((folder / name).read_text("utf-8-sig"))
            for key in path:
                table = table[key]
            tables = {"env_run_base": table.get("env_run_base")}
            tables |= {f"env.{env}": each for env, each in table.get("env", {}).items()}
            yield from (
                (".".join([*path, key]), each) for key, each in tables.items() if isinstance(each, dict)
            )
