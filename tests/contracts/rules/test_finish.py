"""What a handler's outcome leads to."""

import uuid

import pytest

from onceward_contracts.endings import HandlerTimedOutError, TransactionBrokenError
from onceward_contracts.invocation import Failure, Refuse, Retry
from onceward_contracts.records import Basis, Envelope
from onceward_contracts.rules import admit, finish
from onceward_contracts.rules.finish import Ending
from onceward_contracts.rules.modes import MODES
from tests.contracts.rules.samples import EPOCH, KEY, attempt, delivery


def over(error, cause):
    error.__cause__ = cause
    return error


NO, UNKNOWN, UNDONE = Refuse("NO", "No."), Failure("unknown", OSError()), Failure("not_executed", OSError())
EARLIER_EFFECT = {"may_have_effect": True}
# The verdict is "retry", "doubt", or a refusal's outcome and whether it is dead-lettered.
FAILURES = [
    ("at_most_once", {}, NO, 0, False, ("not_executed", False)),
    ("at_most_once", {}, Retry(1), 0, False, "retry"),
    ("at_most_once", {}, over(Retry(1), UNKNOWN), 5, False, "doubt"),
    ("at_most_once", {}, over(Refuse("NO", "No."), UNKNOWN), 0, False, "doubt"),
    ("at_most_once", {}, UNDONE, 0, False, ("not_executed", True)),
    ("at_most_once", {}, UNDONE, 1, False, "retry"),
    ("at_most_once", {"failures": 1}, UNDONE, 1, False, ("not_executed", True)),
    ("at_most_once", {}, Failure("failed", OSError()), 5, False, ("failed", True)),
    ("at_most_once", {}, UNKNOWN, 5, False, "doubt"),
    ("at_most_once", {}, HandlerTimedOutError(1), 5, False, "doubt"),
    ("at_most_once", {}, KeyError(), 5, False, ("unknown", True)),
    ("at_most_once", {}, KeyError(), 5, True, "doubt"),
    ("idempotent", {}, KeyError(), 1, False, "retry"),
    ("idempotent", {}, over(Retry(1), UNKNOWN), 0, False, "retry"),
    ("idempotent", EARLIER_EFFECT, NO, 8, False, ("unknown", True)),
    ("idempotent", EARLIER_EFFECT, UNDONE, 0, True, "doubt"),
    ("state", {}, KeyError(), 0, True, ("not_executed", True)),
    ("state", {}, UNKNOWN, 0, False, ("not_executed", True)),
    ("transaction", {}, KeyError(), 1, False, "retry"),
    ("transaction", {}, TransactionBrokenError("it left", escaped=True), 8, False, ("unknown", True)),
]


@pytest.mark.parametrize(("effects", "fields", "error", "retries", "can_reconcile", "expected"), FAILURES)
def test_after_failure(effects, fields, error, retries, can_reconcile, expected):
    given = attempt(effects, **fields)
    verdict = finish.after_failure(given, error, retries, can_reconcile).verdict
    assert (verdict if isinstance(verdict, str) else (verdict.outcome, verdict.dead_letter)) == expected
    assert given == attempt(effects, **fields)


@pytest.mark.parametrize(
    ("error", "expected"),
    [(Retry(1), (0, False)), (over(Retry(1), UNKNOWN), (0, True)), (UNDONE, (1, False)), (KeyError(), (1, True))],
)
def test_what_a_failure_proves_of_an_idempotent_attempt(error, expected):
    after = finish.after_failure(attempt("idempotent"), error, 8, False).attempt
    assert (after.failures, after.may_have_effect) == expected


@pytest.mark.parametrize(("epoch", "expected"), [(EPOCH, ("refused", True)), (EPOCH + 1, ("not_applied", False))])
def test_nothing_happened(epoch, expected):
    ending = finish.nothing_happened(attempt(), Basis("journal"), epoch)
    assert (ending.disposition, ending.dead_letter) == expected


@pytest.mark.parametrize(
    ("effects", "basis", "expected"),
    [
        ("state", None, False),
        ("transaction", None, False),
        ("idempotent", None, True),
        ("state", Basis("reconcile"), True),
    ],
)
def test_stands_without_state(effects, basis, expected):
    assert finish.stands_without_state(attempt(effects), basis) is expected


@pytest.mark.parametrize(
    ("fields", "unsaved", "is_deployed", "expected"),
    [
        ({}, None, False, None),
        ({}, None, True, "run"),
        ({"has_hook": True}, None, False, "run"),
        ({"has_hook": True}, {"code": "STATE_NOT_SAVED"}, True, None),
        ({"has_hook": True, "deaths_alone": 3}, None, True, "put_off"),
        ({"envelope": Envelope(None)}, None, True, None),
    ],
)
def test_hook_for(fields, unsaved, is_deployed, expected):
    assert finish.hook_for(attempt(**fields), Ending("applied", "succeeded", unsaved=unsaved), is_deployed) == expected


@pytest.mark.parametrize(
    ("fields", "disposition", "epoch", "expected"),
    [
        ({}, "applied", EPOCH, ("applied", "5.1", EPOCH, 0)),
        ({}, "applied", EPOCH + 1, ("applied", "5.1", EPOCH + 1, 1)),
        ({}, "not_applied", EPOCH + 1, ("not_applied", "5.1", EPOCH, 0)),
        ({"attempt_id": None}, "applied", EPOCH, (None, None, EPOCH, 0)),
    ],
)
def test_record_of(fields, disposition, epoch, expected):
    record = finish.record_of("s", attempt(**fields), Ending(disposition, "succeeded"), epoch, 0)
    assert (record.disposition, record.attempt_id, record.attempt_epoch, len(record.earlier)) == expected


@pytest.mark.parametrize("members", [{}, {"attempt_id": "mine"}, {"runtime_command_id": str(uuid.UUID(int=7))}])
@pytest.mark.parametrize("effects", ["state", "at_most_once", "idempotent"])
def test_a_bare_record_is_the_one_that_the_long_way_gives(effects, members):
    command, envelope = delivery(**members)
    envelope.trace = (("traceparent", b"00"),)
    first = admit.first_attempt(command, envelope, KEY, MODES[effects], False, EPOCH, 9, 100)
    expected = finish.record_of("s", first, Ending("applied", "succeeded", b"7"), EPOCH, 200)
    assert finish.bare_record(command, envelope, KEY, effects, b"7", EPOCH, 9, 100, 200) == expected
