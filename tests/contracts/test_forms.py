"""The JSON form of each sort of value, and the field that a refusal names."""

import dataclasses
import os
import subprocess
import sys
import threading
from collections import OrderedDict
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from typing import Annotated, Any, Generic, Literal, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import orjson
import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, SecretStr

from onceward_contracts import Kind, UnencodableError, jsontext
from onceward_contracts.wire import command_record, encode_command

Item = TypeVar("Item")


def as_payload(value):
    return encode_command(command_record("s", "c", "k", value, {}))[1].payload


def as_result(value):
    return orjson.loads(jsontext.dump(value, "result", 10**6))


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None
    tax: float = 10.5
    tags: list[str] = Field(default_factory=list)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    reference: UUID = Field(default_factory=lambda: UUID(int=7))


class Aliased(BaseModel):
    user_id: int = Field(0, serialization_alias="userId")
    full_name: str = Field("", alias="fullName")


class Priced(BaseModel):
    cents: int
    at: Annotated[datetime, pydantic.PlainSerializer(lambda at: int(at.timestamp()))] | None = None

    @pydantic.computed_field
    def euros(self) -> float:
        return self.cents / 100


class Closed(Priced):
    model_config = ConfigDict(extra="forbid")


class Revealed(BaseModel):
    password: SecretStr

    @pydantic.field_serializer("password", when_used="json")
    def reveal(self, password):
        return password.get_secret_value()


class Loose(BaseModel):
    anything: Any = None
    lines: Sequence[str] = ()
    document: pydantic.Json[dict] | None = None
    hidden: str = Field("", exclude=True)
    password: SecretStr | None = None
    doubled: Annotated[int, pydantic.AfterValidator(lambda number: 2 * number)] = 0
    parent: Priced | None = None
    _note: str = PrivateAttr("")


@dataclasses.dataclass
class Parcel:
    due: datetime | None = None
    _attempts: int = 0


@dataclasses.dataclass
class Page(Generic[Item]):
    items: list[Item]


@dataclasses.dataclass
class Unreadable:
    item: object
    lock: "threading.Thread | None" = None


def noted():
    loose = Loose()
    loose._note = "kept"
    return loose


def tagged():
    patch = Patch()
    patch.tags.append("new")
    return patch


def rotated():
    mapping = OrderedDict(a=1, b=2)
    mapping.move_to_end("a")
    return mapping


class Euros(BaseModel):
    currency: str = "EUR"
    roles: list[str] = Field(default_factory=lambda: ["viewer"])
    patch: Patch = Field(default_factory=Patch)
    by_kind: dict[Kind, int] = {}


class Dollars(Euros):
    currency: str = "USD"


NOON = datetime(2031, 3, 9, 12, tzinfo=UTC)
FORMS = {
    "a patch": (Patch(name="Ada", email=None), {"name": "Ada", "email": None}),
    "a default changed in place": (tagged(), {"tags": ["new"]}),
    "a tag and a drawn default": (Cat(), {"kind": "cat", "reference": str(UUID(int=7))}),
    "factories that draw nothing": (Euros(), {}),
    "a default that differs from its base's": (Dollars(), {"currency": "USD"}),
    "an enum as a key": (Euros(by_kind={Kind.INPUT: 1}), {"by_kind": {"input": 1}}),
    "aliases": (Aliased(user_id=7, fullName="Ada"), {"user_id": 7, "fullName": "Ada"}),
    "a serializer and a computed field": (Priced(cents=50, at=NOON), {"cents": 50, "at": 1930824000, "euros": 0.5}),
    "a computed field that its class forbids": (Closed(cents=50), {"cents": 50}),
    "a secret, on purpose": (Revealed(password="hunter2"), {"password": "hunter2"}),
    "a Json field": (Loose(document='{"a": 1}'), {"document": '{"a":1}'}),
    "a dataclass": (Parcel(NOON), {"due": "2031-03-09T12:00:00+00:00"}),
    "a generic dataclass": (Page[date]([NOON.date()]), {"items": ["2031-03-09"]}),
    "the hour that comes twice": (
        Parcel(datetime(2031, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))),
        {"due": "2031-10-26T02:30:00+01:00"},
    ),
    "a set": ({10, 2, "b", "a"}, [2, 10, "a", "b"]),
}


