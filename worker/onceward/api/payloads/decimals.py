"""Gives each `Decimal` the digits that its producer wrote.

pydantic reads a JSON number through a float, which turns 25.50 into 25.5. From Python objects it reads a float's
text, but there its rules for unions and strict types differ. So the value is read both ways, and only the decimals
are taken from the second.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from onceward_contracts.digits import Digits
from onceward_contracts.roundtrip import parts_of

from .faults import Fault, Place
from .objects import SCALARS, with_parts

_WOULD_BE_ROUNDED = "The number would lose digits here. Send it as a string"


def with_digits(value: Any, exact: Any) -> Any:
    """`value`, with the decimals that `exact` has in the same places."""
    kind = type(value)
    if kind is not type(exact):
        return value
    if kind is Decimal:
        is_same = value.is_finite() and exact.is_finite() and (value == exact or float(value) == float(exact))
        return exact if is_same else value
    if kind is set or kind is frozenset:
        # Its members have no places to pair them by, so it is taken whole if nothing else can differ.
        is_alike = exact == value or set(map(type, value)) == set(map(type, exact)) == {Decimal}
        return exact if is_alike and list(_decimals(exact)) else value
    parts, exact_parts, changed = parts_of(value) or {}, parts_of(exact) or {}, {}
    for step, part in parts.items():
        if type(part) not in SCALARS and (mended := with_digits(part, exact_parts.get(step))) is not part:
            changed[step] = mended
    return with_parts(value, changed)


def find_rounded(value: Any, sent: Any) -> list[Fault]:
    """The numbers in `sent` that still stand in `value` as another decimal."""
    altered = {
        rounded: place
        for place, number in _spelt_otherwise(sent, ())
        if (rounded := Decimal(repr(float(number)))) != Decimal(number.text)
    }
    found = {number for number in _decimals(value) if number.is_finite()} if altered else ()
    return [Fault(place, "decimal_rounded", _WOULD_BE_ROUNDED) for number, place in altered.items() if number in found]


def _spelt_otherwise(sent: Any, place: Place) -> Iterator[tuple[Place, Digits]]:
    if type(sent) is Digits:
        yield place, sent
    elif isinstance(sent, dict | list):
        for step, part in sent.items() if isinstance(sent, dict) else enumerate(sent):
            yield from _spelt_otherwise(part, (*place, step))


def _decimals(value: Any) -> Iterator[Decimal]:
    if isinstance(value, Decimal):
        yield value
    else:
        for part in value if isinstance(value, set | frozenset) else (parts_of(value) or {}).values():
            yield from _decimals(part)
