"""Short ways to write JSON Schema, and a way to rewrite one."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

JsonSchema = dict[str, Any]

DEFINITIONS = "#/$defs/"
NULL: JsonSchema = {"type": "null"}
TEXT: JsonSchema = {"type": "string"}

_HOLD_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs")
_HOLD = (
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames", "contentSchema"),
)


def ref(name: str) -> JsonSchema:
    return {"$ref": DEFINITIONS + name}


def or_null(schema: JsonSchema) -> JsonSchema:
    return {"anyOf": [schema, NULL]}


def about(schema: JsonSchema, description: str) -> JsonSchema:
    return schema | {"description": description} if description else schema


def one_of_texts(texts: Iterable[str]) -> JsonSchema:
    return TEXT | {"enum": list(texts)}


def record(required: Mapping[str, JsonSchema], optional: Mapping[str, JsonSchema] | None = None) -> JsonSchema:
    """An object that a later release may add members to."""
    schema = {"type": "object", "properties": {**required, **(optional or {})}}
    return schema | {"required": list(required)} if required else schema


def closed(required: Mapping[str, JsonSchema], optional: Mapping[str, JsonSchema] | None = None) -> JsonSchema:
    """An object inside a command, where an unknown member is rejected and null means absent."""
    nullable = {name: or_null(each) if each and each != NULL else each for name, each in (optional or {}).items()}
    return record(required, nullable) | {"additionalProperties": False}


def rewritten(schema: Any, change: Callable[[JsonSchema], JsonSchema]) -> Any:
    """Apply `change` to every schema within, and to no default, example or property name that looks like one."""
    if isinstance(schema, list):
        return [rewritten(each, change) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for keyword, held in schema.items():
        if keyword in _HOLD_BY_NAME:
            copy[keyword] = {name: rewritten(each, change) for name, each in held.items()}
        elif keyword in _HOLD:
            copy[keyword] = rewritten(held, change)
    return change(copy)


def repointed(schema: JsonSchema, prefix: str) -> JsonSchema:
    """This schema alone, with its reference moved to wherever the definitions now are."""
    target = schema.get("$ref", "")
    return schema | {"$ref": prefix + target.removeprefix(DEFINITIONS)} if target.startswith(DEFINITIONS) else schema
