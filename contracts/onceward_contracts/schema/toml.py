"""Turns a TOML file into the declarations that an app could have written in Python."""

import dataclasses
import tomllib
from pathlib import Path
from typing import Any

from ..problem import choices, quote, suggest
from .declarations import EntityType, Field, Relationship, Section
from .errors import InvalidSchemaError

_SCHEMA_KEYS = ["relationship_mode", "relationships", "types"]
_TABLE_SORTS: dict[str, type] = {
    "types": EntityType,
    "relationships": Relationship,
    "sections": Section,
    "metadata": Field,
}


def read_schema_arguments(file: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InvalidSchemaError("", f"must be saved as UTF-8, and byte {error.start} is not.") from error
    except tomllib.TOMLDecodeError as error:
        raise InvalidSchemaError("", f"is not TOML: {error}.") from error
    return {"types": {}} | _arguments("", document, _SCHEMA_KEYS)


def _arguments(path: str, table: object, allowed: list[str]) -> dict[str, Any]:
    arguments = {}
    for key, value in _table(path, table).items():
        if key not in allowed:
            ending = choices(allowed, suggest(key, allowed))
            raise InvalidSchemaError(path, f"has the unknown key {quote(key)}. {ending}")
        sort = _TABLE_SORTS.get(key)
        arguments[key] = _parts(f"{path}.{key}" if path else key, value, sort) if sort else value
    return arguments


def _parts(path: str, table: object, sort: type) -> dict[str, Any]:
    allowed = sorted(attribute.name for attribute in dataclasses.fields(sort))
    return {name: sort(**_arguments(f"{path}.{name}", entry, allowed)) for name, entry in _table(path, table).items()}


def _table(path: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidSchemaError(path, f"must be a table, such as [{path}], not {quote(str(value))}.")
    return value
