"""Keeps what a `default_factory` drew, so that all of a command's attempts and hooks see one value.

What is kept is a tree along the value's parts: a mapping leads further in, and a list of one holds a part whole.
"""

import logging
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from enum import Enum, auto
from functools import lru_cache
from types import GenericAlias
from typing import Any, TypeVar

from onceward_contracts import jsontext
from onceward_contracts.errors import TooLargeError, UnencodableError
from onceward_contracts.limits import RECORD_BYTES_MAX
from onceward_contracts.model_fields import draws
from onceward_contracts.records import Envelope, pack, unpack
from onceward_contracts.roundtrip import SECRETS, parts_of, reader_of

from .objects import SCALARS, is_record, with_parts

log = logging.getLogger("onceward")
Value = TypeVar("Value")


def factories_in(schema: Mapping[str, Any]) -> Iterator[Any]:
    """Those of one node of a core schema that may give another value each time."""
    private = getattr(schema.get("cls"), "__private_attributes__", {})
    for factory in (schema.get("default_factory"), *(each.default_factory for each in private.values())):
        if draws(factory):
            yield factory


def read_alike(read: Callable[[], Value], envelope: Envelope) -> Value:
    """What `read` gives, with the defaults that its first call for this delivery drew."""
    value = read()
    if envelope.drawn is None:
        # Reading twice also shows what a validator has derived from them.
        envelope.drawn = pack([_drawn(value, read(), _Keep.DIFFERENCES)])
        return value
    (kept,) = unpack(envelope.drawn, list[Any])
    return typing.cast(Value, _restored(value, kept, None, None))


class _Keep(Enum):
    DIFFERENCES = auto()  # between the two readings
    EVERY_LEAF = auto()
    WHOLE = auto()  # for what a factory made, whose very shape may be drawn


def _drawn(value: Any, again: Any, keep: _Keep) -> Any:
    parts = parts_of(value)
    if parts is not None and type(again) is type(value) and (keep is not _Keep.WHOLE or is_record(value)):
        others = parts_of(again) or {}
        if parts.keys() == others.keys():
            found = _drawn_parts(value, parts, others, keep)
            if found and keep is _Keep.DIFFERENCES and _may_be_reordered(value):
                found = _drawn_parts(value, parts, others, _Keep.EVERY_LEAF)
            return found or None
    # A secret that is not drawn at random may come from the worker's own settings, and stays out of the journal.
    if (keep is _Keep.DIFFERENCES or isinstance(value, SECRETS)) and value == again:
        return None
    try:
        return [_stored(value)]
    except (UnencodableError, TooLargeError):
        # What has no JSON form, such as a lock, is no part of the command.
        return None


def _drawn_parts(value: Any, parts: Mapping[Any, Any], others: Mapping[Any, Any], keep: _Keep) -> dict[str, Any]:
    # Two readings in one moment agree on the date, and a later one would not.
    defaults = _fields_that_draw(value.__class__)
    defaults = defaults and defaults - getattr(value, "__pydantic_fields_set__", set())
    found = {}
    for step, part in parts.items():
        of_part = _Keep.WHOLE if step in defaults else keep
        is_same_scalar = of_part is _Keep.DIFFERENCES and type(part) in SCALARS and part == others[step]
        if not is_same_scalar and (kept := _drawn(part, others[step], of_part)) is not None:
            found[str(step)] = kept
    return found


def _may_be_reordered(value: object) -> bool:
    """A validator may sort a list by what was drawn, and its items would then be given each other's defaults."""
    return isinstance(value, list | tuple) and len(value) > 1 and len(set(map(type, value))) == 1


@lru_cache(maxsize=4096)
def _fields_that_draw(cls: Any) -> frozenset[str]:
    # A dataclass's default may itself be pydantic's `Field(...)`.
    declared = getattr(cls, "__dataclass_fields__", {})
    fields = [*declared.items(), *((name, field.default) for name, field in declared.items())]
    fields += [*getattr(cls, "__pydantic_fields__", {}).items(), *getattr(cls, "__private_attributes__", {}).items()]
    return frozenset(name for name, field in fields if draws(getattr(field, "default_factory", None)))


def _stored(value: Any) -> Any:
    value = value.get_secret_value() if isinstance(value, SECRETS) else value
    if isinstance(value, bytes) or value is None:
        return value
    if type(value) is int:
        # One taken from a UUID has 128 bits.
        return str(value)
    return jsontext.load(jsontext.dump(value, "default", RECORD_BYTES_MAX))


def _restored(value: Any, kept: Any, holder: Any, name: Any) -> Any:
    parts = parts_of(value) or {}
    if type(kept) is list and parts and not is_record(value) and parts.keys() == (parts_of(kept[0]) or {}).keys():
        # The new draw has the same places, and so shows the type of each.
        kept = {str(step): [kept[0][step]] for step in parts}
    if type(kept) is dict:
        steps = [step for step in parts if str(step) in kept]
        return with_parts(value, {step: _restored(parts[step], kept[str(step)], value, step) for step in steps})
    if kept is None:
        return value
    with suppress(UnencodableError, TooLargeError):
        if _stored(value) == kept[0]:
            return value
    for annotation in _types_for(value, holder, name):
        with suppress(ValueError, TypeError):
            if reader := reader_of(annotation):
                return _in_zone_of(value, reader.validate_python(kept[0], strict=False))
    log.warning("The default that %r drew at first no longer fits that field, and is drawn anew.", name)
    return value


def _in_zone_of(new: Any, first: Any) -> Any:
    """JSON keeps a time's offset, and not the name of its zone."""
    have_zones = all(isinstance(each, datetime) and each.tzinfo for each in (new, first))
    return first.astimezone(new.tzinfo) if have_zones else first


def _types_for(value: Any, holder: Any, name: Any) -> Iterator[Any]:
    """A new draw shows the type best, unless it is a container, which may be empty."""
    is_set = isinstance(value, set | frozenset)
    if parts_of(value) is None and not is_set:
        yield type(value)
    if field := getattr(holder, "__pydantic_fields__", {}).get(name):
        yield field.annotation
    elif is_record(holder):
        with suppress(NameError):
            yield typing.get_type_hints(type(holder)).get(name, type(value))
    yield GenericAlias(type(value), type(next(iter(value)))) if is_set and value else type(value)
