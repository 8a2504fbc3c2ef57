"""The names of the variables that dockerlanes gives a lane, and the values that the registry fixes."""

import re
from collections.abc import Iterable, Mapping

from dockerlanes.registry.fields import as_variable
from dockerlanes.registry.lanes import Lane

# The variables that `env` may refer to, and those that only dockerlanes may set.
REFERENCE = re.compile(r"\$\{((?:LANE|MATRIX)_\w+)\}")
PROVIDED = re.compile(
    r"LANE_(NAME|RUN_ID|ATTEMPT|SLOT|ARTIFACTS|OUTPUT|CACHE|INDEX|TOTAL|SHARD|FILES|FILES_LIST|CASE|CASE_PATTERN|ENV"
    r"|MEASUREMENTS|(IMAGE|PACKAGE|INPUT|SERVICE)_.+)"
)
# Set only in a run of one case. In `env` they are empty otherwise.
CASE_VARIABLES = ("LANE_CASE", "LANE_CASE_PATTERN")


def matrix_variables(row: Mapping[str, str]) -> dict[str, str]:
    return {f"MATRIX_{as_variable(key)}": value for key, value in row.items()}


def with_plain_names(names: Iterable[str], families: Mapping[str, str]) -> dict[str, str]:
    """Map each name that one of these is found under to it. Only those in `families` count.

    A row of a matrix is also found under the definition's name, unless another row is among them.
    """
    declared = [name for name in dict.fromkeys(names) if name in families]
    rows = [families[name] for name in declared]
    plain = {families[name]: name for name in declared if rows.count(families[name]) == 1}
    return plain | {name: name for name in declared}


def spellings(names: Iterable[str], families: Mapping[str, str]) -> dict[str, str]:
    """Spell `with_plain_names` as in a variable."""
    return {as_variable(each): name for each, name in with_plain_names(names, families).items()}


def input_variables(lane: Lane, needs: Iterable[str]) -> dict[str, str]:
    """Map each LANE_INPUT_<NAME> to its lane or group, for the `needs` of a lane or of one of its services."""
    if not lane.needed_lanes:
        return {}
    return {f"LANE_INPUT_{spelling}": name for spelling, name in spellings(needs, lane.needed_lanes).items()}


def fixed_variables(lane: Lane) -> dict[str, str]:
    """Return the variables that are the same for every attempt."""
    variables = {"LANE_NAME": lane.name, **matrix_variables(lane.row)}
    if lane.part:
        number, total = lane.part
        variables |= {
            "LANE_INDEX": str(number),
            "LANE_TOTAL": str(total),
            "LANE_SHARD": f"{number + 1}/{total}",
        }
    return variables
