"""Jobs and pools as version 1 files store them, so that `Job` can change while the files do not.

The files have no key for a kind. This is the only module that reads one out of a name.
"""

from dataclasses import dataclass
from typing import Annotated, Any, cast

from pydantic import GetCoreSchemaHandler, GetPydanticSchema, ValidatorFunctionWrapHandler
from pydantic_core import CoreSchema, core_schema

from dockerlanes.model.jobs import BUILD_SLOTS, LANE_SLOTS, SLOT_POOLS, Job, JobKind, PoolKind, Stage


def kind_and_subject(name: str) -> tuple[JobKind, str]:
    """Split a stored job's name. A build is named KIND:SUBJECT, and no lane's name has a colon."""
    kind, colon, subject = name.partition(":")
    return (cast("JobKind", kind), subject) if colon else ("lane", "")


def pool_kind(name: str) -> PoolKind:
    """Return a stored pool's kind. A mutex is named by a phrase such as `port 5432`, other pools by a word."""
    return "slots" if name in SLOT_POOLS else "mutex" if " " in name else "weight"


@dataclass
class _JobV1:
    name: str
    claims: tuple[tuple[str, int], ...]
    estimate: float
    stage: Stage | None = None
    needs: tuple[str, ...] = ()
    urgent: bool = False
    guessed: bool = False


def _read(value: object, validate: ValidatorFunctionWrapHandler) -> Job:
    if isinstance(value, Job):
        return value
    job: _JobV1 = validate(value)
    kind, subject = kind_and_subject(job.name)
    # Only an exclusive lane takes both.
    exclusive = {LANE_SLOTS, BUILD_SLOTS} <= dict(job.claims).keys()
    return Job(**vars(job), kind=kind, subject=subject, exclusive=exclusive)


def _write(job: Job) -> _JobV1:
    return _JobV1(job.name, job.claims, job.estimate, job.stage, job.needs, job.urgent, job.guessed)


def _schema(_: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
    stored = handler.generate_schema(_JobV1)
    writer = core_schema.plain_serializer_function_ser_schema(_write, return_schema=stored)
    return core_schema.no_info_wrap_validator_function(_read, stored, serialization=writer)


# The type of a stored model's field: a `Job` in memory, and version 1's keys on disk.
StoredJob = Annotated[Job, GetPydanticSchema(_schema)]
