"""The JSON Schema of a registry file, for editors. It is made from the models that load one."""

from typing import Any

from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from dockerlanes.registry.fields import Command, Many
from dockerlanes.registry.lanes import Expansion, LaneKeys, Matrix
from dockerlanes.registry.loading import PoolsAndGroups
from dockerlanes.registry.models import Audit, ImageKeys, Machine, PackageKeys, Provider, State
from dockerlanes.registry.settings import Settings, Stagger
from dockerlanes.util.durations import parse_duration

_AS_LIST, _COMMAND, _STAGGER = (vars(kind)["__metadata__"][0].func for kind in (Many, Command, Stagger))
_DURATION = r" *0 *|( *[0-9.]+ *([mM][sS]|[smhdSMHD]))+ *"
# TOML strings that the loader takes for a number or a boolean.
_QUOTED = {
    "integer": r"\s*\+?[0-9_]+(\.0*)?\s*",
    "number": r"\s*\+?[0-9_.eE+-]+\s*",
    "boolean": "[01tfynTFYN]|[Tt]rue|TRUE|[Ff]alse|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF",
}
_PLACEHOLDER = {"type": "string", "pattern": r"\{\{.+\}\}"}
_IN_A_MATRIX = ("Lane", "Image", "Package", "Service", "Ready")


class Lane(LaneKeys, Expansion):
    pass


class Image(ImageKeys, Matrix):
    pass


class Package(PackageKeys, Matrix):
    pass


class File(PoolsAndGroups):
    """One file of a dockerlanes registry."""

    settings: Settings = Field(description="Defaults for runs. A flag or a variable overrides them.")
    providers: dict[str, Provider] = Field(description="Outside services that live lanes call.")
    packages: dict[str, Package] = Field(description="Files that are built once, for images and lanes.")
    images: dict[str, Image] = Field(description="Images that are built once, for lanes and services.")
    states: dict[str, State] = Field(description="Homes and variables that a lane can start from.")
    templates: dict[str, Lane] = Field(description="Keys that lanes inherit with `extends`.")
    lanes: dict[str, Lane] = Field(
        description="The tests: each has a command, and runs on the host or in an image."
    )
    machines: dict[str, Machine] = Field(description="Disposable machines, for `--on NAME`.")
    audit: Audit = Field(description="What `dockerlanes audit` checks.")


class _AsWritten(GenerateJsonSchema):
    """Describes values as TOML spells them, where pydantic would describe them as they are after loading."""

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        reader = schema["function"]["function"] if schema["type"] == "function-before" else None
        if reader in (parse_duration, _STAGGER):
            auto = "|[Aa]uto|AUTO" if reader is _STAGGER else ""
            return {"anyOf": [_matching(_DURATION + auto), {"const": 0}]}
        if reader is _COMMAND:
            words = {"type": "array", "minItems": 1, "items": {"type": ["string", "number", "boolean"]}}
            return {"anyOf": [{"type": "string", "pattern": r"\S"}, words]}
        found = super().generate_inner(schema)
        return {"anyOf": [{"type": "string"}, found]} if reader is _AS_LIST else found

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        found, default = self.generate_inner(schema["schema"]), schema.get("default")
        # A duration's or a size's default is held as a number, which the file could not have.
        spelled_alike = {bool: "boolean", int: "integer", str: "string"}.get(type(default))
        return found | {"default": default} if spelled_alike and found.get("type") == spelled_alike else found

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def registry_schema() -> dict[str, Any]:
    schema = File.model_json_schema(schema_generator=_AsWritten)
    tables = schema["$defs"]
    for name, table in {**tables, "File": schema}.items():
        table["properties"] = {
            key: _widen(each, name in _IN_A_MATRIX) for key, each in table["properties"].items()
        }
    # Another file, or a template, may hold what one table lacks.
    for table in (schema, tables["Lane"], tables["Service"]):
        del table["required"]
    lane = schema["properties"]["lanes"]["additionalProperties"]
    lane["anyOf"] = [{"required": ["run"]}, {"required": ["extends"]}]
    return {"$schema": _AsWritten.schema_dialect, **schema, "title": "dockerlanes registry"}


def _widen(value: dict[str, Any], placeholders: bool) -> dict[str, Any]:
    """Allow the strings that may stand for a value: its spelling in quotes, or a {{key}} of a matrix."""
    annotations = {key: value.pop(key) for key in ("description", "default") if key in value}
    for key in ("items", "additionalProperties"):
        if isinstance(value.get(key), dict):
            value[key] = _widen(value[key], placeholders)
    if "anyOf" in value:
        value["anyOf"] = [_widen(each, placeholders) for each in value["anyOf"]]
    kind = str(value.get("type"))
    more: list[dict[str, Any]] = [_matching(_QUOTED[kind])] if kind in _QUOTED else []
    if kind == "boolean":
        more.append({"type": "integer", "minimum": 0, "maximum": 1})
    if placeholders and (more or value.keys() & {"enum", "pattern"}):
        more.append(_PLACEHOLDER)
    return annotations | ({"anyOf": [value, *more]} if more else value)


def _matching(pattern: str) -> dict[str, Any]:
    return {"type": "string", "pattern": f"^({pattern})$"}