@pytest.mark.parametrize(("value", "form"), FORMS.values(), ids=FORMS)
def test_a_payloads_form(value, form):
    assert as_payload(value) == form


def test_a_reader_with_no_class_is_given_the_defaults_but_no_invented_null():
    assert as_result(Patch(name="Ada")) == {"name": "Ada", "tax": 10.5, "tags": []}
    assert as_result(Loose()) == {"doubled": 0}


def test_a_block_keeps_a_type_that_is_a_default():
    block = pydantic.create_model("Text", type=(str, "text"), text=(str, ...))(text="Hi")
    _, command = encode_command(command_record("s", "c", "input", None, {"blocks": [block]}))
    assert command.blocks == [{"type": "text", "text": "Hi"}]


def test_an_ordered_mapping_keeps_its_order():
    in_model = Loose.model_construct({"anything"}, anything=rotated())
    assert list(as_payload(rotated())) == list(as_payload(in_model)["anything"]) == ["b", "a"]


def in_itself():
    loop = []
    loop.append(loop)
    return loop


REFUSED = {
    "a secret": ({"login": [SecretStr("hunter2")]}, "payload.login[0]", "get_secret_value"),
    "a secret field": (Loose(password="hunter2"), "payload.password", "get_secret_value"),
    "a secret number": (pydantic.Secret[int](5), "payload", "get_secret_value"),
    "a secret in a class that pydantic cannot read": (
        Unreadable(Loose(password="hunter2")),
        "payload.item.password",
        "get_secret_value",
    ),
    "an excluded field": (Loose(hidden="hunter2"), "payload.hidden", "excluded"),
    "a private attribute": (noted(), "payload._note", "private"),
    "a private field": (Parcel(_attempts=2), "payload._attempts", "private"),
    "a date where anything may stand": (Loose(anything={"at": NOON}), "payload.anything.at", "datetime to str"),
    "a validator that changes it again": (Loose(doubled=2), "payload.doubled", "another value"),
    "a subclass": (Loose(parent=Closed(cents=1)), "payload.parent", "Closed to Priced"),
    "an unknown type": (Loose(anything=[threading.Lock()]), "payload.anything[0]", "no JSON form"),
    "NaN": (Patch(tax=float("nan")), "payload.tax", "NaN"),
    "an iterator": ({"rows": iter([1])}, "payload.rows", "no JSON form"),
    "a number as a key": ({"by id": {1: 2}}, 'payload["by id"]', "key"),
    "a large integer": (Loose(anything=2**64), "payload.anything", "64 bits"),
    "a lone surrogate": ({"a": "\ud800"}, "payload.a", "surrogate"),
    "a lone surrogate in a key": ({"a": {"\ud800": 1}}, "payload.a", "surrogate"),
    "bytes": ([b"\xff"], "payload[0]", "base64"),
    "a zone in seconds": (NOON.astimezone(timezone(timedelta(seconds=1172))), "payload", "its class"),
    "a time in a named zone": (Loose(anything=time(9, tzinfo=ZoneInfo("Europe/Berlin"))), "payload.anything", "zone"),
    "a computed field that fails": (Priced.model_construct(cents="many"), "payload.euros", "TypeError"),
    "a list in itself": (in_itself(), "payload[0][0]", "holds itself"),
}


@pytest.mark.parametrize(("value", "path", "words"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_names_the_field_and_never_quotes_it(value, path, words):
    with pytest.raises(UnencodableError, match=words) as refusal:
        as_payload(value)
    named = refusal.value.path
    assert named == path or (named.startswith(path) and named.endswith("..."))
    assert b"hunter2" not in orjson.dumps(refusal.value.to_wire())


SETS = """
import pydantic, dataclasses
from onceward_contracts.wire import command_record, encode_command
@dataclasses.dataclass(frozen=True)
class Tag:
    names: frozenset[str]
class Post(pydantic.BaseModel):
    tags: dict[str, set[Tag]]
words = "alpha beta gamma delta epsilon".split()
post = Post(tags={"all": {Tag(frozenset(words[start:])) for start in range(4)}})
print(encode_command(command_record("s", "c", "k", [set(words), post], {}))[0])
"""


def test_equal_sets_are_the_same_bytes_in_any_process():
    def written(seed):
        return subprocess.check_output([sys.executable, "-c", SETS], env=os.environ | {"PYTHONHASHSEED": seed})

    assert len(set(map(written, "123"))) == 1
