"""An admitted record is valid, or names its first faulty member."""

from dataclasses import replace
from uuid import UUID

import orjson
import pytest

from onceward_contracts import (
    Admitted,
    AttemptID,
    Closure,
    CommandID,
    DispositionKind,
    Kind,
    UnknownKindError,
    UnknownMemberError,
    ValidationError,
)

RUNTIME_ID = "5d0c7b0e-91aa-4c3e-b1f2-0a6e44c1d7b9"
GATE = {"gate_id": "c2a4f6e8-1357-4b9d-8ace-02468ace1357", "action": "deny", "source": {"kind": "user"}}
NIL = str(UUID(int=0))
TEXT = {"type": "text", "text": "Is the ferry on time?"}
INPUT = {
    "session_id": "harbour",
    "command_id": "ask-1",
    "runtime_command_id": RUNTIME_ID,
    "command_kind": "input",
    "lease_epoch": 4,
    "attempt_id": "first",
    "blocks": [TEXT],
}
ANSWER = {"command_kind": "gate_response", "blocks": None, "gate_response": GATE}
CLERK = {"tenant": "port", "subject": "desk-2", "kind": "service"}


def metadata_of(size):
    entries = dict.fromkeys("abcd", "x" * 1000) | {"e": ""}
    return entries | {"e": "x" * (size - len(orjson.dumps(entries)))}


VALID = {
    "an id of 256 bytes": {"command_id": "é" * 128},
    "an id with spaces and controls": {"command_id": " a\0b\n "},
    "an input with no attempt": {"attempt_id": None},
    "a bare create": {"command_kind": "create", "blocks": None},
    "a create with a first message": {"command_kind": "create"},
    "an empty list of blocks on a restore": {"command_kind": "restore", "blocks": []},
    "a principal on a gate response": ANSWER | {"principal": CLERK},
    "a gate response that only its gate can judge": ANSWER | {"gate_response": GATE | {"source": {"kind": "moon"}}},
    "metadata of exactly 4,096 bytes": {"metadata": metadata_of(4096)},
    "a runtime id in capitals": {"runtime_command_id": RUNTIME_ID.upper()},
    "an interrupt that names its turn": {"command_kind": "interrupt", "blocks": None, "payload": {"turn_id": "t"}},
}
INVALID = {
    "an empty id": ({"command_id": ""}, "command_id"),
    "an id of 257 bytes": ({"command_id": "é" * 128 + "e"}, "command_id"),
    "an id that is a number": ({"command_id": 7}, "command_id"),
    "a lone surrogate": ({"command_id": "\ud800"}, "command_id"),
    "a zero runtime id": ({"runtime_command_id": NIL}, "runtime_command_id"),
    "a runtime id without dashes": ({"runtime_command_id": RUNTIME_ID.replace("-", "")}, "runtime_command_id"),
    "no runtime id": ({"runtime_command_id": None}, "runtime_command_id"),
    "a kind in another case": ({"command_kind": "Input"}, "command_kind"),
    "epoch zero": ({"lease_epoch": 0}, "lease_epoch"),
    "an epoch that is a boolean": ({"lease_epoch": True}, "lease_epoch"),
    "no epoch": ({"lease_epoch": None}, "lease_epoch"),
    "an attempt id of 257 bytes": ({"attempt_id": "t" * 257}, "attempt_id"),
    "a gate response with no attempt": (ANSWER | {"attempt_id": None}, "attempt_id"),
    "an input with no blocks": ({"blocks": []}, "blocks"),
    "a null block": ({"command_kind": "create", "blocks": [TEXT, None]}, "blocks"),
    "blocks on an interrupt": ({"command_kind": "interrupt"}, "blocks"),
    "10,001 blocks": ({"blocks": [TEXT] * 10_001}, "blocks"),
    "a gate response with no answer": (ANSWER | {"gate_response": None}, "gate_response"),
    "a zero gate id": (ANSWER | {"gate_response": GATE | {"gate_id": NIL}}, "gate_response"),
    "an answer on an input": ({"gate_response": GATE}, "gate_response"),
    "a principal of an unknown kind": ({"principal": CLERK | {"kind": "admin"}}, "principal"),
    "a principal with no tenant": ({"principal": {"subject": "s", "kind": "actor"}}, "principal"),
    "a reserved metadata key": ({"metadata": {"onceward_mode": "x"}}, "metadata"),
    "17 metadata entries": ({"metadata": {f"k{n}": "v" for n in range(17)}}, "metadata"),
    "metadata of 4,097 bytes": ({"metadata": metadata_of(4097)}, "metadata"),
    "a carriage return in metadata": ({"metadata": {"note": "a\rb"}}, "metadata"),
    "metadata on a gate response": (ANSWER | {"metadata": {"note": "a"}}, "metadata"),
    "a payload on an input": ({"payload": {"a": 1}}, "payload"),
    "a deadline with no zone": ({"start_by": "2031-03-09T07:05:00"}, "start_by"),
    "a deadline in month 13": ({"start_by": "2031-13-09T07:05:00Z"}, "start_by"),
}


