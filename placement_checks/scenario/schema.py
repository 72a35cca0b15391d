"""Describes the scenario format as a JSON Schema, which `placement-checks schema` prints for editors.

Pydantic derives most of it from the models. What is read before the models see it, such as `matrix`, is added here.
"""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from placement_checks.scenario.loading import ANCHOR_PREFIX
from placement_checks.scenario.model import WORKLOADS, Scenario
from placement_checks.scenario.values.targets import Target

_MATRIX = {
    "description": "Runs the scenario once for each combination of values: dotted paths with lists, as in "
    "`{tune.config.lr: [0.1, 0.01]}`, or a list of mappings from paths to values.",
    "anyOf": [
        {"type": "object", "additionalProperties": {"type": "array", "minItems": 1}},
        {"type": "array", "items": {"type": "object"}, "minItems": 1},
    ],
}
_TUNE_ENV = {"description": "RLlib's environment, as in Ray's experiment files; the same as `env` in `config`."}


class _AsWritten(GenerateJsonSchema):
    """A schema generator for what a file holds: it leaves out derived fields, null, and the titles of fields."""

    def field_is_present(self, field: Any) -> bool:
        return not field.get("serialization_exclude")

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        result = self.generate_inner(schema["schema"])
        default = schema.get("default")
        default = default.text if isinstance(default, Target) else default
        return {**result, "default": default} if isinstance(default, str | int | float) else result


def json_schema() -> dict[str, Any]:
    """Returns a schema of the usual spellings. The loader accepts more of them, and checks more than a schema can."""
    schema = Scenario.model_json_schema(schema_generator=_AsWritten)
    schema["properties"]["matrix"] = _MATRIX
    schema["patternProperties"] = {f"^{ANCHOR_PREFIX}": {"description": "Ignored; a place for YAML anchors."}}
    schema["$defs"]["TuneSpec"]["properties"]["env"] = _TUNE_ENV
    script = schema["properties"]["script"]
    script["anyOf"] = [{"type": "string"}, {"$ref": script.pop("$ref")}]
    # A matrix may supply what is otherwise required.
    schema["if"] = {"not": {"required": ["matrix"]}}
    schema["then"] = {
        "allOf": [{"oneOf": [{"required": [key]} for key in keys]} for keys in (("gpus", "nodes"), WORKLOADS)],
        "properties": {"tune": {"required": schema["$defs"]["TuneSpec"].pop("required")}},
    }
    return {"$schema": _AsWritten.schema_dialect, **schema, "title": "placement-checks scenario"}
