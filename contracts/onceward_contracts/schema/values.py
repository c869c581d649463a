"""The field types other than enum: how each is read, written back and described."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from .text import CONTROL_CHARACTER, SURROGATE

Value = str | bool | int | float | date | datetime

_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(T([01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}Z)?")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
# A wider integer would be accepted here and then fail when the handler stored it as JSON.
_INTEGERS = range(-(2**63), 2**63)


@dataclass(frozen=True)
class ValueType:
    read: Callable[[object], Value | None]
    """Gives None for anything that is not of this type."""
    expected_format: str
    text_schema: dict[str, Any]
    native_json_type: str | None = None


def _read_text(given: object) -> str | None:
    if not isinstance(given, str) or CONTROL_CHARACTER.search(given) or SURROGATE.search(given):
        return None
    return given.replace("\r\n", "\n")


def _read_date(given: object) -> date | None:
    if not isinstance(given, str) or not _DATE.fullmatch(given):
        return None
    try:
        return datetime.fromisoformat(given) if "T" in given else date.fromisoformat(given)
    except ValueError:
        return None


def _read_number(given: object) -> int | float | None:
    if isinstance(given, str) and _NUMBER.fullmatch(given):
        # int() is slow on a long string, and its first 21 characters are out of range already.
        given = int(given[:21]) if given.removeprefix("-").isdigit() else float(given)
    if isinstance(given, float):
        return given if math.isfinite(given) else None
    if isinstance(given, int) and not isinstance(given, bool):
        return given if int(given) in _INTEGERS else None
    return None


def _read_boolean(given: object) -> bool | None:
    if isinstance(given, str):
        return {"true": True, "false": False}.get(given)
    return given if isinstance(given, bool) else None


VALUE_TYPES = {
    "text": ValueType(_read_text, "a string with no control characters but tabs and line ends", {}),
    "date": ValueType(_read_date, "YYYY-MM-DD or YYYY-MM-DDTHH:MM:SSZ", {"pattern": f"^{_DATE.pattern}$"}),
    "number": ValueType(
        _read_number,
        "a finite decimal such as 12 or -0.5, within 64 bits if whole",
        {"pattern": f"^{_NUMBER.pattern}$"},
        "number",
    ),
    "boolean": ValueType(_read_boolean, "true or false", {"pattern": "^(true|false)$"}, "boolean"),
}


def to_json(value: Value) -> str | bool | int | float:
    """The plain JSON that reads back as `value`."""
    return value.isoformat().replace("+00:00", "Z") if isinstance(value, date) else value
