"""Converts the `--plan-json` output of OpenClaw's scheduler to a registry of host lanes."""

import re
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import fill
from typing import Literal

from pydantic import Field

from dockerlanes.model.jobs import WEIGHT_POOL
from dockerlanes.model.results import StoredModel
from dockerlanes.onboarding.toml_writer import toml_table
from dockerlanes.registry.fields import Name, as_variable
from dockerlanes.registry.files import locate
from dockerlanes.registry.loading import load
from dockerlanes.registry.models import BUILT_IN_POOLS
from dockerlanes.store.json_files import read_document
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import one_line

_LIMITS = {"npm": 10, **{f"live:{name}": 4 for name in ("claude", "codex", "droid", "gemini", "opencode")}}
# Those of the versions whose plans have `releaseProfile`.
_NEWER_LIMITS = _LIMITS | {"npm": 5, "live:openai": 1, "live:telegram": 1}
_PRODUCT_PREFIX = re.compile(
    r"\b([A-Z][A-Z0-9_]*?_)(?:SKIP_DOCKER_BUILD|DOCKER_E2E_|DOCKER_ALL_|LIVE_DOCKER_)"
)
_CLEANUP = "cleanup-smoke"
# The limit given to a pool that OpenClaw does not limit.
_UNLIMITED = 1000


class OpenClawLane(StoredModel):
    name: Name
    command: str
    weight: int = 1
    resources: list[str] = Field(default_factory=list)
    live: bool = False
    cache_key: Name | None = None
    image_kind: Name | None = None
    state_scenario: str | None = None
    timeout_ms: int | None = None
    no_output_timeout_ms: int | None = None

    @property
    def is_live(self) -> bool:
        return self.live or any(name.partition(":")[0] == "live" for name in self.resources)


class OpenClawPlan(StoredModel):
    version: Literal[1] = 1
    lanes: list[OpenClawLane] = Field(min_length=1)
    tail_lanes: list[str] = Field(default_factory=list)
    selected_lanes: list[str] = Field(default_factory=list)
    credentials: list[str] = Field(default_factory=list)
    needs: dict[str, bool] = Field(default_factory=dict)
    profile: str | None = None
    release_profile: str | None = None

    @property
    def product_prefix(self) -> str:
        """How the variables in its commands begin, which a fork renames."""
        found = Counter(prefix for lane in self.lanes for prefix in _PRODUCT_PREFIX.findall(lane.command))
        return max(found, key=found.__getitem__, default="OPENCLAW_")


def import_registry(path: Path) -> tuple[str, list[str]]:
    """Return the registry's text, and a list of what the plan does not say."""
    plan = read_document(path, OpenClawPlan, "the output of OpenClaw's --plan-json")
    resources = dict.fromkeys(name for lane in plan.lanes for name in lane.resources)
    prefix, defaults = plan.product_prefix, _NEWER_LIMITS if plan.release_profile else _LIMITS
    limits = {
        name: defaults.get(name, _UNLIMITED)
        for name in resources
        if name not in (WEIGHT_POOL, *BUILT_IN_POOLS)
    }
    kinds = sorted({lane.image_kind for lane in plan.lanes if lane.image_kind})
    missing = _missing_details(plan, kinds, limits)

    heading = ["# Imported from OpenClaw's plan. The plan does not include:"]
    heading += [fill(detail, 100, initial_indent="# - ", subsequent_indent="#   ") for detail in missing]
    blocks = [
        "\n".join(heading) + "\n",
        toml_table("settings", "", {"env-prefix": f"{prefix}DOCKER_ALL_", "stagger": "2s"}),
    ]
    if pools := {name: limit for name, limit in limits.items() if not name.startswith("live:")}:
        blocks.append(toml_table("pools", "", pools))
    blocks += [
        toml_table("providers", name[5:], {"limit": limits[name]}) for name in limits if name not in pools
    ]
    named = {f"{prefix}DOCKER_ALL_LANE_NAME": "${LANE_NAME}"}
    blocks.append(toml_table("templates", "every-lane", {"env": named}))
    if any(lane.is_live for lane in plan.lanes):
        folders = {
            f"{prefix}DOCKER_CLI_TOOLS_DIR": "${LANE_CACHE}/cli-tools",
            f"{prefix}DOCKER_CACHE_HOME_DIR": "${LANE_CACHE}/cache",
        }
        make = "mkdir -p " + " ".join(f'"${name}"' for name in folders)
        blocks.append(toml_table("templates", "live-lane", {"env": folders, "prepare": make}))
    for kind in kinds:
        failing_build = f'echo "images.{kind}: say in the registry how to build it" >&2; exit 1'
        # Without these, OpenClaw's scripts would build another image under our tag.
        env = {
            f"{prefix}DOCKER_E2E_IMAGE_KIND": kind,
            f"{prefix}DOCKER_E2E_IMAGE": f"${{LANE_IMAGE_{as_variable(kind)}}}",
            f"{prefix}SKIP_DOCKER_BUILD": "1",
        }
        blocks.append(toml_table("images", kind, {"build": failing_build}))
        blocks.append(toml_table("templates", kind, {"needs": [kind], "env": env}))
    tail = set(plan.tail_lanes)
    blocks += [_lane_table(lane, lane.name in tail) for lane in plan.lanes]
    if (
        plan.profile == "all"
        and not plan.selected_lanes
        and all(lane.name != _CLEANUP for lane in plan.lanes)
    ):
        # A full run ends with this test, which its plan leaves out.
        blocks.append(toml_table("lanes", _CLEANUP, {"run": "pnpm test:docker:cleanup", "stage": "final"}))
    text = "\n".join(blocks)
    _validate(text, path)
    return text, missing