@pytest.mark.parametrize("change", VALID.values(), ids=VALID)
def test_valid(change):
    admitted = Admitted.from_wire(INPUT | change)
    assert admitted.runtime_command_id == UUID(RUNTIME_ID)
    assert Admitted.from_wire(admitted.to_wire()) == admitted


@pytest.mark.parametrize(("change", "member"), INVALID.values(), ids=INVALID)
def test_invalid(change, member):
    with pytest.raises(ValidationError) as raised:
        Admitted.from_wire(INPUT | change)
    assert raised.value.field == raised.value.details()["field"] == member
    assert member in raised.value.prose()


def test_faults_are_reported_in_a_fixed_order():
    faults = {
        "command_id": "",
        "runtime_command_id": NIL,
        "command_kind": "nap",
        "lease_epoch": 0,
        "attempt_id": "",
        "blocks": [3],
        "gate_response": GATE,
        "principal": {},
        "metadata": {"A": "b"},
    }
    for member in list(faults):
        with pytest.raises(ValidationError) as raised:
            Admitted.from_wire(INPUT | faults)
        assert raised.value.field == member
        del faults[member]


def test_a_misspelt_member_is_refused_with_a_suggestion():
    with pytest.raises(UnknownMemberError) as raised:
        Admitted.from_wire(INPUT | {"lease_epok": 4})
    assert raised.value.details()["suggestion"] == "lease_epoch"


def test_an_apps_kind_passes_only_when_it_is_named():
    charge = INPUT | {"command_kind": "charge", "blocks": None, "payload": {"cents": 5}}
    with pytest.raises(UnknownKindError):
        Admitted.from_wire(charge)
    assert Admitted.from_wire(charge, kinds=["charge"]).payload == {"cents": 5}


def test_a_record_built_by_hand_is_validated_by_the_same_rules():
    admitted = Admitted.from_wire(INPUT)
    admitted.validate()
    admitted.application().validate()
    with pytest.raises(ValidationError, match="lease_epoch"):
        replace(admitted, lease_epoch=0).validate()
    with pytest.raises(ValidationError, match="command_id"):
        CommandID("").validate()
    with pytest.raises(ValidationError, match="attempt_id"):
        AttemptID("a" * 257).validate()


@pytest.mark.parametrize("kind", DispositionKind)
@pytest.mark.parametrize("grant", [3, 4, 5])
def test_only_a_closure_has_a_later_epoch_than_its_attempt(kind, grant):
    disposition = Admitted.from_wire(INPUT).disposition_for(kind, grant)
    if grant == (5 if kind == "not_applied" else 4):
        disposition.validate()
        assert disposition.to_wire() == {
            "command_id": "ask-1",
            "runtime_command_id": RUNTIME_ID,
            "command_kind": "input",
            "lease_epoch": grant,
            "attempt_id": "first",
            "attempt_journal_epoch": 4,
            "disposition_kind": kind.value,
        }
    else:
        with pytest.raises(ValidationError, match="lease_epoch"):
            disposition.validate()


@pytest.mark.parametrize("kind", [*Kind, "a_kind_long_retired"])
def test_a_closure_takes_any_kind_but_needs_its_attempt(kind):
    closure = Closure("ask-1", UUID(RUNTIME_ID), kind, "first", 4)
    closure.validate()
    for member, value in (("attempt_id", ""), ("attempt_journal_epoch", 0)):
        with pytest.raises(ValidationError, match=member):
            replace(closure, **{member: value}).validate()


def nested(depth):
    return [nested(depth - 1)] if depth else 0


UNWRITABLE = {
    "a lone surrogate": ({"command_id": "\ud800"}, "command_id"),
    "an id in bytes": ({"attempt_id": b"first"}, "attempt_id"),
    "an epoch past 64 bits": ({"lease_epoch": 2**64}, "lease_epoch"),
    "no JSON form": ({"payload": object()}, "payload"),
    "too deep": ({"payload": nested(200)}, "payload"),
    "too large": ({"payload": "x" * 2_000_000}, "payload"),
    "too large together": ({"payload": "x" * 999_950}, "payload"),
    "a number as a key": ({"metadata": {1: "one"}}, "metadata"),
    "the first of two": ({"command_id": "", "payload": object()}, "command_id"),
}


@pytest.mark.parametrize(("changes", "field"), UNWRITABLE.values(), ids=UNWRITABLE)
def test_what_json_cannot_carry_is_a_validation_error_too(changes, field):
    record = Admitted(command_id="c", runtime_command_id=UUID(RUNTIME_ID), kind="pay", lease_epoch=1)
    with pytest.raises(ValidationError) as fault:
        replace(record, **changes).validate(["pay"])
    assert fault.value.field == field
