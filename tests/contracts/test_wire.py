"""The decoder gives a command or a typed rejection, for any bytes, and changes no value on the way."""

import dataclasses
import json
from decimal import Decimal
from uuid import UUID

import orjson
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onceward_contracts import OncewardError, UnencodableError, answers, jsontext, limits
from onceward_contracts.records import Envelope, Origin
from onceward_contracts.wire import COMMAND_MEMBERS, CommandKeys, decode_command

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=8), inner, max_size=3),
    max_leaves=8,
)
inner_members = st.sampled_from(["gate_id", "action", "source", "kind", "tenant", "subject", "type", "turn_id"])
member_values = values | st.dictionaries(inner_members, values) | st.lists(st.dictionaries(inner_members, values))


def with_payload(text):
    return b'{"session_id":"s","command_id":"c","command_kind":"k","payload":%b}' % text.encode()


def code_of(raw):
    """The rejection's code, having checked that it can be published; `None` for a valid command."""
    try:
        decode_command(raw)
    except OncewardError as error:
        answer, letter = answers.rejected(Envelope(raw, b"key", Origin(0, 1)), error.to_wire())
        assert orjson.loads(answer.value)["error"]["code"] == error.code
        assert len(answer.value) < 2 * limits.ERROR_BYTES_MAX
        assert letter.value == raw
        return error.code
    return None


@seeded
@given(st.binary())
def test_any_bytes(raw):
    assert code_of(raw) is not None


@seeded
@given(st.integers(0, 69), st.integers(0, 4), st.binary(max_size=4))
def test_a_command_with_damaged_bytes(at, cut, inserted):
    whole = with_payload('{"n":[1.5,"é"]}')
    raw = whole[:at] + inserted + whole[at + cut :]
    if code_of(raw) is None:
        assert decode_command(raw).payload == json.loads(raw).get("payload")


@seeded
@given(
    st.sampled_from(["k", "input", "create", "interrupt", "gate_response"]),
    st.dictionaries(st.sampled_from(COMMAND_MEMBERS) | st.text(), member_values, max_size=3),
)
def test_any_value_in_any_member(kind, members):
    record = {"session_id": "s", "command_id": "c", "command_kind": kind} | members
    raw = json.dumps(record).encode()
    if code_of(raw) is None:
        command = decode_command(raw)
        assert (command.command_id, command.payload) == (record["command_id"], record.get("payload"))


@seeded
@given(st.from_regex(r"-?(0|[1-9][0-9]{0,25})(\.[0-9]{1,25})?([eE][-+]?[0-9]{1,3})?", fullmatch=True))
def test_no_number_is_rounded(text):
    if code_of(with_payload(text)) is None:
        number = decode_command(with_payload(text)).payload
        assert Decimal(text) in (Decimal(repr(number)), Decimal(number), Decimal(f"{number:.17g}"))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("18446744073709551615", 2**64 - 1),
        ("-9223372036854775808", -(2**63)),
        ("0.30000000000000004", 0.1 + 0.2),
        ("0.10000000000000001", 0.1),
        ("12.500000000000000000", 12.5),
        ('"123456789012345678901234567890"', "123456789012345678901234567890"),
    ],
)
def test_exact_numbers_pass(text, value):
    assert decode_command(with_payload(text)).payload == value


def nested(levels):
    return with_payload("[" * (levels - 1) + "]" * (levels - 1))


REJECTED = {
    "no value": (None, "MALFORMED_RECORD"),
    "empty": (b"", "MALFORMED_RECORD"),
    "null": (b"null", "MALFORMED_RECORD"),
    "a list": (b"[]", "MALFORMED_RECORD"),
    "not UTF-8": (with_payload('"x"').replace(b"x", b"\xff"), "MALFORMED_RECORD"),
    "NaN": (with_payload("NaN"), "MALFORMED_RECORD"),
    "past 64 bits": (with_payload("18446744073709551616"), "INEXACT_NUMBER"),
    "below 64 bits": (with_payload("-9223372036854775809"), "INEXACT_NUMBER"),
    "too many digits": (with_payload("0.1234567890123456789012"), "INEXACT_NUMBER"),
    "underflow": (with_payload("1e-400"), "INEXACT_NUMBER"),
    "one level too deep": (nested(limits.NESTING_MAX + 1), "TOO_DEEP"),
    "far too deep": (nested(400_000), "TOO_DEEP"),
    "too large": (with_payload(f'"{"x" * limits.RECORD_BYTES_MAX}"'), "TOO_LARGE"),
    "a huge unknown member": (b'{"%b":1}' % (b"m" * 900_000), "UNKNOWN_MEMBER"),
}


@pytest.mark.parametrize(("raw", "code"), REJECTED.values(), ids=REJECTED)
def test_rejected(raw, code):
    assert code_of(raw) == code


def test_the_limits_themselves_pass():
    assert code_of(nested(limits.NESTING_MAX)) is None
    assert code_of(with_payload(json.dumps([[]] * 1000))) is None
    padding = limits.RECORD_BYTES_MAX - len(with_payload('""'))
    assert code_of(with_payload(f'"{"x" * padding}"')) is None


@dataclasses.dataclass
class Reading:
    value: float | None


class Model(pydantic.BaseModel):
    value: float | None


@pytest.mark.parametrize(
    "holder", [lambda x: x, lambda x: {"a": [x]}, Reading, lambda x: Model(value=x), lambda x: {x}]
)
def test_nan_is_never_written_as_null(holder):
    assert b"null" in jsontext.dump(holder(None), "result", 100)
    with pytest.raises(UnencodableError, match="NaN"):
        jsontext.dump(holder(float("nan")), "result", 100)


def test_canonical_json_ignores_spelling_but_not_type():
    assert jsontext.canonical({"a": 1.0, "b": [2]}) == jsontext.canonical({"b": [2.0], "a": 1})
    assert jsontext.canonical({"a": 1}) != jsontext.canonical({"a": True})


def test_a_commands_key_never_changes():
    # Every journal is indexed by this derivation, and providers hold its results as idempotency keys.
    key = CommandKeys("billing", "order-17").of("charge-1")
    assert key == "40aec420-8310-8be2-a7c3-e09941eff725"
    assert UUID(key).version == 8
    others = [("billing", "order-1", "7charge-1"), ("billin", "gorder-17", "charge-1"), ("billing", "order-17", "c")]
    assert key not in [CommandKeys(app, session).of(command) for app, session, command in others]
