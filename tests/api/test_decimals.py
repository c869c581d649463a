"""A `Decimal` gets the digits and the scale that its producer wrote, by whatever way they come."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, NamedTuple

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_core import core_schema
from typer.testing import CliRunner

from onceward import App, SourceRecord
from onceward.api.payloads import Shape
from onceward.cli import cli
from onceward.inspect.dead_letters import DeadLetter, redriven
from onceward.testing import Harness
from onceward_contracts import InexactNumberError, InvalidPayloadError, jsontext
from onceward_contracts.wire import encode_command


def read(annotation, text):
    return Shape(annotation, "pay").check(jsontext.parse_digits(text.encode()))


def number(text):
    """What a producer in another language would write."""
    return jsontext.parse_digits(text.encode())


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.from_regex(r"-?[1-9][0-9]{0,11}(\.[0-9]{1,9})?([eE][-+]?[0-9])?", fullmatch=True))
def test_any_number_is_kept_or_rejected(text):
    try:
        assert read(Decimal, text).as_tuple() == Decimal(text).as_tuple()
    except InexactNumberError:
        assert len(Decimal(text).normalize().as_tuple().digits) > 15


class Line(NamedTuple):
    price: Decimal


@dataclass(frozen=True)
class Fee:
    amount: Decimal


class Invoice(pydantic.BaseModel, strict=True, frozen=True):
    lines: tuple[Line, ...]
    fees: frozenset[Fee]
    rates: set[Decimal]
    either: str | Decimal
    deep: Annotated[Decimal, pydantic.Field(validation_alias=pydantic.AliasPath("totals", "net"))]
    day: date | str
    ratio: float
    other: Any

    @pydantic.field_validator("either", mode="before")
    @classmethod
    def sees_a_number(cls, value):
        assert isinstance(value, float)
        return Decimal(str(value))


def test_every_decimal_in_a_model_and_nothing_else():
    invoice = read(
        Invoice,
        """{"lines": [[25.50], [100.0]], "fees": [{"amount": 1.10}], "rates": [642475440.02024972], "either": 3.30,
            "totals": {"net": 7.7370235977691983}, "day": "2031-03-09", "ratio": 0.50, "other": [1.10]}""",
    )
    decimals = [line.price for line in invoice.lines] + [fee.amount for fee in invoice.fees]
    decimals += [*invoice.rates, invoice.either, invoice.deep]
    assert list(map(str, decimals)) == ["25.50", "100.0", "1.10", "642475440.02024972", "3.30", "7.7370235977691983"]
    assert (invoice.day, type(invoice.ratio), type(invoice.other[0])) == (date(2031, 3, 9), float, float)


class OnlyFromJson:
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return core_schema.json_or_python_schema(core_schema.str_schema(), core_schema.is_instance_schema(cls))


def test_a_number_whose_digits_cannot_be_kept_is_rejected_by_name():
    with pytest.raises(InvalidPayloadError) as rejection:
        read(tuple[OnlyFromJson, Decimal], '["id", 642475440.02024972]')
    assert [(each["path"], each["type"]) for each in rejection.value.problems] == [("payload[1]", "decimal_rounded")]


class Block(pydantic.BaseModel):
    amount: Decimal


async def test_payloads_blocks_gate_values_and_decoded_records():
    app, seen = App("bank", source="theirs"), []
    app.decode(lambda record: record.command("s", "pay", record.json()["amount"]))

    @app.command("pay")
    async def pay(ctx, amount: Decimal):
        seen.append(amount)

    @app.turn
    async def reply(turn, blocks: list[Block]):
        seen.append(blocks[0].amount)
        return ask.open("How much?")

    @app.gate("ask", actions=["pay"], values=Decimal)
    async def ask(turn, response):
        seen.append(response.values)

    async with Harness(app) as worker:
        await worker.call("s", "pay", number("1.10"))
        await worker.feed(SourceRecord(b'{"amount": 2.20}'))
        await worker.input("s", [{"type": "sum", "amount": number("3.30")}])
        await worker.respond("s", (await worker.gates())[0].gate_id, "pay", number("4.40"))
    assert list(map(str, seen)) == ["1.10", "2.20", "3.30", "4.40"]


async def test_two_decimals_that_share_a_double_are_two_commands():
    app = App("bank")
    app.command("pay")(lambda ctx, amount: type(amount).__name__)
    async with Harness(app) as worker:
        first, same, other = [
            await worker.call("s", "pay", number(text), command_id="c")
            for text in ("642475440.02024972", "642475440.020249720", "642475440.0202497")
        ]
    assert (first.result, same.duplicate, other.error["code"]) == ("float", True, "MAPPING_CONFLICT")


RECORD = '{"session_id":"é","command_id":"c","command_kind":"pay","payload":25.50}'


@pytest.mark.parametrize("arguments", [["é", "pay", "25.50", "--id", "c"], ["--file", "-"]], ids=["one", "file"])
def test_the_command_line_keeps_them(arguments):
    sent = CliRunner().invoke(cli, ["send", "bank", *arguments, "--dry-run"], input=RECORD)
    assert sent.stdout.strip() == RECORD.replace("é", "\\u00e9")


def test_a_redrive_keeps_them():
    letter = DeadLetter(0, 0, 0, "rejected", "UNKNOWN_KIND", None, "é", "c", None, None, None, RECORD.encode())
    assert encode_command(redriven(letter, 0, None, False))[0] == RECORD.encode()
