"""The JSON form of a Python value: the same in any process, and one from which its class reads an equal value."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextvars import copy_context
from datetime import date, time
from enum import Enum, auto
from itertools import product
from typing import Any, NamedTuple

import orjson
import pydantic
from pydantic_core import PydanticSerializationError, to_jsonable_python

from . import roundtrip
from .digits import Digits, text_of
from .model_fields import Field, fields_of
from .roundtrip import IS_SECRET, SECRETS, ChangedError

# As deep as orjson writes.
DEPTH_MAX = 254
_MASK = str(pydantic.SecretStr("secret"))


def form_of(value: object, sparse: bool) -> Any:
    """Plain JSON, or else `ChangedError`. `sparse` is for a reader that has the class, and fills in its defaults."""
    # Validators and serializers are the app's code, and may set context variables.
    return copy_context().run(_Writer(_Omit.ALL if sparse else _Omit.NULLS).form, value, 0)


class _Omit(Enum):
    """Which of a model's fields are left out, of those that nobody set."""

    NULLS = auto()
    # Also a default that would not come back as it is, such as () for a Sequence.
    MISFITS = auto()
    ALL = auto()


class _Writer(NamedTuple):
    omit: _Omit
    # Set inside a value that is read back as a whole.
    is_inside: bool = False
    # Writes no computed field, and a `Json` field as text.
    for_input: bool = False

    def form(self, value: Any, depth: int) -> Any:
        if value is None or isinstance(value, str | int | float):
            return _scalar(value)
        if depth >= DEPTH_MAX:
            raise ChangedError(f"nests more than {DEPTH_MAX} levels deep, or holds itself")
        try:
            return self._composite(value, depth + 1)
        except ChangedError:
            raise
        except BaseException as error:
            raise ChangedError(f"raised {type(error).__name__} when it was written and read back") from error

    def _composite(self, value: Any, depth: int) -> Any:
        if isinstance(value, Enum):
            return self.form(value.value, depth)
        if isinstance(value, pydantic.BaseModel):
            return self._verified(value, _Writer._model, depth)
        if dataclasses.is_dataclass(type(value)):
            return self._verified(value, _Writer._dataclass, depth)
        if isinstance(value, Mapping):
            return dict(zip(list(map(_key, value)), self._each(value.items(), depth), strict=True))
        if isinstance(value, list | tuple | deque):
            return self._each(enumerate(value), depth)
        if isinstance(value, set | frozenset):
            return _sorted(self.form(item, depth) for item in value)
        return self._verified(value, _Writer._single, depth)

    def _each(self, parts: Iterable[tuple[object, Any]], depth: int) -> list[Any]:
        forms = []
        for step, part in parts:
            try:
                forms.append(self.form(part, depth))
            except ChangedError as error:
                error.place.insert(0, step)
                raise
        return forms

    def _verified(self, value: Any, write: Callable[["_Writer", Any, int], Any], depth: int) -> Any:
        """The first form that reads back equal. All but the first are for classes that cannot read their own dump."""
        reader = None if self.is_inside else roundtrip.own_reader(value)
        if reader is None:
            return write(self, value, depth)
        faults = []
        second = _Omit.NULLS if self.omit is _Omit.ALL else _Omit.MISFITS
        for omit, for_input in product((self.omit, second), (False, True)):
            writer = _Writer(omit, True, for_input)
            form = write(writer, value, depth)
            try:
                roundtrip.check(reader, value, text_of(form))
                return form
            except (ChangedError, orjson.JSONEncodeError) as fault:
                # What JSON cannot hold at all, such as NaN, has a plainer reason.
                writer.form(form, depth - 1)
                faults.append(fault)
        raise faults[1]

    def _single(self, value: Any, depth: int) -> Any:
        if isinstance(value, SECRETS):
            raise ChangedError(IS_SECRET)
        if isinstance(value, date | time):
            _check_zone(value)
            return value.isoformat()
        try:
            if not isinstance(value, Iterator):
                return to_jsonable_python(value)
        except UnicodeDecodeError:
            raise ChangedError("holds bytes that are not UTF-8. Encode them as text, as with base64") from None
        except PydanticSerializationError:
            pass
        raise ChangedError(f"has the type {type(value).__name__}, which has no JSON form")

    def _dataclass(self, value: Any, depth: int) -> dict[str, Any]:
        fields = [field for field in fields_of(value.__class__) if not field.is_left_out]
        forms = self._each(((field.name, getattr(value, field.name)) for field in fields), depth)
        return {field.read_as: form for field, form in zip(fields, forms, strict=True)}

    def _model(self, value: pydantic.BaseModel, depth: int) -> Any:
        """pydantic's own dump, which has run the model's serializers, and then `_mended`."""
        dump = value.__pydantic_serializer__.to_python
        options: dict[str, Any] = {"mode": "json", "by_alias": True, "round_trip": self.for_input, "warnings": False}
        try:
            dumped = dump(value, **options)
        except Exception as error:
            # pydantic does not say where, so each field is tried alone.
            computed = dict.fromkeys(type(value).model_computed_fields)
            for name, part in {**(roundtrip.parts_of(value) or {}), **computed}.items():
                try:
                    dump(value, include={name}, **options)
                except Exception:
                    self._each([(name, part)], depth)
                    raise ChangedError(f"raised {type(error).__name__} when it was written", name) from error
            raise
        return self._mended(value, dumped)

    def _mended(self, value: Any, dumped: Any) -> Any:
        """Walks a value beside its dump. Where a serializer has given it another shape, the dump stands."""
        if isinstance(value, pydantic.RootModel):
            return self._mended(value.root, dumped)
        if type(dumped) is list and isinstance(value, list | tuple | deque | Set) and len(value) == len(dumped):
            items = self._mend_each(zip(range(len(dumped)), value, dumped, strict=True))
            return _sorted(items) if isinstance(value, Set) else items
        if type(dumped) is dict:
            if hasattr(value, "__pydantic_fields__"):
                return self._mended_record(value, dumped)
            parts = roundtrip.parts_of(value)
            if parts is not None and len(parts) == len(dumped):
                # pydantic misses a reordering of an OrderedDict. Keys that it has respelled are paired by position.
                keys = list(map(_key, parts) if parts.keys() == dumped.keys() else dumped)
                paired = zip(keys, parts.values(), map(dumped.get, keys), strict=True)
                return dict(zip(keys, self._mend_each(paired), strict=True))
        elif isinstance(value, SECRETS) and dumped == _MASK:
            raise ChangedError(IS_SECRET)
        _check_zone(value)
        return dumped

    def _mend_each(self, parts: Iterable[tuple[object, Any, Any]]) -> list[Any]:
        forms = []
        for step, part, dumped in parts:
            try:
                forms.append(self._mended(part, dumped) if _needs_mending(part, dumped) else dumped)
            except ChangedError as error:
                error.place.insert(0, step)
                raise
        return forms

    def _mended_record(self, value: Any, dumped: dict[str, Any]) -> dict[str, Any]:
        """Puts each field under a key that the class reads, and leaves out those that nobody set."""
        fields = {field.dumped_as: field for field in fields_of(value.__class__)}
        given = getattr(value, "__pydantic_fields_set__", None)
        extra = getattr(value, "__pydantic_extra__", None) or {}
        mended = {}
        for key, form in dumped.items():
            field = fields.get(key) or Field(key, key, key)
            part = getattr(value, field.name) if key in fields else extra.get(key)
            if _needs_mending(part, form):
                (form,) = self._mend_each([(field.name, part, form)])
            is_unset = given is not None and field.info is not None and field.name not in given
            if not (is_unset and self._omits(field, part, form) and field.is_default(value, form)):
                mended[field.read_as] = form
        return mended

    def _omits(self, field: Field, default: object, form: object) -> bool:
        if self.omit is not _Omit.MISFITS or default is None:
            return self.omit is _Omit.ALL or default is None
        annotation: Any = field.info and field.info.annotation
        try:
            if reader := roundtrip.reader_of(annotation):
                roundtrip.check(reader, default, text_of(form))
        except (ChangedError, TypeError):
            return True
        return False


