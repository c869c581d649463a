"""Reads a value back as its own class would, and finds the place where it has changed."""

import dataclasses
from collections import deque
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import pydantic

SECRETS = (pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret)
IS_SECRET = (
    "is a secret, and would arrive masked. To write it in the clear, pass its get_secret_value(), "
    "or give the field a serializer that returns that"
)
_IS_LEFT_OUT = (
    "is private or excluded, so it is not written and its value would be lost. "
    "Make it an ordinary field, or pass a dict without it"
)


class ChangedError(Exception):
    """A value would not arrive as it is. `place` grows as the error passes up through what holds that value."""

    def __init__(self, reason: str, *place: object) -> None:
        super().__init__(reason)
        self.reason = reason
        self.place = list(place)


@lru_cache(maxsize=4096)
def reader_of(annotation: Any) -> pydantic.TypeAdapter[Any] | None:
    """`None` for a type that pydantic cannot read, and that no handler can therefore ask for."""
    try:
        reader: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(annotation)
    except (NameError, TypeError, pydantic.PydanticUserError):
        return None
    return reader if reader.pydantic_complete else None


def own_reader(value: object) -> pydantic.TypeAdapter[Any] | None:
    # A generic dataclass keeps its arguments, as in Page[Item](...), on the instance.
    generic = getattr(value, "__orig_class__", None) if dataclasses.is_dataclass(value) else None
    annotation: Any = generic or type(value)
    return reader_of(annotation)


def check(reader: pydantic.TypeAdapter[Any], value: object, text: bytes) -> None:
    """Raises `ChangedError` unless `reader` reads `text` as something equal to `value`."""
    try:
        arrived = reader.validator.validate_json(text)
    except pydantic.ValidationError as error:
        first = error.errors(include_url=False, include_context=False, include_input=False)[0]
        # pydantic's message could quote the value.
        reason = f"would be refused by its class ({first['type']}). Give it a type that JSON carries, or pass a dict"
        if first["type"] == "missing":
            reason = (
                "is excluded, private or read from elsewhere, so its class would miss it. Pass a dict that it reads"
            )
        raise ChangedError(reason, *first["loc"]) from None
    _compare(value, arrived)


def parts_of(value: Any) -> Mapping[Any, Any] | None:
    """What a model, a dataclass, a mapping or a sequence holds, by name, key or index."""
    return _splitter_of(value.__class__)(value)


@lru_cache(maxsize=4096)
def _splitter_of(cls: Any) -> Callable[[Any], Mapping[Any, Any] | None]:
    if issubclass(cls, pydantic.BaseModel):
        return _parts_of_model
    if issubclass(cls, list | tuple | deque):
        return lambda value: dict(enumerate(value))
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
        return lambda value: {name: getattr(value, name, None) for name in names}
    return (lambda value: value) if issubclass(cls, Mapping) else (lambda value: None)


def _parts_of_model(model: pydantic.BaseModel) -> dict[str, Any]:
    names = model.__pydantic_fields__
    # Its `__dict__` also holds cached properties.
    fields = {name: part for name, part in vars(model).items() if name in names}
    return fields | (model.__pydantic_extra__ or {}) | (model.__pydantic_private__ or {})


def _compare(sent: Any, arrived: Any) -> None:
    if sent == arrived or _is_same_instant(sent, arrived):
        return
    if isinstance(sent, SECRETS):
        raise ChangedError(IS_SECRET)
    if type(sent) is not type(arrived) and not (isinstance(sent, dict) and isinstance(arrived, dict)):
        raise ChangedError(
            f"would change from {type(sent).__name__} to {type(arrived).__name__}. "
            "Make the value and its annotation name the same type, or pass plain JSON"
        )
    parts, arrived_parts = parts_of(sent), parts_of(arrived)
    if parts is None or arrived_parts is None:
        raise ChangedError("would arrive with another value. Check its validators and serializers, or pass plain JSON")
    for step, part in parts.items():
        try:
            if step not in arrived_parts:
                raise ChangedError("would not arrive under that name or key")
            _compare(part, arrived_parts[step])
        except ChangedError as error:
            if _is_left_out(sent, step):
                raise ChangedError(_IS_LEFT_OUT, step) from None
            error.place.insert(0, step)
            raise
    if list(parts) != list(arrived_parts):
        raise ChangedError("would arrive with other members, or in another order")


def _is_same_instant(sent: object, arrived: object) -> bool:
    """In the hour when clocks go back, Python finds no time equal to one in another zone."""
    if isinstance(sent, datetime) and isinstance(arrived, datetime) and sent.tzinfo and arrived.tzinfo:
        return sent.astimezone(UTC) == arrived.astimezone(UTC)
    return False


def _is_left_out(holder: object, step: object) -> bool:
    if isinstance(holder, Mapping) or not isinstance(step, str):
        return False
    field = getattr(holder, "__pydantic_fields__", {}).get(step)
    return step.startswith("_") or (field is not None and bool(field.exclude))