def _missing_details(plan: OpenClawPlan, kinds: Sequence[str], limits: Mapping[str, int]) -> list[str]:
    missing = [
        f"How to build the image {kind}. Its `build` fails until you replace it, or give a `context`."
        for kind in kinds
    ]
    if plan.needs.get("package"):
        missing.append("How to build the package. Declare it under [packages], and name it in `needs`.")
    if plan.needs.get("liveImage"):
        missing.append(
            "How to build the live image, and which lanes use it. Declare it under [images]. OpenClaw adds "
            f"matrix, acpx and codex to {plan.product_prefix}DOCKER_BUILD_EXTENSIONS."
        )
    missing.append("The pool limits. These are OpenClaw's defaults.")
    if unlimited := [name for name, limit in limits.items() if limit == _UNLIMITED]:
        missing.append(
            f"A limit for {', '.join(unlimited)}. OpenClaw has none, so it is set to {_UNLIMITED}."
        )
    missing.append("Retries. Set `retries` and `retry-on` for the lanes that had them.")
    if plan.credentials or any(lane.live for lane in plan.lanes):
        named = f" The plan names {', '.join(plan.credentials)}." if plan.credentials else ""
        missing.append(
            f"The providers' `credentials`. Until they are declared, logs do not mask them.{named}"
        )
    if any(lane.state_scenario for lane in plan.lanes):
        missing.append(
            "What the state scenarios hold. They are kept as comments, and the lanes' scripts set them up."
        )
    missing.append(
        "Whether a command ignores the failure of one of its parts: here it runs under `bash -eo pipefail`."
    )
    if plan.selected_lanes or plan.profile not in (None, "all"):
        missing.append("The lanes that this plan's selection or profile left out.")
    return [one_line(detail) for detail in missing]


def _lane_table(lane: OpenClawLane, in_tail: bool) -> str:
    providers = [name[5:] for name in lane.resources if name.startswith("live:")]
    pools = [name for name in lane.resources if name != WEIGHT_POOL and name.partition(":")[0] != "live"]
    keys = {
        "extends": ["every-lane", *filter(None, [lane.is_live and "live-lane", lane.image_kind])],
        "run": lane.command,
        "weight": lane.weight if lane.weight != 1 else None,
        "pools": pools or None,
        "providers": providers or None,
        "live": (lane.is_live and not providers) or None,
        "cache": (lane.cache_key or lane.name) if lane.is_live else None,
        "stage": "tail" if in_tail else None,
        "timeout": _duration(lane.timeout_ms),
        "idle-timeout": _duration(lane.no_output_timeout_ms),
    }
    table = toml_table("lanes", lane.name, {key: value for key, value in keys.items() if value is not None})
    return table + (f"# state scenario: {one_line(lane.state_scenario)}\n" if lane.state_scenario else "")


def _duration(milliseconds: int | None) -> str | None:
    if not milliseconds:
        return None
    size, unit = next(each for each in ((60_000, "m"), (1000, "s"), (1, "ms")) if milliseconds % each[0] == 0)
    return f"{milliseconds // size}{unit}"


def _validate(text: str, path: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="dockerlanes-") as folder:
        file = Path(folder, "imported.toml")
        try:
            file.write_text(text, encoding="utf-8")
            load(locate(file), {})
        except (InputError, UnicodeError) as error:
            raise InputError(f"{path} does not make a valid registry:\n{error}") from None
