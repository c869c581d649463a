"""A whole schema: its three operations, and its entities as Markdown."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from types import MappingProxyType
from typing import Self

from .catalog import Catalog
from .declaration_rules import check_schema
from .declarations import EntityType, Relationship, RelationshipMode
from .document import read_document, write_document
from .entities import Entity, Relation
from .errors import InvalidSchemaError
from .relate import Relate
from .toml import read_schema_arguments
from .values import to_json
from .writes import Create, Update


class Schema:
    """Entity types and relationships. `create`, `update` and `relate` each check one sort of command."""

    def __init__(
        self,
        types: Mapping[str, EntityType],
        *,
        relationships: Mapping[str, Relationship] = MappingProxyType({}),
        relationship_mode: RelationshipMode = "strict",
    ) -> None:
        check_schema(types, relationships, relationship_mode)
        self._catalog = Catalog(types)
        self.create = Create(self._catalog)
        self.update = Update(self._catalog)
        self.relate = Relate(self._catalog, relationships, relationship_mode)

    @classmethod
    def from_toml(cls, path: str | PathLike[str]) -> Self:
        """Read a schema whose keys are the Python arguments' names."""
        try:
            return cls(**read_schema_arguments(Path(path)))
        except InvalidSchemaError as error:
            error.file = str(path)
            raise

    def render(self, entity: Entity) -> str:
        """The entity as Markdown. It is checked first, since a handler may have built or altered it."""
        payload = {
            "type": entity.ref.type,
            "id": entity.ref.id,
            "title": entity.title,
            "metadata": {key: to_json(value) for key, value in entity.metadata.items()},
            "sections": entity.sections,
        }
        return write_document(self._catalog, self._checked(payload, entity.relations))

    def parse(self, markdown: str) -> Entity:
        """Read what `render` wrote, or a copy edited by hand. It must keep to the schema."""
        return self._checked(*read_document(self._catalog, markdown))

    def _checked(self, payload: object, relations: Iterable[Relation]) -> Entity:
        entity = self.create.check(payload)
        source = asdict(entity.ref)
        checked = (
            self.relate.check({"relationship": each.name, "source": source, "target": asdict(each.target)})
            for each in relations
        )
        return replace(entity, relations=tuple(checked))
