"""The checked values that a handler receives."""

from dataclasses import dataclass, field, replace

from ..problem import WireError
from .values import Value


@dataclass(frozen=True)
class Ref:
    """Names an entity. Its text form, `type/id`, makes a good storage key."""

    type: str
    id: str

    def __str__(self) -> str:
        return f"{self.type}/{self.id}"


@dataclass(frozen=True)
class Relation:
    """What `Schema.relate` gives. It has a warning if an open schema did not know the name."""

    name: str
    source: Ref
    target: Ref
    warnings: tuple[WireError, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Change:
    """What `Schema.update` gives: only what was sent. A metadata value of None removes its key."""

    ref: Ref
    title: str | None = None
    metadata: dict[str, Value | None] = field(default_factory=dict)
    sections: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Entity:
    """What `Schema.create` and `Schema.parse` give. Warnings name sections that the catch-all took."""

    ref: Ref
    title: str
    metadata: dict[str, Value] = field(default_factory=dict)
    sections: dict[str, str] = field(default_factory=dict)
    relations: tuple[Relation, ...] = ()
    warnings: tuple[WireError, ...] = field(default=(), compare=False)

    def updated(self, change: Change) -> "Entity":
        self._expect(change.ref)
        metadata = self.metadata | change.metadata
        return replace(
            self,
            title=change.title or self.title,
            metadata={key: value for key, value in metadata.items() if value is not None},
            sections=self.sections | change.sections,
        )

    def related(self, relation: Relation) -> "Entity":
        """This entity with `relation`, of which it is the source. A repeat changes nothing."""
        self._expect(relation.source)
        return self if relation in self.relations else replace(self, relations=(*self.relations, relation))

    def _expect(self, ref: Ref) -> None:
        # The command was checked against the type that it named, and against no other.
        if ref != self.ref:
            raise ValueError(f"A command for {ref} cannot be applied to {self.ref}.")
