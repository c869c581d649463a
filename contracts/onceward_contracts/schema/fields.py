"""Typed metadata, for an entity or for a command."""

import json
from collections.abc import Mapping, Sequence

from ..problem import clip, suggest
from .declaration_rules import check_fields
from .declarations import Field
from .errors import InvalidEnumValueError, InvalidFieldValueError, ReadOnlyFieldError, UnknownMetadataError
from .shape import JsonSchema, described, json_name, object_schema, read_object
from .values import VALUE_TYPES, Value


class FieldSet:
    """The fields of one owner, judged a key at a time."""

    def __init__(self, owner: str, declared: Mapping[str, Field], write_rules: Sequence[str] = ()) -> None:
        self.owner = owner
        self.declared = dict(declared)
        self._write_rules = write_rules

    def field(self, key: str) -> Field:
        if key not in self.declared:
            raise UnknownMetadataError(clip(key), self.owner, sorted(self.declared), suggest(key, self.declared))
        return self.declared[key]

    def read(self, key: str, given: object) -> Value:
        field = self.field(key)
        if field.type == "enum":
            if isinstance(given, str) and given in field.values:
                return given
            raise InvalidEnumValueError(
                field=key,
                value=_shown(given),
                allowed=list(field.values),
                field_description=field.description or None,
                suggestion=suggest(_shown(given), field.values),
                type_write_rules=list(self._write_rules),
                entity_type=self.owner,
            )
        value_type = VALUE_TYPES[field.type]
        value = value_type.read(given)
        if value is None:
            raise InvalidFieldValueError(
                field=key,
                value=_shown(given),
                expected_type=field.type,
                expected_format=value_type.expected_format,
                field_description=field.description or None,
                entity_type=self.owner,
            )
        return value


class Fields:
    """Governs a command's metadata. Errors give `name` as their `entity_type`."""

    def __init__(self, fields: Mapping[str, Field], *, name: str = "command") -> None:
        check_fields("metadata", fields)
        self._fields = FieldSet(name, fields)

    def check(self, metadata: Mapping[str, str]) -> dict[str, Value]:
        """The typed values of `metadata`. Every key is optional, and no sender may set a read-only one."""
        values = {}
        for key, given in read_object("metadata", metadata).items():
            if self._fields.field(key).read_only:
                raise ReadOnlyFieldError(key)
            values[key] = self._fields.read(key, given)
        return values

    def json_schema(self) -> JsonSchema:
        declared = self._fields.declared
        return object_schema(
            {key: field_schema(field, text_only=True) for key, field in declared.items() if not field.read_only}
        )


def field_schema(field: Field, *, text_only: bool = False) -> JsonSchema:
    if field.type == "enum":
        return described({"type": "string", "enum": list(field.values)}, field.description)
    value_type = VALUE_TYPES[field.type]
    native = None if text_only else value_type.native_json_type
    schema = {"type": [native, "string"] if native else "string"} | value_type.text_schema
    return described(schema, field.description)


def _shown(given: object) -> str:
    """A refused value as short text that can be published."""
    if isinstance(given, str):
        return clip(given).encode(errors="replace").decode()
    if given is None or isinstance(given, int | float):
        return clip(json.dumps(given))
    return f"<{json_name(given)}>"
