"""The JSON Schema of settings that other layers complete: no key is required, and `null` removes one."""

from typing import Any

from ferrybus.config.layers.environments import KEY, EnvironmentSettings
from ferrybus.config.layers.items import LIKE, TEMPLATES

Schema = dict[str, Any]
_PARTIAL = "#/$defs/partial-"
_LIKE = {"type": "string", "description": "The template whose settings this starts from."}


def with_layers(whole: Schema) -> Schema:
    """`whole` is for a configuration in which every item is complete. It is kept for a file without `environments`."""
    transfers = whole["properties"]["transfers"]
    transfer = transfers["additionalProperties"]
    transfer = transfer | {"properties": {LIKE: _LIKE} | transfer["properties"]}
    definitions = whole["$defs"] | {"transfer": transfer}
    either = {
        "if": {"required": [LIKE]},
        "then": {"$ref": f"{_PARTIAL}transfer"},
        "else": {"$ref": "#/$defs/transfer"},
    }
    named = transfers | {"additionalProperties": {"$ref": "#/$defs/transfer"}}
    partial = {
        key: _partial(each)
        for key, each in (whole["properties"] | {"transfers": named, TEMPLATES: named}).items()
    }
    overlay = {key: _or_null({"$ref": f"#/properties/{key}"}) for key in partial if key != "include"}
    environment = {
        "type": ["object", "null"],
        "properties": overlay | EnvironmentSettings.model_json_schema()["properties"],
        "additionalProperties": False,
    }
    return whole | {
        "properties": partial | {KEY: {"type": ["object", "null"], "additionalProperties": environment}},
        "if": {"not": {"required": [KEY]}},
        "then": {
            "properties": whole["properties"] | {"transfers": transfers | {"additionalProperties": either}}
        },
        "$defs": definitions | {f"partial-{name}": _partial(each) for name, each in definitions.items()},
    }


def _partial(schema: Any) -> Any:
    """It leaves `items` alone, since a list is replaced as a whole, and `if`, which only asks."""
    if not isinstance(schema, dict):
        return schema
    result = {key: each for key, each in schema.items() if key not in ("required", "minProperties", "oneOf")}
    if "$ref" in result:
        result["$ref"] = result["$ref"].replace("#/$defs/", _PARTIAL)
    if "properties" in result:
        result["properties"] = {key: _or_null(_partial(each)) for key, each in result["properties"].items()}
    if "additionalProperties" in result:
        result["additionalProperties"] = _or_null(_partial(result["additionalProperties"]))
    for key in result.keys() & {"anyOf", "allOf"}:
        result[key] = [_partial(each) for each in result[key]]
    return result | {key: _partial(result[key]) for key in result.keys() & {"then", "else"}}


def _or_null(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    notes = {key: schema[key] for key in ("title", "description", "default") if key in schema}
    return notes | {
        "anyOf": [{key: each for key, each in schema.items() if key not in notes}, {"type": "null"}]
    }
