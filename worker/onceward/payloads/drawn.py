"""Keeps what a `default_factory` drew, so that all of a command's attempts and hooks see one value.

What is kept is a tree along the value's parts: a mapping leads further in, and a list of one holds a part whole.
"""

import dataclasses
import logging
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import pydantic

from onceward_contracts import jsontext
from onceward_contracts.errors import TooLargeError, UnencodableError
from onceward_contracts.limits import RECORD_BYTES_MAX
from onceward_contracts.records import Envelope, pack, unpack
from onceward_contracts.roundtrip import SECRETS, parts_of, reader_of

from .objects import SCALARS, with_parts

log = logging.getLogger("onceward")
Value = TypeVar("Value")

_FIXED_FACTORIES: tuple[object, ...] = (None, dataclasses.MISSING, list, dict, set, frozenset, tuple)


def factories_in(schema: Mapping[str, Any]) -> Iterator[Any]:
    """Those of one node of a core schema that may give another value each time."""
    private = getattr(schema.get("cls"), "__private_attributes__", {})
    for factory in (schema.get("default_factory"), *(each.default_factory for each in private.values())):
        if callable(factory) and factory not in _FIXED_FACTORIES:
            yield factory


def read_alike(read: Callable[[], Value], envelope: Envelope) -> Value:
    """What `read` gives, with the defaults that its first call for this delivery drew."""
    value = read()
    if envelope.drawn is None:
        # Reading twice also shows what a validator has derived from them.
        envelope.drawn = pack([_drawn(value, read(), is_default=False)])
        return value
    (kept,) = unpack(envelope.drawn, list[Any])
    return typing.cast(Value, _restored(value, kept, None, None))


def _drawn(value: Any, again: Any, is_default: bool) -> Any:
    parts = parts_of(value)
    if parts is not None and type(again) is type(value) and (not is_default or _is_record(value)):
        others = parts_of(again) or {}
        if parts.keys() == others.keys():
            # Two readings in one moment agree on the date, and a later one would not.
            defaults = _fields_that_draw(value.__class__)
            defaults = defaults and defaults - getattr(value, "__pydantic_fields_set__", set())
            found = {}
            for step, part in parts.items():
                is_drawn = is_default or step in defaults
                may_be_drawn = is_drawn or type(part) not in SCALARS or part != others[step]
                if may_be_drawn and (kept := _drawn(part, others[step], is_drawn)) is not None:
                    found[str(step)] = kept
            return found or None
    if not is_default and value == again:
        return None
    try:
        return [_stored(value)]
    except (UnencodableError, TooLargeError):
        # What has no JSON form, such as a lock, is no part of the command.
        return None


def _is_record(value: object) -> bool:
    return isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(value)


@lru_cache(maxsize=4096)
def _fields_that_draw(cls: Any) -> frozenset[str]:
    # A dataclass's default may itself be pydantic's `Field(...)`.
    declared = getattr(cls, "__dataclass_fields__", {})
    fields = [*declared.items(), *((name, field.default) for name, field in declared.items())]
    fields += [*getattr(cls, "__pydantic_fields__", {}).items(), *getattr(cls, "__private_attributes__", {}).items()]
    return frozenset(name for name, field in fields if getattr(field, "default_factory", None) not in _FIXED_FACTORIES)


def _stored(value: Any) -> Any:
    value = value.get_secret_value() if isinstance(value, SECRETS) else value
    if isinstance(value, bytes):
        return value
    if type(value) is int:
        # One taken from a UUID has 128 bits.
        return str(value)
    return jsontext.load(jsontext.dump(value, "default", RECORD_BYTES_MAX))


def _restored(value: Any, kept: Any, holder: Any, name: Any) -> Any:
    if type(kept) is dict:
        parts = parts_of(value) or {}
        return with_parts(
            value,
            {step: _restored(part, kept[str(step)], value, step) for step, part in parts.items() if str(step) in kept},
        )
    if kept is None:
        return value
    with suppress(UnencodableError, TooLargeError):
        if _stored(value) == kept[0]:
            return value
    for annotation in _types_for(value, holder, name):
        with suppress(ValueError, TypeError):
            if reader := reader_of(annotation):
                return reader.validate_python(kept[0], strict=False)
    log.warning("The default that %r drew at first no longer fits that field, and is drawn anew.", name)
    return value


def _types_for(value: Any, holder: Any, name: Any) -> Iterator[Any]:
    """A new draw shows the type best, unless it is a container, which does not say what it holds."""
    if parts_of(value) is None and not isinstance(value, set | frozenset):
        yield type(value)
    if field := getattr(holder, "__pydantic_fields__", {}).get(name):
        yield field.annotation
    elif _is_record(holder):
        with suppress(NameError):
            yield typing.get_type_hints(type(holder)).get(name, type(value))
    yield type(value)
