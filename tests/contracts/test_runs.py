"""A run of records is read exactly as each would be alone."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple

from onceward_contracts import runs
from onceward_contracts.problem import OncewardError
from onceward_contracts.wire import CommandKeys, decode_command


def plain(payload="1", session='"s"', kind='"pay"', more=""):
    return f'{{"session_id":{session},"command_id":"c","command_kind":{kind},"payload":{payload}{more}}}'.encode()


def nested(depth):
    return "[" * depth + "]" * depth


NUMBERS = [
    *(str(edge + step) for edge in (2**63, -(2**63), 2**64, 10**30) for step in (-1, 0, 1)),
    *("-0", "-0.0", "1.0", "1e2", "25.50", "0.1", "0.10000000000000001", "0.1234567890123456789", "1e-400", "1e400"),
    *("NaN", "01", "1.", "5e-324", "1.7976931348623157e308", "1" * 5000),
]
TEXTS = ['"\\ud800"', '"\\ud83d\\ude00"', '"\\u0000"', '"caf\u00e9"', '"a\tb"', '""', "null", "7"]
EDGES = [
    *(plain(payload) for payload in [*NUMBERS, *TEXTS, *map(nested, (126, 127, 128, 129, 300, 100_000))]),
    *(plain(f'{{"a":[{number}]}}') for number in NUMBERS),
    *(plain(session=text) for text in TEXTS),
    *(plain(session=f'"{letter * count}"') for letter in "a\u00e9\U0001f600" for count in (64, 65, 128, 129, 256, 257)),
    *(plain(kind=f'"{kind}"') for kind in ("input", "interrupt", "create")),
    *(
        plain(more=more)
        for more in (
            ',"payload":2',
            ',"lease_epoch":1',
            ',"lease_epoch":null',
            ',"runtime_id":null',
            ',"kind":"pay"',
            ',"unknown":1',
            ",",
        )
    ),
    plain(f'"{"x" * 1_000_000}"'),
    plain('{"a":1,"a":2}'),
    plain('"?"').replace(b"?", b"\xff"),
    *(b"\xef\xbb\xbf" + plain(), b" " + plain() + b"\r\n", plain() + b"x", b"", b"[]", b"{}", None),
]


def alone(raw):
    try:
        return repr(astuple(decode_command(raw)))
    except OncewardError as error:
        return error.to_wire()


def together(raws):
    return [
        each.to_wire() if isinstance(each, OncewardError) else repr(astuple(each)) for each in runs.decode_run(raws)
    ]


@pytest.mark.parametrize("raw", EDGES, ids=lambda raw: ascii(raw and raw[14:])[-60:])
def test_at_each_edge(raw):
    assert together([plain(), raw]) == [alone(plain()), alone(raw)]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.builds(lambda value, name: plain(json.dumps(value), json.dumps(name)), VALUES, st.text())))
@example([])
def test_whatever_they_hold(raws):
    assert together(raws) == list(map(alone, raws))


def test_plain_commands_are_not_read_singly(monkeypatch):
    monkeypatch.delattr(runs, "decode_command")
    assert [each.payload for each in runs.decode_run([plain("1.5"), plain('"caf\u00e9"')])] == [1.5, "caf\u00e9"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.text(), st.text())))
def test_the_keys_of_a_run_are_those_of_each_command(names):
    sessions, command_ids = [CommandKeys("app", session) for session, _ in names], [command for _, command in names]
    assert CommandKeys.of_each(sessions, command_ids) == list(map(CommandKeys.of, sessions, command_ids))
