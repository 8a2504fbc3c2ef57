"""Reads a JSON file that another program wrote, and formats JSON for writing."""

import json
from pathlib import Path
from typing import TypeVar

import pydantic_core
from pydantic import BaseModel, ValidationError

from dockerlanes.registry.problems import explain
from dockerlanes.util.errors import InputError

_Model = TypeVar("_Model", bound=BaseModel)


def read_document(path: Path, model: type[_Model], what: str) -> _Model:
    try:
        # From bytes, json also reads a BOM and UTF-16, which is how PowerShell redirects.
        return model.model_validate(json.loads(path.read_bytes()))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValidationError as error:
        raise InputError(f"{path} is not {what}: {first_problem(error)}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not {what}: it is not JSON ({error})") from None


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'the whole file'}: {explain(first)}"


def to_json(document: object) -> str:
    return pydantic_core.to_json(document, indent=2).decode() + "\n"
