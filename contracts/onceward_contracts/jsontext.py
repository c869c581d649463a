"""JSON that never changes a value silently: orjson, with its lossy corners turned into errors."""

import dataclasses
import json
import math
from decimal import Decimal
from typing import Any

import orjson
from pydantic_core import to_jsonable_python

from .errors import InexactNumberError, MalformedRecordError, TooDeepError, TooLargeError, UnencodableError
from .limits import NESTING_MAX, RECORD_BYTES_MAX
from .problem import clip

load = orjson.loads

_ORJSON_DUMP_DEPTH = 254
# Up to here, counting brackets is quicker than measuring the depth.
_COUNTED_BYTES_MAX = 4000
_OUTLINE = bytes.maketrans(b"123456789.E", b"0000000000e")
# A double keeps any 15 digits, and only a three-digit exponent can underflow it.
_LONG_NUMBER = b"0" * 16
_TINY_NUMBER = b"0e-000"


def parse(raw: bytes | None) -> Any:
    """Read a record from outside, within the limits of size and nesting."""
    if not raw:
        raise MalformedRecordError("it has no value")
    size = len(raw)
    if size > RECORD_BYTES_MAX:
        raise TooLargeError("record", size, RECORD_BYTES_MAX)
    try:
        value = orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg:
            raise TooDeepError(NESTING_MAX) from None
        raise MalformedRecordError(f"it is not JSON ({error.msg}, at character {error.pos})") from None
    if size > _COUNTED_BYTES_MAX or (size > 2 * NESTING_MAX and raw.count(b"[") + raw.count(b"{") > NESTING_MAX):
        _check_nesting(value)
    # What is written back as it came has lost nothing, and that is quicker to see than a long number.
    if orjson.dumps(value) == raw:
        return value
    outline = raw.translate(_OUTLINE)
    if outline.find(_LONG_NUMBER) >= 0 or outline.find(_TINY_NUMBER) >= 0:
        _NUMBER_CHECKER.decode(raw.decode())
    return value


def _check_nesting(value: Any) -> None:
    # orjson measures depth far faster than a walk would: use up all but the allowed levels.
    for _ in range(_ORJSON_DUMP_DEPTH - NESTING_MAX):
        value = [value]
    try:
        orjson.dumps(value)
    except orjson.JSONEncodeError:
        raise TooDeepError(NESTING_MAX) from None


def _check_integer(text: str) -> None:
    if len(text) > 20 or not -(2**63) <= int(text) < 2**64:
        raise InexactNumberError(clip(text))


def _check_fraction(text: str) -> None:
    number = float(text)
    if text == repr(number):
        return
    try:
        # Seventeen digits is how C, among others, spells a double.
        exact = Decimal(text) in (Decimal(repr(number)), Decimal(f"{number:.17g}"), Decimal(number))
    except ArithmeticError:
        exact = False
    if not exact:
        raise InexactNumberError(clip(text))


_NUMBER_CHECKER = json.JSONDecoder(parse_int=_check_integer, parse_float=_check_fraction)


def dump(value: object, what: str, bytes_max: int) -> bytes:
    """Write a value from an app's code. Models, dataclasses, dates and decimals take their JSON form."""
    try:
        text = orjson.dumps(value, _jsonable)
    except orjson.JSONEncodeError as error:
        raise UnencodableError(what, str(error)) from error
    if len(text) > bytes_max:
        raise TooLargeError(what, len(text), bytes_max)
    # orjson writes NaN and the infinities as null.
    try:
        is_lossy = text.find(b"null") >= 0 and orjson.loads(text) != value and _has_non_finite(value)
    except Exception as error:
        # The check runs the value's own code.
        raise UnencodableError(what, f"reading it raised {type(error).__name__}") from error
    if is_lossy:
        raise UnencodableError(what, "it holds NaN or an infinity")
    return b"%b" % text


def encode(value: object) -> bytes:
    """Write a value of our own making."""
    # Here and above, a copy: orjson's bytes keep a buffer of 4 kB however short they are.
    return b"%b" % orjson.dumps(value)


def _jsonable(value: object) -> Any:
    return to_jsonable_python(value, by_alias=True, inf_nan_mode="constants")


def _has_non_finite(value: object) -> bool:
    if value is None or isinstance(value, str | int):
        return False
    if isinstance(value, float):
        return not math.isfinite(value)
    if isinstance(value, dict):
        return any(map(_has_non_finite, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_has_non_finite, value))
    if hasattr(value, "model_dump"):
        return _has_non_finite(value.model_dump())
    if dataclasses.is_dataclass(value):
        # orjson leaves the private fields out.
        names = [field.name for field in dataclasses.fields(value) if not field.name.startswith("_")]
        return any(_has_non_finite(getattr(value, name)) for name in names)
    return _has_non_finite(_jsonable(value))


def canonical(value: object) -> bytes:
    """One spelling for equal JSON: members sorted, and 1.0 written as 1."""
    plain = json.loads(orjson.dumps(value), parse_float=_whole_if_possible)
    return orjson.dumps(plain, option=orjson.OPT_SORT_KEYS)


def _whole_if_possible(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**63 else number
