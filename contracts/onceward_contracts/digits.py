"""Numbers as their producer wrote them."""

import json
import re
from decimal import Decimal
from typing import Any, Self

import orjson

from .errors import InexactNumberError
from .problem import clip

_OUTLINE = bytes.maketrans(b"123456789.E", b"0000000000e")
# A double keeps any 15 digits, and only a three-digit exponent can underflow it.
_LONG_NUMBER = b"0" * 16
_TINY_NUMBER = b"0e-000"
_FRACTION = re.compile(rb"[:,\[\s]-?\d+[.eE]")


class Digits(float):
    """A number that a plain float would spell differently, such as 25.50. It is written on as it came."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number

    def __repr__(self) -> str:
        return self.text


def refuse_inexact(raw: bytes) -> None:
    """Raises if this JSON has a number that neither a 64-bit integer nor a double holds."""
    if may_pass_a_double(raw):
        _CHECKER.decode(raw.decode())


def may_pass_a_double(raw: bytes) -> bool:
    """False if a double is sure to keep the value of each number in this JSON."""
    outline = raw.translate(_OUTLINE)
    return outline.find(_LONG_NUMBER) >= 0 or outline.find(_TINY_NUMBER) >= 0


def may_have_fractions(raw: bytes) -> bool:
    return _FRACTION.search(b" " + raw) is not None


def load_digits(raw: bytes) -> Any:
    """Read valid JSON, with `Digits` wherever a float would lose the spelling."""
    return _KEEPER.decode(raw.decode())


def text_of(plain: object, option: int = 0) -> bytes:
    """Write plain JSON that may hold `Digits`."""
    return orjson.dumps(plain, as_written, option)


def as_written(number: Digits) -> orjson.Fragment:
    return orjson.Fragment(number.text)


def _keep_fraction(text: str) -> float:
    number = float(text)
    return number if repr(number) == text else Digits(text)


def _check_integer(text: str) -> None:
    if len(text) > 20 or not -(2**63) <= int(text) < 2**64:
        raise InexactNumberError(clip(text))


def exact_float(text: str) -> float:
    number = float(text)
    if text == repr(number):
        return number
    try:
        # Seventeen digits is how C, among others, spells a double.
        exact = Decimal(text) in (Decimal(repr(number)), Decimal(f"{number:.17g}"), Decimal(number))
    except ArithmeticError:
        exact = False
    if not exact:
        raise InexactNumberError(clip(text))
    return number


_KEEPER = json.JSONDecoder(parse_float=_keep_fraction)
_CHECKER = json.JSONDecoder(parse_int=_check_integer, parse_float=exact_float)
