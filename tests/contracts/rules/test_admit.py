"""What becomes of a delivery before any handler runs."""

import pytest
from msgspec.structs import replace

from onceward_contracts.errors import (
    AwayFromHomeError,
    DispositionUnsupportedError,
    MappingConflictError,
    SessionHeldError,
    StaleLeaseEpochError,
)
from onceward_contracts.records import BACKLOG, DOUBT, HOLD, RETRY, TIMER, UNREADABLE, DamagedRecord
from onceward_contracts.rules import admit
from onceward_contracts.rules.modes import MODES
from tests.contracts.rules.samples import EPOCH, KEY, SOURCE, attempt, delivery, item, outcome_of, record, session

TENANT = {"tenant": "north", "subject": "ada", "kind": "actor"}
TAIL = item(BACKLOG, "", holds=False)

BY_JOURNAL = {
    "new": ([], None, {}, False, None),
    "new, beside a timer": ([item(TIMER, "t", holds=False)], None, {}, False, None),
    "a repeat": ([], record(), {}, False, record()),
    "a repeat in other words": ([], record(), {"payload": 1.0, "metadata": {"a": "b"}}, False, record()),
    "a repeat, in a held session": ([item(HOLD, "other")], record(), {}, False, record()),
    "another payload": ([], record(), {"payload": 2}, False, MappingConflictError),
    "another kind": ([], record(), {"command_kind": "ship"}, False, MappingConflictError),
    "another tenant": ([], record(), {"principal": TENANT}, False, MappingConflictError),
    "another id under the same index key": ([], record(), {"command_id": "d"}, False, MappingConflictError),
    "a damaged record": ([], DamagedRecord(), {}, False, MappingConflictError),
    "a record with no disposition": ([], record(disposition=None), {}, False, DispositionUnsupportedError),
    "a repeat of a doubt": ([item(DOUBT)], None, {}, False, attempt()),
    "a conflict with a doubt": ([item(DOUBT)], None, {"payload": 2}, False, MappingConflictError),
    "a repeat of a retry": ([item(RETRY)], None, {}, True, "park"),
    "a direct repeat of a retry": ([item(RETRY)], None, {"source": None}, False, attempt()),
    "behind a doubt": ([item(DOUBT, "other")], None, {}, False, "park"),
    "beside a doubt that does not hold": ([item(DOUBT, "other", holds=False)], None, {}, False, None),
    "behind a parked tail": ([TAIL], None, {}, False, "park"),
    "at the head of the tail": ([TAIL], None, {}, True, None),
    "direct, behind a doubt": ([item(DOUBT, "other")], None, {"source": None}, False, SessionHeldError),
    "set aside": ([item(UNREADABLE, holds=False)], None, {}, True, MappingConflictError),
    "perhaps set aside": ([item(UNREADABLE, "", holds=False)], None, {}, True, MappingConflictError),
    "beside another that is set aside": ([item(UNREADABLE, "other", holds=False)], None, {}, False, None),
}


@pytest.mark.parametrize(("items", "found", "members", "may_pass", "expected"), BY_JOURNAL.values(), ids=BY_JOURNAL)
def test_by_journal(items, found, members, may_pass, expected):
    assert outcome_of(admit.by_journal, session(*items), *delivery(**members), KEY, found, may_pass) == expected


@pytest.mark.parametrize(
    ("pin", "source", "expected"),
    [
        (None, SOURCE, False),
        (EPOCH, SOURCE, False),
        (EPOCH - 1, SOURCE, True),
        (EPOCH + 1, SOURCE, StaleLeaseEpochError),
        (EPOCH - 1, None, StaleLeaseEpochError),
        (EPOCH, replace(SOURCE, partition=1), AwayFromHomeError),
        (EPOCH, replace(SOURCE, topic="theirs"), AwayFromHomeError),
    ],
)
def test_pin_has_lapsed(pin, source, expected):
    assert outcome_of(admit.pin_has_lapsed, *delivery(source, lease_epoch=pin), 0, EPOCH) == expected


@pytest.mark.parametrize(
    ("start_by", "now_ms", "expected"),
    [(None, 2**50, False), ("1970-01-01T00:00:01Z", 1000, False), ("1970-01-01T00:00:01Z", 1001, True)],
)
def test_is_late(start_by, now_ms, expected):
    assert admit.is_late(delivery(start_by=start_by)[0], now_ms) is expected


@pytest.mark.parametrize(
    ("effects", "fields", "crashes", "expected"),
    [
        ("at_most_once", {}, 0, "light"),
        ("idempotent", {}, 2, "light"),
        ("idempotent", {"number": 2}, 0, "item"),
        ("state", {}, 1, None),
        ("state", {"pinned": True}, 0, None),
        ("state", {}, 2, "item"),
        ("state", {"number": 2}, 0, "item"),
        ("transaction", {}, 1, None),
        ("transaction", {}, 2, "item"),
        ("transaction", {"pinned": True}, 0, "item"),
    ],
)
def test_prefix_for(effects, fields, crashes, expected):
    assert admit.prefix_for(MODES[effects], attempt(effects, **fields), crashes) == expected


@pytest.mark.parametrize(
    ("members", "effects", "expected"),
    [
        ({}, "state", ("5.9", EPOCH, 9)),
        ({"attempt_id": "mine"}, "state", ("mine", EPOCH, 9)),
        ({"source": None}, "state", (None, EPOCH, 9)),
        ({"lease_epoch": 3}, None, ("5.9", 3, None)),
    ],
)
def test_first_attempt(members, effects, expected):
    made = admit.first_attempt(*delivery(**members), KEY, MODES.get(effects), False, EPOCH, 9, 0)
    assert (made.attempt_id, made.epoch, made.prefix_sequence) == expected
