"""Keeps what a `default_factory` drew, so that all of a command's attempts and hooks see one value.

What is kept is a tree along the value's parts: a mapping leads further in, and a list of one holds a part whole.
"""

import dataclasses
import logging
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import pydantic

from onceward_contracts import jsontext
from onceward_contracts.errors import TooLargeError, UnencodableError
from onceward_contracts.limits import RECORD_BYTES_MAX
from onceward_contracts.records import Envelope, pack, unpack
from onceward_contracts.roundtrip import SECRETS, parts_of, reader_of

from .objects import with_parts

log = logging.getLogger("onceward")
Value = TypeVar("Value")

_FIXED_FACTORIES: tuple[object, ...] = (None, dataclasses.MISSING, list, dict, set, frozenset, tuple)
_SCALARS = (str, int, float, bool, type(None))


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
    parts = None if type(value) in _SCALARS else parts_of(value)
    if parts is not None and type(again) is type(value) and (_is_record(value) or not is_default):
        others = parts_of(again) or {}
        if parts.keys() == others.keys():
            inner = (
                (step, _drawn(part, others[step], is_default or _has_drawn(value, step)))
                for step, part in parts.items()
            )
            return {str(step): kept for step, kept in inner if kept is not None} or None
    # What has no JSON form, such as a lock, is no part of the command.
    with suppress(UnencodableError, TooLargeError):
        return [_stored(value)] if is_default or value != again else None
    return None


def _is_record(value: object) -> bool:
    return isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(value)


def _has_drawn(holder: Any, step: Any) -> bool:
    """Two readings in one moment agree on the date, and a later one would not."""
    if isinstance(holder, pydantic.BaseModel):
        field = holder.__pydantic_fields__.get(step) or holder.__private_attributes__.get(step)
        return step not in holder.model_fields_set and getattr(field, "default_factory", None) not in _FIXED_FACTORIES
    if dataclasses.is_dataclass(holder):
        declared = holder.__dataclass_fields__[step]
        return getattr(declared.default, "default_factory", declared.default_factory) not in _FIXED_FACTORIES
    return False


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
