"""Judges a declaration, whether it was written in Python or read from TOML."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import TypeVar, get_args

from ..problem import choices, quote, suggest
from .declarations import (
    IDENTITY_FIELDS,
    RELATIONSHIPS_SECTION,
    EntityType,
    Field,
    FieldType,
    Relationship,
    RelationshipMode,
    Section,
    fold_heading,
    heading_of,
)
from .errors import InvalidSchemaError
from .text import KEY, KEY_RULE, RELATIONSHIP_NAME, RELATIONSHIP_NAME_RULE, is_one_line

Part = TypeVar("Part", EntityType, Field, Relationship, Section)


def check_schema(types: object, relationships: object, relationship_mode: object) -> None:
    type_names = set()
    for path, name, entity_type in _parts("types", types, EntityType):
        type_names.add(name)
        _check_sections(f"{path}.sections", entity_type.sections)
        check_fields(f"{path}.metadata", entity_type.metadata, reserved=IDENTITY_FIELDS)
    if not type_names:
        raise InvalidSchemaError("types", "must declare at least one entity type.")
    for path, _, relationship in _parts("relationships", relationships, Relationship):
        for name in relationship.source_types:
            _check_choice(f"{path}.source_types", name, type_names)
        for name in relationship.target_types:
            _check_choice(f"{path}.target_types", name, type_names)
    _check_choice("relationship_mode", relationship_mode, get_args(RelationshipMode))


def check_fields(table_path: str, fields: object, reserved: Collection[str] = ()) -> None:
    for path, key, field in _parts(table_path, fields, Field):
        if key in reserved:
            raise InvalidSchemaError(path, "is reserved: every entity has an id and a type already.")
        _check_choice(f"{path}.type", field.type, get_args(FieldType))
        if field.type == "enum" and not field.values:
            raise InvalidSchemaError(path, "is an enum, so it needs a list of values.")
        if field.type != "enum" and field.values:
            raise InvalidSchemaError(path, f"has values, so its type must be 'enum', not '{field.type}'.")
        if len(set(field.values)) < len(field.values):
            raise InvalidSchemaError(f"{path}.values", "lists a value twice.")


def _check_sections(table_path: str, sections: object) -> None:
    owners = {RELATIONSHIPS_SECTION: "the list of relationships"}
    catch_all = None
    for path, key, section in _parts(table_path, sections, Section):
        if key == RELATIONSHIPS_SECTION:
            raise InvalidSchemaError(path, "is reserved: relate commands write that section.")
        heading = heading_of(key, section)
        if not is_one_line(heading):
            raise InvalidSchemaError(f"{path}.heading", "must be one line, without control characters.")
        if owner := owners.get(fold_heading(heading)):
            raise InvalidSchemaError(path, f"shares the heading {quote(heading)} with {owner}.")
        owners[fold_heading(heading)] = f"section {quote(key)}"
        if section.catch_all:
            if catch_all:
                raise InvalidSchemaError(path, f"cannot be a catch-all, for {quote(catch_all)} is one.")
            catch_all = key


def _parts(table_path: str, table: object, sort: type[Part]) -> Iterator[tuple[str, str, Part]]:
    """The path, name and value of each entry, once its name and its attributes' types are sound."""
    if not isinstance(table, Mapping):
        raise InvalidSchemaError(table_path, f"must map names to {sort.__name__} declarations.")
    pattern, rule = (RELATIONSHIP_NAME, RELATIONSHIP_NAME_RULE) if sort is Relationship else (KEY, KEY_RULE)
    for name, part in table.items():
        if not isinstance(name, str) or not pattern.fullmatch(name):
            raise InvalidSchemaError(table_path, f"has the name {quote(str(name))}. A name is {rule}.")
        path = f"{table_path}.{name}"
        if not isinstance(part, sort):
            raise InvalidSchemaError(path, f"must be {sort.__name__}(...), not {type(part).__name__}.")
        for attribute in dataclasses.fields(part):
            _check_like_default(f"{path}.{attribute.name}", getattr(part, attribute.name), attribute.default)
        yield path, name, part


def _check_like_default(path: str, value: object, default: object) -> None:
    if isinstance(default, bool) and not isinstance(value, bool):
        raise InvalidSchemaError(path, "must be true or false, without quotes.")
    if isinstance(default, str) and not isinstance(value, str):
        raise InvalidSchemaError(path, "must be a string.")
    if isinstance(default, tuple) and not (
        isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
    ):
        raise InvalidSchemaError(path, "must be a list of strings.")


def _check_choice(path: str, given: object, allowed: Collection[str]) -> None:
    if given not in allowed:
        ending = choices(sorted(allowed), suggest(str(given), allowed))
        raise InvalidSchemaError(path, f"cannot be {quote(str(given))}. {ending}")
