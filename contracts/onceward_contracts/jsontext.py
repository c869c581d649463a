"""JSON that never changes a value silently: orjson, with its lossy corners turned into errors."""

import decimal
import json
import math
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any

import orjson

from . import digits
from .errors import MalformedRecordError, TooDeepError, TooLargeError, UnencodableError
from .forms import DEPTH_MAX, form_of
from .limits import NESTING_MAX, RECORD_BYTES_MAX
from .problem import clip, path_of
from .roundtrip import ChangedError

load = orjson.loads

# Up to here, counting brackets is quicker than measuring the depth.
_COUNTED_BYTES_MAX = 4000
# orjson would drop private fields, round odd time zones, and miss the order of an OrderedDict.
_LEFT_TO_FORMS = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS
_UNROUNDED = decimal.Context(decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)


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
        check_limits(value)
    # What is written back as it came has lost nothing, and that is quicker to see than a long number.
    if orjson.dumps(value) != raw:
        digits.refuse_inexact(raw)
    return value


def check_limits(value: Any) -> None:
    """Raises if parsed JSON nests too deeply, or holds an integer beyond 64 bits."""
    # orjson measures depth far faster than a walk would: use up all but the allowed levels.
    for _ in range(DEPTH_MAX - NESTING_MAX):
        value = [value]
    try:
        orjson.dumps(value)
    except orjson.JSONEncodeError:
        raise TooDeepError(NESTING_MAX) from None


def parse_digits(raw: bytes | None) -> Any:
    """`parse`, for JSON that is to be passed on: each number keeps its digits."""
    value = parse(raw)
    return digits.load_digits(raw) if raw and digits.may_have_fractions(raw) else value


def dump(value: object, what: str, bytes_max: int, sparse: bool = False) -> bytes:
    """Write a value from an app's code, or raise `UnencodableError` with the place that would not arrive as it is.

    `sparse` also leaves out the defaults that nobody set, for a reader that has the value's class.
    """
    try:
        text = orjson.dumps(value, _sparse_form if sparse else _full_form, _LEFT_TO_FORMS)
        # orjson writes NaN and the infinities as null.
        is_sound = len(text) > bytes_max or text.find(b"null") < 0 or load(text) == value or not _has_non_finite(value)
    except Exception:
        is_sound = False
    if not is_sound:
        text = _dump_slowly(value, what, sparse)
    if len(text) > bytes_max:
        raise TooLargeError(what, len(text), bytes_max)
    return b"%b" % text


def _dump_slowly(value: object, what: str, sparse: bool) -> bytes:
    """orjson does not say where it failed, so this walks the whole value."""
    # A command's members are named as they are on the wire.
    root = "" if what == "command" else what.rpartition(" ")[2]
    try:
        return digits.text_of(form_of(value, sparse))
    except ChangedError as error:
        raise UnencodableError(what, error.reason, clip(path_of(root, error.place))) from error.__cause__
    except orjson.JSONEncodeError:
        raise UnencodableError(what, f"nests more than {DEPTH_MAX} levels deep", root) from None


def _form(sparse: bool, value: object) -> object:
    return digits.as_written(value) if isinstance(value, digits.Digits) else form_of(value, sparse)


_full_form, _sparse_form = partial(_form, False), partial(_form, True)


def _has_non_finite(value: object) -> bool:
    """Looks only where orjson wrote by itself."""
    if type(value) is float:
        return not math.isfinite(value)
    if type(value) is dict:
        return any(map(_has_non_finite, value.values()))
    if type(value) is list or type(value) is tuple:
        return any(map(_has_non_finite, value))
    return isinstance(value, Enum) and _has_non_finite(value.value)


def encode(value: object) -> bytes:
    """Write a value of our own making."""
    # Here and above, a copy: orjson's bytes keep a buffer of 4 kB however short they are.
    return b"%b" % orjson.dumps(value)


def canonical(value: object) -> bytes:
    """One spelling for equal JSON: members sorted, and 1.0 written as 1."""
    plain = json.loads(digits.text_of(value), parse_float=_normal_number)
    return orjson.dumps(plain, option=orjson.OPT_SORT_KEYS)


def _normal_number(text: str) -> int | orjson.Fragment:
    number = Decimal(text).normalize(_UNROUNDED)
    is_whole = number == number.to_integral_value() and -(2**63) <= number < 2**64
    return int(number) if is_whole else orjson.Fragment(str(number))
