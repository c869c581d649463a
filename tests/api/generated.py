"""Generated types, each with a strategy for its values. `may_refuse` marks those that need not have a JSON form."""

import dataclasses
import enum
from collections import OrderedDict, deque
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID, uuid4

import pydantic
from hypothesis import strategies as st
from pydantic.alias_generators import to_camel


class Typed(NamedTuple):
    annotation: Any
    values: st.SearchStrategy
    may_refuse: bool = False
    is_hashable: bool = True


class Colour(enum.Enum):
    RED = "red"
    BLUE = 2


TEXT = st.text(max_size=5)
ZONES = st.sampled_from([UTC, timezone(timedelta(hours=5, minutes=45))])
SINGLES = [
    Typed(bool, st.booleans()),
    Typed(int, st.integers(-(2**63), 2**64 - 1)),
    Typed(float, st.floats(allow_nan=False, allow_infinity=False)),
    Typed(str, TEXT),
    Typed(bytes, TEXT.map(str.encode)),
    Typed(Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
    Typed(UUID, st.uuids()),
    Typed(Colour, st.sampled_from(Colour)),
    Typed(date, st.dates()),
    Typed(time, st.times()),
    Typed(datetime, st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1), timezones=st.none() | ZONES)),
    Typed(timedelta, st.timedeltas(timedelta(-9999), timedelta(9999))),
    Typed(int, st.integers(2**63, 2**65), True),
    Typed(float, st.sampled_from([1.5, float("nan"), float("inf")]), True),
    Typed(bytes, st.binary(max_size=3), True),
    Typed(pydantic.SecretStr, st.text(min_size=1, max_size=3).map(pydantic.SecretStr), True),
]
# Only a class can say that these are ambiguous, so they stand only as fields.
AMBIGUOUS = [
    Typed(Any, st.integers(0, 9) | st.dates() | st.tuples(TEXT), True, False),
    Typed(str | UUID, TEXT | st.uuids(), True),
    Typed(dict[int, str], st.dictionaries(st.integers(0, 9), TEXT, max_size=2), True, False),
]


def rotated(pairs):
    mapping = OrderedDict(pairs)
    for first in list(mapping)[:1]:
        mapping.move_to_end(first)
    return mapping


@st.composite
def containers(draw, inner):
    item = draw(inner)
    of, items = item.annotation, st.lists(item.values, max_size=3)
    pairs = st.dictionaries(TEXT, item.values, max_size=3)
    options = [
        (list[of], items, False),
        (deque[of], items.map(deque), False),
        (tuple[of, ...], items.map(tuple), item.is_hashable),
        (dict[str, of], pairs, False),
        (OrderedDict[str, of], pairs.map(rotated), False),
        (of | None if of is not Any else of, st.none() | item.values, item.is_hashable),
    ]
    if item.is_hashable:
        options += [(set[of], items.map(set), False), (frozenset[of], items.map(frozenset), True)]
    annotation, values, is_hashable = draw(st.sampled_from(options))
    return Typed(annotation, values, item.may_refuse, is_hashable)


def field_types(inner):
    return st.lists(inner | inner | inner | st.sampled_from(AMBIGUOUS), min_size=1, max_size=3)


@st.composite
def models(draw, inner):
    fields, required, optional, may_refuse = {}, {}, {}, False
    for number, typed in enumerate(draw(field_types(inner))):
        name, options = f"field_{number}", {}
        flavour = draw(
            st.sampled_from(["plain", "plain", "alias", "serialization_alias", "validation_alias", "exclude"])
        )
        if flavour != "plain":
            options[flavour] = True if flavour == "exclude" else f"Other{number}"
        annotation = typed.annotation
        match draw(st.sampled_from(["required", "none", "value"])):
            case "none":
                annotation, options["default"] = annotation if annotation is Any else annotation | None, None
            case "value":
                options["default"] = draw(typed.values)
        fields[name] = (annotation, pydantic.Field(**options))
        (optional if "default" in options else required)[name] = typed.values
        may_refuse |= typed.may_refuse or flavour == "exclude"
    if draw(st.booleans()):
        fields["reference"] = (UUID, pydantic.Field(default_factory=uuid4))
    config = draw(st.sampled_from([{}, {"extra": "forbid"}, {"frozen": True}, {"alias_generator": to_camel}]))
    model = pydantic.create_model("Model", __config__=config, **fields)
    values = st.fixed_dictionaries(required, optional=optional).map(lambda given: constructed(model, given))
    return Typed(model, values, may_refuse, False)


def constructed(model, given):
    return model.model_construct(set(given), **given)


@st.composite
def data_classes(draw, inner):
    types = draw(field_types(inner))
    names = [draw(st.sampled_from(["", "", "", "", "_"])) + f"part_{number}" for number in range(len(types))]
    is_frozen = draw(st.booleans())
    fields = [(name, typed.annotation) for name, typed in zip(names, types, strict=True)]
    cls = dataclasses.make_dataclass("Data", fields, frozen=is_frozen)
    may_refuse = any(typed.may_refuse for typed in types) or any(name[0] == "_" for name in names)
    is_hashable = is_frozen and all(typed.is_hashable for typed in types)
    return Typed(cls, st.builds(cls, *(typed.values for typed in types)), may_refuse, is_hashable)


def holding(inner):
    return containers(inner) | models(inner) | data_classes(inner)


_singles = st.sampled_from(SINGLES)
TYPES = _singles | holding(_singles | holding(_singles | holding(_singles)))
