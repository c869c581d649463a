"""The relate operation."""

from collections.abc import Mapping, Sequence

from ..problem import clip, suggest
from .catalog import Catalog
from .declarations import Relationship, RelationshipMode
from .entities import Ref, Relation
from .errors import (
    InvalidRelationshipShapeError,
    InvalidRelationshipTypeError,
    InvalidShapeError,
    RelationshipHint,
)
from .shape import JsonSchema, described, object_schema, pattern_schema, read_members, read_string
from .text import ENTITY_ID, RELATIONSHIP_NAME, RELATIONSHIP_NAME_RULE


class Relate:
    """Checks `{relationship, source: {type, id}, target: {type, id}}`."""

    def __init__(self, catalog: Catalog, declared: Mapping[str, Relationship], mode: RelationshipMode) -> None:
        self._catalog = catalog
        self._declared = dict(sorted(declared.items()))
        self._open = mode == "open"

    def check(self, payload: object) -> Relation:
        members = read_members("payload", payload, ("relationship", "source", "target"))
        name = read_string("payload.relationship", members["relationship"])
        source = self._read_end("payload.source", members["source"])
        target = self._read_end("payload.target", members["target"])
        relationship = self._declared.get(name)
        if relationship is None:
            return self._undeclared(name, source, target)
        if not relationship.admits(source.type, target.type):
            raise InvalidRelationshipShapeError(
                rel_type=name,
                from_type=source.type,
                to_type=target.type,
                allowed_source_types=list(relationship.source_types),
                allowed_target_types=list(relationship.target_types),
                suggestion=self._best_for(source.type, target.type),
            )
        return Relation(name, source, target)

    def json_schema(self) -> JsonSchema:
        branches = [
            described(self._branch({"const": name}, relationship), relationship.when_to_use)
            for name, relationship in self._declared.items()
        ]
        if self._open:
            other_names = pattern_schema(RELATIONSHIP_NAME)
            if self._declared:
                other_names["not"] = {"enum": list(self._declared)}
            branches.append(self._branch(other_names, Relationship()))
        return {"oneOf": branches} if branches else {"not": {}}

    def _read_end(self, path: str, given: object) -> Ref:
        return self._catalog.read_ref(path, read_members(path, given, ("type", "id")))

    def _undeclared(self, name: str, source: Ref, target: Ref) -> Relation:
        hints = [self._hint(declared) for declared in self._declared]
        error = InvalidRelationshipTypeError(clip(name), hints, suggest(name, self._declared))
        if not self._open:
            raise error
        if not RELATIONSHIP_NAME.fullmatch(name):
            raise InvalidShapeError("payload.relationship", f"must be {RELATIONSHIP_NAME_RULE}")
        return Relation(name, source, target, warnings=(error.to_wire(),))

    def _best_for(self, source_type: str, target_type: str) -> RelationshipHint | None:
        """Of the relationships that admit the pair, the one that was most nearly made for it."""
        pinned_ends = {
            name: bool(relationship.source_types) + bool(relationship.target_types)
            for name, relationship in self._declared.items()
            if relationship.admits(source_type, target_type)
        }
        return self._hint(max(pinned_ends, key=pinned_ends.__getitem__)) if pinned_ends else None

    def _hint(self, name: str) -> RelationshipHint:
        return RelationshipHint(name, self._declared[name].when_to_use or None)

    def _branch(self, name: JsonSchema, relationship: Relationship) -> JsonSchema:
        properties = {
            "relationship": name,
            "source": self._end_schema(relationship.source_types),
            "target": self._end_schema(relationship.target_types),
        }
        return object_schema(properties, required=list(properties))

    def _end_schema(self, types: Sequence[str]) -> JsonSchema:
        allowed = sorted(set(types) or (rules.name for rules in self._catalog))
        return object_schema({"type": {"enum": allowed}, "id": pattern_schema(ENTITY_ID)}, ("type", "id"))
