"""JSON Schemas from the models, with the rules added that a model leaves to a function or to the core."""

import json
from collections.abc import Iterable
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from pydantic_core import CoreSchema, core_schema

from tardis.web import models, queries
from tardis.web.cloudevents import attributes
from tardis_client.protocol import MAX_HEADERS, MAX_NAME, MAX_STARS

Schema = dict[str, Any]

REF = "#/components/schemas/{model}"
_DEFAULT = "x-default"
_CONTROL = r"\x00-\x1f\x7f-\x9f"
NAME: Schema = {"type": "string", "minLength": 1, "maxLength": MAX_NAME, "pattern": f"^[^{_CONTROL}]+$"}
CLIENT_ID: Schema = NAME | {"pattern": f"^[^/{_CONTROL}]+$", "description": "A client id. It is not `.` or `..`."}
_TIME: Schema = {"type": "string", "format": "date-time", "description": "From the year 1970 to 9000."}

_CHECKED_BY = {
    get_args(alias)[1].func: schema
    for alias, schema in (
        (models.ClientName, CLIENT_ID),
        (models.NodeName, NAME),
        (models.Pattern, NAME | {"description": f"A type, or a pattern with up to {MAX_STARS} stars."}),
        (models.Text, NAME),
        (queries.Name, NAME),
        (queries.Time, _TIME),
    )
}


class _Generator(GenerateJsonSchema):
    """pydantic's schema generator, which also describes what our validator functions check."""

    def function_after_schema(self, schema: core_schema.AfterValidatorFunctionSchema) -> Schema:
        return super().function_after_schema(schema) | _CHECKED_BY.get(schema["function"]["function"], {})

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Schema:
        """Give a default in words, since client generators take a field that has `default` for a required one."""
        described = super().default_schema(schema)
        if (default := described.pop("default", None)) not in (None, []):
            described[_DEFAULT] = f"The default is `{json.dumps(default)}`."
        return described

    def field_title_should_be_set(self, schema: CoreSchema | Any) -> bool:
        return False


def ref(model: type[BaseModel] | str) -> Schema:
    return {"$ref": REF.format(model=model if isinstance(model, str) else model.__name__)}


def schemas_of(shapes: Iterable[type[BaseModel]]) -> dict[str, Schema]:
    _, found = models_json_schema(
        [(shape, "validation") for shape in shapes], ref_template=REF, schema_generator=_Generator
    )
    schemas: dict[str, Schema] = found["$defs"]
    for field in (field for schema in schemas.values() for field in schema.get("properties", {}).values()):
        if _DEFAULT in field:
            field["description"] = f"{field.get('description', '')} {field.pop(_DEFAULT)}".lstrip()
    for event in ("Event", "Emit"):
        _complete_event(schemas[event]["properties"])
    return schemas | _cloudevents()


def _complete_event(fields: dict[str, Schema]) -> None:
    """Add the rules that an event's model lacks: it sees a payload only as text, and the core checks the names."""
    fields["payload"] = {"description": "A string is delivered as given; any other value as its JSON text."}
    fields["type"] |= NAME
    headers = {"maxProperties": MAX_HEADERS, "propertyNames": NAME}
    names = dict.fromkeys(("id", "key", "timer", "group", "cause"), NAME)
    for name, rules in (*names.items(), ("at", _TIME), ("headers", headers)):
        fields[name]["anyOf"][0] |= rules


def attribute(name: str) -> Schema:
    rule = attributes.RULES[name]
    return {"type": "string", "pattern": f"^(?:{rule.pattern})$", "description": f"Must be {rule.expected}."}


def _cloudevents() -> dict[str, Schema]:
    text, integers = {"type": "string"}, attributes.INTEGERS
    optional = {"type": ["string", "null"]}
    members = {name: attribute(name) | ({} if name in attributes.REQUIRED else optional) for name in attributes.RULES}
    event = {
        "description": "CloudEvents 1.0 in its JSON format. It may have `data` or `data_base64`, not both.",
        "type": "object",
        "required": [*attributes.REQUIRED],
        "properties": members | {"data": {}, "data_base64": optional | {"contentEncoding": "base64"}},
        "propertyNames": {"pattern": f"^(?:{attributes.NAME.pattern}|data_base64)$"},
        # TypeScript would hold `data` to a type given here.
        "additionalProperties": {
            "description": f"An extension: text, a boolean, or an integer from {integers[0]} to {integers[-1]}."
        },
    }
    delivery = dict.fromkeys(attributes.OF_DELIVERY, text) | {"tardisattempt": {"type": "integer"}}
    added = delivery | dict.fromkeys(attributes.OF_FIELDS, text)
    leased = {"allOf": [ref("CloudEvent"), {"type": "object", "required": [*delivery], "properties": added}]}
    return {"CloudEvent": event, "LeasedCloudEvent": leased}