def _needs_mending(value: object, dumped: object) -> bool:
    return type(dumped) is dict or type(dumped) is list or dumped == _MASK or type(value) is time


def _check_zone(value: object) -> None:
    """Python finds such a time equal to one with no zone, so reading it back would show nothing."""
    if isinstance(value, time) and value.tzinfo is not None and value.utcoffset() is None:
        raise ChangedError(
            "is a time of day in a named zone, which JSON cannot carry. Give the zone a field of its own"
        )


def _scalar(value: str | int | float | None) -> Any:
    if isinstance(value, str):
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise ChangedError("holds a lone surrogate, which UTF-8 cannot carry") from None
        return str.__str__(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ChangedError("is NaN or an infinity, which JSON does not have")
        return value if isinstance(value, Digits) else float(value)
    if value is None or isinstance(value, bool):
        return value
    if not -(2**63) <= value < 2**64:
        raise ChangedError("is an integer of more than 64 bits. Pass it as text")
    return int(value)


def _key(key: object) -> Any:
    if not isinstance(key, str):
        raise ChangedError(f"has a key of the type {type(key).__name__}, which would arrive as text. Make it text")
    return _scalar(key)


def _sorted(forms: Iterable[Any]) -> list[Any]:
    """A set's own order depends on the process's hash seed."""

    def rank(form: Any) -> tuple[int, Any]:
        if isinstance(form, int | float | str):
            return isinstance(form, str), form
        return 2, text_of(form, orjson.OPT_SORT_KEYS)

    return sorted(forms, key=rank)
