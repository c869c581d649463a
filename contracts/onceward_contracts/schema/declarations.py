"""The parts that an app declares. They are plain values; `Schema` and `Fields` judge them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

FieldType = Literal["text", "enum", "date", "number", "boolean"]
RelationshipMode = Literal["strict", "open"]

# Every entity has these, so no type may declare them.
IDENTITY_FIELDS = ("id", "type")
RELATIONSHIPS_SECTION = "relationships"


@dataclass(frozen=True)
class Field:
    """A metadata key. One that is `read_only` can be given at creation and never changed."""

    type: FieldType = "text"
    _: KW_ONLY
    values: Sequence[str] = ()
    read_only: bool = False
    description: str = ""


@dataclass(frozen=True, kw_only=True)
class Section:
    """Markdown under a level-2 heading, which defaults to the key: `next_steps` is "Next steps"."""

    heading: str = ""
    updatable: bool = True
    catch_all: bool = False
    description: str = ""


@dataclass(frozen=True, kw_only=True)
class EntityType:
    """A sort of document. Its `write_rules` are advice, repeated to whoever sends a bad enum value."""

    sections: Mapping[str, Section] = field(default_factory=dict)
    metadata: Mapping[str, Field] = field(default_factory=dict)
    write_rules: Sequence[str] = ()
    description: str = ""


@dataclass(frozen=True, kw_only=True)
class Relationship:
    """A named link between entities. An end that lists no types admits them all."""

    source_types: Sequence[str] = ()
    target_types: Sequence[str] = ()
    when_to_use: str = ""

    def admits(self, source_type: str, target_type: str) -> bool:
        return (not self.source_types or source_type in self.source_types) and (
            not self.target_types or target_type in self.target_types
        )


def heading_of(key: str, section: Section) -> str:
    return section.heading.strip() or key.replace("_", " ").strip().capitalize()


def fold_heading(heading: str) -> str:
    """Headings that a reader would take for the same one fold to the same text."""
    return " ".join(heading.casefold().split())
