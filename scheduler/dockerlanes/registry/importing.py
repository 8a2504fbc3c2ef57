"""Turns the output of the original's `--plan-json` into a registry of host lanes."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import wrap
from typing import Literal

import tomli_w
from pydantic import Field

from dockerlanes.dispatch.jobs import WEIGHT_POOL
from dockerlanes.errors import InputError
from dockerlanes.registry.fields import Name, as_variable
from dockerlanes.registry.files import locate
from dockerlanes.registry.loading import load
from dockerlanes.registry.models import BUILT_IN_POOLS
from dockerlanes.store.documents import read_document
from dockerlanes.store.results import Stored
from dockerlanes.text import one_line

_LIMITS = {"npm": 10, **{f"live:{name}": 4 for name in ("claude", "codex", "droid", "gemini", "opencode")}}
# Stands for a pool that the original does not limit.
_UNLIMITED = 1000

_Value = str | int | bool | Sequence[str] | Mapping[str, str]


class OriginalLane(Stored):
    name: Name
    command: str
    weight: int = 1
    resources: list[str] = Field(default_factory=list)
    live: bool = False
    image_kind: Name | None = None
    state_scenario: str | None = None
    timeout_ms: int | None = None
    no_output_timeout_ms: int | None = None


class OriginalPlan(Stored):
    version: Literal[1] = 1
    lanes: list[OriginalLane] = Field(min_length=1)
    tail_lanes: list[str] = Field(default_factory=list)
    selected_lanes: list[str] = Field(default_factory=list)
    credentials: list[str] = Field(default_factory=list)
    needs: dict[str, bool] = Field(default_factory=dict)
    profile: str = "all"


def import_registry(path: Path) -> tuple[str, list[str]]:
    """The registry's text, and what the plan could not tell."""
    plan = read_document(path, OriginalPlan, "the output of the original's --plan-json")
    resources = dict.fromkeys(name for lane in plan.lanes for name in lane.resources)
    limits = {
        name: _LIMITS.get(name, _UNLIMITED)
        for name in resources
        if name not in (WEIGHT_POOL, *BUILT_IN_POOLS)
    }
    kinds = sorted({lane.image_kind for lane in plan.lanes if lane.image_kind})
    gaps = _gaps(plan, kinds, limits)

    heading = ["# Imported from the original's plan. What it could not tell:"]
    heading += [
        line for gap in gaps for line in wrap(gap, 100, initial_indent="# - ", subsequent_indent="#   ")
    ]
    blocks = [
        "\n".join(heading),
        _table(["settings"], {"env-prefix": "OPENCLAW_DOCKER_ALL_", "stagger": "2s"}),
    ]
    if pools := {name: limit for name, limit in limits.items() if not name.startswith("live:")}:
        blocks.append(_table(["pools"], pools))
    blocks += [
        _table(["providers", name[5:]], {"limit": limits[name]}) for name in limits if name not in pools
    ]
    for kind in kinds:
        refusal = f'echo "images.{kind}: say in the registry how to build it" >&2; exit 1'
        # Left to themselves, the original's scripts would build another image under our tag.
        env = {
            "OPENCLAW_DOCKER_E2E_IMAGE": f"${{LANE_IMAGE_{as_variable(kind)}}}",
            "OPENCLAW_SKIP_DOCKER_BUILD": "1",
        }
        blocks.append(_table(["images", kind], {"build": refusal}))
        blocks.append(_table(["templates", kind], {"needs": [kind], "env": env}))
    tail = set(plan.tail_lanes)
    blocks += [_lane(lane, lane.name in tail) for lane in plan.lanes]
    text = "\n\n".join(blocks) + "\n"
    _check(text, path)
    return text, gaps


def _gaps(plan: OriginalPlan, kinds: Sequence[str], limits: Mapping[str, int]) -> list[str]:
    gaps = [
        f"How to build the image {kind}. Its `build` fails until you replace it, or give a `context`."
        for kind in kinds
    ]
    if plan.needs.get("package"):
        gaps.append("How to build the package. Declare it under [packages], and name it in `needs`.")
    if plan.needs.get("liveImage"):
        gaps.append("How to build the live image, and which lanes use it. Declare it under [images].")
    gaps.append("The pool limits. These are the original's defaults.")
    if unlimited := [name for name, limit in limits.items() if limit == _UNLIMITED]:
        gaps.append(
            f"A limit for {', '.join(unlimited)}. The original has none, for which {_UNLIMITED} stands."
        )
    gaps.append("Retries. Set `retries` and `retry-on` for the lanes that had them.")
    if plan.credentials or any(lane.live for lane in plan.lanes):
        named = f" The plan names {', '.join(plan.credentials)}." if plan.credentials else ""
        gaps.append(f"The providers' `credentials`. Until they are declared, logs do not mask them.{named}")
    if any(lane.state_scenario for lane in plan.lanes):
        gaps.append(
            "What the state scenarios hold. They are kept as comments, and the lanes' scripts set them up."
        )
    gaps.append(
        "Whether a command ignores the failure of one of its parts: here it runs under `bash -eo pipefail`."
    )
    if plan.selected_lanes or plan.profile != "all":
        gaps.append("The lanes that this plan's selection or profile left out.")
    return [one_line(gap) for gap in gaps]


def _lane(lane: OriginalLane, in_tail: bool) -> str:
    providers = [name[5:] for name in lane.resources if name.startswith("live:")]
    keys: dict[str, _Value | None] = {
        "extends": lane.image_kind,
        "run": lane.command,
        "weight": lane.weight if lane.weight != 1 else None,
        "pools": [name for name in lane.resources if name != WEIGHT_POOL and name.partition(":")[0] != "live"]
        or None,
        "providers": providers or None,
        "live": ((lane.live or "live" in lane.resources) and not providers) or None,
        "stage": "tail" if in_tail else None,
        "timeout": _duration(lane.timeout_ms),
        "idle-timeout": _duration(lane.no_output_timeout_ms),
    }
    table = _table(["lanes", lane.name], {key: value for key, value in keys.items() if value is not None})
    return table + (f"\n# state scenario: {one_line(lane.state_scenario)}" if lane.state_scenario else "")


def _duration(milliseconds: int | None) -> str | None:
    if not milliseconds:
        return None
    size, unit = next(each for each in ((60_000, "m"), (1000, "s"), (1, "ms")) if milliseconds % each[0] == 0)
    return f"{milliseconds // size}{unit}"


def _table(name: Sequence[str], keys: Mapping[str, _Value]) -> str:
    lines = [f"{_key(key)} = {_value(value)}" for key, value in keys.items()]
    return "\n".join([f"[{'.'.join(map(_key, name))}]", *lines])


def _key(key: str) -> str:
    return tomli_w.dumps({key: 0}).removesuffix(" = 0\n")


def _value(value: _Value) -> str:
    """On one line, and with as few escapes as TOML allows."""
    if isinstance(value, str):
        if {'"', "\\"} & set(value) and "'" not in value and value.isprintable():
            return f"'{value}'"
        return tomli_w.dumps({"key": value}).removeprefix("key = ").removesuffix("\n")
    if isinstance(value, int):
        return json.dumps(value)
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{_key(key)} = {_value(each)}' for key, each in value.items())} }}"
    return f"[{', '.join(map(_value, value))}]"


def _check(text: str, path: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="dockerlanes-") as folder:
        file = Path(folder, "imported.toml")
        try:
            file.write_text(text, encoding="utf-8")
            load(locate(file), {})
        except (InputError, UnicodeError) as error:
            raise InputError(f"{path} does not make a valid registry:\n{error}") from None
