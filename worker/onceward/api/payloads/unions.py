"""Finds an object that fits two classes of a union equally well.

pydantic takes the first of them, and the sender may have meant the other. Inside a class, the sender's own round trip
has ruled that out. Outside any, only the reader knows that there is a union.
"""

from collections.abc import Iterator
from typing import Any

from pydantic_core import SchemaValidator, ValidationError

from onceward_contracts.roundtrip import parts_of

from .faults import Fault, Place
from .layout import SCALAR_KINDS
from .objects import is_record

_CLASSES = ("model", "dataclass")


def reading_backwards(schema: Any) -> SchemaValidator | None:
    """A validator that tries each union's members from the last, if that could make a difference."""
    turned: list[object] = []

    def copy(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(copy, node))
        if not isinstance(node, dict) or node.get("type") in _CLASSES:
            return node
        node = {key: copy(part) for key, part in node.items()}
        if node.get("type") == "union" and node.get("mode") != "left_to_right":
            members = [each[0] if isinstance(each, tuple) else each for each in node["choices"]]
            if sum(member["type"] not in SCALAR_KINDS for member in members) > 1:
                node["choices"].reverse()
                turned.append(node)
        return node

    backwards = copy(schema)
    return SchemaValidator(backwards) if turned else None


def find_ties(checked: Any, backwards: SchemaValidator, text: bytes) -> list[Fault]:
    try:
        return list(_ties(checked, backwards.validate_json(text), ()))
    except ValidationError:
        # A validator around the union has refused the other class.
        return []


def _ties(first: Any, last: Any, place: Place) -> Iterator[Fault]:
    if is_record(first):
        if is_record(last) and type(last) is not type(first):
            names = f"{type(first).__name__} and {type(last).__name__}"
            yield Fault(
                place, "ambiguous", f"It fits {names} alike. Send a field that only one has, or give each a tag"
            )
    else:
        others = parts_of(last) or {}
        for step, part in (parts_of(first) or {}).items():
            yield from _ties(part, others.get(step), (*place, step))
