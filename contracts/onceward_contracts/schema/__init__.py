"""Entity schemas: declare structured documents, and check the commands that write them.

The error classes are in `onceward_contracts.schema.errors`.
"""

from .declarations import EntityType, Field, Relationship, Section
from .entities import Change, Entity, Ref, Relation
from .fields import Fields
from .schema import Schema

__all__ = [
    "Change",
    "Entity",
    "EntityType",
    "Field",
    "Fields",
    "Ref",
    "Relation",
    "Relationship",
    "Schema",
    "Section",
]
