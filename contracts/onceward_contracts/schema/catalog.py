"""A schema's entity types, indexed for checking."""

from collections.abc import Iterator, Mapping

from ..problem import clip, suggest
from .declarations import EntityType
from .entities import Ref
from .errors import UnknownEntityTypeError
from .fields import FieldSet
from .sections import SectionSet
from .shape import read_id, read_string


class TypeRules:
    def __init__(self, name: str, declared: EntityType) -> None:
        self.name = name
        self.description = declared.description
        self.fields = FieldSet(name, declared.metadata, declared.write_rules)
        self.sections = SectionSet(name, declared.sections)


class Catalog:
    def __init__(self, types: Mapping[str, EntityType]) -> None:
        self._rules = {name: TypeRules(name, declared) for name, declared in types.items()}

    def __iter__(self) -> Iterator[TypeRules]:
        return iter(self._rules.values())

    def __getitem__(self, name: str) -> TypeRules:
        if name not in self._rules:
            raise UnknownEntityTypeError(clip(name), sorted(self._rules), suggest(name, self._rules))
        return self._rules[name]

    def read_ref(self, path: str, members: Mapping[str, object]) -> Ref:
        rules = self[read_string(f"{path}.type", members["type"])]
        return Ref(rules.name, read_id(f"{path}.id", members["id"]))
