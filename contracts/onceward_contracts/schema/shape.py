"""Reads the members of a plain JSON payload, and describes them in JSON Schema."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..problem import quote, suggest
from .errors import InvalidShapeError
from .text import ENTITY_ID, SURROGATE, is_one_line

JsonSchema = dict[str, Any]

_JSON_NAMES = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "an array",
    dict: "an object",
}


def json_name(value: object) -> str:
    return _JSON_NAMES.get(type(value), type(value).__name__)


def read_object(path: str, given: object) -> Mapping[str, object]:
    if not isinstance(given, Mapping):
        raise InvalidShapeError(path, f"must be an object, not {json_name(given)}")
    if not all(isinstance(key, str) and not SURROGATE.search(key) for key in given):
        raise InvalidShapeError(path, "has a key that is not valid Unicode text")
    return given


def read_members(
    path: str, given: object, required: Sequence[str], optional: Sequence[str] = ()
) -> Mapping[str, object]:
    members = read_object(path, given)
    allowed = [*required, *optional]
    # Unknown before missing: a misspelt member is both, and the suggestion is the better answer.
    for name in members:
        if name not in allowed:
            reason = f"has the unknown member {quote(name)}"
            raise InvalidShapeError(path, reason, allowed, suggest(name, allowed))
    for name in required:
        if name not in members:
            raise InvalidShapeError(f"{path}.{name}", "is required")
    return members


def read_string(path: str, given: object) -> str:
    if not isinstance(given, str):
        raise InvalidShapeError(path, f"must be a string, not {json_name(given)}")
    if SURROGATE.search(given):
        raise InvalidShapeError(path, "holds an unpaired surrogate, which UTF-8 cannot carry")
    return given


def read_id(path: str, given: object) -> str:
    entity_id = read_string(path, given)
    if not ENTITY_ID.fullmatch(entity_id):
        raise InvalidShapeError(path, "must be 1 to 256 characters, without spaces or control characters")
    return entity_id


def read_title(path: str, given: object) -> str:
    # Judged before it is trimmed, since Python counts several control characters as blank.
    title = read_string(path, given)
    if not is_one_line(title) or title.count("\t") > title.strip().count("\t"):
        raise InvalidShapeError(path, "must be one line of text, not blank and without control characters")
    return title.strip()


def object_schema(properties: Mapping[str, JsonSchema], required: Sequence[str] = ()) -> JsonSchema:
    schema = {"type": "object", "properties": dict(properties), "additionalProperties": False}
    return schema | {"required": list(required)} if required else schema


def pattern_schema(pattern: re.Pattern[str]) -> JsonSchema:
    return {"type": "string", "pattern": f"^{pattern.pattern}$"}


def described(schema: JsonSchema, description: str) -> JsonSchema:
    return schema | {"description": description} if description else schema
