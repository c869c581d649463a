"""The create and update operations."""

from ..problem import WireError
from .catalog import Catalog, TypeRules
from .declarations import IDENTITY_FIELDS, RELATIONSHIPS_SECTION
from .entities import Change, Entity
from .errors import ReadOnlyFieldError, SectionNotUpdatableError
from .fields import field_schema
from .shape import JsonSchema, described, object_schema, pattern_schema, read_members, read_object, read_title
from .text import ENTITY_ID
from .values import Value

# Each warning lists the declared sections and searches them for a near miss.
_WARNINGS_MAX = 10


class Create:
    """Checks `{type, id, title, metadata?, sections?}`."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def check(self, payload: object) -> Entity:
        members = read_members("payload", payload, ("type", "id", "title"), ("metadata", "sections"))
        ref = self._catalog.read_ref("payload", members)
        rules = self._catalog[ref.type]
        title = read_title("payload.title", members["title"])
        metadata = {}
        for key, given in read_object("payload.metadata", members.get("metadata", {})).items():
            if key in IDENTITY_FIELDS:
                raise ReadOnlyFieldError(key)
            metadata[key] = rules.fields.read(key, given)
        sent = read_object("payload.sections", members.get("sections", {}))
        sections = rules.sections.read_absorbing(sent)
        absorbed = [key for key in sent if key not in rules.sections.declared]
        warnings = tuple(_absorbed_warning(rules, key) for key in absorbed[:_WARNINGS_MAX])
        return Entity(ref, title, metadata, sections, warnings=warnings)

    def json_schema(self) -> JsonSchema:
        return {"oneOf": [self._type_schema(rules) for rules in self._catalog]}

    @staticmethod
    def _type_schema(rules: TypeRules) -> JsonSchema:
        metadata = object_schema({key: field_schema(field) for key, field in rules.fields.declared.items()})
        sections = object_schema({key: _body_schema(rules, key) for key in rules.sections.declared})
        if rules.sections.catch_all:
            sections["additionalProperties"] = {"type": "string"}
        return _payload_schema(rules, metadata, sections, required=("type", "id", "title"))


class Update:
    """Checks `{type, id, title?, metadata?, sections?}`."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def check(self, payload: object) -> Change:
        members = read_members("payload", payload, ("type", "id"), ("title", "metadata", "sections"))
        ref = self._catalog.read_ref("payload", members)
        rules = self._catalog[ref.type]
        title = read_title("payload.title", members["title"]) if "title" in members else None
        metadata: dict[str, Value | None] = {}
        for key, given in read_object("payload.metadata", members.get("metadata", {})).items():
            if key in IDENTITY_FIELDS or rules.fields.field(key).read_only:
                raise ReadOnlyFieldError(key)
            metadata[key] = None if given is None else rules.fields.read(key, given)
        sections = {}
        # Nothing is absorbed here: it would replace whatever the catch-all holds already.
        for key, given in read_object("payload.sections", members.get("sections", {})).items():
            section = rules.sections.declared.get(key)
            if key == RELATIONSHIPS_SECTION or (section and not section.updatable):
                raise SectionNotUpdatableError(key, ref.type)
            sections[key] = rules.sections.read(key, given)
        return Change(ref, title, metadata, sections)

    def json_schema(self) -> JsonSchema:
        return {"oneOf": [self._type_schema(rules) for rules in self._catalog]}

    @staticmethod
    def _type_schema(rules: TypeRules) -> JsonSchema:
        metadata = {
            key: {"anyOf": [field_schema(field), {"type": "null"}]}
            for key, field in rules.fields.declared.items()
            if not field.read_only
        }
        sections = {
            key: _body_schema(rules, key) for key, section in rules.sections.declared.items() if section.updatable
        }
        return _payload_schema(rules, object_schema(metadata), object_schema(sections), required=("type", "id"))


def _absorbed_warning(rules: TypeRules, key: str) -> WireError:
    warning = rules.sections.unknown(key).to_wire()
    warning["message"] += f" Its text was kept in '{rules.sections.catch_all}'."
    return warning


def _body_schema(rules: TypeRules, key: str) -> JsonSchema:
    schema = {"type": "string", "contentMediaType": "text/markdown"}
    return described(schema, rules.sections.declared[key].description)


def _payload_schema(
    rules: TypeRules, metadata: JsonSchema, sections: JsonSchema, required: tuple[str, ...]
) -> JsonSchema:
    properties: dict[str, JsonSchema] = {
        "type": {"const": rules.name},
        "id": pattern_schema(ENTITY_ID),
        "title": {"type": "string", "minLength": 1},
        "metadata": metadata,
        "sections": sections,
    }
    return described(object_schema(properties, required), rules.description)
