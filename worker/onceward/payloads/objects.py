"""Changes one part of a value that pydantic has just built, and that nobody else has seen."""

from collections import deque
from typing import Any

import pydantic


def with_parts(value: Any, parts: dict[Any, Any]) -> Any:
    """The value with these parts in place of its own. No validator runs, and frozen classes are no obstacle."""
    if isinstance(value, tuple) and parts:
        items = [parts.get(index, item) for index, item in enumerate(value)]
        return getattr(value, "_make", tuple)(items)
    for step, part in parts.items():
        if isinstance(value, dict | list | deque):
            value[step] = part
        elif isinstance(value, pydantic.BaseModel):
            stores = (value.__pydantic_private__, value.__pydantic_extra__)
            next((store for store in stores if store and step in store), vars(value))[step] = part
        else:
            object.__setattr__(value, step, part)
    return value
