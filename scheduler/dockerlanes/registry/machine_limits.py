"""Reads the limits that are given for `machine:cpu` and `machine:memory`."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from dockerlanes.model.costs import MEBIBYTE, PER_CPU
from dockerlanes.model.jobs import CPU_POOL
from dockerlanes.registry.fields import Size
from dockerlanes.util.errors import InputError

# In each pool's own unit. None lifts it, and one that is absent has the machine's size.
MachineLimits = Mapping[str, int | None]
_Cpus = Annotated[float, Field(gt=0, lt=1e6)]


def machine_limit(pool: str, value: object, source: str) -> int | None:
    if str(value).lower() == "off":
        return None
    try:
        if pool == CPU_POOL:
            cpus: float = TypeAdapter(_Cpus).validate_python(value)
            return max(round(cpus * PER_CPU), 1)
        memory: int = TypeAdapter(Size).validate_python(value)
        return max(memory // MEBIBYTE, 1)
    except ValidationError:
        wanted = "a number of CPUs, such as 4 or 1.5" if pool == CPU_POOL else "a size, such as 512m or 8g"
        raise InputError(f"{source}: expected {wanted}, or off") from None
