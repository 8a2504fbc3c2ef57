"""A lane's variables, as far as the registry tells them."""

import re
from collections.abc import Mapping

from dockerlanes.registry.fields import as_variable
from dockerlanes.registry.lanes import Lane

# What `env` may name, and what only we may set.
REFERENCE = re.compile(r"\$\{((?:LANE|MATRIX)_\w+)\}")
PROVIDED = re.compile(
    r"LANE_(NAME|RUN_ID|ATTEMPT|SLOT|ARTIFACTS|CACHE|INDEX|TOTAL|SHARD|FILES|ENV|(IMAGE|PACKAGE|SERVICE)_.+)"
)


def matrix_variables(row: Mapping[str, str]) -> dict[str, str]:
    return {f"MATRIX_{as_variable(key)}": value for key, value in row.items()}


def fixed_variables(lane: Lane) -> dict[str, str]:
    """Those that are the same for every attempt."""
    variables = {"LANE_NAME": lane.name, **matrix_variables(lane.row)}
    if lane.part:
        number, total = lane.part
        variables |= {
            "LANE_INDEX": str(number),
            "LANE_TOTAL": str(total),
            "LANE_SHARD": f"{number + 1}/{total}",
        }
    return variables
