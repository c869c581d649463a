"""What a sender is told about a payload that does not fit its annotation."""

import dataclasses
import enum
import re
from collections import deque
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Annotated, Literal, NamedTuple, NotRequired
from uuid import UUID

import orjson
import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    RootModel,
    Tag,
    field_validator,
    model_validator,
    with_config,
)
from typing_extensions import TypedDict

from onceward.api.payloads import Shape
from onceward.api.payloads.slips import is_slip
from onceward_contracts.answers import bounded
from onceward_contracts.errors import InvalidPayloadError

SECRET = "4242-hunter2"


class Speed(enum.Enum):
    STANDARD = "standard"
    EXPRESS = "express"


class Card(BaseModel):
    method: Literal["card"]
    number: str
    remember: bool = False


class Bank(BaseModel):
    method: Literal["bank"]
    iban: str
    scheme: Literal["sepa", "swift"] = "sepa"


@dataclasses.dataclass
class Line:
    sku: str
    quantity: int = 1


class Address(TypedDict):
    street: str
    postcode: NotRequired[str]


class Order(BaseModel):
    cents: int
    speed: Speed = Speed.STANDARD
    priority: Literal[1, 2] = 1
    lines: list[Line] = []
    address: Address | None = None
    tagged: Annotated[Card | Bank, Field(discriminator="method")] | None = None
    untagged: Card | Bank | None = None
    limit: int | Literal["unlimited"] = 0
    by_speed: dict[Speed, Line] = {}
    gift_wrap: bool = Field(False, alias="giftWrap")
    parts: list["Order"] = []
    note: str = ""


def rejection(annotation, payload):
    with pytest.raises(InvalidPayloadError) as caught:
        Shape(annotation, "order").check(payload)
    return caught.value.to_wire()


def problems(annotation, payload):
    found = rejection(annotation, payload)["details"]["problems"]
    return [(each["path"], each["type"], each["suggestion"]) for each in found]


def repair(payload, problem):
    """What a program can do with the details alone: rename the key, or replace the value."""
    steps = re.findall(r"\.(\w+)|\[(\d+)\]", problem["path"])
    *parents, last = (name or int(index) for name, index in steps)
    for step in parents:
        payload = payload[step]
    if problem["type"] in ("unknown_field", "invalid_key"):
        payload[problem["suggestion"]] = payload.pop(last)
    else:
        payload[last] = problem["suggestion"] or problem["allowed"][0]


@pytest.mark.parametrize(
    ("members", "path", "kind", "suggestion"),
    [
        ({"speed": "expres"}, "speed", "enum", "express"),
        ({"priority": 3}, "priority", "enum", None),
        ({"sped": "express"}, "sped", "unknown_field", "speed"),
        ({"gift_wrap": True}, "gift_wrap", "unknown_field", "giftWrap"),
        ({"lines": [{"sku": SECRET}, {"skus": SECRET}]}, "lines[1].skus", "unknown_field", "sku"),
        ({"lines": [{"sku": SECRET, "quantiy": 9}]}, "lines[0].quantiy", "unknown_field", "quantity"),
        ({"address": {"stret": SECRET}}, "address.stret", "unknown_field", "street"),
        ({"address": {"street": "", "postCode": SECRET}}, "address.postCode", "unknown_field", "postcode"),
        ({"tagged": {"method": "crad", "number": SECRET}}, "tagged.method", "enum", "card"),
        ({"tagged": {"number": SECRET}}, "tagged.method", "missing", None),
        ({"tagged": {"method": "bank", "iban": SECRET, "scheme": "SWIFT"}}, "tagged.scheme", "enum", "swift"),
        ({"tagged": {"method": "card", "number": "", "remeber": 1}}, "tagged.remeber", "unknown_field", "remember"),
        ({"untagged": {"method": "bank", "ibann": SECRET}}, "untagged.ibann", "unknown_field", "iban"),
        ({"untagged": {"method": "bnak", "iban": SECRET}}, "untagged.method", "enum", "bank"),
        (
            {"untagged": {"method": "bank", "iban": "", "schemes": "sepa"}},
            "untagged.schemes",
            "unknown_field",
            "scheme",
        ),
        ({"limit": "unlimted"}, "limit", "union", "unlimited"),
        ({"by_speed": {"Express": {"sku": SECRET}}}, "by_speed.Express", "invalid_key", "express"),
        ({"parts": [{"cents": 1, "parts": [{"cent": 1}]}]}, "parts[0].parts[0].cent", "unknown_field", "cents"),
    ],
)
def test_the_details_are_enough_to_repair_a_payload(members, path, kind, suggestion):
    payload = {"cents": 5, "note": SECRET} | members
    error = rejection(Order, payload)
    [problem] = error["details"]["problems"]
    assert (problem["path"], problem["type"], problem["suggestion"]) == (f"payload.{path}", kind, suggestion)
    assert all(repr(fact) in error["message"] for fact in (problem["path"], *problem["allowed"]))
    assert SECRET not in str(error)
    repair(payload, problem)
    assert isinstance(Shape(Order, "order").check(payload), Order)


def test_all_problems_come_in_one_answer():
    assert rejection(Order, {"cents": [], "priority": "1", "limit": [], "lines": [{"sku": "a", "Quantity": 2}]})[
        "message"
    ].startswith(
        "The data does not fit 'order'. At 'payload.cents': Input should be a valid integer. "
        "At 'payload.priority': Input should be one of the allowed values. Allowed: 1, 2. "
        "At 'payload.limit': Input should be a valid integer, or one of the allowed values. Allowed: 'unlimited'. "
        "At 'payload.lines[0].Quantity': There is no such field. Did you mean 'quantity'?"
    )


