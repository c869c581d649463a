"""Looks into a value that pydantic has just built, and changes parts of it before anybody else sees it."""

from collections.abc import MutableMapping, MutableSequence
from typing import Any

SCALARS = frozenset({str, int, float, bool, type(None)})


def is_record(value: object) -> bool:
    return hasattr(value, "__pydantic_fields_set__") or hasattr(value, "__dataclass_fields__")


def with_parts(value: Any, parts: dict[Any, Any]) -> Any:
    """The value with these parts in place of its own. No validator runs, and frozen classes are no obstacle."""
    if not parts:
        return value
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([parts.get(index, item) for index, item in enumerate(value)])
    if hasattr(value, "__pydantic_fields_set__"):
        for step, part in parts.items():
            stores = (vars(value), value.__pydantic_private__, value.__pydantic_extra__)
            next(store for store in stores if store and step in store)[step] = part
    elif isinstance(value, MutableMapping | MutableSequence):
        for step, part in parts.items():
            value[step] = part
    elif hasattr(value, "__dataclass_fields__"):
        for step, part in parts.items():
            object.__setattr__(value, step, part)
    return value
