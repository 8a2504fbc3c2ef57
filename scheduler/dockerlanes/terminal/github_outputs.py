"""Writes a plan as the outputs of a GitHub Actions step."""

import json
import os
import re
from pathlib import Path

from dockerlanes.model.plan_document import PlanDocument
from dockerlanes.util.errors import InputError

_MAX_JOBS = 256


def write_outputs(plan: PlanDocument) -> None:
    shards, needs = plan.shards, plan.needs
    if not (target := os.environ.get("GITHUB_OUTPUT")):
        raise InputError("--github-output: GITHUB_OUTPUT is not set, as it is in a GitHub Actions step")
    if len(shards) > _MAX_JOBS:
        raise InputError(f"--github-output: a matrix has at most {_MAX_JOBS} jobs")
    matrix = [
        {
            "shard": f"{shard.index}/{len(shards)}",
            "index": shard.index,
            "lanes": len(shard.lanes),
            "needs": shard.needs,
            "credentials": shard.credentials,
        }
        for shard in shards
    ]
    outputs = {
        "matrix": {"include": matrix},
        "lanes": len(plan.lanes),
        "credentials": sorted({name for shard in shards for name in shard.credentials}),
        "needs": needs,
        **{f"needs_{_snake_case(name)}": needed for name, needed in needs.items()},
    }
    with Path(target).open("a", encoding="utf-8") as file:
        file.writelines(
            f"{name}={json.dumps(value, separators=(',', ':'))}\n" for name, value in outputs.items()
        )


def _snake_case(need: str) -> str:
    return re.sub(r"\W", "_", re.sub("Image$", "_image", need)).lower()