def test_a_wrong_value_is_not_repeated():
    class Typed(BaseModel):
        count: int
        day: date
        id: UUID
        code: Annotated[str, Field(pattern="^[A-Z]+$", max_length=40)]
        speed: Speed
        card: Card
        tagged: Annotated[Card | Bank, Field(discriminator="method")]
        sorted_by_hand: Annotated[Annotated[int, Tag("a")] | Annotated[bool, Tag("b")], Discriminator(str)]

    error = rejection(Typed, dict.fromkeys(Typed.model_fields, SECRET) | {"tagged": {"method": SECRET}})
    assert [each["path"].split(".")[1] for each in error["details"]["problems"]] == list(Typed.model_fields)
    assert "hunter" not in str(error)


def test_a_forbidden_misspelling_is_one_problem():
    class Closed(BaseModel, extra="forbid"):
        cents: int
        currency: str = "EUR"

    assert problems(Closed, {"cent": 1, "curency": "", "a.b": 0}) == [
        ("payload.cent", "unknown_field", "cents"),
        ("payload.curency", "unknown_field", "currency"),
        ('payload["a.b"]', "unknown_field", None),
    ]


def test_aliases_are_what_the_sender_sees():
    class Aliased(BaseModel):
        amount: int = Field(alias="total")
        speed: Speed = Field(Speed.STANDARD, validation_alias=AliasChoices("shipping", "shippings"))
        city: str = Field("", validation_alias=AliasPath("address", "city"))

    assert problems(Aliased, {"amount": 1, "shippings": "expres", "address": {"city": 5}}) == [
        ("payload.amount", "unknown_field", "total"),
        ("payload.shippings", "enum", "express"),
        ("payload.address.city", "string_type", None),
    ]

    class EitherName(BaseModel, populate_by_name=True):
        gift_wrap: bool = Field(False, alias="giftWrap")

    assert Shape(EitherName, "order").check({"gift_wrap": True}).gift_wrap


class Pair(NamedTuple):
    label: str
    line: Line


@pytest.mark.parametrize(
    ("annotation", "wrap", "path"),
    [
        (Sequence[Line], lambda line: [line], "[0]"),
        (deque[Line], lambda line: [line], "[0]"),
        (tuple[int, Line], lambda line: [1, line], "[1]"),
        (tuple[Line, ...], lambda line: [{"sku": ""}, line], "[1]"),
        (Mapping[str, Line], lambda line: {"a b": line}, '["a b"]'),
        (RootModel[list[Line]], lambda line: [line], "[0]"),
        (list[Line] | str, lambda line: [line], "[0]"),
        (Pair, lambda line: ["", line], "[1]"),
    ],
)
def test_a_path_leads_through_any_container(annotation, wrap, path):
    assert problems(annotation, wrap({"sku": 5})) == [(f"payload{path}.sku", "string_type", None)]


def test_a_validator_speaks_to_the_sender():
    class Even(BaseModel):
        cents: int

        @field_validator("cents")
        @classmethod
        def _even(cls, cents):
            raise ValueError("Send an even amount.")

    assert rejection(Even, {"cents": 1})["message"].endswith("At 'payload.cents': Send an even amount.")


def test_other_unknown_keys_pass():
    assert Shape(Order, "order").check({"cents": 1, "coupon": "new", "note": "a", "notes": "b"}).note == "a"


def test_an_app_that_handles_unknown_keys_is_left_to_it():
    class Ignoring(BaseModel, extra="ignore"):
        country: str = ""

    class Keeping(BaseModel, extra="allow"):
        country: str = ""

    @with_config(ConfigDict(extra="ignore"))
    class IgnoringDict(TypedDict, total=False):
        country: str

    class Renaming(BaseModel):
        country: str = ""

        @model_validator(mode="before")
        @classmethod
        def _old_name(cls, members):
            return {"country": members["county"]}

    class Plain(BaseModel):
        country: str = ""

    class Other(BaseModel):
        county: str = ""

    for annotation in (Ignoring, Keeping, IgnoringDict, Renaming, Plain | Other, Plain | dict[str, str]):
        Shape(annotation, "order").check({"county": "Kent"})
    assert problems(Plain, {"county": "Kent"}) == [("payload.county", "unknown_field", "country")]


@pytest.mark.parametrize("pair", ["dryRun dry_run", "emial email", "notes note", "cupon coupon", "currancy currency"])
def test_slips(pair):
    assert is_slip(*pair.split())


@pytest.mark.parametrize(
    "pair",
    ["created_at updated_at", "line2 line1", "line2 line", "offset_y offset_x", "data date", "start state", "id uid"],
)
def test_names_that_are_merely_alike(pair):
    assert not is_slip(*pair.split())


def test_an_error_about_a_huge_payload_keeps_its_details():
    Zone = Literal[tuple(f"Continent/Some_City_{number}" for number in range(600))]
    error = rejection(list[Zone], ["Continent/Some_Cty_599"] * 6000)
    assert bounded(error) == orjson.loads(orjson.dumps(error))
    details = error["details"]
    assert len(details["problems"]) + details["omitted"] == 6000
    assert details["problems"][0]["suggestion"] == "Continent/Some_City_599"
    assert "first 300 of 600" in error["message"]
